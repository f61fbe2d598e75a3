"""A folder as a job. Each piece is stored as it ends, so that the job can be resumed."""

import asyncio
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest
from cabida.listings.entries import FolderEntry, stored_name
from cabida.listings.images import digest_path, name_member, reduce_path
from cabida.listings.notes import join_notes
from cabida.listings.pacing import PacedWriter
from cabida.listings.pieces import Piece, build_piece
from cabida.listings.store.drafts import ACTIVE, DraftStore, notes_digest
from cabida.listings.store.rows import Draft, DraftRun, Picture, Rewording
from cabida.pipeline.runner import Pipeline

Result = tuple[Piece, int]
"""A piece, and the exit status that it calls for."""


class FolderJob:
    def __init__(
        self,
        pipeline: Pipeline,
        contract: Contract,
        name: str,
        prompt: str | None,
        writer: PacedWriter,
    ) -> None:
        """`name` is what the contract's drafts are stored under."""
        self._settings = pipeline.config.drafts
        self._contract = contract
        self._name = name
        self._prompt = prompt
        self._writer = writer
        self._cards: list[Draft] = []
        self._names: Collection[str] = ()
        self._resume = False
        self._resumed_sets: dict[str, Result] = {}
        self.store = DraftStore(pipeline.ledger.database)
        self.unstored: str | None = None
        """Why what was drafted could not be kept for the page."""

    async def prepare(self, entries: Sequence[FolderEntry], *, resume: bool) -> None:
        self._resume = resume
        self._names = {stored_name(file) for entry in entries for file in entry.files}
        try:
            if self._names:
                self._cards = await asyncio.to_thread(self.store.newest, self._name)
        except ConfigError as error:
            if resume:
                raise
            self.unstored = error.message

    async def draft_entry(self, entry: FolderEntry) -> Result:
        """Draft or resume one entry."""
        async with self._writer.turn() as write:
            draft = self._new_draft(entry)
            jpegs: list[bytes] = []
            try:
                if entry.files:
                    draft = await asyncio.to_thread(self._identify, entry)
                    own = await asyncio.to_thread(entry.read_notes)
                    given = draft
                    card = self._claim_card(
                        draft, lambda card: _is_up_to_date(card, self._plan(given, own, card))
                    )
                    whole = self._find_set(draft) if self._resume and not card else None
                    if whole and self._prompt in (None, whole.prompt):
                        result = self.build_result(whole, resumed=True)
                        return self._resumed_sets.setdefault(whole.id, result)
                    draft = self._plan(draft, own, card)
                    if card and self._resume and _is_up_to_date(card, draft):
                        card = await asyncio.to_thread(self.store.sync_file_data, card.id, draft)
                        return self.build_result(card, resumed=True)
                    draft, jpegs = await self._reduce(entry, draft)
            except CabidaError as error:
                failed = await self._record_run(draft, [], DraftRun(problem=error.message))
                return self.build_result(failed, error)
            run, failure = await write(self._contract, draft, jpegs)
            return self.build_result(await self._record_run(draft, jpegs, run), failure)

    async def find_stored(self, entry: FolderEntry) -> list[Draft]:
        """Find an entry's cards, whatever notes they were drafted from. No model is asked."""
        if not entry.files[0].exists():
            # The folder may have been moved or deleted since.
            gone = entry.files[0]
            return [card for card in self._cards[::-1] if Path(card.file).is_relative_to(gone)]
        draft = await asyncio.to_thread(self._identify, entry)
        card = self._claim_card(draft, lambda card: bool(card.outcome))
        if card and card.picture == draft.picture:
            return [await asyncio.to_thread(self.store.sync_file_data, card.id, draft)]
        return list(filter(None, [self._find_set(draft)]))

    async def reword(self, card: Draft, rewording: Rewording) -> Result:
        if card.output is None or card.state in ACTIVE:
            error = InvalidRequest("It has no text to reword at present.")
            return self.build_result(replace(card, problem=error.message), error, resumed=True)
        async with self._writer.turn() as write:
            jpegs = await asyncio.to_thread(self.store.images, card.id)
            run, failure = await write(self._contract, replace(card, rewording=rewording), jpegs)
        card = await asyncio.to_thread(self.store.end_run, card.id, run)
        piece, status = self.build_result(replace(card, usage=run.usage), failure)
        return piece, max(status, bool(run.problem))

    def build_result(
        self, draft: Draft, error: CabidaError | None = None, *, resumed: bool = False
    ) -> Result:
        piece = replace(build_piece(draft, self._contract, today()), resumed=resumed)
        return piece, error.exit_status if error else int(piece.status != "valid")

    def _new_draft(self, entry: FolderEntry) -> Draft:
        draft = Draft(
            contract=self._name,
            file="",
            notes=self._prompt or "",
            facts=entry.facts.details if entry.facts else None,
            rights=today().isoformat() if entry.rights else None,
        )
        pictures = [
            Picture(file=stored_name(file), stem=stem, digest="", original="")
            for file, stem in zip(entry.files, entry.stems, strict=True)
        ]
        if not pictures:
            return draft
        draft = draft.with_pictures(pictures)
        first = entry.files[0].resolve()
        source = f"{first.parent}, the set {draft.set_name!a}" if draft.members else str(first)
        return replace(draft, source=sha256(os.fsencode(source)).hexdigest(), picture=None)

    def _identify(self, entry: FolderEntry) -> Draft:
        draft = self._new_draft(entry)
        pictures = []
        for file, picture in zip(entry.files, draft.pictures, strict=True):
            with name_member(str(file), len(entry.files)):
                pictures.append(picture | {"digest": digest_path(file, self._settings)})
        return draft.with_pictures(pictures)

    async def _reduce(self, entry: FolderEntry, draft: Draft) -> tuple[Draft, list[bytes]]:
        pictures = []
        jpegs = []
        for file, picture in zip(entry.files, draft.pictures, strict=True):
            with name_member(str(file), len(entry.files)):
                reduced = await reduce_path(file, self._settings)
            pictures.append(picture | {"original": reduced.original})
            jpegs.append(reduced.jpeg)
        return draft.with_pictures(pictures), jpegs

    def _plan(self, draft: Draft, own: str, card: Draft | None) -> Draft:
        """Give a draft its notes, and what its card already holds. `own` came with its files."""
        prompt = self._prompt
        lacks_its_sheet = bool(draft.facts is None and card and card.facts)
        if card:
            rights = card.rights if card.picture == draft.picture else None
            draft = replace(draft, id=card.id, details=card.details, rights=rights or draft.rights)
            draft = replace(draft, facts=card.facts if draft.facts is None else draft.facts)
        if card and self._resume and prompt in (None, card.prompt):
            prompt = card.prompt
            if _has_same_notes(card, own, lacks_its_sheet=lacks_its_sheet):
                asked = card.asked or notes_digest(card.notes)
                return replace(draft, notes=card.notes, prompt=prompt, asked=asked)
        notes = join_notes(prompt or "", own)
        return replace(draft, notes=notes, prompt=prompt or "", asked=notes_digest(notes))

    def _find_set(self, draft: Draft) -> Draft | None:
        """Where no sheet says otherwise, a picture stands for the set that it was drafted in."""
        sets = (
            card
            for card in self._cards
            if card.outcome and draft.picture in [p["digest"] for p in card.members or ()]
        )
        return next(sets, None) if draft.facts is None else None

    def _claim_card(self, draft: Draft, stands: Callable[[Draft], bool]) -> Draft | None:
        """Take the stored card of this file, or else of the same picture before it was moved."""
        same = [card for card in self._cards if card.picture == draft.picture]
        found = [card for card in same if draft.file == card.file or draft.source == card.source]
        if self._resume:
            found += sorted(
                (card for card in same if card.file not in self._names and stands(card)),
                key=lambda card: Path(card.file).name != Path(draft.file).name,
            )
        # The file has been exported again, or the set has other pictures. Its names stay.
        found += [
            card
            for card in self._cards
            if card.source == draft.source or (card.file == draft.file and not card.original)
        ]
        card = max(found, key=lambda c: c.picture == draft.picture and stands(c), default=None)
        if card:
            self._cards.remove(card)
        return card

    async def _record_run(self, draft: Draft, jpegs: Sequence[bytes], run: DraftRun) -> Draft:
        """Store a run, and give it as a draft with its card's names."""
        # A path that leads nowhere is a slip of the fingers, and not a piece.
        if draft.picture and not self.unstored:
            try:
                card = await asyncio.to_thread(self.store.record, draft, jpegs, run)
                draft = replace(draft, stem=card.stem, slug=card.slug, details=card.details)
            except ConfigError as error:
                self.unstored = error.message
        return replace(
            draft,
            state="done" if run.outcome else "failed",
            outcome=run.outcome,
            problem=None if run.outcome else run.problem,
            usage=run.usage,
        )


def _has_same_notes(card: Draft, own: str, *, lacks_its_sheet: bool) -> bool:
    """Whether a file's own notes are those that its card was drafted from."""
    if card.prompt is not None and not lacks_its_sheet:
        return card.asked == notes_digest(join_notes(card.prompt, own))
    # It is not known which part of the notes was typed, or came from a sheet that is not given.
    return card.asked == notes_digest(own) or " ".join(own.split()) in " ".join(card.notes.split())


def _is_up_to_date(card: Draft, draft: Draft) -> bool:
    """Whether a card has text or a stop for these notes. Declaring rights outdates a stop."""
    if (card.picture, card.asked) != (draft.picture, draft.asked) or card.outcome is None:
        return False
    if card.outcome["status"] == "stopped":
        return bool(card.outcome.get("rights")) or not (draft.rights or card.rights)
    return bool(card.output) and (card.edited or not card.outcome["cause"])
