"""Fills a bulk tool's template with the pieces that are ready, and says why the rest are not."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from cabida.contracts.outcome import format_finding, pluralise
from cabida.insights.phrases import join_names
from cabida.listings.bulk import BulkTemplate
from cabida.listings.details import PRICE, QUANTITY, SKU, fill_pattern
from cabida.listings.export import to_csv, to_xlsx
from cabida.listings.pieces import Piece
from cabida.sheets import escape_formula

# Words after a dash, as in a list. A spreadsheet could run nothing in them.
_LIST_ITEM = re.compile(r"\s*[-+]+(?:\s|[^\W\d_])(?!.*[\w.]\()(?![^|]*\|.*!)", re.S)
_NOT_DRAFTED = {
    "queued": "It is waiting to be drafted.",
    "running": "It is being drafted.",
    "cancelled": "It was cancelled.",
}


@dataclass(frozen=True)
class Upload:
    template: BulkTemplate
    pieces: list[Piece]
    left_out: list[tuple[Piece, str]]

    def write(self, kind: str) -> bytes:
        template = self.template
        head = [*template.above, [column.heading for column in template.columns]]
        body = [row for piece in self.pieces for row in _list_rows(template, piece)]
        if kind == "xlsx":
            return to_xlsx(head + body)
        guarded = (map(_escape, row) for row in body)
        return to_csv([*head, *guarded], delimiter=template.delimiter, mark=template.mark)

    @cached_property
    def remarks(self) -> list[str]:
        """What the tool will take, but the seller may not have meant."""
        return list(self._list_remarks())

    def _list_remarks(self) -> Iterator[str]:
        used = self.template.list_used_names()
        if "size" not in used and any(len(piece.details.sizes) > 1 for piece in self.pieces):
            yield "No column takes {size}, so each size gets a row that does not say which it is."
        if PRICE in used and (unpriced := [p.name for p in self.pieces if p.lacks_a_price]):
            yield f"No price yet for {pluralise(len(unpriced), 'piece')}: {join_names(unpriced)}."
        texts = ((piece.name, piece.details.texts.values()) for piece in self.pieces)
        if formulas := [name for name, each in texts if any(_escape(t) != t for t in each)]:
            yield f"In CSV, what reads as a formula gets an apostrophe: {join_names(formulas)}."


def plan_upload(template: BulkTemplate, pieces: Iterable[Piece]) -> Upload:
    upload = Upload(template, [], [])
    holders: dict[str, Piece] = {}
    used = template.list_used_names()
    for piece in pieces:
        why = _find_obstacle(piece) or _find_placeholder(piece, used)
        skus = piece.skus if SKU in used and not why else set()
        for sku in sorted(skus & holders.keys())[:1]:
            why = f"Its SKU {sku} is that of {holders[sku].name} too. Give it one of its own."
        if why:
            upload.left_out.append((piece, why))
        else:
            upload.pieces.append(piece)
            holders |= dict.fromkeys(skus, piece)
    return upload


def _find_obstacle(piece: Piece) -> str | None:
    outcome = piece.outcome
    if outcome is None:
        problem = (piece.problem or "It has not been drafted.").partition("\n")[0]
        return _NOT_DRAFTED.get(piece.status, problem)
    if outcome.errors:
        return format_finding(outcome.errors[0])
    return None if outcome.status == "valid" else outcome.message


def _find_placeholder(piece: Piece, used: Iterable[str]) -> str | None:
    marks = {block.placeholder_mark for block in piece.details.contract.terms.blocks}
    for name in used:
        if any(mark in row.get(name, "") for mark in marks if mark for row in piece.details.rows):
            where = f", under the profile {piece.profile}" if piece.profile else ""
            return f"Its {name} still has placeholder text. Write yours on the Rules page{where}."
    return None


def _list_rows(template: BulkTemplate, piece: Piece) -> Iterator[list[str]]:
    listing = piece.details.values()
    for number, values in enumerate(piece.details.rows):
        sources = {
            "first": not number and listing,
            "every": values,
            "sizes": piece.details.sizes and values,
            "stocked": values.get(QUANTITY) and values,
        }
        yield [
            fill_pattern(column.pattern, source) if (source := sources[column.rows]) else ""
            for column in template.columns
        ]


def _escape(cell: str) -> str:
    return cell if _LIST_ITEM.match(cell) else escape_formula(cell)
