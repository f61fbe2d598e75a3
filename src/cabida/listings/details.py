"""Fills in a contract's constants and patterns, such as the price and the SKU, for one piece."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from urllib.parse import quote as quote_address

from cabida.contracts import Contract, Finding
from cabida.contracts.constants import PLACEHOLDER
from cabida.contracts.outcome import quote
from cabida.contracts.terms import Constant, Field
from cabida.contracts.text import fold_text
from cabida.contracts.validator import OutputValidator
from cabida.listings.fields import from_text
from cabida.listings.names import shorten, slugify
from cabida.listings.products import (
    AI_LINE,
    DIGITAL,
    LANGUAGE,
    MADE_WITH_AI,
    PRODUCT,
    PROFILE,
    check_product,
    is_yes,
)
from cabida.listings.sizes import SIZES, Size, check_size_names, read_sizes

PRICE = "price"
QUANTITY = "quantity"
SKU = "sku"
_PLAIN_AMOUNT = re.compile(r"[0-9]+(\.[0-9][0-9]?)?")
# "$18", "18,50 €", "1.250,00". In "1,250" the mark could be either, so that is left to be refused.
_AMOUNT = re.compile(
    r"[$€£]? ?(\d+|\d{1,3}(?:[ ']\d{3})+|\d{1,3}(?:[.,]\d{3})+(?=[.,]))(?:[.,](\d\d?))? ?[$€£]?"
)
_ADDRESS = re.compile(r"https?://", re.I)
_FIRST_PART = re.compile(rf"{PLACEHOLDER.pattern}[-_ /]?")
_LATER_PART = re.compile(rf"([-_ /]?){PLACEHOLDER.pattern}")


@dataclass(frozen=True)
class PieceDetails:
    contract: Contract
    own: Mapping[str, str]
    """The piece's overrides, and its facts."""
    texts: Mapping[str, str]
    """Whatever else a pattern may name: the file, and the fields that the model wrote."""

    @cached_property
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
        values = {**self.own, **self.texts, **self._constants, "size": size.name if size else ""}
        values.setdefault("requires_shipping", str(not is_yes(values.get(DIGITAL, ""))).upper())
        if size:
            values[PRICE] = size.price
        elif priced := [row.price for row in self.sizes if _PLAIN_AMOUNT.fullmatch(row.price)]:
            values[PRICE] = min(priced, key=float)
        for constant in self.contract.terms.constants:
            if constant.is_pattern:
                values[constant.name] = _fill_within_limit(constant, values)
        return values

    @cached_property
    def rows(self) -> list[dict[str, str]]:
        """The values of each size, or of the listing if it has none."""
        return [self.values(size) for size in self.sizes] or [self.values()]

    @cached_property
    def search_text(self) -> str:
        return fold_for_search(
            " ".join(
                [*self.texts.values(), *self.own.values(), *(r.get(SKU, "") for r in self.rows)]
            )
        )

    def constants(self, size: Size | None = None) -> dict[str, str]:
        values = self.values(size)
        return {constant.name: values[constant.name] for constant in self.contract.terms.constants}

    def list_notable(self) -> dict[str, str]:
        """List the values to show with a piece. What only steers its text is shown by that text."""
        shown = {PROFILE: self.own.get(PROFILE, "")} | self.constants()
        steering = (PRODUCT, LANGUAGE, DIGITAL, MADE_WITH_AI, AI_LINE)
        return {name: value for name, value in shown.items() if value and name not in steering}

    def findings(self, today: date) -> list[Finding]:
        found = [*check_product(self.contract, self.own), *check_size_names(self.sizes)]
        values = self.values()
        for constant in self.contract.terms.constants:
            name = constant.name
            text = values[name] if constant.is_pattern else self._constants[name]
            found += _check_value(constant.field, text, name, today)
            found += self._unknown_names(constant, values)
            if self.sizes and (name == PRICE or constant.is_pattern):
                path = SIZES if name == PRICE else name
                for other in dict.fromkeys(row[name] for row in self.rows if row[name] != text):
                    found += _check_value(constant.field, other, path, today)
            if name == QUANTITY:
                found += self._check_total(constant.field, today)
        return found

    def _check_total(self, field: Field, today: date) -> Iterator[Finding]:
        """Warn if the sizes' quantities add up to more than one listing may have."""
        each = self._constants[QUANTITY]
        if len(self.sizes) > 1 and re.fullmatch("[0-9]{1,9}", each):
            total = int(each) * len(self.sizes)
            for breach in _check_value(field, str(total), QUANTITY, today):
                if breach.rule == "maximum" and int(each) <= breach.limit:
                    message = f"The sizes come to {total}, over a listing's {breach.limit}."
                    yield replace(breach, severity="warning", message=message)

    def _unknown_names(self, constant: Constant, values: Mapping[str, str]) -> Iterator[Finding]:
        names = (
            PLACEHOLDER.findall(self._read_constant(constant.name)) if constant.is_pattern else ()
        )
        for name in sorted({name for name, _ in names} - values.keys()):
            message = f"This piece has no {{{name}}}, so that part is blank."
            yield Finding(path=constant.name, rule="no_value", severity="warning", message=message)

    def _read_constant(self, name: str) -> str:
        return self._constants.get(name, "")

    @cached_property
    def _constants(self) -> dict[str, str]:
        texts = {}
        for constant in self.contract.terms.constants:
            text = self.own.get(constant.name, constant.value).strip()
            texts[constant.name] = _normalise_amount(text) if is_numeric(constant.field) else text
        return texts


