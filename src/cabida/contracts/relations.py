"""Rules that compare a value with other fields, or with a date.

A limit is a name to look up, and is never evaluated. It is looked for beside the field and then in
the objects around it; `rooms.amount` is every room's amount. The field must be listed in the
contract, even with no rules. One that is null or absent is left out of a total, and is not
compared.

Dates and times are ISO 8601 text. A date and a `datetime` are compared by day, and zones count only
where both have one.
"""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from ruamel.yaml.nodes import Node

import cabida.contracts.dates as dates
import cabida.contracts.nodes as nodes
import cabida.contracts.spellings as spellings
import cabida.contracts.text as text
from cabida.contracts.kinds import RuleKind, ScopedValue, Violation
from cabida.contracts.outcome import quote
from cabida.contracts.terms import Rule

Comparison = Callable[[Any, Any], bool]

_DECIMAL = re.compile(r"[-+]?\d{1,100}(\.\d{1,100})?", re.ASCII)


def split_path(name: str) -> list[str]:
    """Split a field's path into names. `lines.amount` and `lines[].amount` are the same."""
    return name.replace("[]", "").split(".")


def to_decimal(value: object) -> Decimal | None:
    """Convert a number so that money adds up exactly. A float keeps its 15 true digits."""
    if isinstance(value, float):
        return Decimal(f"{value:.15g}") if math.isfinite(value) else None
    if isinstance(value, str):
        return Decimal(value) if _DECIMAL.fullmatch(value) else None
    return Decimal(value) if type(value) in (int, Decimal) else None  # type: ignore[arg-type]


def _look_up(name: str, placed: ScopedValue) -> list[Any]:
    """Collect a field's non-null values, from the nearest enclosing object that declares it."""
    path = split_path(name)
    found: list[Any] = [
        given for fields, given in placed.around if any(f.name == path[0] for f in fields)
    ][:1]
    for step in path:
        members = [holder.get(step) if isinstance(holder, Mapping) else holder for holder in found]
        listed = (member if isinstance(member, list | tuple) else [member] for member in members)
        found = [item for items in listed for item in items if item not in (None, "")]
    return found


def _incomparable(value: object, name: object, other: object) -> Violation:
    return Violation(
        f"{quote(value)} cannot be compared with {name}, which has {quote(other, 60)}."
    )


def _read_name(node: Node) -> str:
    return " ".join(nodes.read_text(node).split())


def _read_name_or_number(node: Node) -> str | int | float:
    name = _read_name(node)
    return name if to_decimal(name) is None else nodes.read_number(node)


def _read_anchor(node: Node) -> str:
    limit = _read_name(node)
    anchor = dates.parse_anchor(limit)
    moment = dates.parse_moment(anchor.start)
    if anchor.start[:1].isdigit() and (not moment or anchor.days):
        raise nodes.expected_error(node, "a date such as 2026-07-11, `today`, or `FIELD + 30 days`")
    return limit


def _number_rule(holds: Comparison, words: str) -> RuleKind:
    def check(rule: Rule, placed: ScopedValue) -> Iterator[Violation]:
        named = isinstance(rule.limit, str)
        for other in _look_up(rule.limit, placed) if named else [rule.limit]:
            if (number := to_decimal(other)) is None:
                yield _incomparable(placed.value, rule.limit, other)
            elif not holds(to_decimal(placed.value), number):
                which = f", which is {other}" if named else ""
                yield Violation(f"{placed.value} must be {words} {rule.limit}{which}.")

    return RuleKind(
        "number",
        _read_name_or_number,
        check,
        lambda rule: f"{words} {rule.limit}",
        refers_to=lambda rule: [rule.limit] if isinstance(rule.limit, str) else [],
    )


def _date_rule(holds: Comparison, words: str) -> RuleKind:
    def check(rule: Rule, placed: ScopedValue) -> Iterator[Violation]:
        anchor = dates.parse_anchor(rule.limit)
        own = dates.parse_moment(placed.value)
        if own is None:
            yield Violation(f"{quote(placed.value)} is not {dates.WORDS['date']}.")
            return
        start = placed.today.isoformat() if anchor.start == dates.TODAY else anchor.start
        for other in _look_up(anchor.field, placed) if anchor.field else [start]:
            limit = _add_days(dates.parse_moment(other), anchor.days)
            if limit is None or not (pair := dates.make_comparable(own, limit)):
                yield _incomparable(placed.value, rule.limit, other)
            elif not holds(*pair):
                which = "" if other == rule.limit else f", which is {limit.isoformat()}"
                yield Violation(f"{quote(placed.value)} must be {words} {rule.limit}{which}.")

    return RuleKind(
        "string",
        _read_anchor,
        check,
        lambda rule: f"{words} {rule.limit}",
        refers_to=lambda rule: filter(None, [dates.parse_anchor(rule.limit).field]),
    )


