"""All the pieces of one contract, judged together, and kept until something changes."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from threading import Lock

from cabida.contracts import Contract
from cabida.listings.bulk import load_template
from cabida.listings.details import fold_for_search
from cabida.listings.pieces import Piece, build_piece, judge_together
from cabida.listings.store.drafts import ACTIVE, DraftStore
from cabida.listings.store.rows import Draft
from cabida.listings.upload import Upload, plan_upload


@dataclass(frozen=True)
class ShopEntry:
    draft: Draft
    piece: Piece
    left_out: str | None
    """Why the bulk tool's file would not have it."""

    @property
    def has_failed(self) -> bool:
        """Whether its last run ended with no listing, and no stop either."""
        return self.piece.status in ("failed", "invalid") and self.piece.listing is None

    def mentions(self, words: list[str]) -> bool:
        text = self.piece.details.search_text
        return all(word in text for word in words)


FILTERS: dict[str, tuple[str, Callable[[ShopEntry], object]]] = {
    "all": ("All", lambda entry: True),
    "work": ("Need work", lambda entry: entry.piece.status not in ("valid", *ACTIVE)),
    "errors": ("With errors", lambda e: e.piece.status == "invalid" and not e.has_failed),
    "failed": ("Failed", lambda entry: entry.has_failed),
    "stopped": ("Stopped", lambda entry: entry.piece.status == "stopped"),
    "warnings": ("With warnings", lambda e: e.piece.outcome and e.piece.outcome.warnings),
    "waiting": ("Waiting", lambda entry: entry.piece.status in ACTIVE),
    "unreviewed": ("To review", lambda e: e.piece.status == "valid" and not e.piece.reviewed),
    "reviewed": ("Reviewed", lambda entry: entry.piece.reviewed),
    "left_out": ("Left out of the upload", lambda entry: entry.left_out),
}


@dataclass(frozen=True)
class Shop:
    entries: list[ShopEntry]
    """The newest first."""
    upload: Upload | None
    revision: int

    @cached_property
    def by_id(self) -> dict[str, ShopEntry]:
        return {entry.draft.id: entry for entry in self.entries}

    @cached_property
    def counts(self) -> dict[str, int]:
        return {name: len(self.find(name)) for name in FILTERS}

    def list_pieces(self, *, reviewed: bool = False) -> list[Piece]:
        """List the pieces in the order in which they came."""
        return [entry.piece for entry in self.find("reviewed" if reviewed else "all")[::-1]]

    def find(self, show: str, query: str = "") -> list[ShopEntry]:
        """Find the entries that pass a filter, and have each word of a query."""
        passes = FILTERS[show][1]
        words = fold_for_search(query).split()
        return [e for e in self.entries if passes(e) and (not words or e.mentions(words))]


class Shops:
    """Judges a draft once for each change to it or to its rules. Every call here blocks."""

    def __init__(self, store: DraftStore) -> None:
        self._store = store
        self._lock = Lock()
        self._judged: dict[str, tuple[object, Shop, dict[tuple[str, int], Piece]]] = {}

    def read(self, name: str, contract: Contract, today: date) -> Shop:
        with self._lock:
            revision = self._store.revision()
            rules = contract.version, contract.path, today
            judged_by, shop, earlier = self._judged.get(name, (None, None, {}))
            if judged_by != rules:
                earlier = {}
            elif shop and shop.revision == revision:
                return shop
            drafts = self._store.newest(name)[::-1]
            alone = {
                (draft.id, draft.revision): earlier.get((draft.id, draft.revision))
                or build_piece(draft, contract, today)
                for draft in drafts
            }
            pieces = judge_together(drafts, list(alone.values()))
            template = load_template(self._store, name, contract)
            upload = plan_upload(template, pieces) if template else None
            reasons = {id(piece): why for piece, why in upload.left_out} if upload else {}
            entries = [
                ShopEntry(draft, piece, reasons.get(id(piece)))
                for draft, piece in zip(drafts, pieces, strict=True)
            ]
            shop = Shop(entries[::-1], upload, revision)
            self._judged[name] = rules, shop, alone
            return shop
