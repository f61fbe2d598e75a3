"""A JSON Schema that holds a model to well-formed calls, and the reading of what it then writes.

It allows an answer in words unless `tool_choice` demands a call, since forcing a valid call can
force a wrong one. It allows no more calls than the first answer had, since under a grammar a model
may repeat one. It is not used after an unknown tool, which it would turn into some other tool, nor
beside another output format, since an engine takes only one.
"""

import json
from collections.abc import Collection, Sequence

from msgspec import Struct

from cabida.core.conversation import Json, Tool
from cabida.toolcalls.flattening import flatten_schema

MAX_CALLS = 8
_MAX_SCHEMA_CHARACTERS = 40_000
"""Engines take long to compile more, or refuse it."""
_ANY_OBJECT = {"type": "object", "additionalProperties": True}
_ANSWER = {
    "type": "object",
    "properties": {"answer": {"type": "string", "minLength": 1}},
    "required": ["answer"],
    "additionalProperties": False,
}
_CALLS = '{"tool_calls": [{"name": "tool", "arguments": {"parameter": "value"}}]}'


class Constraint(Struct, frozen=True):
    schema: Json
    instruction: str
    """Tells the model of it, since an engine does not."""
    allows_repeats: bool = False
    """Otherwise a second, identical call is taken for the stutter that a grammar can cause."""


WORDS_ONLY = Constraint(_ANSWER, 'Reply in JSON: {"answer": "text"}.')


def build_constraint(
    tools: Sequence[Tool], detailed: Collection[str], max_calls: int, *, allows_words: bool
) -> Constraint | None:
    """Allow calls to these tools, with the arguments of those in `detailed` held to their types.

    Limits and patterns are left out. An engine may refuse them, and one that enforces a maximum of
    100 on a model that means 5000 gives a valid call that nobody meant.
    """
    options = [
        _object(
            name={"enum": [tool.name]}, arguments=flatten_schema(tool.parameters) or _ANY_OBJECT
        )
        for tool in tools
        if tool.name in detailed
    ]
    if others := [tool.name for tool in tools if tool.name not in detailed]:
        options.append(_object(name={"enum": others}, arguments=_ANY_OBJECT))
    if not options or len(json.dumps(options)) > _MAX_SCHEMA_CHARACTERS:
        return None
    calls = {"type": "array", "items": {"anyOf": options}, "minItems": 1, "maxItems": max_calls}
    if not allows_words:
        return Constraint(_object(tool_calls=calls), f"Reply in JSON: {_CALLS}.")
    return Constraint(
        {"anyOf": [_object(tool_calls=calls), _ANSWER]},
        f'Reply in JSON: {_CALLS}, or {{"answer": "text"}} to call nothing and answer in words.',
    )


def read_constrained(text: str) -> str | list[tuple[str, str]] | None:
    """Give the words, or each call's name and arguments. None if the text is not of the grammar."""
    # An engine may not apply the grammar until the model has thought.
    text = text.partition("</think>")[2] if text.lstrip().startswith("<think>") else text
    try:
        written = json.loads(text.strip().strip("`").removeprefix("json"), strict=False)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"answer": str(words), **rest} if not rest:
            return words
        case {"tool_calls": list(calls), **rest} if not rest and all(map(_is_call, calls)):
            return [(c["name"], json.dumps(c["arguments"], ensure_ascii=False)) for c in calls]
    return None


def _is_call(value: object) -> bool:
    return isinstance(value, dict) and type(value.get("name")) is str and "arguments" in value


def _object(**members: Json) -> Json:
    closed = {"required": list(members), "additionalProperties": False}
    return {"type": "object", "properties": members, **closed}
