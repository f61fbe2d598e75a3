"""Fills in a contract's constants and patterns, such as the price and the SKU, for one piece."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import PurePosixPath

from cabida.contracts import Contract, Finding
from cabida.contracts.constants import PLACEHOLDER
from cabida.contracts.outcome import quote
from cabida.contracts.terms import Constant, Field
from cabida.contracts.validator import OutputValidator
from cabida.listings.fields import from_text
from cabida.listings.sizes import SIZES, Size, read_sizes

PRICE = "price"
_PLAIN_AMOUNT = re.compile(r"[0-9]+(\.[0-9][0-9]?)?")
# "$18", "18,50 €", "1.250,00". In "1,250" the mark could be either, so that is left to be refused.
_AMOUNT = re.compile(
    r"[$€£]? ?(\d+|\d{1,3}(?:[ ']\d{3})+|\d{1,3}(?:[.,]\d{3})+(?=[.,]))(?:[.,](\d\d?))? ?[$€£]?"
)
_FIRST_PART = re.compile(rf"{PLACEHOLDER.pattern}[-_ /]?")
_LATER_PART = re.compile(rf"([-_ /]?){PLACEHOLDER.pattern}")


@dataclass(frozen=True)
class PieceDetails:
    contract: Contract
    own: Mapping[str, str]
    """The piece's overrides, and its facts."""
    texts: Mapping[str, str]
    """Whatever else a pattern may name: the file, and the fields that the model wrote."""

    @classmethod
    def of(
        cls, contract: Contract, file: str, own: Mapping[str, str], texts: Mapping[str, str]
    ) -> "PieceDetails":
        return cls(contract, own, {**texts, "file": PurePosixPath(file.replace("\\", "/")).stem})

    @property
    def sizes(self) -> list[Size]:
        """The sizes with their prices. A piece's own price overrides those of the shop's sizes."""
        price = self._read_constant(PRICE)
        overruled = PRICE in self.own and SIZES not in self.own
        return [
            replace(size, price=price if overruled else _normalise_amount(size.price) or price)
            for size in read_sizes(self._read_constant(SIZES))
        ]

    def values(self, size: Size | None = None) -> dict[str, str]:
        """Give every value that a pattern may name, for one size or for the listing itself."""
        constants = self.contract.terms.constants
        values = {**self.own, **self.texts, "size": size.name if size else ""}
        values |= {constant.name: self._read_constant(constant.name) for constant in constants}
        if size:
            values[PRICE] = size.price
        elif priced := [row.price for row in self.sizes if _PLAIN_AMOUNT.fullmatch(row.price)]:
            values[PRICE] = min(priced, key=float)
        for constant in constants:
            if constant.is_pattern:
                values[constant.name] = fill_pattern(values[constant.name], values)
        return values

    def constants(self, size: Size | None = None) -> dict[str, str]:
        values = self.values(size)
        return {constant.name: values[constant.name] for constant in self.contract.terms.constants}

    def findings(self, today: date) -> list[Finding]:
        found = []
        values = self.values()
        for constant in self.contract.terms.constants:
            text = (
                values[constant.name] if constant.is_pattern else self._read_constant(constant.name)
            )
            found += [
                *_check_value(constant.field, text, constant.name, today),
                *self._unknown_names(constant, values),
            ]
            if constant.name == PRICE:
                others = (size.price for size in self.sizes if size.price != text)
                found += [
                    f for price in others for f in _check_value(constant.field, price, SIZES, today)
                ]
        return found

    def _unknown_names(self, constant: Constant, values: Mapping[str, str]) -> Iterator[Finding]:
        names = (
            PLACEHOLDER.findall(self._read_constant(constant.name)) if constant.is_pattern else ()
        )
        for name in sorted({name for name, _ in names} - values.keys()):
            message = f"This piece has no {{{name}}}, so that part is blank."
            yield Finding(path=constant.name, rule="no_value", severity="warning", message=message)

    def _read_constant(self, name: str) -> str:
        for constant in self.contract.terms.constants:
            if constant.name == name:
                text = self.own.get(name, constant.value).strip()
                return _normalise_amount(text) if is_numeric(constant.field) else text
        return ""


def is_numeric(field: Field) -> bool:
    return field.type in ("number", "integer")


def fill_pattern(pattern: str, values: Mapping[str, str]) -> str:
    """Fill in placeholders. A blank one takes its separator away: "fox", never "fox-"."""

    def replace_match(found: re.Match[str]) -> str:
        text = _apply_filter(values.get(found[2], ""), found[3])
        return text and found[1] + text

    while (first := _FIRST_PART.match(pattern)) and not _apply_filter(
        values.get(first[1], ""), first[2]
    ):
        pattern = pattern[first.end() :]
    return _LATER_PART.sub(replace_match, pattern)


def _apply_filter(text: str, shape: str | None) -> str:
    match shape:
        case None:
            return text
        case "slug" | "upper":
            slug = "-".join(re.findall(r"[^\W_]+", text.replace("×", "x")))
            return slug.lower() if shape == "slug" else slug.upper()
        case "html":
            return html.escape(text, quote=False).replace("\n", "<br>")
    items = text.split("\n" if "\n" in text else ",")
    return "".join(items[int(shape) - 1 : int(shape)]).strip()


def _check_value(field: Field, text: str, path: str, today: date) -> list[Finding]:
    if not text:
        return []
    if field.name == PRICE and is_numeric(field) and not _PLAIN_AMOUNT.fullmatch(text):
        message = f"{quote(text)} is not a price. Write one as 24.00 or 1250."
        return [Finding(path=path, rule="type", message=message)]
    walk = OutputValidator(today)
    walk.value(field, from_text(field, text), path)
    return walk.findings


def _normalise_amount(text: str) -> str:
    found = _AMOUNT.fullmatch(unicodedata.normalize("NFKC", text))
    return ".".join(re.sub(r"\D", "", part) for part in found.groups() if part) if found else text
