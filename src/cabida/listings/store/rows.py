"""A stored draft, and the changes to one that keep its earlier text."""

import time
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import sqlalchemy as sa

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.listings.store.tables import drafts, versions
from cabida.store.records import label, new_id

DraftState: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]
_TEXTS = ("notes", "problem")
DRAFT_COLUMNS = [column for column in drafts.c if column.name not in ("image", "lease_until")]


@dataclass(frozen=True, kw_only=True)
class Draft:
    id: str = ""
    contract: str
    file: str
    notes: str = ""
    state: DraftState = "queued"
    revision: int = 0
    starts: int = 0
    edited: bool = False
    reviewed: bool = False
    original: str | None = None
    """What was uploaded, in words. None where it could not be read, so there is no image."""
    problem: str | None = None
    """Why the latest run gave nothing. An earlier run's outcome is kept."""
    lease: str | None = None
    outcome: Json | None = None
    usage: Json | None = None
    facts: Json | None = None
    details: Json | None = None
    """Its row of the seller's sheet, and what they have typed on its card, which wins."""
    rights: str | None = None
    """The day on which the seller said that they hold the rights."""
    picture: str | None = None
    asked: str | None = None
    """Digests of the file and of the notes that came with it, by which a folder is resumed."""

    @property
    def output(self) -> Json | None:
        return self.outcome["output"] if self.outcome else None


@dataclass(frozen=True, kw_only=True)
class DraftRun:
    """The result of asking a model once."""

    outcome: Json | None = None
    usage: Json | None = None
    problem: str | None = None
    """Why it is not a complete listing, and so must not replace one."""


@dataclass(frozen=True)
class DraftVersion:
    id: str
    edited: bool
    outcome: Json
    usage: Json | None


class DraftEditor:
    """Changes one draft, inside a transaction that no other writer shares."""

    def __init__(self, connection: sa.Connection, revision: int, draft_id: str) -> None:
        self._connection = connection
        self._revision = revision
        self.draft = load_draft(connection, draft_id)

    def set(self, **values: Any) -> None:
        values |= {name: clean_text(values[name]) for name in _TEXTS if values.get(name)}
        change = drafts.update().where(drafts.c.id == self.draft.id)
        self._connection.execute(change.values(revision=self._revision, **values))
        self.draft = load_draft(self._connection, self.draft.id)

    def rewrite(self, output: Json, *, keep: bool) -> None:
        """Store an edit, and clear the tick. With `keep`, the old one becomes a version."""
        if keep:
            self._keep_version(self.draft)
        outcome = (self.draft.outcome or {}) | {"output": output}
        self.set(outcome=outcome, edited=True, reviewed=False)

    def replace(self, outcome: Json, usage: Json | None, *, edited: bool = False) -> None:
        self._keep_version(self.draft)
        fresh = {"state": "done", "reviewed": False, "problem": None, "lease": None}
        self.set(outcome=outcome, usage=usage, edited=edited, **fresh)

    def end(self, run: DraftRun) -> bool:
        """Store a run. False if it failed, in which case the draft keeps any text that it had."""
        earlier = self.draft
        if run.outcome and not (run.problem and earlier.output):
            self.replace(run.outcome, run.usage)
            return True
        self._keep_version(replace(earlier, outcome=run.outcome, usage=run.usage, edited=False))
        spent = {"usage": run.usage} if run.usage and earlier.outcome is None else {}
        self.set(**end_values("failed", run.problem or ""), **spent)
        return False

    def _keep_version(self, draft: Draft) -> None:
        if not draft.output:
            return
        row = {"draft": draft.id, "edited": draft.edited, "usage": draft.usage}
        row |= {"id": make_id(), "outcome": draft.outcome}
        same = versions.c.draft == draft.id, versions.c.outcome == draft.outcome
        self._connection.execute(versions.delete().where(*same))
        self._connection.execute(versions.insert().values(row))


def load_draft(connection: sa.Connection, draft_id: str) -> Draft:
    row = connection.execute(sa.select(*DRAFT_COLUMNS).where(drafts.c.id == draft_id)).first()
    if row is None:
        raise no_such_draft()
    return Draft(**row._asdict())


def no_such_draft() -> InvalidRequest:
    return InvalidRequest("There is no such draft.", status=404, code="not_found")


def end_values(state: DraftState, problem: str) -> dict[str, Any]:
    """Give the columns for a run that ended with no text. An earlier run's text stays."""
    kept = sa.case((drafts.c.outcome.is_(None), state), else_="done")
    return {"state": kept, "problem": clean_text(problem), "lease": None}


def clean_text(text: str) -> str:
    return label(text, 10_000)


def make_id() -> str:
    return new_id(time.time_ns() // 1000)