def is_numeric(field: Field) -> bool:
    return field.type in ("number", "integer")


def fill_pattern(pattern: str, values: Mapping[str, str]) -> str:
    """Fill in placeholders. A blank one takes its separator away: "fox", never "fox-"."""

    def replace_match(found: re.Match[str]) -> str:
        text = _look_up(values, found[2], found[3])
        return text and found[1] + text

    while (first := _FIRST_PART.match(pattern)) and not _look_up(values, first[1], first[2]):
        pattern = pattern[first.end() :]
    filled = _LATER_PART.sub(replace_match, pattern)
    return _fill_address(pattern, values) if _is_address(pattern, filled) else filled


def _is_address(pattern: str, filled: str) -> bool:
    """Whether a pattern builds an address. A lone placeholder may be prose that begins with one."""
    return bool(_ADDRESS.match(filled)) and not PLACEHOLDER.fullmatch(pattern)


def _fill_address(pattern: str, values: Mapping[str, str]) -> str:
    """Fill in an address, with its parts escaped. One to a picture that a piece lacks is blank."""

    def replace_match(found: re.Match[str]) -> str:
        text = _look_up(values, found[2], found[3])
        return text and found[1] + (
            quote_address(text, errors="replace") if found.start() else text
        )

    items = ((name, shape) for name, shape in PLACEHOLDER.findall(pattern) if shape.isdigit())
    if not all(_look_up(values, name, shape) for name, shape in items):
        return ""
    return _LATER_PART.sub(replace_match, pattern).replace(" ", "%20")


def _fill_within_limit(constant: Constant, values: Mapping[str, str]) -> str:
    """Fill in a pattern, shortened to its limit. What a seller typed in full is never cut."""
    pattern = values[constant.name]
    filled = fill_pattern(pattern, values)
    rules = constant.field.rules
    limits = [rule.limit for rule in rules if rule.kind == "max_chars" and rule.severity == "error"]
    if not limits or len(filled) <= min(limits) or not PLACEHOLDER.search(pattern):
        return filled
    sizeless = fill_pattern(pattern, {**values, "size": ""})
    return shorten(filled, min(limits), filled[len(sizeless) :] * filled.startswith(sizeless))


def _look_up(values: Mapping[str, str], name: str, shape: str | None) -> str:
    text = values.get(name, "")
    match shape:
        case None:
            return text
        case "slug" | "upper":
            slug = values.get(f"{name}.slug") or slugify(text)
            return slug if shape == "slug" else slug.upper()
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


def fold_for_search(text: str) -> str:
    """Drop accents as well as case, since few people type them in a search."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", fold_text(text)))
    return unicodedata.normalize("NFC", bare)
