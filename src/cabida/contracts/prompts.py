"""What a model is told: the same rules that its answer will be checked against."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from itertools import chain

import cabida.contracts.dates as dates
from cabida.contracts.contract import Contract
from cabida.contracts.outcome import Outcome, format_finding
from cabida.contracts.relations import DATED
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import STOP_REASON, Field, LiteralBlock, Rule, Terms
from cabida.contracts.text import UNITS
from cabida.contracts.validator import TYPE_WORDS

_MAX_FAILURES_QUOTED = 40


def instructions(
    contract: Contract, today: date | None = None, tools: Iterable[str] = (), *, schema: bool = True
) -> str:
    """The system prompt. It is terse, because small models have small windows.

    `tools` are those of its `tool_rules` that the request offers. Without `schema` the structure
    is left to the provider to show.
    """
    terms = contract.terms
    parts = [terms.instructions] if terms.instructions else []
    anchors = (dates.parse_anchor(rule.limit) for rule in terms.rules if rule.kind in DATED)
    if today and any(anchor.start == dates.TODAY for anchor in anchors):
        parts.append(f"Today is {today}.")
    for name in tools:
        lines = (
            _field_lines(argument, terms, structured=False) for argument in terms.tool_rules[name]
        )
        parts.append("\n".join(chain([f"Rules for the arguments of the tool {name}:"], *lines)))
    if contract.constrains_text:
        parts.append(_describe_answer(contract, schema))
    return "\n\n".join(parts)


def _describe_answer(contract: Contract, with_schema: bool) -> str:
    terms = contract.terms
    structure = contract.structure
    lines = []
    if terms.stop_rules:
        lines += [
            "Before anything else, decide whether to stop. Stop if:",
            *(f"- {rule}" for rule in terms.stop_rules),
            f"To stop, give the reason in {STOP_REASON} and set every other key to null.",
            "",
        ]
    lines.append("Answer with one JSON object and nothing else.")
    if structure and with_schema:
        schema = json.dumps(structure.schema, ensure_ascii=False, separators=(",", ":"))
        lines.append(f"It follows this JSON Schema: {schema}")
    if terms.fields or terms.stop_rules:
        lines.append("Further rules for its keys:" if structure else "Its keys, in order:")
    if terms.stop_rules:
        lines.append(f"- {STOP_REASON}: always the first key; null unless you stop.")
    for field in terms.fields:
        lines += _field_lines(field, terms, structured=structure is not None)
    return "\n".join(lines)


def _field_lines(field: Field, terms: Terms, *, structured: bool, depth: int = 0) -> Iterator[str]:
    blocks = [block for block in terms.blocks if block.field == field.path]
    shape = "" if structured else TYPE_WORDS[field.type or "string"]
    shape = dates.WORDS[field.form] if field.form else shape
    sentences = [
        shape + (", or null" if shape and field.required is False else ""),
        *([field.description.strip()] if field.description else []),
        *_describe_rules(field, blocks),
        *(f"Write {block.marker} exactly once; it is replaced with fixed text" for block in blocks),
    ]
    label = "each item" if field.path.endswith("[]") else field.name
    said = " ".join(s if s.endswith((".", "?", "!")) else f"{s}." for s in sentences if s)
    yield f"{'  ' * depth}- {label}: {said}"
    for child in (field.items,) if field.items else field.fields:
        yield from _field_lines(child, terms, structured=structured, depth=depth + 1)


def _describe_rules(field: Field, blocks: list[LiteralBlock]) -> Iterator[str]:
    for severity, lead in (("error", "Rules"), ("warning", "Preferably")):
        rules = [
            _subtract_blocks(rule, blocks) for rule in field.rules if rule.severity == severity
        ]
        if said := [phrase for rule in rules if (phrase := KINDS[rule.kind].say(rule))]:
            yield f"{lead}: {'; '.join(dict.fromkeys(said))}"


def _subtract_blocks(rule: Rule, blocks: list[LiteralBlock]) -> Rule:
    """Lower a length limit by the blocks' length, which leaves the room that the model has."""
    scale = KINDS[rule.kind].scale
    if not scale or scale.quantity not in UNITS:
        return rule
    taken = sum(scale.measure(rule, block.text) for block in blocks)
    return replace(rule, limit=max(0, rule.limit - taken))


def repair_prompt(outcome: Outcome, most: int = _MAX_FAILURES_QUOTED) -> str:
    """Ask for the answer again, listing its errors. Warnings are not worth a second request."""
    return "\n".join(
        [
            "Your answer broke these rules:",
            *list_failures(outcome, most),
            "Correct them, keep the rest, and answer again with the whole JSON object only.",
        ]
    )


def list_failures(outcome: Outcome, most: int = _MAX_FAILURES_QUOTED) -> list[str]:
    lines = [f"- {format_finding(error)}" for error in outcome.errors[:most]]
    more = len(outcome.errors) - len(lines)
    return [*lines, f"- and {more} more."] if more else lines
