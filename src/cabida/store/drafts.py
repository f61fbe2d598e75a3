"""The durable queue of drafts, shared by every worker and replica. Every call here blocks."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from uuid import uuid4

import sqlalchemy as sa

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.store.database import Database
from cabida.store.draft_tables import counter, drafts
from cabida.store.records import label, new_id

State: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]
ACTIVE = ("queued", "running")
MAX_STARTS = 3

# Leases go by the database's clock, in whole seconds, because replicas' clocks may differ.
_NOW = sa.cast(sa.extract("epoch", sa.func.current_timestamp()), sa.BigInteger)
_SHOWN = [each for each in drafts.c if each.name not in ("image", "lease_until")]


@dataclass(frozen=True, kw_only=True)
class Draft:
    id: str
    contract: str
    file: str
    notes: str
    state: State
    revision: int
    starts: int
    edited: bool
    reviewed: bool
    original: str | None
    """What was uploaded, in words. None where it could not be read, so there is no image."""
    problem: str | None
    """Why the latest run gave nothing. An earlier run's outcome is kept."""
    lease: str | None
    outcome: Json | None
    usage: Json | None
    details: Json | None
    """Its own values for the contract's constants and patterns, and facts that those may use."""
    rights: str | None
    """The day on which the seller said that they hold the rights."""
    picture: str | None
    asked: str | None
    """Digests of the file and of the notes that came with it, by which a folder is resumed."""


class DraftStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def _changing(self) -> Iterator[tuple[sa.Connection, int]]:
        raised = counter.update().values(revision=counter.c.revision + 1)
        with self._database.transaction() as connection:
            connection.execute(raised)
            yield connection, connection.execute(sa.select(counter.c.revision)).scalar_one()

    def _change(self, *where: sa.ColumnElement[bool], **values: Any) -> bool:
        with self._changing() as (connection, revision):
            change = drafts.update().where(*where).values(revision=revision, **values)
            return connection.execute(change).rowcount > 0

    def add(
        self,
        *,
        contract: str,
        file: str,
        notes: str = "",
        image: bytes | None = None,
        original: str | None = None,
        problem: str | None = None,
    ) -> str:
        """Queue an image, or record why a file gave none."""
        draft_id = new_id(time.time_ns() // 1000)
        with self._changing() as (connection, revision):
            row = drafts.insert().values(
                id=draft_id,
                contract=contract,
                file=label(file, 255),
                notes=_storable(notes),
                state="failed" if image is None else "queued",
                revision=revision,
                starts=0,
                edited=False,
                reviewed=False,
                original=original,
                problem=problem and _storable(problem),
                image=image,
            )
            connection.execute(row)
        return draft_id

    def revision(self) -> int:
        with self._database.transaction() as connection:
            return int(connection.execute(sa.select(counter.c.revision)).scalar_one())

    def get(self, draft_id: str) -> Draft:
        with self._database.transaction() as connection:
            return _one(connection, draft_id)

    def image(self, draft_id: str) -> bytes:
        with self._database.transaction() as connection:
            found = connection.scalar(sa.select(drafts.c.image).where(drafts.c.id == draft_id))
        if found is None:
            raise _gone()
        return bytes(found)

    def newest(self, contract: str, *, skip: int = 0, limit: int | None = None) -> list[Draft]:
        query = sa.select(*_SHOWN).where(drafts.c.contract == contract).order_by(drafts.c.id.desc())
        with self._database.transaction() as connection:
            rows = connection.execute(query.offset(skip).limit(limit))
            return [Draft(**row._asdict()) for row in rows]

    def tally(self, contract: str) -> dict[str, int]:
        """How many there are in all, still to be drafted, and reviewed."""
        query = sa.select(
            sa.func.count().label("pieces"),
            sa.func.count(sa.case((drafts.c.state.in_(ACTIVE), 1))).label("active"),
            sa.func.count(sa.case((drafts.c.reviewed, 1))).label("reviewed"),
        ).where(drafts.c.contract == contract)
        with self._database.transaction() as connection:
            return connection.execute(query).one()._asdict()

    def has_work(self) -> bool:
        """One indexed read, which is all that an idle queue costs."""
        query = sa.select(drafts.c.id).where(drafts.c.state.in_(ACTIVE)).limit(1)
        with self._database.transaction() as connection:
            return connection.scalar(query) is not None

    def claim(self, *, concurrency: int, lease_seconds: float) -> Draft | None:
        """Lease the oldest waiting draft, unless `concurrency` are running anywhere."""
        running = drafts.c.state == "running"
        with self._changing() as (connection, revision):
            abandoned = drafts.update().where(running, drafts.c.lease_until < _NOW)
            abandoned = abandoned.values(revision=revision, lease=None)
            gave_up = f"The gateway stopped {MAX_STARTS} times while drafting this piece."
            changed = connection.execute(
                abandoned.where(drafts.c.starts >= MAX_STARTS).values(_ended("failed", gave_up))
            ).rowcount
            changed += connection.execute(abandoned.values(state="queued")).rowcount
            busy = connection.execute(sa.select(sa.func.count()).where(running)).scalar_one()
            waiting = sa.select(sa.func.min(drafts.c.id)).where(drafts.c.state == "queued")
            draft_id = connection.scalar(waiting) if busy < concurrency else None
            if draft_id is None:
                if not changed:
                    connection.rollback()
                return None
            leased = drafts.update().values(
                state="running",
                revision=revision,
                starts=drafts.c.starts + 1,
                lease=uuid4().hex,
                lease_until=_NOW + math.ceil(lease_seconds),
            )
            connection.execute(leased.where(drafts.c.id == draft_id))
            return _one(connection, draft_id)

    def renew(self, draft: Draft, lease_seconds: float) -> bool:
        """False once the draft has been cancelled, removed or given to another process."""
        later = drafts.update().values(lease_until=_NOW + math.ceil(lease_seconds))
        with self._database.transaction() as connection:
            return connection.execute(later.where(_held(draft))).rowcount > 0

    def finish(self, draft: Draft, outcome: Json, usage: Json) -> bool:
        """Only the lease's holder can, so no draft is finished twice."""
        fresh = {"edited": False, "reviewed": False, "problem": None, "lease": None}
        return self._change(_held(draft), state="done", outcome=outcome, usage=usage, **fresh)

    def fail(self, draft: Draft, problem: str, usage: Json | None) -> bool:
        spent = {"usage": usage} if usage and draft.outcome is None else {}
        return self._change(_held(draft), **_ended("failed", problem), **spent)

    def release(self, draft: Draft) -> None:
        """Hand a draft back, for another process or the next start."""
        self._change(_held(draft), state="queued", lease=None, starts=drafts.c.starts - 1)

    def cancel(self, draft_id: str) -> None:
        active = drafts.c.state.in_(ACTIVE)
        self._change(drafts.c.id == draft_id, active, **_ended("cancelled", "You cancelled it."))

    def run_again(self, draft_id: str, notes: str | None) -> None:
        self._change(
            drafts.c.id == draft_id,
            drafts.c.state.not_in(ACTIVE),
            drafts.c.image.is_not(None),
            state="queued",
            starts=0,
            problem=None,
            notes=drafts.c.notes if notes is None else _storable(notes),
        )

    def review(self, draft_id: str, reviewed: bool) -> None:
        self._change(drafts.c.id == draft_id, drafts.c.state == "done", reviewed=reviewed)

    def edit(self, draft_id: str, change: Callable[[Json], Json]) -> None:
        """Replace the output by `change(output)`. What has changed is no longer reviewed."""
        with self._changing() as (connection, revision):
            draft = _one(connection, draft_id)
            if draft.state != "done" or not draft.outcome or draft.outcome["output"] is None:
                raise InvalidRequest("This piece has no text to edit at present.", status=409)
            outcome = draft.outcome | {"output": change(draft.outcome["output"])}
            edited = drafts.update().values(
                outcome=outcome, edited=True, reviewed=False, revision=revision
            )
            connection.execute(edited.where(drafts.c.id == draft_id))

    def remove(self, draft_id: str) -> None:
        with self._changing() as (connection, _):
            connection.execute(drafts.delete().where(drafts.c.id == draft_id))


def _one(connection: sa.Connection, draft_id: str) -> Draft:
    row = connection.execute(sa.select(*_SHOWN).where(drafts.c.id == draft_id)).first()
    if row is None:
        raise _gone()
    return Draft(**row._asdict())


def _gone() -> InvalidRequest:
    return InvalidRequest("There is no such draft.", status=404, code="not_found")


def _held(draft: Draft) -> sa.ColumnElement[bool]:
    return sa.and_(drafts.c.id == draft.id, drafts.c.lease == draft.lease)


def _ended(state: State, problem: str) -> dict[str, Any]:
    """A second run that comes to nothing leaves the first one's text in place."""
    kept = sa.case((drafts.c.outcome.is_(None), state), else_="done")
    return {"state": kept, "problem": _storable(problem), "lease": None}


def _storable(text: str) -> str:
    return label(text, 10_000)
