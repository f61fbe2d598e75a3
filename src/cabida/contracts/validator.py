"""Walks an output beside a contract's fields, and reports every broken rule."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import cabida.contracts.dates as dates
from cabida.contracts.blocks import substitute
from cabida.contracts.kinds import ScopedValue, Violation
from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, quote
from cabida.contracts.patterns import PATTERN_SECONDS
from cabida.contracts.relations import to_decimal
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Field, FieldType, LiteralBlock, Rule

TYPE_WORDS: dict[FieldType, str] = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list",
    "object": "an object",
}
TOO_SLOW = Violation(
    f"The pattern took over {PATTERN_SECONDS} seconds on this text, so it could not be checked."
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def has_type(value: object, wanted: FieldType) -> bool:
    match value:
        case bool():
            return wanted == "boolean"
        case int():
            return wanted in ("integer", "number")
        case float() if math.isfinite(value):
            return wanted == "number" or (wanted == "integer" and value.is_integer())
        case str():
            return wanted == "string" and not _SURROGATE.search(value)
        case list() | tuple():
            return wanted == "array"
    return wanted == "object" and isinstance(value, Mapping)


def find_violations(rule: Rule, value: object) -> list[Violation]:
    """Apply one rule to a value. A rule that refers to other fields needs a `ScopedValue`."""
    kind = KINDS[rule.kind]
    if kind.refers_to and not isinstance(value, ScopedValue):
        return []
    try:
        return list(kind.check(rule, value))
    except TimeoutError:
        return [TOO_SLOW]


def wrong_type(path: str, value: object, wanted: FieldType) -> Finding:
    message = f"{quote(value)} is not {TYPE_WORDS[wanted]}."
    return Finding(path=path, rule="type", limit=wanted, message=message)


def missing_value(path: str, state: str = "missing") -> Finding:
    return Finding(path=path, rule="required", limit=True, message=f"Required, but {state}.")


@dataclass
class OutputValidator:
    """Checks one output, and gathers the `findings`. The output is not changed."""

    today: date
    blocks: Sequence[LiteralBlock] = ()
    structured: bool = False
    """A schema settles whatever the fields leave unsaid."""
    decimals: bool = False
    """The structure is one that takes a number written as text, as a `Decimal` often is."""

    def __post_init__(self) -> None:
        self.findings: list[Finding] = []
        self._too_slow: list[Rule] = []
        self._around: tuple[tuple[tuple[Field, ...], Mapping[str, Any]], ...] = ()

    def members(
        self, fields: tuple[Field, ...], given: Mapping[str, Any], path: str = ROOT_PATH
    ) -> dict[str, Any]:
        """Check an object's fields, and give a copy with the literal blocks put in."""
        filled = dict(given)
        outer = self._around
        self._around = ((fields, given), *outer)
        for field in fields:
            value = self.value(field, given.get(field.name), child_path(path, field.name))
            if field.name in given:
                filled[field.name] = value
        self._around = outer
        return filled

    def value(self, field: Field, value: Any, path: str) -> Any:
        required = not self.structured if field.required is None else field.required
        blank = isinstance(value, str) and not value.strip()
        if required and (value is None or blank):
            self.findings.append(missing_value(path, "blank" if blank else "missing"))
            return value
        if value is None or (value == "" and field.required is False and field.type == "string"):
            return value
        wanted = field.type or (None if self.structured else "string")
        number = to_decimal(value) if self.decimals and isinstance(value, str) else None
        if number is not None and wanted == "number":
            for rule in field.rules:
                self.apply(rule, number if KINDS[rule.kind].refers_to else float(number), path)
            return value
        if field.form and not dates.is_written_as(field.form, value):
            message = f"{quote(value)} is not {dates.WORDS[field.form]}."
            self.findings.append(Finding(path=path, rule="type", limit=field.form, message=message))
            return value
        if wanted and not has_type(value, wanted):
            self.findings.append(wrong_type(path, value, wanted))
            return value
        if isinstance(value, str) and self.blocks:
            value, findings = substitute(value, path, self.blocks)
            self.findings += findings
        for rule in field.rules:
            self.apply(rule, value, path)
        if field.items:
            items = enumerate(value)
            return [self.value(field.items, item, child_path(path, at)) for at, item in items]
        return self.members(field.fields, value, path) if field.fields else value

    def apply(self, rule: Rule, value: Any, path: str) -> None:
        # A runaway pattern is paid for once, not for every item of a list.
        if rule in self._too_slow:
            return
        if KINDS[rule.kind].refers_to:
            value = ScopedValue(value, self._around, self.today)
        for breach in find_violations(rule, value):
            if breach is TOO_SLOW:
                self._too_slow.append(rule)
            self.findings.append(
                Finding(
                    path=path if breach.item is None else child_path(path, breach.item),
                    rule=rule.name,
                    severity=rule.severity,
                    limit=rule.limit,
                    measure=breach.measure,
                    message=breach.message,
                )
            )
