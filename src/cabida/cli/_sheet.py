"""Reads outputs from a CSV file, as spreadsheets and shop exports save it."""

import html
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from cabida.cli._numbers import Ambiguous, Numbers
from cabida.cli._outputs import Record, parse_json
from cabida.contracts.terms import STOP_REASON, Field
from cabida.contracts.validator import breaches_of
from cabida.core.errors import InvalidRequest
from cabida.sheets import find_table, heading_key

_NUMERIC = ("number", "integer")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Etsy's export, known by these columns, writes the spaces in these lists as underscores.
_ETSY_COLUMNS = {"currencycode", "image1"}
_ETSY_LISTS = {"tags", "materials"}
# It translates its headings, but keeps their order, with ten numbered images after these.
_ETSY_ORDER = ["title", "description", "price", "currency_code", "quantity", "tags", "materials"]
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[0-9a-fA-F]{1,6}|[A-Za-z]\w{1,30});")


class Sheet:
    """Finds the header by the contract's own field names, which also settles the delimiter."""

    def __init__(self, text: str, name: str, fields: Sequence[Field]) -> None:
        self._name = name
        self._fields = {heading_key(field.name): field for field in fields}
        self._fields.setdefault(heading_key(STOP_REASON), Field(name=STOP_REASON, path=STOP_REASON))
        table = find_table(text, name, self._fields_named)
        if table is None:
            raise InvalidRequest(
                f"{name} is neither JSON nor CSV with a header row that names any of the "
                f"contract's fields: {', '.join(field.name for field in fields)}."
            )
        self._table, self._header = table, _in_english(table.header)
        self._is_etsys = not _ETSY_COLUMNS.isdisjoint(map(heading_key, self._header))
        self._columns = self._match_columns()
        self.absent = [field for field in fields if field.name not in self._columns]
        self.restored_spaces = False
        self._numbers = Numbers(table.delimiter, *self._numeric_cells())
        self._doubts: dict[str, str] = {}

    def _field_for(self, heading: str) -> Field | None:
        key = heading_key(heading)
        if key in self._fields:
            return self._fields[key]
        # "Headline 1", "Headline 2" and so on make up the list "headlines".
        stem = key.rstrip("0123456789")
        field = self._fields.get(f"{stem}s") or self._fields.get(stem)
        return field if field and field.items and stem != key else None

    def _fields_named(self, row: list[str]) -> int:
        return len({field.name for field in map(self._field_for, _in_english(row)) if field})

    def _match_columns(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        keys = [heading_key(heading) for heading in self._header]
        for position, heading in enumerate(self._header):
            if field := self._field_for(heading):
                if keys.count(keys[position]) > 1:
                    raise InvalidRequest(f"{self._name} has two columns named {heading!r}.")
                columns.setdefault(field.name, []).append(position)
        return columns

    def _cells(self, row: list[str]) -> Iterator[tuple[Field, str | list[str]]]:
        """Each field's cell, or its cells where it is a list in numbered columns."""
        for field in self._fields.values():
            if positions := self._columns.get(field.name):
                if heading_key(self._header[positions[0]]) in self._fields:
                    yield field, row[positions[0]]
                else:
                    yield field, [row[each] for each in positions if row[each].strip()]

    def _numeric_cells(self) -> tuple[list[str], list[str]]:
        """Those that hold one number, and those that hold a list."""
        singles, lists = [], []
        for field, cell in (each for _, row in self._table.body() for each in self._cells(row)):
            if (field.items or field).type in _NUMERIC:
                if isinstance(cell, list):
                    singles += [each.strip() for each in cell]
                elif not field.items:
                    singles.append(cell.strip())
                elif "[" not in cell:
                    lists.append(cell.strip())
        return singles, lists

    def records(self) -> list[Record]:
        return [self._record(number, row) for number, row in self._table.body()]

    def _record(self, number: int, row: list[str]) -> Record:
        if problem := self._table.overflow(row):
            return Record(("row", number), problem=problem)
        if self._is_etsys:
            row = [_ENTITY.sub(lambda found: html.unescape(found[0]), cell) for cell in row]
        output, self._doubts = {}, {}
        for field, cell in self._cells(row):
            if isinstance(cell, list):
                output[field.name] = self._items(field, cell, field.name)
            else:
                output[field.name] = self._value(field, cell, field.name)
        return Record(("row", number), output, doubts=self._doubts)

    def _value(self, field: Field, cell: str, path: str) -> Any:
        """A cell that is not of its field's type is left as text, for the check to report."""
        bare = cell.strip()
        if field.type in ("string", None):
            return cell
        if not bare:
            return [] if field.items and field.required is not False else None
        if field.type == "boolean":
            return _BOOLEANS.get(bare.lower(), cell)
        try:
            if field.type in _NUMERIC and (number := self._numbers.read(bare)) is not None:
                return number
            if not field.items or bare.startswith("["):
                with suppress(ValueError):
                    return parse_json(bare)
            return self._items(field, self._split(field.items, bare), path) if field.items else cell
        except Ambiguous as doubt:
            self._doubts[path] = str(doubt)
            return cell

    def _items(self, field: Field, cells: list[str], path: str) -> list[Any]:
        assert field.items
        return [self._value(field.items, cell, f"{path}[{n}]") for n, cell in enumerate(cells)]

    def _split(self, item: Field, cell: str) -> list[str]:
        if item.type in _NUMERIC:
            return self._numbers.split(cell, whole_numbers=item.type == "integer")
        separator = next((mark for mark in "\n,;|" if mark in cell), ",")
        items = [each.strip() for each in cell.split(separator) if each.strip()]
        if "_" in cell and self._underscores_are_spaces(item, items):
            self.restored_spaces = True
            return [each.replace("_", " ") for each in items]
        return items

    def _underscores_are_spaces(self, item: Field, items: list[str]) -> bool:
        if heading_key(item.name) not in _ETSY_LISTS or any(" " in each for each in items):
            return False
        # An export cut down to a few columns is still one, if no real tag could be spelt so.
        allow_lists = (rule for rule in item.rules if rule.kind == "allowed_categories")
        return self._is_etsys or any(breaches_of(rule, "_") for rule in allow_lists)


def _in_english(header: list[str]) -> list[str]:
    images = [heading_key(each) for each in header[len(_ETSY_ORDER) :][:10]]
    stem = images[0].removesuffix("1") if images else ""
    translated = images == [f"{stem}{number}" for number in range(1, 11)]
    # Another sheet may have ten images there too, but with its fields in other places.
    keys = enumerate(map(heading_key, header[: len(_ETSY_ORDER)]))
    moved = any(key in _ETSY_ORDER and key != _ETSY_ORDER[at] for at, key in keys)
    return _ETSY_ORDER + header[len(_ETSY_ORDER) :] if translated and not moved else header
