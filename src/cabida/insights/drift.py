"""How a deployment's recent counts compare with the usage that it reported."""

from statistics import median

from msgspec import Struct
from sqlalchemy import Select, func, select

from cabida import jsonio
from cabida.store.ledger import Ledger
from cabida.store.tables import requests

RECENT = 300


class Accuracy(Struct, frozen=True, kw_only=True):
    samples: int
    equal: int
    above_bound: int
    truncated: int
    typical: float
    """The median of reported over counted, less one. Above zero, we count too few."""
    worst: float


def accuracy(ledger: Ledger, deployment: str) -> Accuracy | None:
    column = requests.c
    figures = (column.input_tokens, column.upper_bound, column.reported_input)
    query = select(*figures, column.calibrates, column.truncated).where(
        column.deployment == deployment
    )
    with ledger.database.transaction() as connection:
        rows = connection.execute(query.order_by(column.id.desc()).limit(RECENT)).all()
        moved_on = connection.scalar(_count_truncated_then_moved(deployment)) or 0
    fair = [row[:3] for row in rows if row.calibrates and all(row[:3])]
    errors = [reported / counted - 1 for counted, _, reported in fair]
    truncated = sum(row.truncated for row in rows) + moved_on
    if not (fair or truncated):
        return None
    return Accuracy(
        samples=len(fair),
        equal=errors.count(0),
        above_bound=sum(reported > bound for _, bound, reported in fair),
        truncated=truncated,
        typical=median(errors or [0]),
        worst=max(errors, key=abs, default=0),
    )


def _count_truncated_then_moved(deployment: str) -> Select[int]:
    """Build a query for truncations that failed over, which only the attempts record."""
    column = requests.c
    recent = select(column.details, column.deployment).order_by(column.id.desc())
    latest = recent.limit(10 * RECENT).subquery().c
    attempt = jsonio.dumps({"deployment": deployment, "outcome": "truncated"}).decode()[:-1]
    return select(func.count()).where(
        latest.deployment != deployment, latest.details.contains(attempt, autoescape=True)
    )
