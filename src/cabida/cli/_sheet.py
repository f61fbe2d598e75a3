"""Reads outputs from a CSV file, as spreadsheets and shop exports save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from cabida.cli._outputs import Record, parse_json
from cabida.contracts.checking import breaches_of
from cabida.contracts.terms import STOP_REASON, Field
from cabida.core.errors import InvalidRequest

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Etsy's export, known by these columns, writes the spaces in these lists as underscores.
_ETSY_COLUMNS = {"currencycode", "image1"}
_ETSY_LISTS = {"tags", "materials"}


class Sheet:
    """Finds the header by the contract's own field names, which also settles the delimiter."""

    def __init__(self, text: str, name: str, fields: Sequence[Field]) -> None:
        csv.field_size_limit(max(len(text), csv.field_size_limit()))
        self._text, self._name = text, name
        self._fields = {_key(field.name): field for field in fields}
        self._fields.setdefault(_key(STOP_REASON), Field(name=STOP_REASON, path=STOP_REASON))
        self._delimiter, self._header_row, self._header = self._find_header()
        self._columns = self._match_columns()
        self.absent = [field for field in fields if field.name not in self._columns]
        self.restored_spaces = False

    def _rows(self, delimiter: str, *, strict: bool) -> Iterator[list[str]]:
        source = io.StringIO(self._text)
        return csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)

    def _field_for(self, heading: str) -> Field | None:
        key = _key(heading)
        if key in self._fields:
            return self._fields[key]
        # "Headline 1", "Headline 2" and so on make up the list "headlines".
        stem = key.rstrip("0123456789")
        field = self._fields.get(f"{stem}s") or self._fields.get(stem)
        return field if field and field.items and stem != key else None

    def _find_header(self) -> tuple[str, int, list[str]]:
        def fields_named(candidate: tuple[str, int, list[str]]) -> int:
            return len({field.name for field in map(self._field_for, candidate[2]) if field})

        best = max(
            (
                (delimiter, number, row)
                for delimiter in _DELIMITERS
                for number, row in enumerate(
                    islice(self._rows(delimiter, strict=False), _HEADER_WITHIN), 1
                )
            ),
            key=lambda candidate: (fields_named(candidate), -candidate[1]),
        )
        if not fields_named(best):
            names = ", ".join(f.name for f in self._fields.values() if f.name != STOP_REASON)
            raise InvalidRequest(
                f"{self._name} is neither JSON nor CSV with a header row that names any of the "
                f"contract's fields: {names}."
            )
        return best

    def _match_columns(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        keys = [_key(heading) for heading in self._header]
        for position, heading in enumerate(self._header):
            if field := self._field_for(heading):
                if keys.count(keys[position]) > 1:
                    raise InvalidRequest(f"{self._name} has two columns named {heading!r}.")
                columns.setdefault(field.name, []).append(position)
        return columns

    def records(self) -> list[Record]:
        records = []
        number = 0
        try:
            for number, row in enumerate(self._rows(self._delimiter, strict=True), 1):
                if number > self._header_row and row != self._header and "".join(row).strip():
                    records.append(self._record(number, row))
        except csv.Error as error:
            raise InvalidRequest(
                f"{self._name}, row {number + 1}: a quotation mark is unclosed or stray ({error})."
            ) from None
        return records

    def _record(self, number: int, row: list[str]) -> Record:
        width = len(self._header)
        if "".join(row[width:]).strip():
            problem = (
                f"The row has {len(row)} cells but the header has {width}; "
                f"put quotes round a cell that contains {self._delimiter!r}."
            )
            return Record(("row", number), problem=problem)
        row = row + [""] * (width - len(row))
        output = {}
        for field in self._fields.values():
            if positions := self._columns.get(field.name):
                cells = [row[position] for position in positions]
                if _key(self._header[positions[0]]) in self._fields:
                    output[field.name] = self._value(field, cells[0])
                elif field.items:
                    output[field.name] = [self._value(field.items, c) for c in cells if c.strip()]
        return Record(("row", number), output)

    def _value(self, field: Field, cell: str) -> Any:
        """A cell that is not of its field's type is left as text, for the check to report."""
        bare = cell.strip()
        if field.type in ("string", None):
            return cell
        if not bare:
            return [] if field.items and field.required is not False else None
        if field.type == "boolean":
            return _BOOLEANS.get(bare.lower(), cell)
        if not field.items or bare.startswith("["):
            with suppress(ValueError):
                return parse_json(bare)
        if not field.items:
            return cell
        separator = next((mark for mark in "\n,;|" if mark in bare), ",")
        items = [item.strip() for item in bare.split(separator) if item.strip()]
        if "_" in bare and self._underscores_are_spaces(field.items, items):
            self.restored_spaces = True
            items = [item.replace("_", " ") for item in items]
        return [self._value(field.items, item) for item in items]

    def _underscores_are_spaces(self, item: Field, items: list[str]) -> bool:
        if _key(item.name) not in _ETSY_LISTS or any(" " in each for each in items):
            return False
        exported = not _ETSY_COLUMNS.isdisjoint(map(_key, self._header))
        # An export cut down to a few columns is still one, if no real tag could be spelt so.
        allow_lists = (rule for rule in item.rules if rule.kind == "allowed_categories")
        return exported or any(breaches_of(rule, "_") for rule in allow_lists)


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()
