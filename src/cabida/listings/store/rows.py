"""A stored draft, and the changes to one that keep its earlier text."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Literal, TypeAlias, TypedDict

import sqlalchemy as sa

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.listings.names import split_path
from cabida.listings.products import SET
from cabida.listings.store.tables import drafts, more_images, versions
from cabida.store.records import label, new_id

DraftState: TypeAlias = Literal["queued", "running", "done", "failed", "cancelled"]
_TEXTS = ("notes", "problem")
_OUT_OF_QUEUE = dict.fromkeys(("lease", "rewording", "not_before", "waits"))
DRAFT_COLUMNS = [column for column in drafts.c if column.name not in ("image", "lease_until")]


class Picture(TypedDict):
    file: str
    stem: str
    digest: str
    original: str


class Rewording(TypedDict):
    field: str
    instruction: str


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
    source: str | None = None
    prompt: str | None = None
    """From the command: a digest of its whole path, and the `--prompt` among its notes."""
    sheet: str | None = None
    """From the page: the name and digest of the sheet that gave its facts."""
    stem: str | None = None
    slug: str | None = None
    """Its `{file}` and `{file.slug}`. The store makes them distinct, and then leaves them alone."""
    members: list[Picture] | None = None
    """The pictures of a set. `file` and `original` are those of the first."""
    approved: str | None = None
    """A digest of its blocks when it was ticked as reviewed."""
    rewording: Rewording | None = None
    """What the queue is to do in place of a whole new draft."""
    started: int | None = None
    not_before: int | None = None
    waits: int | None = None
    """How often the provider has had this run wait. The two before are seconds of the epoch."""

    @property
    def own(self) -> dict[str, str]:
        return (self.facts or {}) | (self.details or {})

    @property
    def set_name(self) -> str | None:
        return (self.facts or {}).get(SET) if self.members else None

    @property
    def pictures(self) -> list[Picture]:
        stem = self.stem or split_path(self.file)[-1]
        digest = self.picture or ""
        only = Picture(file=self.file, stem=stem, digest=digest, original=self.original or "")
        return self.members or [only]

    def with_pictures(self, pictures: Sequence[Picture]) -> "Draft":
        """Give a copy that is of one picture, or of a set."""
        first, *rest = pictures
        digests = "".join(picture["digest"] for picture in pictures)
        return replace(
            self,
            file=first["file"],
            stem=first["stem"],
            original=first["original"] or None,
            picture=(sha256(digests.encode()).hexdigest() if rest else digests) or None,
            members=list(pictures) if rest else None,
        )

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
    reworded: str | None = None
    """The one field of its output that is to be taken."""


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
        self.set(outcome=outcome, edited=True, reviewed=False, problem=None)

    def set_images(self, images: Sequence[bytes]) -> None:
        self.set(image=images[0])
        self._connection.execute(more_images.delete().where(more_images.c.draft == self.draft.id))
        for position, image in enumerate(images[1:], 1):
            row = {"draft": self.draft.id, "position": position, "image": image}
            self._connection.execute(more_images.insert().values(row))

    def replace(self, outcome: Json, usage: Json | None, *, edited: bool = False) -> None:
        self._keep_version(self.draft)
        fresh = {"state": "done", "reviewed": False, "problem": None, **_OUT_OF_QUEUE}
        self.set(outcome=outcome, usage=usage, edited=edited, **fresh)

    def end(self, run: DraftRun) -> bool:
        """Store a run. False if it failed, in which case the draft keeps any text that it had."""
        earlier = self.draft
        edited = False
        if run.reworded and run.outcome and earlier.outcome and earlier.output:
            # Merged here, so that what the seller typed meanwhile stays.
            output = earlier.output | {run.reworded: run.outcome["output"][run.reworded]}
            run = replace(run, outcome=earlier.outcome | {"output": output})
            edited = earlier.edited
        if run.outcome and not (run.problem and earlier.output):
            self.replace(run.outcome, run.usage, edited=edited)
            return True
        self._keep_version(replace(earlier, outcome=run.outcome, usage=run.usage, edited=edited))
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


def end_values(state: DraftState, problem: str | None) -> dict[str, Any]:
    """Give the columns for a run that ended with no text. An earlier run's text stays."""
    kept = sa.case((drafts.c.outcome.is_(None), state), else_="done")
    return {"state": kept, "problem": problem and clean_text(problem), **_OUT_OF_QUEUE}


def clean_text(text: str) -> str:
    return label(text, 10_000)


def make_id() -> str:
    return new_id(time.time_ns() // 1000)
