"""Money and failures go to the deployment of each attempt, and messages can be traced to a turn."""

import json
from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

PERIOD_MS = 300_000
BATCH = 2000
KEY = ("period", "key_name", "deployment", "status", "cause")
BILLED = ("input_tokens", "output_tokens", "cost_nanos")
SUMS = (*BILLED, "attempts", "failures")
UNSENT = ("rejected", "invalid", "denied")
Changes = defaultdict[tuple[Any, ...], Counter[str]]


def upgrade() -> None:
    op.add_column("requests", sa.Column("marks", sa.Text))
    for name in ("attempts", "failures"):
        op.add_column("totals", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    setbacks = op.create_table(
        "setbacks",
        sa.Column("deployment", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
    )
    op.create_index("setbacks_by_id", "setbacks", ["id"])
    # One attempt a request is all that can be said of those that were pruned.
    op.execute(
        "UPDATE totals SET attempts = requests, "
        "failures = CASE WHEN status = 'failed' THEN requests ELSE 0 END "
        f"WHERE deployment <> '' AND status NOT IN {UNSENT}"
    )
    unusual = sa.text(
        "SELECT id, at, key_name, deployment, status, cause, details FROM requests "
        "WHERE id > :after AND deployment IS NOT NULL "
        "AND (status <> 'answered' OR details LIKE :twice) ORDER BY id LIMIT :batch"
    ).bindparams(twice='%"outcome":%"outcome":%', batch=BATCH)
    connection, after = op.get_bind(), ""
    while rows := connection.execute(unusual, {"after": after}).all():
        changes: Changes = defaultdict(Counter)
        found = [
            {"deployment": name, "id": row.id} for row in rows for name in _moved(row, changes)
        ]
        if found:
            connection.execute(setbacks.insert(), found)
        _apply(connection, changes)
        after = rows[-1].id


def _moved(row: Any, changes: Changes) -> set[str]:
    """Amounts move within a period and a key, so every budget stays as it was."""

    def under(deployment: str) -> Counter[str]:
        period = row.at - row.at % PERIOD_MS
        return changes[period, row.key_name or "", deployment, row.status, row.cause or ""]

    last, set_back = under(row.deployment), set()
    last["attempts"] -= row.status not in UNSENT
    last["failures"] -= row.status == "failed"
    for attempt in json.loads(row.details).get("attempts", ()):
        name, failed = attempt["deployment"], attempt["outcome"] not in ("answered", "cancelled")
        billed = {figure: attempt.get(figure) or 0 for figure in BILLED}
        last.subtract(billed)
        under(name).update(billed, attempts=1, failures=int(failed))
        if failed or name != row.deployment:
            set_back.add(name)
    return set_back


def _apply(connection: sa.Connection, changes: Changes) -> None:
    names = (*KEY, *SUMS)
    adding = sa.text(
        f"INSERT INTO totals (requests, rerouted, {', '.join(names)}) "
        f"VALUES (0, 0, {', '.join(f':{name}' for name in names)}) "
        f"ON CONFLICT ({', '.join(KEY)}) DO UPDATE SET "
        + ", ".join(f"{name} = totals.{name} + excluded.{name}" for name in SUMS)
    )
    rows = [
        dict(zip(KEY, key, strict=True)) | {name: sums[name] for name in SUMS}
        for key, sums in changes.items()
        if any(sums.values())
    ]
    if rows:
        connection.execute(adding, rows)
