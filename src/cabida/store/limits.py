"""The limits that upstreams' refusals have shown, as the ledger keeps them. Every call blocks."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct
from sqlalchemy import delete, select

from cabida.store.database import Database
from cabida.store.tables import lessons

FORGOTTEN = "forgotten"
"""The kind of the row that says when a deployment was last told to forget."""


class Scope(Struct, frozen=True):
    """Whom a learned limit binds: requests that are like the one that met it in these ways."""

    key_name: str = ""
    kind: Literal["generation", "embeddings", "probe"] = "generation"
    betas: str = ""
    """A hash of the beta features that were asked for, which can widen a window."""


class LearnedLimit(Struct, frozen=True):
    scope: Scope
    kind: str
    """`window`, `input` or `rate`."""
    tokens: int
    at: int
    request_id: str | None = None
    confirmations: int = 0
    """How often it was met again after it had lapsed."""
    listed_window: int | None = None
    """What the server said of itself at the time. If that changes, the limit no longer holds."""


def read_limits(database: Database) -> dict[str, set[LearnedLimit]]:
    """Read every deployment's limits, by its setup."""
    found: defaultdict[str, set[LearnedLimit]] = defaultdict(set)
    if database.exists:
        with database.transaction() as connection:
            for row in connection.execute(select(lessons)):
                scope = Scope(row.key_name, row.request_kind, row.betas)
                values = (getattr(row, name) for name in LearnedLimit.__struct_fields__[1:])
                found[row.setup].add(LearnedLimit(scope, *values))
    return found


def save_limit(database: Database, setup: str, limit: LearnedLimit) -> None:
    key = _primary_key(setup, limit)
    values = {name: getattr(limit, name) for name in LearnedLimit.__struct_fields__[2:]}
    statement = database.upsert(lessons).values(**key, **values)
    with database.transaction() as connection:
        connection.execute(statement.on_conflict_do_update(index_elements=list(key), set_=values))


def delete_limits(database: Database, setup: str, only: LearnedLimit | None = None) -> None:
    key = _primary_key(setup, only) if only else {"setup": setup}
    with database.transaction() as connection:
        connection.execute(delete(lessons).filter_by(**key))


def _primary_key(setup: str, limit: LearnedLimit) -> dict[str, str]:
    scope = limit.scope
    whom = {"key_name": scope.key_name, "request_kind": scope.kind, "betas": scope.betas}
    return {"setup": setup, "kind": limit.kind, **whom}
