"""The schema for a deployment's structured output.

It holds structure and item counts. A grammar meets a length limit or a pattern by cutting a word,
which would pass the check and read badly; those rules go in the prompt and are checked afterwards.
"""

import re
from collections.abc import Sequence
from copy import deepcopy

from cabida.contracts.contract import Contract
from cabida.contracts.subschemas import subschemas
from cabida.contracts.terms import STOP_REASON, Field
from cabida.core.conversation import Json, OutputFormat

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf"),
    *("enum", "const", "$ref", "$defs", "definitions", "description"),
    *("minItems", "maxItems", "format"),
}
_STRUCTURAL_KEYWORDS = _STRICT_KEYWORDS | {"oneOf", "allOf", "prefixItems", "patternProperties"}
_COUNTS = {
    "count": ("minItems", "maxItems"),
    "min_items": ("minItems",),
    "max_items": ("maxItems",),
}
MAX_COUNTED_ITEMS = 100
"""A grammar has a rule for each item that it counts, and llama.cpp refuses one with too many."""


def output_format(contract: Contract) -> OutputFormat:
    structure = contract.structure
    schema = (
        _strip_to_structure(structure.schema)
        if structure
        else _object_schema(contract.terms.fields)
    )
    _add_counts(schema, contract.terms.fields)
    if contract.terms.stop_rules:
        fields = schema.get("properties", {})
        schema["properties"] = {
            STOP_REASON: {"type": ["string", "null"]},
            **{name: _allow_null(member) for name, member in fields.items() if name != STOP_REASON},
        }
        schema["required"] = list(dict.fromkeys([STOP_REASON, *schema.get("required", ())]))
    name = re.sub(r"[^A-Za-z0-9_-]", "_", contract.name)[:64] or "output"
    strict = "anyOf" not in schema and all(map(_is_strict, subschemas(schema)))
    return OutputFormat(schema=schema, name=name, strict=strict)


def _object_schema(fields: Sequence[Field]) -> Json:
    return {
        "type": "object",
        "properties": {field.name: _field_schema(field) for field in fields},
        "required": [field.name for field in fields],
        "additionalProperties": False,
    }


def _field_schema(field: Field) -> Json:
    schema: Json = (
        _object_schema(field.fields) if field.fields else {"type": field.type or "string"}
    )
    if field.items:
        schema["items"] = _field_schema(field.items)
    if field.form == "date":
        schema["format"] = "date"
    for rule in field.rules:
        if rule.kind == "choices" and rule.severity == "error":
            schema["enum"] = list(rule.limit)
    return _allow_null(schema) if field.required is False else schema


def _add_counts(schema: Json, fields: Sequence[Field]) -> None:
    """Add `minItems` and `maxItems`. References are not followed, as others may share them."""
    for field in fields:
        _count_items(schema.get("properties", {}).get(field.name), field)


def _count_items(schema: object, field: Field) -> None:
    if not isinstance(schema, dict):
        return
    for branch in schema.get("anyOf", ()):
        _count_items(branch, field)
    _add_counts(schema, field.fields)
    if field.items and schema.get("type") == "array":
        _count_items(schema.get("items"), field.items)
        for rule in field.rules:
            counted = rule.severity == "error" and rule.kind in _COUNTS
            for keyword in (
                _COUNTS[rule.kind] if counted and rule.limit <= MAX_COUNTED_ITEMS else ()
            ):
                tighter = max if keyword == "minItems" else min
                schema[keyword] = tighter(rule.limit, schema.get(keyword, rule.limit))


def _allow_null(schema: Json) -> Json:
    null = {"type": "null"}
    if isinstance(schema, dict) and null in schema.get("anyOf", ()):
        return schema
    return {"anyOf": [schema, null]}


def _strip_to_structure(schema: Json) -> Json:
    bare = {"type": "object", **deepcopy(schema)}
    combined = any("allOf" in part for part in subschemas(bare))
    for part in subschemas(bare):
        for keyword in part.keys() - ({"$ref"} if "$ref" in part else _STRUCTURAL_KEYWORDS):
            if keyword not in ("$defs", "definitions"):
                del part[keyword]
        # The format of a time demands a zone, which a model would then have to invent.
        if part.get("format") != "date":
            part.pop("format", None)
        for keyword in _COUNTS["count"]:
            if part.get(keyword, 0) > MAX_COUNTED_ITEMS:
                del part[keyword]
        # Closing the parts of a combined schema would make each refuse the others' keys.
        if "properties" in part and not combined and not part.keys() & {"anyOf", "oneOf"}:
            part.setdefault("additionalProperties", False)
    return bare


def _is_strict(schema: Json) -> bool:
    """Whether OpenAI's strict mode takes it: all typed, every object closed, no optional key."""
    if schema.keys() - _STRICT_KEYWORDS or not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    types = schema.get("type", ())
    if "object" in types:
        complete = set(schema.get("required", ())) == set(schema.get("properties", ()))
        return complete and schema.get("additionalProperties") is False
    return "array" not in types or isinstance(schema.get("items"), dict)
