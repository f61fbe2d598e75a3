"""Rewrites a tool's schema as JSON Schema 2020-12, from any draft, OpenAPI or Gemini's form.

Tools seldom state their dialect and often mix several, so each keyword is read by its own form.
"""

import re
from collections.abc import Callable
from typing import Any

from cabida.contracts.outcome import quote
from cabida.contracts.subschemas import read_required, read_types
from cabida.core.conversation import Json

FLAW = "x-cabida-flaw"
"""Where a part of a schema says what had to be left out of it."""

_OLD_DRAFT = re.compile(r"json-schema\.org/draft-0[3-7]/")
_NUMERAL = re.compile(r"-?[0-9]{1,18}")
_ANY_TYPE = ("any", "type_unspecified")
_RENAMED = {"divisibleBy": "multipleOf", "$recursiveRef": "$ref", "any_of": "anyOf"}
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains"),
)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict | bool)


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_schemas(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_schema, value))


def _map_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


_FORMS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_LIMITS, _is_number),
    **dict.fromkeys(("$ref", "$dynamicRef", "pattern", "format"), _is_text),
    **dict.fromkeys(("not", "if", "then", "else", "contains", "propertyNames"), _is_schema),
    **dict.fromkeys(("additionalProperties", "unevaluatedProperties"), _is_schema),
    **dict.fromkeys(("additionalItems", "unevaluatedItems"), _is_schema),
    **dict.fromkeys(("allOf", "anyOf", "oneOf"), lambda value: value and _is_schemas(value)),
    **dict.fromkeys(("properties", "patternProperties", "dependentSchemas"), _map_of(_is_schema)),
    "dependencies": _map_of(lambda value: _is_schema(value) or _is_names(value)),
    "dependentRequired": _map_of(_is_names),
    "enum": lambda value: isinstance(value, list),
    "items": lambda value: _is_schema(value) or _is_schemas(value),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "prefixItems": _is_schemas,
    "required": _is_names,
    "type": lambda value: bool(read_types({"type": value})),
    "uniqueItems": lambda value: isinstance(value, bool),
}


def states_old_draft(schema: Json) -> bool:
    return bool(_OLD_DRAFT.search(str(schema.get("$schema"))))


def upgrade_part(part: Json, *, old_draft: bool) -> None:
    """Rewrite one part in place. A keyword that cannot be read is left out, and named in FLAW."""
    part.pop(FLAW, None)
    if old_draft and "$ref" in part:
        # Up to draft 7, a reference replaces whatever stands beside it.
        for keyword in part.keys() & {*_FORMS, "const"} - {"$ref", "properties"}:
            del part[keyword]
    for old in part.keys() & _RENAMED:
        part.setdefault(_RENAMED[old], part.pop(old))
    _upgrade_limits(part)
    _upgrade_types(part)
    _upgrade_members(part)
    for keyword in [keyword for keyword in part if keyword in _FORMS]:
        if part[keyword] is None:
            del part[keyword]
        elif not _FORMS[keyword](part[keyword]):
            part[FLAW] = f"has the unusable `{keyword}` {quote(part.pop(keyword), 60)}"


def _upgrade_limits(part: Json) -> None:
    for keyword in part.keys() & _LIMITS:
        # Gemini writes its 64-bit integers as text.
        if _is_text(part[keyword]) and _NUMERAL.fullmatch(part[keyword]):
            part[keyword] = int(part[keyword])
    for exclusive, limit in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and limit in part:
            part[exclusive] = part.pop(limit)


def _upgrade_types(part: Json) -> None:
    if types := read_types(part):
        part["type"] = types if len(types) > 1 else types[0]
    elif _is_text(part.get("type")) and part["type"].lower() in _ANY_TYPE:
        del part["type"]
    choices = part.get("enum", ())
    if types == ["integer"] and _is_names(choices) and all(map(_NUMERAL.fullmatch, choices)):
        part["enum"] = list(map(int, choices))
    if "disallow" in part:
        part[FLAW] = "has draft 3's `disallow`"


def _upgrade_members(part: Json) -> None:
    if isinstance(properties := part.get("properties"), dict):
        for name, member in properties.items():
            if not _is_schema(member):
                properties[name] = {"allOf": [member]}
    listed = part.get("required")
    required = read_required(part)
    if isinstance(listed, bool):
        # Its parent has read that already.
        del part["required"]
    elif listed is not None and not _is_names(listed):
        part[FLAW] = f"has the unusable `required` {quote(listed, 60)}"
    if required:
        part["required"] = required
    if extended := part.pop("extends", None):
        part.setdefault("allOf", extended if isinstance(extended, list) else [extended])
