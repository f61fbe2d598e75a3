"""Turns reviews into a contract's new text."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from cabida.contracts import Contract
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
                text = _set_limit(text, number, reviews[number].proposed)
            except ConfigError as error:
                why = f"{reviews[number].detail} cannot be made: {error.message}"
                settled[number] = mark_unverified(rules[number], why, reviews[number].proposed)
            else:
                settled[number] = reviews[number]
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


def _set_limit(text: str, number: int, limit: Any) -> str:
    before = _number_rules(text)
    revised = set_values(text, before[number].address, {"limit": limit})
    after = _number_rules(revised)
    if any(n not in after or after[n].limit != before[n].limit for n in before if n != number):
        raise ConfigError("another rule shares this limit through a YAML alias.")
    return revised
