"""Records that a person has confirmed a rule, or corrected its limit. No model is asked."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from cabida.contracts import Contract
from cabida.contracts.terms import Rule
from cabida.contracts.text_edits import set_values
from cabida.core.errors import ConfigError, InvalidRequest


def rule_key(rule: Rule) -> str:
    return "/".join(map(str, rule.address))


def limit_text(rule: Rule) -> str:
    """A limit as it is typed: a list has one entry a line."""
    entries = rule.limit if isinstance(rule.limit, tuple) else [rule.limit]
    return "\n".join(entry if isinstance(entry, str) else json.dumps(entry) for entry in entries)


def confirm(text: str, contract: Contract, limits: Mapping[str, str | None], today: date) -> str:
    """Set today's date on the rules named in `limits`, and any new limit that is given there."""
    terms = contract.terms
    stamp = {"verified_date": today.isoformat()}
    chosen = [rule for rule in terms.rules if rule_key(rule) in limits]
    # The contract's own date stands for every rule that has none, so it moves only with them all.
    rest = (rule for rule in terms.rules if rule not in chosen)
    if terms.verified_date and all(rule.verified_date != terms.verified_date for rule in rest):
        text = set_values(text, (), stamp)
    elif not chosen:
        raise InvalidRequest("Tick the rules that you have checked.")
    dated = {rule_key(rule): rule.verified_date for rule in Contract.parse(text).terms.rules}
    for rule in chosen:
        values: dict[str, Any] = {} if dated[rule_key(rule)] in (None, today) else dict(stamp)
        if rule.unverified and rule.verified_date:
            values["unverified"] = False
        if (typed := limits[rule_key(rule)]) is not None:
            values["limit"] = _parse_limit(rule, typed)
        text = set_values(text, rule.address, values) if values else text
    try:
        Contract.parse(text)
    except ConfigError as error:
        raise InvalidRequest(f"Nothing was changed: {error.message.partition(': ')[2]}") from None
    return text


def _parse_limit(rule: Rule, typed: str) -> Any:
    if not isinstance(rule.limit, tuple):
        return _parse_as_type(rule.limit, typed.strip())
    example = rule.limit[0] if rule.limit else ""
    return [_parse_as_type(example, line.strip() or line) for line in typed.splitlines() if line]


def _parse_as_type(current: object, typed: str) -> Any:
    """Parse text as the current limit's type. What fails stays text, for the parser to refuse."""
    if not isinstance(current, str):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(typed.lower()), int | float):
                return value
    return typed
