"""Finds rules that no output could meet together, so that no model is paid to try."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

import cabida.contracts.dates as dates
from cabida.contracts.nodes import ContractError
from cabida.contracts.outcome import quote
from cabida.contracts.references import refuse_unknown_names
from cabida.contracts.rulebook import KINDS, separator
from cabida.contracts.terms import Field, LiteralBlock, Rule, Terms
from cabida.contracts.text import UNITS
from cabida.contracts.validator import find_violations
from cabida.core.errors import suggest

# Any text measures no more in one of these units than in the next.
_ASCENDING = ("words", "graphemes", "chars", "utf16", "bytes")
# More text around a block can put these right, and no others.
_MENDABLE = ("min_", "pattern", "allow_keyword_list")


def refuse_conflicts(terms: Terms) -> None:
    refuse_unknown_names(terms.fields, None)
    for arguments in terms.tool_rules.values():
        refuse_unknown_names(arguments, ())
    for field in terms.walk():
        _refuse_crossed_limits(field)
        _refuse_crossed_dates(field)
        _refuse_unusable_choices(field)
        if field.items:
            _refuse_overfull_list(field, field.items)
    for profile in (terms, *map(terms.for_profile, terms.profiles)):
        for block in profile.blocks:
            _refuse_unusable_block(block, terms)


def _cite(rule: Rule) -> str:
    return f"{rule.name} {quote(rule.limit, 60)} (line {rule.line})"


def _conflict_error(field: Field, *rules: Rule) -> ContractError:
    cited = " and ".join(map(_cite, rules))
    line = max(rule.line for rule in rules)
    return ContractError(
        line, f"the rules for {field.path} contradict each other: nothing meets {cited}."
    )


def _never_exceeds(small: str, large: str) -> bool:
    if small.startswith("joined_") and large.startswith("joined_"):
        small, large = small.removeprefix("joined_"), large.removeprefix("joined_")
    ordered = small in _ASCENDING and large in _ASCENDING[_ASCENDING.index(small) :]
    return ordered or small == large


def _find_limits(field: Field, quantity: str, but: str) -> Iterator[Rule]:
    for rule in field.rules:
        scale = KINDS[rule.kind].scale
        if scale and scale.quantity == quantity and scale.bound != but:
            yield rule


def _refuse_crossed_limits(field: Field) -> None:
    scaled = [(rule, scale) for rule in field.rules if (scale := KINDS[rule.kind].scale)]
    for (low, floor), (high, ceiling) in permutations(scaled, 2):
        opposed = floor.bound != "max" and ceiling.bound != "min" and low.options == high.options
        if opposed and _never_exceeds(floor.quantity, ceiling.quantity) and low.limit > high.limit:
            raise _conflict_error(field, low, high)
    demanded = {rule.limit: rule for rule in field.rules if rule.kind == "pattern"}
    for rule in field.rules:
        if rule.kind == "forbidden_pattern" and rule.limit in demanded:
            raise _conflict_error(field, demanded[rule.limit], rule)


def _refuse_crossed_dates(field: Field) -> None:
    for low, high in permutations(field.rules, 2):
        if low.kind in ("earliest", "after") and high.kind in ("latest", "before"):
            first, last = dates.parse_moment(low.limit), dates.parse_moment(high.limit)
            pair: Any = first and last and dates.make_comparable(first, last)
            if pair and pair[0] > pair[1]:
                raise _conflict_error(field, low, high)


def _refuse_unusable_choices(field: Field) -> None:
    errors = [rule for rule in field.rules if rule.severity == "error"]
    for choices, other in permutations(errors, 2):
        for choice in choices.limit if choices.kind == "choices" else ():
            if other.kind != "choices" and find_violations(other, choice):
                raise ContractError(
                    choices.line,
                    f"the rules for {field.path} contradict each other: "
                    f"the choice {quote(choice)} breaks {_cite(other)}.",
                )


def _refuse_overfull_list(field: Field, items: Field) -> None:
    unique = [rule for rule in field.rules if rule.kind == "allow_duplicates" and not rule.limit]
    for fewest in _find_limits(field, "items", but="max"):
        for rule in items.rules:
            if unique and rule.kind == "choices" and len(set(rule.limit)) < fewest.limit:
                raise _conflict_error(field, fewest, unique[0], rule)
        for name in _ASCENDING[1:]:
            floors = sorted(_find_limits(items, name, but="max"), key=lambda rule: rule.limit)[-1:]
            item_size = max([1, *(rule.limit for rule in floors)])
            for joined in _find_limits(field, f"joined_{name}", but="min"):
                gap = UNITS[name].measure(separator(joined))
                if fewest.limit * (item_size + gap) - gap > joined.limit:
                    raise _conflict_error(field, fewest, *floors, joined)


def _refuse_unusable_block(block: LiteralBlock, terms: Terms) -> None:
    hosts = {
        field.path: field
        for top in terms.fields
        for field in top.walk()
        if field.type in ("string", None) and "[]" not in field.path
    }
    if block.field not in hosts:
        raise ContractError(
            block.line,
            f"{block.name} goes in {quote(block.field)}, which is not a text field of this "
            f"contract.{suggest(block.field, hosts)}",
        )
    for rule in hosts[block.field].rules:
        if rule.severity == "error" and not rule.kind.startswith(_MENDABLE):
            for breach in find_violations(rule, block.text):
                problem = f"the text of {block.name} contradicts {_cite(rule)}: {breach.message}"
                raise ContractError(block.line, problem)
