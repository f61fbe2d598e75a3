"""Compares a user's copy of a contract with the shipped one, and proposes what it lacks.

The copy is theirs. Nothing in it is removed, and its texts, values and house rules stay.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from cabida.clock import today
from cabida.config.contract_files import SHIPPED, is_shipped, read_contract_text, shipped_contracts
from cabida.contracts import Contract, nodes
from cabida.contracts.document import split_document
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Rule, Terms
from cabida.contracts.text_edits import append_item, set_values
from cabida.core.errors import ConfigError
from cabida.reverify.proposal import Proposal, Review, contract_file, require_own
from cabida.yamltext.editor import Address

# In the order in which they can be added: a rule cites a source, and a profile names constants.
_SECTIONS = ("sources", "constants", "patterns", "profiles")

Addition = tuple[Address, Any]


def count_additions(contract: Contract, name: str) -> int | None:
    """Count what a copy lacks. None if it is not a copy of a shipped contract."""
    if is_shipped(contract) or not (shipped := _find_shipped(contract, name)):
        return None
    return len(_list_additions(read_contract_text(contract_file(contract)), shipped))


def propose_update(contract: Contract, name: str) -> Proposal:
    """`name` is the shipped contract's, or else the file's name is. Nothing is written."""
    require_own(contract)
    path = contract_file(contract)
    shipped = _find_shipped(contract, name)
    if shipped is None:
        known = ", ".join(shipped_contracts())
        raise ConfigError(f"Say with --shipped which contract {path} is a copy of: {known}.")
    text = original = read_contract_text(path)
    additions = _list_additions(original, shipped)
    reviews = []
    for address, value in additions:
        where = " ".join(str(step) for step in address[:-1] if step != "fields")
        what = {"path": where, "rule": str(address[-1]), "limit": None, "proposed": value}
        try:
            text = _add(text, address, value)
        except ConfigError as error:
            reviews.append(Review(**what, verdict="kept", detail=f"not added: {error.message}"))
        else:
            reviews.append(Review(**what, verdict="added", detail="only the shipped rules have it"))
    text, differing = _compare_limits(text, Contract.parse(shipped).terms)
    return Proposal(
        contract=path.name,
        made=today(),
        sources=(),
        reviews=(*reviews, *differing),
        original=original,
        revised=text,
    )


def _find_shipped(contract: Contract, name: str) -> str | None:
    for each in (name, contract.name):
        if each in shipped_contracts():
            return read_contract_text(SHIPPED / f"{each}.md")
    return None


def _read_data(text: str) -> dict[str, Any]:
    return dict(nodes.read_json(nodes.compose(split_document(text).yaml)))


@lru_cache(maxsize=8)
def _list_additions(text: str, shipped_text: str) -> list[Addition]:
    own = _read_data(text)
    shipped = _read_data(shipped_text)
    additions: list[Addition] = []
    if shipped.get("contract_format", 1) > own.get("contract_format", 1):
        additions.append((("contract_format",), shipped["contract_format"]))
    for section in (each for each in _SECTIONS if each in shipped):
        if not own.get(section):
            additions.append(((section,), shipped[section]))
        elif isinstance(own[section], dict):
            lacking = (name for name in shipped[section] if name not in own[section])
            additions += [((section, name), shipped[section][name]) for name in lacking]
    terms = Contract.parse(text).terms
    theirs = Contract.parse(shipped_text).terms
    additions += [(("stop_rules",), s) for s in theirs.stop_rules if s not in terms.stop_rules]
    return additions + list(dict(_find_missing_rules(own, terms, shipped, theirs)).items())


def _find_missing_rules(
    own: dict[str, Any], terms: Terms, shipped: dict[str, Any], theirs: Terms
) -> Iterator[Addition]:
    held = {(rule.path, rule.kind) for rule in terms.rules}
    for rule in theirs.rules:
        if rule.house_rule or (rule.path, rule.kind) in held:
            continue
        section, field, key = map(str, rule.address[:3])
        value = shipped[section][field][key]
        if isinstance(value, dict) and rule.verified_date:
            # The copy's own date, which it would take, is not when this was read.
            value = value | {"verified_date": rule.verified_date.isoformat()}
        home = (field,) if section == "fields" and section not in own else (section, field)
        entry = own.get(field) if len(home) == 1 else (own.get(section) or {}).get(field)
        if isinstance(entry, dict):
            yield (*home, key), value
        elif entry is not None:
            # A constant that is only a value has no place for a rule.
            (constant,) = (each for each in terms.constants if each.name == field)
            yield home, shipped[section][field] | {"value": constant.value}


def _add(text: str, address: Address, value: Any) -> str:
    if address == ("stop_rules",):
        text = append_item(text, "stop_rules", value)
    else:
        text = set_values(text, address[:-1], {str(address[-1]): value}, compact=False)
    Contract.parse(text, name="your rules")
    return text


def _compare_limits(text: str, shipped: Terms) -> tuple[str, list[Review]]:
    """Report each rule that differs. A limit is changed only by one that was verified later."""
    groups: defaultdict[tuple[str, str], tuple[list[Rule], list[Rule]]] = defaultdict(
        lambda: ([], [])
    )
    for side, terms in enumerate((Contract.parse(text).terms, shipped)):
        for rule in terms.rules:
            groups[rule.path, rule.kind][side].append(rule)
    reviews = []
    for (path, _), (ours, theirs) in groups.items():
        if (yours := _describe(ours)) == (others := _describe(theirs)):
            continue
        changed = text
        sourced = ([rule for rule in side if not rule.house_rule] for side in (ours, theirs))
        for old, new in zip(*sourced, strict=False):
            if old.limit != new.limit and _is_later(new, old):
                with suppress(ConfigError):
                    values = {"limit": new.limit, "verified_date": str(new.verified_date)}
                    revised = set_values(changed, old.address, values)
                    Contract.parse(revised)
                    changed = revised
        review = Review(
            path=path,
            rule=(ours or theirs)[0].name,
            verdict="kept" if changed == text else "changed",
            limit=ours[0].limit if ours else None,
            detail=f"yours: {yours}; shipped: {others}",
        )
        reviews.append(review)
        text = changed
    return text, reviews


def _describe(rules: list[Rule]) -> str:
    said = (f"{KINDS[rule.kind].say(rule) or 'allowed'} ({rule.severity})" for rule in rules)
    return ", ".join(said) or "no such rule"


def _is_later(new: Rule, old: Rule) -> bool:
    return bool(new.verified_date and old.verified_date and new.verified_date > old.verified_date)
