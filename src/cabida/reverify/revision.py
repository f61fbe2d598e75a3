"""Turns reviews into a contract's new text."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from msgspec.structs import replace

from cabida.contracts import Contract
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Rule
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError
from cabida.reverify.evidence import mark_unverified
from cabida.reverify.proposal import Review


def revise(text: str, reviews: Mapping[int, Review], today: date) -> tuple[str, dict[int, Review]]:
    """Apply reviews, keyed by rule number, to the text. One that cannot be made is unverified."""
    rules = _number_rules(text)
    settled = dict(reviews)
    pending = [number for number, review in reviews.items() if review.verdict == "changed"]
    # Twice, since a new minimum may only fit once the maximum has moved.
    for _ in range(2):
        for number in list(pending):
            try:
                text, gave_way = _set_limit(text, number, reviews[number].proposed)
            except ConfigError as error:
                why = f"{reviews[number].detail} cannot be made: {error.message}"
                settled[number] = mark_unverified(rules[number], why, reviews[number].proposed)
            else:
                detail = "; ".join([reviews[number].detail, *gave_way])
                settled[number] = replace(reviews[number], detail=detail)
                pending.remove(number)

    doubted = [number for number, review in settled.items() if review.verdict == "unverified"]
    if len(doubted) < len(settled):
        text = set_values(text, (), {"verified_date": today.isoformat()})
    for number, rule in _number_rules(text).items():
        if number in settled and number not in doubted:
            marks: dict[str, Any] = {"unverified": False} if rule.unverified else {}
            if rule.verified_date != today:
                marks["verified_date"] = today.isoformat()
            text = set_values(text, rule.address, marks) if marks else text
    # These keep their old dates, so that they go on ageing; and come last, in case of aliases.
    for number in doubted:
        rule = rules[number]
        marks = {"unverified": True}
        if rule.verified_date:
            marks["verified_date"] = rule.verified_date.isoformat()
        if rule.verified_date or not rule.unverified:
            text = set_values(text, rule.address, marks)
    _number_rules(text)
    return text, settled


def _number_rules(text: str) -> dict[int, Rule]:
    return dict(enumerate(Contract.parse(text, name="the revision").terms.rules, 1))


def _set_limit(text: str, number: int, limit: Any) -> tuple[str, list[str]]:
    """Set a limit. House rules in its way are moved too, and each gets a remark."""
    before = _number_rules(text)
    limits = {number: limit} | dict(_move_house_rules(before[number], limit, before.items()))
    for each, value in limits.items():
        text = set_values(text, before[each].address, {"limit": value})
    after = _number_rules(text)
    if any(n not in after or after[n].limit != before[n].limit for n in before if n not in limits):
        raise ConfigError("another rule shares this limit through a YAML alias.")
    moved = ((before[n], value) for n, value in limits.items() if n != number)
    return text, [f"your house rule {r.name} gives way, {r.limit} -> {new}" for r, new in moved]


def _move_house_rules(
    rule: Rule, limit: Any, rules: Iterable[tuple[int, Rule]]
) -> Iterator[tuple[int, Any]]:
    """Give new limits for the house rules that demand what a source now forbids."""
    scale = KINDS[rule.kind].scale
    for number, other in rules if scale and isinstance(limit, int | float) else ():
        theirs = KINDS[other.kind].scale
        if not (scale and theirs and other.house_rule):
            continue
        if (other.path, theirs.quantity) != (rule.path, scale.quantity):
            continue
        if theirs.bound in ("exact", scale.bound):
            if not scale.allows(limit, other.limit):
                yield number, limit
        elif not scale.allows(limit, other.limit):
            # At the limit itself, only one value would meet both.
            yield number, limit // 2 if theirs.bound == "min" else limit * 2
