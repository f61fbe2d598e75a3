"""The stored drafts, shared by every worker and replica. Every call here blocks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields, replace
from hashlib import sha256

import sqlalchemy as sa

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.listings.names import choose_stems, split_path
from cabida.listings.store.naming import assign_names
from cabida.listings.store.rows import (
    DRAFT_COLUMNS,
    Draft,
    DraftEditor,
    DraftRun,
    DraftVersion,
    clean_text,
    load_draft,
    make_id,
    no_such_draft,
)
from cabida.listings.store.tables import counter, drafts, more_images, templates, versions
from cabida.store.database import Database
from cabida.store.records import label

ACTIVE = ("queued", "running")


class DraftStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._read: dict[str, dict[str, Draft]] = {}

    def read(self) -> AbstractContextManager[sa.Connection]:
        return self._database.transaction()

    @contextmanager
    def write(self) -> Iterator[tuple[sa.Connection, int]]:
        """Begin a transaction that no other writer shares. Gives the revision of its changes."""
        raised = counter.update().values(revision=counter.c.revision + 1)
        with self.read() as connection:
            connection.execute(raised)
            yield connection, connection.execute(sa.select(counter.c.revision)).scalar_one()

    @contextmanager
    def edit(self, draft_id: str) -> Iterator[DraftEditor]:
        with self.write() as (connection, revision):
            yield DraftEditor(connection, revision, draft_id)

    def add(self, draft: Draft, images: Sequence[bytes]) -> str:
        """Queue a piece's images, or record why its files gave none."""
        with self.write() as (connection, revision):
            editor = DraftEditor(connection, revision, _insert(connection, revision, draft))
            if images:
                editor.set_images(images)
                editor.set(state="queued")
                assign_names(connection, revision, [replace(editor.draft, stem=draft.stem)])
            return editor.draft.id

    def record(self, draft: Draft, images: Sequence[bytes], run: DraftRun) -> Draft:
        """Store a run that was made outside the queue, on the draft's card or a new one."""
        with self.write() as (connection, revision):
            known = connection.scalar(sa.select(drafts.c.id).where(drafts.c.id == draft.id))
            editor = DraftEditor(
                connection, revision, known or _insert(connection, revision, draft)
            )
            card = editor.draft
            if images and card.picture != draft.picture:
                # What was written of the earlier picture, or declared of it, no longer stands.
                editor.set(asked="", reviewed=False, rights=None)
            if images:
                editor.set_images(images)
                editor.set(original=draft.original, picture=draft.picture, members=draft.members)
            _sync_file_data(connection, revision, editor, draft)
            if editor.end(run):
                retyped = card.asked and card.asked != notes_digest(card.notes)
                notes = card.notes if retyped else draft.notes
                editor.set(notes=notes, asked=draft.asked, prompt=draft.prompt)
            return editor.draft

    def end_run(self, draft_id: str, run: DraftRun) -> Draft:
        with self.edit(draft_id) as editor:
            editor.end(run)
            return editor.draft

    def sync_file_data(self, draft_id: str, given: Draft) -> Draft:
        """Update a card with what needs no model: its file's name, its facts and its rights."""
        with self.write() as (connection, revision):
            editor = DraftEditor(connection, revision, draft_id)
            _sync_file_data(connection, revision, editor, given)
            return load_draft(connection, draft_id)

    def revision(self) -> int:
        with self.read() as connection:
            return int(connection.execute(sa.select(counter.c.revision)).scalar_one())

    def get(self, draft_id: str) -> Draft:
        with self.read() as connection:
            return load_draft(connection, draft_id)

    def images(self, draft_id: str) -> list[bytes]:
        rest = sa.select(more_images.c.image).where(more_images.c.draft == draft_id)
        with self.read() as connection:
            first = connection.scalar(sa.select(drafts.c.image).where(drafts.c.id == draft_id))
            if first is None:
                raise no_such_draft()
            return [bytes(first), *map(bytes, connection.scalars(rest.order_by("position")))]

    def image(self, draft_id: str, position: int = 0) -> bytes:
        for found in self.images(draft_id)[position:]:
            return found
        raise no_such_draft()

    def list_contracts(self) -> list[str]:
        with self.read() as connection:
            return list(connection.scalars(sa.select(drafts.c.contract).distinct()))

    def newest(self, contract: str) -> list[Draft]:
        """List a contract's drafts. One that has not changed since the last call is not read."""
        found = self._read_changed(contract)
        if unnamed := [draft for draft in found[::-1] if draft.original and not draft.slug]:
            self._name_earlier(unnamed)
            found = self._read_changed(contract)
        return found

    def _read_changed(self, contract: str) -> list[Draft]:
        known = self._read.get(contract, {})
        ours = drafts.c.contract == contract
        with self.read() as connection:
            listed = sa.select(drafts.c.id, drafts.c.revision).where(ours).order_by(sa.desc("id"))
            revisions = {row.id: row.revision for row in connection.execute(listed)}
            changed = [
                revision
                for each, revision in revisions.items()
                if each not in known or known[each].revision != revision
            ]
            if changed:
                since = sa.select(*DRAFT_COLUMNS).where(ours, drafts.c.revision >= min(changed))
                known = known | {
                    row.id: Draft(**row._asdict()) for row in connection.execute(since)
                }
        kept = self._read[contract] = {each: known[each] for each in revisions if each in known}
        return list(kept.values())

    def _name_earlier(self, unnamed: list[Draft]) -> None:
        """Name drafts that an earlier release stored."""
        stems = choose_stems(draft.file for draft in unnamed)
        still = sa.select(drafts.c.id).where(
            drafts.c.contract == unnamed[0].contract, drafts.c.slug.is_(None)
        )
        with self.write() as (connection, revision):
            ids = set(connection.scalars(still))
            if left := [replace(d, stem=stems[d.file]) for d in unnamed if d.id in ids]:
                assign_names(connection, revision, left)

    def versions(self, draft_id: str) -> list[DraftVersion]:
        """List a draft's earlier versions, the newest first."""
        columns = (versions.c[field.name] for field in fields(DraftVersion))
        query = sa.select(*columns).where(versions.c.draft == draft_id)
        with self.read() as connection:
            return [DraftVersion(*row) for row in connection.execute(query.order_by(sa.desc("id")))]

    def version_counts(self, draft_ids: list[str]) -> dict[str, int]:
        query = sa.select(versions.c.draft, sa.func.count()).where(versions.c.draft.in_(draft_ids))
        with self.read() as connection:
            return {row[0]: row[1] for row in connection.execute(query.group_by(versions.c.draft))}

    def restore(self, draft_id: str, version_id: str) -> None:
        """Bring a version back. The text that it replaces becomes a version."""
        version = next((kept for kept in self.versions(draft_id) if kept.id == version_id), None)
        with self.edit(draft_id) as editor:
            if version is None or editor.draft.state in ACTIVE:
                raise InvalidRequest("That version cannot be brought back at present.", status=409)
            editor.replace(version.outcome, version.usage, edited=version.edited)

    def remove(self, draft_id: str) -> None:
        with self.write() as (connection, _):
            connection.execute(drafts.delete().where(drafts.c.id == draft_id))
            for table in (versions, more_images):
                connection.execute(table.delete().where(table.c.draft == draft_id))

    def template(self, contract: str) -> Json | None:
        query = sa.select(templates.c.template).where(templates.c.contract == contract)
        with self.read() as connection:
            found: Json | None = connection.scalar(query)
        return found

    def save_template(self, contract: str, template: Json) -> None:
        with self.write() as (connection, _):
            connection.execute(templates.delete().where(templates.c.contract == contract))
            connection.execute(templates.insert().values(contract=contract, template=template))


