"""Reads outputs from a CSV file, as spreadsheets save it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from cabida.cli.output_files import OutputEntry, parse_json
from cabida.cli.sheet_numbers import AmbiguousNumber, NumberReader
from cabida.contracts.terms import STOP_REASON, Field
from cabida.core.errors import InvalidRequest
from cabida.sheets import find_table, heading_key

_NUMERIC = ("number", "integer")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Sheet:
    """Outputs in CSV. The header is the row that names most of the contract's fields."""

    def __init__(self, text: str, name: str, fields: Sequence[Field]) -> None:
        self._name = name
        self._fields = {heading_key(field.name): field for field in fields}
        self._fields.setdefault(heading_key(STOP_REASON), Field(name=STOP_REASON, path=STOP_REASON))
        table = find_table(text, name, self._score_header)
        if table is None:
            raise InvalidRequest(
                f"{name} is neither JSON nor CSV with a header row that names any of the "
                f"contract's fields: {', '.join(field.name for field in fields)}."
            )
        self._table = table
        self._header = self._read_header(table.header)
        self._columns = self._match_columns()
        self.absent = [field for field in fields if field.name not in self._columns]
        self.remarks: set[str] = set()
        """How cells were reinterpreted, for the user to know."""
        self._numbers = NumberReader(table.delimiter, *self._numeric_cells())
        self._doubts: dict[str, str] = {}

    def _read_header(self, row: list[str]) -> list[str]:
        """Take the headings from a row. A subclass may translate them."""
        return row

    def _match_field(self, heading: str) -> Field | None:
        key = heading_key(heading)
        if key in self._fields:
            return self._fields[key]
        # "Headline 1", "Headline 2" and so on make up the list "headlines".
        stem = key.rstrip("0123456789")
        field = self._fields.get(f"{stem}s") or self._fields.get(stem)
        return field if field and field.items and stem != key else None

    def _score_header(self, row: list[str]) -> int:
        return len(
            {field.name for field in map(self._match_field, self._read_header(row)) if field}
        )

    def _match_columns(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        keys = [heading_key(heading) for heading in self._header]
        for position, heading in enumerate(self._header):
            if field := self._match_field(heading):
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
                    yield field, [row[position] for position in positions if row[position].strip()]

    def _numeric_cells(self) -> tuple[list[str], list[str]]:
        """Collect the cells that hold one number, and those that hold a list of numbers."""
        singles = []
        lists = []
        for field, cell in (pair for _, row in self._table.body() for pair in self._cells(row)):
            if (field.items or field).type in _NUMERIC:
                if isinstance(cell, list):
                    singles += [text.strip() for text in cell]
                elif not field.items:
                    singles.append(cell.strip())
                elif "[" not in cell:
                    lists.append(cell.strip())
        return singles, lists

    def records(self) -> list[OutputEntry]:
        return [self._read_row(number, row) for number, row in self._table.body()]

    def _read_row(self, number: int, row: list[str]) -> OutputEntry:
        if problem := self._table.overflow(row):
            return OutputEntry(("row", number), problem=problem)
        output = {}
        self._doubts = {}
        for field, cell in self._cells(row):
            if isinstance(cell, list):
                output[field.name] = self._read_items(field, cell, field.name)
            else:
                output[field.name] = self._read_cell(field, cell, field.name)
        return OutputEntry(("row", number), output, doubts=self._doubts)

    def _read_cell(self, field: Field, cell: str, path: str) -> Any:
        """Convert a cell to its field's type. One that is not of it stays text, to be reported."""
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
            return (
                self._read_items(field, self._split_list(field.items, bare), path)
                if field.items
                else cell
            )
        except AmbiguousNumber as doubt:
            self._doubts[path] = str(doubt)
            return cell

    def _read_items(self, field: Field, cells: list[str], path: str) -> list[Any]:
        assert field.items
        return [self._read_cell(field.items, cell, f"{path}[{n}]") for n, cell in enumerate(cells)]

    def _split_list(self, item: Field, cell: str) -> list[str]:
        if item.type in _NUMERIC:
            return self._numbers.split(cell, integers=item.type == "integer")
        separator = next((mark for mark in "\n,;|" if mark in cell), ",")
        return [part.strip() for part in cell.split(separator) if part.strip()]
