"""Reads numbers as spreadsheets write them, with either decimal mark and grouped thousands."""

import re
import unicodedata
from collections.abc import Iterable

from cabida.cli.output_files import parse_json

_POINT = "."
_COMMA = ","
_GROUPING = " \xa0\u2009\u202f'\u2019"
_FULL_WIDTH = {ord(char) + 0xFEE0: char for char in "0123456789+-.,"}
_SPELLINGS = {
    decimal: re.compile(
        rf"(?P<sign>[-+\u2212]?)(?=[{decimal}]?\d)"
        r"(?P<integer>0|[1-9]\d*|[1-9]\d{0,2}"
        rf"(?P<by>[{other}{_GROUPING}])\d{{3}}(?:(?P=by)\d{{3}})*)?"
        rf"(?:[{decimal}](?P<fraction>\d+))?(?P<power>[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, other in ((_POINT, _COMMA), (_COMMA, _POINT))
}


class AmbiguousNumber(ValueError):
    """A cell has two readings. The message gives both, and how to write each."""


def _strip_currency(text: str) -> str:
    """Remove the currency sign that a cell's format adds, and make the digits ASCII."""
    sign = re.search(r"[^-+\u2212\s\d.,'\u2019]", text := text.translate(_FULL_WIDTH))
    if sign and unicodedata.category(sign[0]) == "Sc":
        before, after = text[: sign.start()].strip(), text[sign.end() :].strip()
        if not after or before in "-+\u2212":
            return before + after
    return text


def _find_readings(text: str) -> dict[str, int | float]:
    """Read a number with a decimal point and with a decimal comma, where each is possible."""
    found = {}
    text = _strip_currency(text)
    for mark, spelling in _SPELLINGS.items():
        if parts := spelling.fullmatch(text):
            sign = "-" * (parts["sign"] not in "+")
            integer = re.sub(r"\D", "", parts["integer"] or "0")
            fraction = f".{parts['fraction']}" if parts["fraction"] else ""
            try:
                found[mark] = parse_json(f"{sign}{integer}{fraction}{parts['power'] or ''}")
            except ValueError:
                continue
    return found


def _split_list(cell: str) -> list[str]:
    """Split a list of numbers at the separators that cannot be part of a number."""
    return [part for piece in re.split(r"[\n;|]|,\s", cell) if (part := piece.strip(", \t"))]


def _commas_are_in_numbers(cell: str) -> bool:
    """Whether commas are decimal marks, as in `1,5; 2`. In `1,5` one may part two numbers."""
    parts = _split_list(cell)
    return bool(re.search(r"[\n;|]", cell)) or (len(parts) > 1 and all("," in p for p in parts))


class NumberReader:
    """Reads one sheet's numbers, taking the decimal mark from the cells that are unambiguous."""

    def __init__(self, delimiter: str, singles: Iterable[str], lists: Iterable[str]) -> None:
        listed = (
            part
            for cell in lists
            for part in _split_list(cell)
            if _COMMA not in part or _commas_are_in_numbers(cell)
        )
        readings = (_find_readings(text) for text in {*singles, *listed})
        shown = {mark for reading in readings if len(reading) == 1 for mark in reading}
        self._parted_by_commas = delimiter in ",|" and _COMMA not in shown
        self._points_prevail = delimiter in ",|" and _POINT in shown
        self._mark = shown.pop() if len(shown) == 1 else None

    def read(self, text: str) -> int | float | None:
        """Read one number, or give None. Raises AmbiguousNumber."""
        readings = _find_readings(text)
        if self._points_prevail and _POINT not in readings and readings:
            raise AmbiguousNumber(
                f"{text!r} has a decimal comma, but other cells have a decimal point."
            )
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        if self._mark:
            return readings[self._mark]
        if self._parted_by_commas and _COMMA not in text:
            return readings[_POINT]
        small, large = sorted(readings.values(), key=abs)
        raise AmbiguousNumber(
            f"{text!r} is ambiguous: it could be {large}, or {small} with three decimals. "
            f"Write {large} with no thousands separator, or {_strip_currency(text)}0."
        )

    def split(self, cell: str, *, integers: bool) -> list[str]:
        if _commas_are_in_numbers(cell):
            return _split_list(cell)
        return [
            number for part in _split_list(cell) for number in self._split_at_commas(part, integers)
        ]

    def _split_at_commas(self, text: str, integers: bool) -> list[str]:
        readings = _find_readings(text)
        decimal = _COMMA in readings and not integers
        if _COMMA not in text or (decimal and self._mark == _COMMA):
            return [text]
        # With commas between its cells, a sheet means two numbers by 8,10 and by 100,200.
        in_thousands = _POINT in readings and not (self._parted_by_commas and text.find(",") == 3)
        if in_thousands or (decimal and not (self._parted_by_commas or self._mark)):
            raise AmbiguousNumber(
                f"{text!r} is ambiguous: it could be a list, or one number with a "
                f"{'thousands separator' if in_thousands else 'decimal comma'}. Put a space after "
                "each comma of a list, or write the one number in brackets, as "
                f"[{readings[_POINT if in_thousands else _COMMA]}]."
            )
        return [part for part in text.split(",") if part]