def notes_digest(notes: str) -> str:
    """Digest notes, ignoring spacing, which an editor may change on saving."""
    return sha256(" ".join(notes.split()).encode(errors="replace")).hexdigest()


def _insert(connection: sa.Connection, revision: int, draft: Draft) -> str:
    draft = replace(
        draft,
        id=make_id(),
        revision=revision,
        state="failed",
        file=label(draft.file, 1000),
        notes=clean_text(draft.notes),
        problem=draft.problem and clean_text(draft.problem),
        stem=None,
    )
    connection.execute(drafts.insert().values(**vars(draft)))
    return draft.id


def _sync_file_data(
    connection: sa.Connection, revision: int, editor: DraftEditor, given: Draft
) -> None:
    """`given.facts` is None where no sheet covers the piece, which leaves its facts alone."""
    card = editor.draft
    facts = card.facts if given.facts is None else given.facts
    members = card.members
    if members and given.members and card.picture == given.picture:
        pairs = zip(members, given.members, strict=True)
        members = [old | {"file": new["file"], "stem": new["stem"]} for old, new in pairs]
    values = {
        "file": label(given.file, 1000),
        "source": given.source or card.source,
        "members": members,
        "facts": facts,
        "rights": card.rights or given.rights,
        "reviewed": card.reviewed and (facts or {}) == (card.facts or {}),
    }
    if any(getattr(card, name) != value for name, value in values.items()):
        editor.set(**values)
    if card.original and (not card.slug or _own_name(card) != _own_name(editor.draft)):
        editor.set(slug=None)
        assign_names(connection, revision, [replace(editor.draft, stem=given.stem)])


def _own_name(draft: Draft) -> str:
    return draft.set_name or split_path(draft.file)[-1]
