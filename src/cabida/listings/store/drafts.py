"""The durable queue of drafts, shared by every worker and replica. Every call here blocks."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from hashlib import sha256
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.listings.store.rows import (
    DRAFT_COLUMNS,
    Draft,
    DraftEditor,
    DraftRun,
    DraftVersion,
    clean_text,
    end_values,
    load_draft,
    make_id,
    no_such_draft,
)
from cabida.listings.store.tables import counter, drafts, templates, versions
from cabida.store.database import Database
from cabida.store.records import label

ACTIVE = ("queued", "running")
MAX_STARTS = 3

# Leases go by the database's clock, in whole seconds, because replicas' clocks may differ.
_NOW = sa.cast(sa.extract("epoch", sa.func.current_timestamp()), sa.BigInteger)


class DraftStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    @contextmanager
    def _write_transaction(self) -> Iterator[tuple[sa.Connection, int]]:
        raised = counter.update().values(revision=counter.c.revision + 1)
        with self._database.transaction() as connection:
            connection.execute(raised)
            yield connection, connection.execute(sa.select(counter.c.revision)).scalar_one()

    def _change(self, *where: sa.ColumnElement[bool], **values: Any) -> bool:
        with self._write_transaction() as (connection, revision):
            change = drafts.update().where(*where).values(revision=revision, **values)
            return connection.execute(change).rowcount > 0

    @contextmanager
    def edit(self, draft_id: str) -> Iterator[DraftEditor]:
        with self._write_transaction() as (connection, revision):
            yield DraftEditor(connection, revision, draft_id)

    def add(self, draft: Draft, image: bytes | None) -> str:
        """Queue an image, or record why a file gave none."""
        with self._write_transaction() as (connection, revision):
            return _insert(connection, revision, draft, image)

    def record(self, draft: Draft, image: bytes | None, run: DraftRun) -> Draft:
        """Store a run that was made outside the queue, on the draft's card or a new one."""
        with self._write_transaction() as (connection, revision):
            known = connection.scalar(sa.select(drafts.c.id).where(drafts.c.id == draft.id))
            draft_id = known or _insert(connection, revision, draft, image)
            editor = DraftEditor(connection, revision, draft_id)
            _sync_file_data(editor, draft)
            if image:
                editor.set(image=image, original=draft.original, picture=draft.picture)
            card = editor.draft
            if editor.end(run):
                retyped = card.asked not in (None, notes_digest(card.notes))
                editor.set(notes=card.notes if retyped else draft.notes, asked=draft.asked)
            return editor.draft

    def sync_file_data(self, draft_id: str, given: Draft) -> Draft:
        """Update a card with what needs no model: its file's name, its facts and its rights."""
        with self.edit(draft_id) as editor:
            _sync_file_data(editor, given)
            return editor.draft

    def revision(self) -> int:
        with self._database.transaction() as connection:
            return int(connection.execute(sa.select(counter.c.revision)).scalar_one())

    def get(self, draft_id: str) -> Draft:
        with self._database.transaction() as connection:
            return load_draft(connection, draft_id)

    def image(self, draft_id: str) -> bytes:
        with self._database.transaction() as connection:
            found = connection.scalar(sa.select(drafts.c.image).where(drafts.c.id == draft_id))
        if found is None:
            raise no_such_draft()
        return bytes(found)

    def newest(self, contract: str) -> list[Draft]:
        query = (
            sa.select(*DRAFT_COLUMNS)
            .where(drafts.c.contract == contract)
            .order_by(drafts.c.id.desc())
        )
        with self._database.transaction() as connection:
            rows = connection.execute(query)
            return [Draft(**row._asdict()) for row in rows]

    def has_work(self) -> bool:
        """Whether any draft is queued or running. An idle queue costs only this indexed read."""
        query = sa.select(drafts.c.id).where(drafts.c.state.in_(ACTIVE)).limit(1)
        with self._database.transaction() as connection:
            return connection.scalar(query) is not None

    def claim(self, *, concurrency: int, lease_seconds: float) -> Draft | None:
        """Lease the oldest waiting draft, unless `concurrency` are running anywhere."""
        running = drafts.c.state == "running"
        with self._write_transaction() as (connection, revision):
            abandoned = drafts.update().where(running, drafts.c.lease_until < _NOW)
            abandoned = abandoned.values(revision=revision, lease=None)
            gave_up = f"The gateway stopped {MAX_STARTS} times while drafting this piece."
            changed = connection.execute(
                abandoned.where(drafts.c.starts >= MAX_STARTS).values(end_values("failed", gave_up))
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
            return load_draft(connection, draft_id)

    def renew(self, draft: Draft, lease_seconds: float) -> bool:
        """Extend a lease. False once the draft is cancelled, removed or another process's."""
        later = drafts.update().values(lease_until=_NOW + math.ceil(lease_seconds))
        with self._database.transaction() as connection:
            return connection.execute(later.where(_holds_lease(draft))).rowcount > 0

    def finish(self, draft: Draft, run: DraftRun) -> bool:
        """Store a run if its lease is still held, so that no draft is finished twice."""
        with self._write_transaction() as (connection, revision):
            if held := bool(connection.scalar(sa.select(drafts.c.id).where(_holds_lease(draft)))):
                DraftEditor(connection, revision, draft.id).end(run)
            return held

    def release(self, draft: Draft) -> None:
        """Hand a draft back, for another process or the next start."""
        self._change(_holds_lease(draft), state="queued", lease=None, starts=drafts.c.starts - 1)

    def cancel(self, draft_id: str) -> None:
        active = drafts.c.state.in_(ACTIVE)
        self._change(
            drafts.c.id == draft_id, active, **end_values("cancelled", "You cancelled it.")
        )

    def run_again(self, draft_id: str, notes: str | None) -> None:
        self._change(
            drafts.c.id == draft_id,
            drafts.c.state.not_in(ACTIVE),
            drafts.c.image.is_not(None),
            state="queued",
            starts=0,
            problem=None,
            notes=drafts.c.notes if notes is None else clean_text(notes),
        )

    def versions(self, draft_id: str) -> list[DraftVersion]:
        """List a draft's earlier versions, the newest first."""
        columns = (versions.c[field.name] for field in fields(DraftVersion))
        query = sa.select(*columns).where(versions.c.draft == draft_id)
        with self._database.transaction() as connection:
            return [DraftVersion(*row) for row in connection.execute(query.order_by(sa.desc("id")))]

    def version_counts(self, draft_ids: list[str]) -> dict[str, int]:
        query = sa.select(versions.c.draft, sa.func.count()).where(versions.c.draft.in_(draft_ids))
        with self._database.transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query.group_by(versions.c.draft))}

    def restore(self, draft_id: str, version_id: str) -> None:
        """Bring a version back. The text that it replaces becomes a version."""
        version = next((kept for kept in self.versions(draft_id) if kept.id == version_id), None)
        with self.edit(draft_id) as editor:
            if version is None or editor.draft.state in ACTIVE:
                raise InvalidRequest("That version cannot be brought back at present.", status=409)
            editor.replace(version.outcome, version.usage, edited=version.edited)

    def remove(self, draft_id: str) -> None:
        with self._write_transaction() as (connection, _):
            connection.execute(drafts.delete().where(drafts.c.id == draft_id))
            connection.execute(versions.delete().where(versions.c.draft == draft_id))

    def template(self, contract: str) -> Json | None:
        query = sa.select(templates.c.template).where(templates.c.contract == contract)
        with self._database.transaction() as connection:
            found: Json | None = connection.scalar(query)
        return found

    def save_template(self, contract: str, template: Json) -> None:
        with self._write_transaction() as (connection, _):
            connection.execute(templates.delete().where(templates.c.contract == contract))
            connection.execute(templates.insert().values(contract=contract, template=template))


def notes_digest(notes: str) -> str:
    """Digest notes, ignoring spacing, which an editor may change on saving."""
    return sha256(" ".join(notes.split()).encode(errors="replace")).hexdigest()


def _insert(connection: sa.Connection, revision: int, draft: Draft, image: bytes | None) -> str:
    draft = replace(
        draft,
        id=make_id(),
        revision=revision,
        state="failed" if image is None else "queued",
        file=label(draft.file, 1000),
        notes=clean_text(draft.notes),
        problem=draft.problem and clean_text(draft.problem),
    )
    connection.execute(drafts.insert().values(image=image, **vars(draft)))
    return draft.id


def _sync_file_data(editor: DraftEditor, given: Draft) -> None:
    card = editor.draft
    facts = given.facts or card.facts
    reviewed = card.reviewed and facts == card.facts
    editor.set(file=given.file, facts=facts, rights=card.rights or given.rights, reviewed=reviewed)


def _holds_lease(draft: Draft) -> sa.ColumnElement[bool]:
    return sa.and_(drafts.c.id == draft.id, drafts.c.lease == draft.lease)
