"""A folder as a job. Each piece is stored as it ends, so that the job can be resumed."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest
from cabida.files import decode, read_file
from cabida.listings.images import digest_path, reduce_path
from cabida.listings.notes import MAX_NOTES_CHARS, PieceFacts, clean_notes, join_notes
from cabida.listings.pieces import Piece, build_piece
from cabida.listings.store.drafts import DraftStore, notes_digest
from cabida.listings.store.rows import Draft, DraftRun
from cabida.listings.writer import write_draft
from cabida.pipeline.runner import Pipeline
from cabida.store.records import label

# Artwork that cannot be read is taken too, so that it gets a message and is not passed over.
_READABLE = {".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".pdf", ".ai"}
_ARTWORK = _READABLE | {".psd", ".psb", ".heic", ".heif", ".avif", ".gif", ".bmp", ".eps", ".svg"}


@dataclass(frozen=True)
class FolderEntry:
    file: Path | None
    """None for a draft from the prompt alone."""
    facts: PieceFacts
    rights: bool = False
    notes: Path | None = None


def find_artwork(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _ARTWORK
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not file.is_dir()
    ]
    if not found:
        raise InvalidRequest(f"{path} holds no TIFF, PNG, JPEG, WebP or PDF file.")
    return sorted(found, key=lambda file: str(file).casefold())


def find_text_files(pictures: Iterable[Path]) -> list[Path]:
    folders = dict.fromkeys(picture.parent for picture in pictures)
    found = (text for folder in folders for text in folder.glob("[!.]*.[tT][xX][tT]"))
    return sorted(filter(Path.is_file, found))


def _read_notes(path: Path | None) -> str:
    if path is None:
        return ""
    try:
        content = read_file(path, 16 * MAX_NOTES_CHARS)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
    return decode(content, str(path), may_be_empty=True)


class FolderJob:
    def __init__(
        self, pipeline: Pipeline, contract: Contract, name: str, prompt: str, model: str | None
    ) -> None:
        """`name` is what the contract's drafts are stored under."""
        self._pipeline = pipeline
        self._contract = contract
        self._name = name
        self._prompt = prompt
        self._model = model
        self._store = DraftStore(pipeline.ledger.database)
        self._slots = asyncio.Semaphore(pipeline.config.drafts.concurrency)
        self._cards: list[Draft] = []
        self._names: Collection[str] = ()
        self._resume = False
        self.unstored: str | None = None
        """Why what was drafted could not be kept for the page."""

    async def prepare(self, entries: Sequence[FolderEntry], *, resume: bool) -> None:
        self._resume = resume
        self._names = {_stored_name(entry.file) for entry in entries if entry.file}
        try:
            if self._names:
                self._cards = await asyncio.to_thread(self._store.newest, self._name)
        except ConfigError as error:
            if resume:
                raise
            self.unstored = error.message

    async def draft_entry(self, entry: FolderEntry) -> tuple[Piece, int]:
        """Draft or resume one entry. Gives its piece, and the exit status that it calls for."""
        async with self._slots:
            return self._build_result(entry, *await self._draft(entry))

    async def find_reviewed(self, entry: FolderEntry) -> tuple[Piece, int] | None:
        """Find an entry's reviewed card, whatever notes it was drafted from. No model is asked."""
        if entry.file is None:
            return None
        try:
            picture = await asyncio.to_thread(digest_path, entry.file, self._pipeline.config.drafts)
        except CabidaError as error:
            failed = await self._record_run(
                self._new_draft(entry), None, DraftRun(problem=error.message)
            )
            return self._build_result(entry, failed, error, False)
        draft = replace(self._new_draft(entry), picture=picture)
        card = self._claim_card(draft, lambda card: card.reviewed)
        if not (card and card.reviewed):
            return None
        card = await asyncio.to_thread(self._store.sync_file_data, card.id, draft)
        return self._build_result(entry, card, None, True)

    def _build_result(
        self, entry: FolderEntry, draft: Draft, error: CabidaError | None, resumed: bool
    ) -> tuple[Piece, int]:
        piece = build_piece(draft, self._contract, today())
        piece = replace(piece, resumed=resumed, file=str(entry.file) if entry.file else None)
        return piece, error.exit_status if error else int(piece.status != "valid")

    def _new_draft(self, entry: FolderEntry) -> Draft:
        return Draft(
            contract=self._name,
            file=_stored_name(entry.file) if entry.file else "",
            notes=self._prompt,
            facts=entry.facts.details,
            rights=today().isoformat() if entry.rights else None,
        )

    async def _draft(self, entry: FolderEntry) -> tuple[Draft, CabidaError | None, bool]:
        file = entry.file
        settings = self._pipeline.config.drafts
        draft = self._new_draft(entry)
        jpeg = None
        try:
            if file:
                picture = await asyncio.to_thread(digest_path, file, settings)
                own = join_notes(
                    await asyncio.to_thread(_read_notes, entry.notes), entry.facts.notes
                )
                notes = join_notes(self._prompt, clean_notes(own))
                draft = replace(draft, notes=notes, picture=picture, asked=notes_digest(notes))
                if card := self._claim_card(draft, partial(_is_up_to_date, draft=draft)):
                    if self._resume and _is_up_to_date(card, draft):
                        card = await asyncio.to_thread(self._store.sync_file_data, card.id, draft)
                        return card, None, True
                    draft = replace(draft, id=card.id, rights=card.rights or draft.rights)
                reduced = await reduce_path(file, settings)
                jpeg = reduced.jpeg
                draft = replace(draft, original=reduced.original)
        except CabidaError as error:
            return (
                await self._record_run(draft, None, DraftRun(problem=error.message)),
                error,
                False,
            )
        rights = bool(draft.rights)
        run, failure = await write_draft(
            self._pipeline, self._contract, jpeg, draft.notes, self._model, rights=rights
        )
        return await self._record_run(draft, jpeg, run), failure, False

    def _claim_card(self, draft: Draft, stands: Callable[[Draft], bool]) -> Draft | None:
        """Take the stored card of this file, or else of the same picture before it was moved."""
        same = [card for card in self._cards if card.picture == draft.picture]
        found = [card for card in same if card.file == draft.file]
        if self._resume:
            found += sorted(
                (card for card in same if card.file not in self._names and stands(card)),
                key=lambda card: Path(card.file).name != Path(draft.file).name,
            )
        # A file that could not be read has probably been exported again.
        found += [card for card in self._cards if card.file == draft.file and not card.original]
        card = max(found, key=stands, default=None)
        if card:
            self._cards.remove(card)
        return card

    async def _record_run(self, draft: Draft, jpeg: bytes | None, run: DraftRun) -> Draft:
        """Store a run, and give it as a draft with the details typed on its card."""
        details = draft.details
        # A path that leads nowhere is a slip of the fingers, and not a piece.
        if draft.picture and not self.unstored:
            try:
                details = (await asyncio.to_thread(self._store.record, draft, jpeg, run)).details
            except ConfigError as error:
                self.unstored = error.message
        return replace(
            draft,
            state="done" if run.outcome else "failed",
            outcome=run.outcome,
            problem=None if run.outcome else run.problem,
            usage=run.usage,
            details=details,
        )


def _is_up_to_date(card: Draft, draft: Draft) -> bool:
    """Whether a card has text or a stop for these notes. Declaring rights outdates a stop."""
    if card.asked != draft.asked or card.outcome is None or card.state != "done":
        return False
    if card.outcome["status"] == "stopped":
        return bool(card.outcome.get("rights")) or not (draft.rights or card.rights)
    return bool(card.output) and (card.edited or not card.outcome["cause"])


def _stored_name(file: Path) -> str:
    return label(str(file), 1000)