def _add_days(moment: dates.Moment | None, days: int) -> dates.Moment | None:
    if not days:
        return moment
    with suppress(OverflowError):
        return moment + timedelta(days) if isinstance(moment, date) else None
    return None


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, str) and isinstance(other, str):
        return text.fold_text(one) == text.fold_text(other)
    numbers = to_decimal(one), to_decimal(other)
    if None in numbers:
        return type(one) is type(other) and one == other
    return numbers[0] == numbers[1]


def _is_absent(one: str, other: object) -> bool:
    return not text.has_phrase(text.fold_text(str(other)), one)


def _comparison_rule(holds: Comparison, words: str, applies_to: Any = None) -> RuleKind:
    def check(rule: Rule, placed: ScopedValue) -> Iterator[Violation]:
        for other in _look_up(rule.limit, placed):
            if not holds(placed.value, other):
                yield Violation(
                    f"{quote(placed.value)} must be {words} {rule.limit}, "
                    f"which has {quote(other, 60)}."
                )

    return RuleKind(
        applies_to,
        _read_name,
        check,
        lambda rule: f"{words} {rule.limit}",
        refers_to=lambda rule: [rule.limit],
    )


def _total_rule(noun: str, combine: Callable[[Iterable[Any]], Any], **options: Any) -> RuleKind:
    def list_subtracted(rule: Rule) -> tuple[str, ...]:
        return tuple(rule.options.get("minus", ()))

    def say(rule: Rule) -> str:
        less = f", less {' and '.join(list_subtracted(rule))}" if list_subtracted(rule) else ""
        return f"the {noun} of {' and '.join(rule.limit)}{less}"

    def check(rule: Rule, placed: ScopedValue) -> Iterator[Violation]:
        terms = []
        for names, sign in ((rule.limit, 1), (list_subtracted(rule), -1)):
            for name, value in (
                (n, operand) for n in names for operand in _read_operands(n, placed)
            ):
                if (number := to_decimal(value)) is None:
                    yield _incomparable(placed.value, name, value)
                    return
                terms.append(sign * number)
        try:
            total = Decimal(combine(terms))
        except ArithmeticError:
            total = Decimal("Infinity")
        if abs(total - Decimal(to_decimal(placed.value) or 0)) > _tolerance(rule):
            yield Violation(f"{placed.value} must be {say(rule)}, which is {total:f}.")

    return RuleKind(
        "number",
        spellings.read_names,
        check,
        say,
        options={"tolerance": nodes.read_number, **options},
        refers_to=lambda rule: [
            n for n in (*rule.limit, *list_subtracted(rule)) if to_decimal(n) is None
        ],
    )


def _read_operands(name: str, placed: ScopedValue) -> list[Any]:
    return _look_up(name, placed) if to_decimal(name) is None else [name]


def _tolerance(rule: Rule) -> Decimal:
    return abs(Decimal(str(rule.options.get("tolerance", 0))))


DATED = {
    "earliest": _date_rule(operator.ge, "no earlier than"),
    "latest": _date_rule(operator.le, "no later than"),
    "after": _date_rule(operator.gt, "after"),
    "before": _date_rule(operator.lt, "before"),
}
RELATIONS = {
    **DATED,
    "at_least": _number_rule(operator.ge, "at least"),
    "at_most": _number_rule(operator.le, "at most"),
    "more_than": _number_rule(operator.gt, "more than"),
    "less_than": _number_rule(operator.lt, "less than"),
    "same_as": _comparison_rule(_is_same, "the same as"),
    "differs_from": _comparison_rule(lambda one, other: not _is_same(one, other), "different from"),
    "not_in": _comparison_rule(_is_absent, "absent from", "string"),
    "sum_of": _total_rule("sum", sum, minus=spellings.read_names),
    "product_of": _total_rule("product", math.prod),
}
