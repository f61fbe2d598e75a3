"""Reads CSV and XLSX as spreadsheets save them, and escapes cells that they would reinterpret."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time
from itertools import islice

from cabida.core.errors import CabidaError, ConfigError, InvalidRequest, LimitExceeded
from cabida.files import MAX_FILE_BYTES, decode

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
MAX_WORKBOOK_CELLS = 2_000_000
# A ZIP archive, and the container of XLS and of any workbook with a password.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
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


def read_table(content: bytes, name: str, score: Callable[[list[str]], float]) -> Table | None:
    """Find the table in a CSV file, or in the worksheet of an XLSX that has the best header."""
    if not content.startswith(_WORKBOOKS):
        return find_table(decode(content, name), name, score)
    try:
        with warnings.catch_warnings(action="ignore"):
            texts = list(_convert_worksheets(content, name))
    except CabidaError:
        raise
    except ImportError:
        raise ConfigError("Reading XLSX needs cabida's `images` extra: cabida[images].") from None
    except Exception:  # Whatever another format, or a damaged file, makes the parser raise.
        raise InvalidRequest(
            f'{name} is not a workbook that can be read. Save it as XLSX or as "CSV UTF-8".'
        ) from None
    tables = filter(None, (find_table(text, name, score) for text in texts))
    return max(tables, key=lambda table: score(table.header), default=None)


def _convert_worksheets(content: bytes, name: str) -> Iterator[str]:
    """Give each visible worksheet as CSV, with the values that its formulas last had."""
    from openpyxl import load_workbook

    too_large = LimitExceeded(f"{name} is too large a workbook. Save the one sheet as CSV.")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise too_large
    cells = 0
    for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Some writers state them wrongly.
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for row in sheet.values if sheet.sheet_state == "visible" else ():
            if (cells := cells + len(row) + 1) > MAX_WORKBOOK_CELLS:
                raise too_large
            writer.writerow(map(_format_cell, row))
        yield text.getvalue()


def _format_cell(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    # A spreadsheet shows 15 digits, so 19.990000000000002 was typed as 19.99.
    return f"{value:.15g}" if isinstance(value, float) else "" if value is None else str(value)


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def escape_cell(cell: str) -> str:
    """Put an apostrophe before what a spreadsheet would read as a formula, a number or a date."""
    return f"'{cell}" if _VALUE.fullmatch(cell) else escape_formula(cell)


def escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _read_rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
