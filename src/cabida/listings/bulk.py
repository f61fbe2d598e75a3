"""The template of a seller's bulk-listing tool: read, and mapped once."""

import codecs
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cabida.contracts import Contract
from cabida.contracts.constants import PLACEHOLDER, check_pattern
from cabida.core.errors import InvalidRequest, LimitExceeded, suggest
from cabida.listings.columns import BulkColumn, guess_columns, known_names
from cabida.listings.store.drafts import DraftStore
from cabida.sheets import heading_key, read_table

MAX_COLUMNS = 1000


class BulkTemplate(Struct, frozen=True, kw_only=True):
    name: str
    columns: list[BulkColumn]
    above: list[list[str]]
    """Rows above the header, which a tool may need as they are."""
    delimiter: str
    mark: bool
    """It began with a byte-order mark."""
    remembered: list[BulkColumn] | None = None
    """What the seller chose for the columns of other templates. Release 0.2 stored none."""

    def list_used_names(self) -> list[str]:
        patterns = (column.pattern for column in self.columns)
        return sorted({name for each in patterns for name, _ in PLACEHOLDER.findall(each)})


def load_template(store: DraftStore, name: str, contract: Contract) -> BulkTemplate | None:
    if not (saved := store.template(name)):
        return None
    template = msgspec.convert(saved, BulkTemplate)
    unmapped = {heading_key(column.heading) for column in template.columns if not column.pattern}
    if template.remembered is None and "urlhandle" in unmapped:
        # Release 0.2 did not know Shopify's present template, and stored wrong guesses.
        pairs = zip(_guess(template, contract), template.columns, strict=True)
        return replace(template, columns=[new if new.pattern else old for new, old in pairs])
    return template


def save_template(store: DraftStore, name: str, template: BulkTemplate) -> None:
    template = replace(template, remembered=template.remembered or [])
    store.save_template(name, msgspec.to_builtins(template))


def read_template(
    content: bytes, name: str, contract: Contract, earlier: BulkTemplate | None = None
) -> BulkTemplate:
    """Read a template. Columns keep what the seller chose for them, or are guessed by name."""

    def as_header(row: list[str]) -> float:
        filled = list({cell for cell in row if cell.strip()})
        known = sum(bool(column.pattern) for column in guess_columns(filled, contract))
        # With no name that we know, it is the first row of several cells.
        return known + 0.5 if len(filled) > 1 else 0

    table = read_table(content, name, as_header)
    if table is None:
        raise InvalidRequest(f"{name} has no header row of two or more columns.")
    if len(table.header) > MAX_COLUMNS:
        raise LimitExceeded(f"{name} has more than {MAX_COLUMNS:,} columns.")
    chosen = {heading_key(column.heading): column for column in _list_chosen(earlier, contract)}
    columns = [
        replace(chosen.get(heading_key(guess.heading), guess), heading=guess.heading)
        for guess in guess_columns(table.header, contract)
    ]
    here = set(map(heading_key, table.header))
    above = (row for number, row in table.rows() if number < table.header_row)
    return BulkTemplate(
        name=name,
        columns=columns,
        above=[row for row in above if "".join(row).strip()],
        delimiter=table.delimiter,
        mark=content.startswith(codecs.BOM_UTF8),
        remembered=[column for key, column in chosen.items() if key not in here][-MAX_COLUMNS:],
    )


def set_columns(template: BulkTemplate, settings: Iterable[str]) -> BulkTemplate:
    """Set columns from texts such as "Vendor=My shop"."""
    columns = template.columns
    headings = [column.heading for column in columns]
    for setting in settings:
        heading, equals, pattern = setting.partition("=")
        key = heading_key(heading)
        if not equals or key not in map(heading_key, headings):
            raise InvalidRequest(
                f"--column takes HEADING=TEXT, with a heading of {template.name}, and not "
                f"{setting!r}.{suggest(heading, headings)}"
            )
        columns = [
            replace(each, pattern=pattern.strip()) if heading_key(each.heading) == key else each
            for each in columns
        ]
    return replace(template, columns=columns)


def list_names(store: DraftStore, name: str, contract: Contract) -> list[str]:
    """List what a column's pattern may name."""
    facts = {fact for draft in store.newest(name) for fact in draft.facts or ()}
    return list(dict.fromkeys([*known_names(contract), *sorted(facts)]))


def refuse_mistakes(columns: Iterable[BulkColumn], names: Sequence[str]) -> None:
    for column in columns:
        problem = check_pattern(column.pattern)
        for name, _ in PLACEHOLDER.findall(column.pattern):
            if name not in names:
                problem = f"There is no {{{name}}}.{suggest(name, names)}"
        if problem:
            raise InvalidRequest(f"{column.heading}: {problem}")


def _guess(template: BulkTemplate, contract: Contract) -> list[BulkColumn]:
    return guess_columns([column.heading for column in template.columns], contract)


def _list_chosen(template: BulkTemplate | None, contract: Contract) -> list[BulkColumn]:
    """List the seller's own choices. A guess for one tool may be wrong for another."""
    if template is None:
        return []
    pairs = zip(template.columns, _guess(template, contract), strict=True)
    changed = (column for column, guess in pairs if column != guess and heading_key(column.heading))
    return [*(template.remembered or ()), *changed]
