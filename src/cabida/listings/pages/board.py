"""Which pieces the drafts page shows: by filter, search and page, as cards or as a list."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup

from cabida.listings.pages.cards import render_cards, render_lines
from cabida.listings.pages.workbench import TEMPLATES
from cabida.listings.shop import FILTERS, Shop, ShopEntry
from cabida.listings.store.drafts import DraftStore

PAGE_SIZES = {"cards": 15, "list": 100}


@dataclass(frozen=True)
class BoardView:
    contract: str
    show: str = "all"
    q: str = ""
    view: str = "cards"
    start: str = ""
    """The id at which the page begins. A number would shift as pieces come and go."""

    @classmethod
    def from_query(cls, contract: str, query: Mapping[str, str]) -> "BoardView":
        return cls(
            contract=contract,
            show=query["show"] if query.get("show") in FILTERS else "all",
            q=query.get("q", "")[:200].strip(),
            view="list" if query.get("view") == "list" else "cards",
            start=query.get("start", "")[:20],
        )

    @property
    def query(self) -> str:
        plain = vars(BoardView(""))
        return urlencode({key: value for key, value in vars(self).items() if value != plain[key]})

    def link(self, **changes: str) -> str:
        return f"/drafts?{replace(self, **{'start': '', **changes}).query}"

    def at_page(self, shop: Shop, number: str) -> "BoardView":
        """Begin at a numbered page, or at the last if there are fewer."""
        if not re.fullmatch(r"[1-9][0-9]{0,6}", number):
            return self
        firsts = shop.find(self.show, self.q)[:: PAGE_SIZES[self.view]][1 : int(number)]
        return replace(self, start=firsts[-1].draft.id if firsts else "")


def render_board(
    store: DraftStore, shop: Shop, view: BoardView, keep: Collection[str], **status: Any
) -> dict[str, Any]:
    """Render one page of pieces, with its summary and its links. `keep` are on it already."""
    size = PAGE_SIZES[view.view]
    matching = shop.find(view.show, view.q)
    shown = _choose_shown(shop, matching, view, keep)
    newer = [e.draft.id for e in matching if shown and e.draft.id > shown[0].draft.id]
    older = [e.draft.id for e in matching if shown and e.draft.id < shown[-1].draft.id]
    values = {
        "view": view,
        "shop": shop,
        "filters": {name: label for name, (label, _) in FILTERS.items()},
        "matching": len(matching),
        "newer": len(newer),
        "older": len(older),
        "newer_link": view.link(start=newer[-size] if len(newer) > size else ""),
        "older_link": older and view.link(start=older[0]),
        "retriable": sum(bool(entry.draft.original) for entry in shop.find("failed")),
        **status,
    }
    drawn = render_pieces(store, shown, view, status["timeout"])
    return {
        "summary": TEMPLATES.render_fragment("drafts/summary.html", **values),
        "pager": TEMPLATES.render_fragment("drafts/pager.html", **values),
        "cards": [{"id": e.draft.id, "html": html} for e, html in zip(shown, drawn, strict=True)],
    }


def render_pieces(
    store: DraftStore, entries: list[ShopEntry], view: BoardView, timeout: float
) -> list[Markup]:
    if view.view == "list":
        return render_lines(entries, lambda draft_id: view.link(view="cards", start=draft_id))
    return render_cards(store, entries, timeout)


def _choose_shown(
    shop: Shop, matching: list[ShopEntry], view: BoardView, keep: Collection[str]
) -> list[ShopEntry]:
    size = PAGE_SIZES[view.view]
    kept = [entry for entry in shop.entries if entry.draft.id in keep][: 2 * size]
    if not kept:
        rest = [entry for entry in matching if not view.start or entry.draft.id <= view.start]
        return rest[:size] or matching[-size:]
    # Nothing is taken from under the reader. The first page grows for new pieces, up to a point.
    top = kept[0].draft.id
    bottom = kept[-1].draft.id
    others = [entry for entry in matching if entry.draft.id not in keep]
    above = [e for e in others if e.draft.id > bottom and (e.draft.id < top or not view.start)]
    shown = kept + above[::-1][: 2 * size - len(kept)]
    shown += [entry for entry in others if entry.draft.id < bottom][: max(0, size - len(shown))]
    return sorted(shown, key=lambda entry: entry.draft.id, reverse=True)
