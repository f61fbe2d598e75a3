"""Every kind of rule: how its limit is read, how it is checked, and how it is put to a model."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import regex
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

import cabida.contracts.nodes as nodes
import cabida.contracts.spellings as spellings
import cabida.contracts.text as text
from cabida.contracts.kinds import BOUND_WORDS, Bound, RuleKind, Scale, Violation
from cabida.contracts.outcome import pluralise, quote
from cabida.contracts.patterns import BadPattern, find_matches, is_found, require_usable
from cabida.contracts.relations import RELATIONS
from cabida.contracts.terms import FieldType, Rule

_MAX_NAMED = 12
_CATEGORY = regex.compile(r"L[ultmo]?|M[nce]?|N[dlo]?|P[cdseifo]?|S[mcko]?|Z[slp]?|C[cfson]?")
_CATEGORY_WORDS = {
    "L": "letters",
    "Lu": "capital letters",
    "Ll": "small letters",
    "M": "accents",
    "N": "numerals",
    "Nd": "digits",
    "P": "punctuation",
    "S": "symbols",
    "Sm": "maths symbols",
    "Sc": "currency signs",
    "Z": "spaces",
    "Zs": "spaces",
}


def _join_some(shown: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(shown))
    more = len(distinct) - _MAX_NAMED
    return ", ".join(distinct[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _as_json(values: Iterable[Any]) -> str:
    return ", ".join(json.dumps(value, ensure_ascii=False) for value in values)


def _read_characters(node: Node) -> tuple[str, ...]:
    if not isinstance(node, SequenceNode):
        return spellings.read_characters(node)
    characters = tuple(item.value for item in node.value)
    for item, character in zip(node.value, characters, strict=True):
        if not isinstance(character, str) or text.UNITS["graphemes"].measure(character) != 1:
            raise nodes.expected_error(item, "one character in straight quotes")
    return characters


def _read_categories(node: Node) -> tuple[str, ...]:
    for item in nodes.one_or_many(node):
        entry = item.value
        if not isinstance(entry, str) or (len(entry) != 1 and not _CATEGORY.fullmatch(entry)):
            raise nodes.expected_error(item, "a Unicode category such as L or Nd, or one character")
    return tuple(item.value for item in nodes.one_or_many(node))


def _read_pattern(node: Node, *, forbids: bool = True) -> str:
    pattern = spellings.read_pattern(node, forbids=forbids)
    try:
        require_usable(pattern)
    except BadPattern as error:
        raise nodes.error_at(node, f"this is not a valid pattern: {error}.") from None
    return pattern


def _read_bound(node: Node) -> int | float:
    try:
        return nodes.read_number(node)
    except nodes.ContractError as flaw:
        hint = "For dates use earliest and latest, and for another field at_least and at_most."
        raise nodes.ContractError(flaw.line, f"{flaw.problem} {hint}") from None


def _read_choices(node: Node) -> tuple[Any, ...]:
    items = spellings.split_list(node)
    if any(item.value == "000" and not getattr(item, "style", None) for item in items):
        raise nodes.error_at(node, "a comma parts the choices, so write 1,000 as 1000.")
    if (
        isinstance(node, ScalarNode)
        and len(items) > 1
        and regex.match(r"[-\d\s.,;|]+$", node.value)
    ):
        raise nodes.expected_error(node, "numbers in brackets, such as [1, 2]")
    choices = tuple(map(nodes.read_json, items))
    if not choices or any(isinstance(choice, list | dict | None) for choice in choices):
        raise nodes.expected_error(node, "a list of one or more single values")
    return choices


def _scale_rule(applies_to: FieldType, scale: Scale, after: str = "", **options: Any) -> RuleKind:
    def check(rule: Rule, value: Any) -> Iterator[Violation]:
        measure = scale.measure(rule, value)
        if not scale.allows(rule.limit, measure):
            has = (
                f"has {pluralise(int(measure), scale.noun)}{after}" if scale.noun else "is outside"
            )
            gap = abs(measure - rule.limit)
            way = "many" if measure > rule.limit else "few"
            by = f", {gap} too {way}" if scale.noun else " the range"
            limit = f"{BOUND_WORDS[scale.bound]} {rule.limit}"
            yield Violation(f"{quote(value)} {has}{by}; the limit is {limit}.", measure)

    read = nodes.read_count if scale.noun else _read_bound
    return RuleKind(applies_to, read, check, lambda rule: scale.say(rule) + after, scale, options)


def separator(rule: Rule) -> str:
    return str(rule.options.get("separator", ","))


def _length_kinds(name: str, unit: text.Unit, bound: Bound) -> dict[str, RuleKind]:
    single = Scale(name, bound, unit.noun, lambda _, value: unit.measure(value))
    joined = Scale(
        f"joined_{name}",
        bound,
        unit.noun,
        lambda rule, items: unit.measure(separator(rule).join(map(str, items))),
    )
    return {
        f"{bound}_{name}": _scale_rule("string", single),
        f"{bound}_joined_{name}": _scale_rule(
            "array", joined, " when joined", separator=lambda node: str(nodes.read_json(node) or "")
        ),
    }


def _cap_rule(
    noun: str, find: Callable[[Rule, str], list[str]], what: Callable[[Rule], str], **options: Any
) -> RuleKind:
    scale = Scale(noun, "max", noun, lambda rule, value: len(find(rule, value)))

    def check(rule: Rule, value: str) -> Iterator[Violation]:
        if len(found := find(rule, value)) > rule.limit:
            yield Violation(
                f"{quote(value)} has {pluralise(len(found), noun)}{what(rule)} "
                f"({_join_some(map(quote, found))}); the limit is at most {rule.limit}.",
                len(found),
            )

    return RuleKind(
        "string", nodes.read_count, check, lambda r: scale.say(r) + what(r), scale, options
    )


def _report_found(value: str, found: list[str], verdict: str) -> Iterator[Violation]:
    if found:
        yield Violation(f"{quote(value)} contains {_join_some(found)}, {verdict}.", len(found))


def _check_forbidden_chars(rule: Rule, value: str) -> Iterator[Violation]:
    composed = text.compose_accents(value)
    found = [
        " + ".join(map(text.name_character, entry))
        for entry in rule.limit
        for _ in range(max(value.count(entry), composed.count(text.compose_accents(entry))))
    ]
    return _report_found(value, found, "which this field forbids")


def _say_categories(rule: Rule) -> str:
    named = [entry for entry in rule.limit if _CATEGORY.fullmatch(entry)]
    kinds = ", ".join(_CATEGORY_WORDS.get(entry, f"Unicode category {entry}") for entry in named)
    others = " ".join(entry for entry in rule.limit if entry not in named)
    return "only " + " and ".join(filter(None, (kinds, others)))


def _check_categories(rule: Rule, value: str) -> Iterator[Violation]:
    # An entry of several letters can only be a category.
    named = tuple(e for e in rule.limit if len(e) > 1 or e in "LMNPSZC")
    # Not normalised: the destination is sent these very code points.
    refused = {
        character: text.name_character(character)
        for character in set(value).difference(rule.limit)
        if not unicodedata.category(character).startswith(named)
    }
    if not refused:
        return iter(())
    found = [refused[character] for character in value if character in refused]
    return _report_found(value, found, f"but may have {_say_categories(rule)}")


def _check_once_only(rule: Rule, value: str) -> Iterator[Violation]:
    for character in rule.limit:
        if (times := value.count(character)) > 1:
            yield Violation(
                f"{quote(value)} has {character!r} {times} times; once is allowed.", times
            )


def _check_word_repeats(rule: Rule, value: str) -> Iterator[Violation]:
    exempt = {text.fold_text(word) for word in rule.options.get("except", ())}
    for word, times in Counter(text.split_folded_words(value)).items():
        if times > rule.limit and word not in exempt:
            yield Violation(
                f"{quote(value)} has {quote(word)} {times} times; the limit is {rule.limit}.", times
            )


def _check_pattern(rule: Rule, value: str) -> Iterator[Violation]:
    if not is_found(rule.limit, value):
        means = rule.options.get("means")
        note = f" {rule.note}" if rule.note else ""
        problem = f"is not {means}" if means else f"does not match the pattern {rule.limit}"
        yield Violation(f"{quote(value)} {problem}.{note}")


def _check_forbidden_pattern(rule: Rule, value: str) -> Iterator[Violation]:
    found = [quote(match) for match in find_matches(rule.limit, value)]
    means = rule.options.get("means")
    verdict = (
        f"but may have no {means}" if means else f"matching the forbidden pattern {rule.limit}"
    )
    return _report_found(value, found, verdict)


def _pattern_rule(
    check: Callable[[Rule, str], Iterable[Violation]], plain: str, meant: str
) -> RuleKind:
    """Define a pattern rule. Its option `means` gives words, which a model follows better."""

    def say(rule: Rule) -> str:
        means = rule.options.get("means")
        return f"{meant}{means}" if means else f"{plain} {rule.limit}"

    read = partial(_read_pattern, forbids=check is _check_forbidden_pattern)
    return RuleKind("string", read, check, say, options={"means": nodes.read_text})


def _matches_rule(applies_to: FieldType, after: str = "") -> RuleKind:
    def find(rule: Rule, value: Any) -> list[str]:
        joined = value if isinstance(value, str) else "\n".join(map(str, value))
        return find_matches(rule.options["pattern"], joined)

    def what(rule: Rule) -> str:
        return f" matching {rule.options['pattern']}{after}"

    return replace(_cap_rule("passage", find, what, pattern=_read_pattern), applies_to=applies_to)


def _check_phrases(rule: Rule, value: str) -> Iterator[Violation]:
    folded = text.fold_text(value)
    found = [repr(phrase) for phrase in rule.limit if text.has_phrase(folded, phrase)]
    return _report_found(value, found, "which is unwanted wording")


def _check_html(_: Rule, value: str) -> Iterator[Violation]:
    return _report_found(
        value, [quote(tag) for tag in text.find_html(value)], "but may have no HTML"
    )


def _check_keywords(_: Rule, value: str) -> Iterator[Violation]:
    if found := len(text.find_keywords(value)):
        yield Violation(
            f"{quote(value)} reads as a list of {found} keywords, not a sentence.", found
        )


def _check_duplicates(_: Rule, items: list[Any]) -> Iterator[Violation]:
    first_at: dict[tuple[bool, str], int] = {}
    for index, item in enumerate(items):
        written = item if isinstance(item, str) else json.dumps(item, sort_keys=True, default=repr)
        first = first_at.setdefault((isinstance(item, str), text.fold_text(written)), index)
        if first != index:
            message = f"{quote(item)} repeats {quote(items[first])}; every item must differ."
            yield Violation(message, item=index)


def _check_choices(rule: Rule, value: Any) -> Iterator[Violation]:
    # In Python, True equals 1.
    if not any(value == c and isinstance(value, bool) == isinstance(c, bool) for c in rule.limit):
        yield Violation(f"{quote(value)} is not one of {_as_json(rule.limit)}.")


def _switch_rule(
    applies_to: FieldType, check: Callable[[Rule, Any], Iterable[Violation]], demand: str
) -> RuleKind:
    """Define an `allow_...` rule, which checks nothing unless it is false."""
    return RuleKind(
        applies_to,
        nodes.read_flag,
        lambda rule, value: () if rule.limit else check(rule, value),
        lambda rule: "" if rule.limit else demand,
    )


def _count_rule(bound: Bound) -> RuleKind:
    return _scale_rule("array", Scale("items", bound, "item", lambda _, items: len(items)))


def _range_rule(bound: Bound) -> RuleKind:
    return _scale_rule("number", Scale("value", bound, "", lambda _, value: value))


KINDS: dict[str, RuleKind] = {
    "count": _count_rule("exact"),
    "min_items": _count_rule("min"),
    "max_items": _count_rule("max"),
    "allow_duplicates": _switch_rule("array", _check_duplicates, "all different"),
    "minimum": _range_rule("min"),
    "maximum": _range_rule("max"),
    "choices": RuleKind(
        None, _read_choices, _check_choices, lambda r: f"one of {_as_json(r.limit)}"
    ),
    "forbidden_chars": RuleKind(
        "string", _read_characters, _check_forbidden_chars, lambda r: f"none of {_as_json(r.limit)}"
    ),
    "allowed_categories": RuleKind("string", _read_categories, _check_categories, _say_categories),
    "once_only_chars": RuleKind(
        "string",
        _read_characters,
        _check_once_only,
        lambda r: f"each of {' '.join(r.limit)} at most once",
    ),
    "max_allcaps_words": _cap_rule(
        "all-caps word", lambda _, value: text.allcaps_words(value), lambda _: ""
    ),
    "max_double_capital_words": _cap_rule(
        "word",
        lambda _, value: text.double_capital_words(value),
        lambda _: " beginning with two capitals",
    ),
    "max_matches": _matches_rule("string"),
    "max_joined_matches": _matches_rule("array", " in all its items"),
    "max_word_repeats": RuleKind(
        "string",
        nodes.read_count,
        _check_word_repeats,
        lambda r: f"no word more than {pluralise(r.limit, 'time')}",
        options={"except": spellings.read_names},
    ),
    "pattern": _pattern_rule(_check_pattern, "matching", ""),
    "forbidden_pattern": _pattern_rule(_check_forbidden_pattern, "nothing matching", "no "),
    "banned_phrases": RuleKind(
        "string", spellings.read_phrases, _check_phrases, lambda r: f"without {_as_json(r.limit)}"
    ),
    "allow_html": _switch_rule("string", _check_html, "no HTML"),
    "allow_keyword_list": _switch_rule(
        "string", _check_keywords, "a sentence, not a list of keywords"
    ),
    **RELATIONS,
}
for _name, _unit in text.UNITS.items():
    KINDS |= _length_kinds(_name, _unit, "min") | _length_kinds(_name, _unit, "max")
