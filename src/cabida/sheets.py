"""Reads CSV as spreadsheets save it, and escapes cells that a spreadsheet would reinterpret."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from cabida.core.errors import InvalidRequest

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]|#[A-Z/0]+[!?]?$")
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t?(?:em|o)?ber)?"
)
_VALUE = re.compile(rf"\s*(?:true|false)\s*|(?=.*\d)(?:[\W\d]|[ap]m|[et]|{_MONTH})++", re.I | re.S)


@dataclass(frozen=True)
class Table:
    text: str
    name: str
    delimiter: str
    header_row: int
    header: list[str]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Every row, numbered from 1."""
        number = 0
        try:
            for number, row in enumerate(_read_rows(self.text, self.delimiter, strict=True), 1):
                yield number, row
        except csv.Error as error:
            raise InvalidRequest(
                f"{self.name}, row {number + 1}: a quotation mark is unclosed or stray ({error})."
            ) from None

    def body(self) -> Iterator[tuple[int, list[str]]]:
        """The rows beneath the header that hold something, each at least as long as it."""
        for number, row in self.rows():
            if number > self.header_row and row != self.header and "".join(row).strip():
                yield number, row + [""] * (len(self.header) - len(row))

    def overflow(self, row: list[str]) -> str | None:
        if not "".join(row[len(self.header) :]).strip():
            return None
        return (
            f"The row has {len(row)} cells but the header has {len(self.header)}; "
            f"put quotes round a cell that contains {self.delimiter!r}."
        )


def find_table(text: str, name: str, score: Callable[[list[str]], float]) -> Table | None:
    """Find the header and the delimiter: the first row with the best score above 0."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    candidates = (
        Table(text, name, delimiter, number, row)
        for delimiter in _DELIMITERS
        for number, row in enumerate(islice(_read_rows(text, delimiter), _HEADER_WITHIN), 1)
    )
    best = max(candidates, key=lambda table: (score(table.header), -table.header_row), default=None)
    return best if best and score(best.header) else None


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def escape_cell(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would read as a formula, a number or a date."""
    return f"'{cell}" if _VALUE.fullmatch(cell) else escape_formula(cell)


def escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _read_rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
