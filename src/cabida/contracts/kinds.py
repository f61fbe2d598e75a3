"""What a kind of rule is made of."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NamedTuple, TypeAlias

from ruamel.yaml.nodes import Node

from cabida.contracts.outcome import pluralise
from cabida.contracts.terms import Field, FieldType, Rule

Bound: TypeAlias = Literal["min", "max", "exact"]

BOUND_WORDS = {"min": "at least", "max": "at most", "exact": "exactly"}


class Violation(NamedTuple):
    message: str
    measure: int | float | None = None
    item: int | None = None
    """The item at fault, where a rule on a list can tell."""


class ScopedValue(NamedTuple):
    """A value with the objects round it and today's date, for rules that compare it to those."""

    value: Any
    around: tuple[tuple[tuple[Field, ...], Mapping[str, Any]], ...]
    """The objects that it lies in, nearest first, each with its declared fields."""
    today: date


@dataclass(frozen=True)
class Scale:
    """A number that is read off a value and held against a limit."""

    quantity: str
    bound: Bound
    noun: str
    measure: Callable[[Rule, Any], int | float]

    def allows(self, limit: float, measure: float) -> bool:
        if self.bound == "exact":
            return measure == limit
        return measure >= limit if self.bound == "min" else measure <= limit

    def say(self, rule: Rule) -> str:
        amount = pluralise(rule.limit, self.noun) if self.noun else rule.limit
        return f"{BOUND_WORDS[self.bound]} {amount}"


@dataclass(frozen=True)
class RuleKind:
    applies_to: FieldType | None
    """None for any single value."""
    read: Callable[[Node], Any]
    check: Callable[[Rule, Any], Iterable[Violation]]
    say: Callable[[Rule], str]
    scale: Scale | None = None
    options: Mapping[str, Callable[[Node], Any]] = field(default_factory=dict)
    refers_to: Callable[[Rule], Iterable[str]] | None = None
    """Lists the other fields that a rule names. A kind that has this checks a `ScopedValue`."""
