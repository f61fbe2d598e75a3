"""The durable queue of drafts, shared by every worker and replica. Every call here blocks."""

import math
from collections.abc import Collection
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from cabida.core.errors import InvalidRequest
from cabida.listings.store.drafts import ACTIVE, DraftStore
from cabida.listings.store.rows import (
    Draft,
    DraftEditor,
    DraftRun,
    Rewording,
    clean_text,
    end_values,
    load_draft,
)
from cabida.listings.store.tables import drafts

MAX_STARTS = 3

# Times go by the database's clock, in whole seconds, because replicas' clocks may differ.
_NOW = sa.cast(sa.extract("epoch", sa.func.current_timestamp()), sa.BigInteger)
_QUEUED = drafts.c.state == "queued"
_RUNNING = drafts.c.state == "running"


class DraftQueue:
    def __init__(self, store: DraftStore) -> None:
        self._store = store

    def _change(self, *where: sa.ColumnElement[bool], **values: Any) -> bool:
        with self._store.write() as (connection, revision):
            change = drafts.update().where(*where).values(revision=revision, **values)
            return connection.execute(change).rowcount > 0

    def has_work(self) -> bool:
        """Whether any draft is queued or running. An idle queue costs only this indexed read."""
        query = sa.select(drafts.c.id).where(drafts.c.state.in_(ACTIVE)).limit(1)
        with self._store.read() as connection:
            return connection.scalar(query) is not None

    def claim(
        self, *, concurrency: int, lease_seconds: float, patience: float | None = None
    ) -> Draft | None:
        """Lease the next draft, unless the queue must wait or `concurrency` are running anywhere.

        A draft that has run for over `patience` seconds lets one more start beside it.
        """
        with self._store.write() as (connection, revision):
            abandoned = drafts.update().where(_RUNNING, drafts.c.lease_until < _NOW)
            abandoned = abandoned.values(revision=revision, lease=None)
            gave_up = f"The gateway stopped {MAX_STARTS} times while drafting this piece."
            changed = connection.execute(
                abandoned.where(drafts.c.starts >= MAX_STARTS).values(end_values("failed", gave_up))
            ).rowcount
            changed += connection.execute(abandoned.values(state="queued")).rowcount
            draft_id = _choose_next(connection, concurrency, patience)
            if draft_id is None:
                if not changed:
                    connection.rollback()
                return None
            leased = drafts.update().values(
                state="running",
                revision=revision,
                starts=drafts.c.starts + 1,
                started=_NOW,
                problem=None,
                lease=uuid4().hex,
                lease_until=_NOW + math.ceil(lease_seconds),
            )
            connection.execute(leased.where(drafts.c.id == draft_id))
            return load_draft(connection, draft_id)

    def renew(self, draft: Draft, lease_seconds: float) -> bool:
        """Extend a lease. False once the draft is cancelled, removed or another process's."""
        later = drafts.update().values(lease_until=_NOW + math.ceil(lease_seconds))
        with self._store.read() as connection:
            return connection.execute(later.where(_holds_lease(draft))).rowcount > 0

    def finish(self, draft: Draft, run: DraftRun) -> bool:
        """Store a run if its lease is still held, so that no draft is finished twice."""
        with self._store.write() as (connection, revision):
            if held := bool(connection.scalar(sa.select(drafts.c.id).where(_holds_lease(draft)))):
                DraftEditor(connection, revision, draft.id).end(run)
            return held

    def release(self, draft: Draft) -> None:
        """Hand a draft back, for another process or the next start."""
        self._change(_holds_lease(draft), state="queued", lease=None, starts=drafts.c.starts - 1)

    def postpone(self, draft: Draft, seconds: float, why: str | None) -> None:
        """Hand a draft back, and hold the whole queue, since its drafts all go to one model."""
        self._change(
            _holds_lease(draft),
            state="queued",
            lease=None,
            starts=drafts.c.starts - 1,
            not_before=_NOW + math.ceil(seconds),
            waits=(draft.waits or 0) + 1,
            problem=why and clean_text(why),
        )

    def cancel(self, draft_id: str) -> None:
        active = drafts.c.state.in_(ACTIVE)
        self._change(drafts.c.id == draft_id, active, **end_values("cancelled", None))

    def run_again(self, draft_ids: Collection[str], notes: str | None = None) -> None:
        self._enqueue(draft_ids, notes=drafts.c.notes if notes is None else clean_text(notes))

    def reword(self, draft_id: str, rewording: Rewording) -> None:
        written = self._store.get(draft_id).output is not None
        if not (written and self._enqueue([draft_id], rewording=rewording, not_before=_NOW)):
            raise InvalidRequest("This piece has no text to reword at present.", status=409)

    def _enqueue(self, draft_ids: Collection[str], **values: Any) -> bool:
        idle = drafts.c.state.not_in(ACTIVE), drafts.c.image.is_not(None)
        fresh = {"state": "queued", "starts": 0, "problem": None}
        return self._change(drafts.c.id.in_(draft_ids), *idle, **fresh, **values)


def _choose_next(connection: sa.Connection, concurrency: int, patience: float | None) -> str | None:
    if connection.scalar(sa.select(drafts.c.id).where(_QUEUED, drafts.c.not_before > _NOW)):
        return None
    ages = connection.scalars(sa.select(_NOW - drafts.c.started).where(_RUNNING)).all()
    overdue = sum(age > patience for age in ages if age) if patience else 0
    if len(ages) >= concurrency + min(overdue, concurrency):
        return None
    # Those that someone is waiting for, or that have waited already, have a time and go first.
    oldest = sa.select(sa.func.min(drafts.c.id)).where(_QUEUED)
    due = connection.scalar(oldest.where(drafts.c.not_before <= _NOW))
    found: str | None = due or connection.scalar(oldest)
    return found


def _holds_lease(draft: Draft) -> sa.ColumnElement[bool]:
    return sa.and_(drafts.c.id == draft.id, drafts.c.lease == draft.lease)
