"""The CSV template of a seller's bulk-listing tool: read, mapped once, and given back filled."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from cabida.contracts import Contract
from cabida.contracts.constants import PIECE_NAMES, PLACEHOLDER, check_pattern
from cabida.core.errors import InvalidRequest, LimitExceeded, suggest
from cabida.files import decode
from cabida.listings.details import fill_pattern
from cabida.listings.export import to_csv, to_xlsx
from cabida.listings.fields import column_names
from cabida.listings.pieces import Piece
from cabida.listings.store.drafts import DraftStore
from cabida.sheets import escape_formula, find_table, heading_key

MAX_COLUMNS = 1000
Rows: TypeAlias = Literal["first", "every", "sizes"]
ROWS: dict[Rows, str] = {
    "first": "The listing's first row",
    "every": "Every row",
    "sizes": "Every row, if there are sizes",
}
_VARIANT = re.compile(r"var(?:iant)?(price|sku|quantity|inventoryqty)")
_SYNONYMS = {"inventoryqty": "quantity", "qty": "quantity", "imagealttext": "alttext"}
# By heading. These are Vela's, Shopify's and Shop Uploader's names.
_KNOWN: dict[str, tuple[str, Rows]] = {
    "handle": ("{file.slug}", "every"),
    "parentsku": ("{file.slug}", "sizes"),
    "variation1": ("Size", "sizes"),
    "option1name": ("Size", "sizes"),
    "v1option": ("{size}", "sizes"),
    "option1value": ("{size}", "sizes"),
    "size": ("{size}", "sizes"),
    "varvisibility": ("On", "sizes"),
    "bodyhtml": ("{description.html}", "first"),
}


class BulkColumn(Struct, frozen=True):
    heading: str
    pattern: str = ""
    rows: Rows = "first"


class BulkTemplate(Struct, frozen=True, kw_only=True):
    name: str
    columns: list[BulkColumn]
    above: list[list[str]]
    """Rows above the header, which a tool may need as they are."""
    delimiter: str
    mark: bool
    """It began with a byte-order mark."""


def load_template(store: DraftStore, name: str) -> BulkTemplate | None:
    saved = store.template(name)
    return msgspec.convert(saved, BulkTemplate) if saved else None


def read_template(
    content: bytes, name: str, contract: Contract, earlier: BulkTemplate | None = None
) -> BulkTemplate:
    """Read a template. Columns keep their mapping from `earlier`, or are guessed by name."""
    names = {heading_key(known): known for known in known_names(contract)}

    def as_header(row: list[str]) -> float:
        filled = {cell for cell in row if cell.strip()}
        known = sum(bool(_guess_column(cell, names, set()).pattern) for cell in filled)
        # With no name that we know, it is the first row of several cells.
        return known + 0.5 if len(filled) > 1 else 0

    table = find_table(decode(content, name), name, as_header)
    if table is None:
        raise InvalidRequest(f"{name} has no header row of two or more columns. Save it as CSV.")
    if len(table.header) > MAX_COLUMNS:
        raise LimitExceeded(f"{name} has more than {MAX_COLUMNS:,} columns.")
    varying = {
        _resolve_synonym(found[1])
        for h in table.header
        if (found := _VARIANT.match(heading_key(h)))
    }
    mapped = {column.heading: column for column in earlier.columns} if earlier else {}
    above = (row for number, row in table.rows() if number < table.header_row)
    return BulkTemplate(
        name=name,
        columns=[
            mapped.get(heading) or _guess_column(heading, names, varying)
            for heading in table.header
        ],
        above=[row for row in above if "".join(row).strip()],
        delimiter=table.delimiter,
        mark=content.startswith(codecs.BOM_UTF8),
    )


def known_names(contract: Contract) -> list[str]:
    return list(dict.fromkeys([*column_names(contract), *PIECE_NAMES]))


def refuse_mistakes(columns: Iterable[BulkColumn], names: Sequence[str]) -> None:
    for column in columns:
        problem = check_pattern(column.pattern)
        for name, _ in PLACEHOLDER.findall(column.pattern):
            if name not in names:
                problem = f"There is no {{{name}}}.{suggest(name, names)}"
        if problem:
            raise InvalidRequest(f"{column.heading}: {problem}")


def check_size_column(columns: Iterable[BulkColumn], pieces: Iterable[Piece]) -> str | None:
    """Warn if a piece has several sizes and no column says which size a row is."""
    named = {name for column in columns for name, _ in PLACEHOLDER.findall(column.pattern)}
    if "size" in named or all(len(piece.details.sizes) < 2 for piece in pieces):
        return None
    return "No column takes {size}, so each size gets a row that does not say which it is."


def fill_template(kind: str, template: BulkTemplate, pieces: Iterable[Piece]) -> bytes:
    """Fill a template with the valid pieces. Its columns have no place to flag the others."""
    rows = [*template.above, [column.heading for column in template.columns]]
    body = [row for piece in pieces if piece.status == "valid" for row in _rows(template, piece)]
    if kind == "xlsx":
        return to_xlsx(rows + body)
    guarded = (map(escape_formula, row) for row in body)
    return to_csv([*rows, *guarded], delimiter=template.delimiter, mark=template.mark)


def _rows(template: BulkTemplate, piece: Piece) -> Iterator[list[str]]:
    listing = piece.details.values()
    sizes = piece.details.sizes
    for number, values in enumerate([piece.details.values(size) for size in sizes] or [listing]):
        sources = {"first": not number and listing, "every": values, "sizes": sizes and values}
        yield [
            fill_pattern(column.pattern, source) if (source := sources[column.rows]) else ""
            for column in template.columns
        ]


def _guess_column(heading: str, names: dict[str, str], varying: set[str]) -> BulkColumn:
    """Guess a column's pattern and rows. With variant columns, the rest fill only the first row."""
    key = heading_key(heading)
    if key in _KNOWN:
        return BulkColumn(heading, *_KNOWN[key])
    rows: Rows = "first" if varying else "every"
    if variant := _VARIANT.fullmatch(key):
        # Shopify has no other column for a price. Vela has, and leaves these for sizes.
        rows = "every" if key.startswith("variant") else "sizes"
        key = variant[1]
    if name := names.get(_resolve_synonym(key)):
        return BulkColumn(heading, f"{{{name}}}", rows)
    numbered = re.fullmatch(r"(\D+)([1-9]\d?)", key)
    if numbered and (name := names.get(f"{numbered[1]}s")):
        return BulkColumn(heading, f"{{{name}.{numbered[2]}}}", rows)
    return BulkColumn(heading, "", rows)


def _resolve_synonym(key: str) -> str:
    return _SYNONYMS.get(key, key)
