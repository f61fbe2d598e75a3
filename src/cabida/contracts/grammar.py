"""The schema for a deployment's structured output.

It holds structure and item counts. A grammar meets a length limit or a pattern by cutting a word,
which would pass the check and read badly; those rules go in the prompt and are checked afterwards.
"""

import json
import re
from collections.abc import Sequence
from copy import deepcopy

from msgspec.structs import replace

from cabida.contracts.contract import Contract
from cabida.contracts.subschemas import admits_null, read_required, subschemas
from cabida.contracts.terms import STOP_REASON, Field
from cabida.core.conversation import Json, OutputFormat

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "anyOf"),
    *("enum", "const", "$ref", "$defs", "definitions", "description"),
    *("minItems", "maxItems", "format"),
}
_STRUCTURAL_KEYWORDS = _STRICT_KEYWORDS | {"oneOf", "allOf", "prefixItems", "patternProperties"}
_UNSAID = ("title", "description", "discriminator", "$id", "$comment")
_COUNTS = {
    "count": ("minItems", "maxItems"),
    "min_items": ("minItems",),
    "max_items": ("maxItems",),
}
MAX_COUNTED_ITEMS = 100
"""A grammar has a rule for each item that it counts, and llama.cpp refuses one with too many."""


def output_format(contract: Contract, *, described: bool = False) -> OutputFormat:
    """`described` keeps what a grammar leaves out as words, for a model that is shown no other."""
    structure = contract.structure
    schema = (
        _strip_to_structure(structure.schema, described)
        if structure
        else object_schema(contract.terms.fields)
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
    return OutputFormat(schema=schema, name=name, strict=_is_all_strict(schema))


def make_strict(wanted: OutputFormat) -> OutputFormat:
    """Require every key, with null for one that may be absent, if strict mode then takes it."""
    if wanted.strict or wanted.schema is None:
        return wanted
    schema = deepcopy(wanted.schema)
    for part in subschemas(schema):
        if "oneOf" in part and "anyOf" not in part:
            part["anyOf"] = part.pop("oneOf")
        if members := part.get("properties"):
            for name in members.keys() - read_required(part):
                if not admits_null(members[name], schema):
                    members[name] = _allow_null(members[name])
            part["required"] = list(members)
    return replace(wanted, schema=schema, strict=True) if _is_all_strict(schema) else wanted


def object_schema(fields: Sequence[Field]) -> Json:
    return {
        "type": "object",
        "properties": {field.name: _field_schema(field) for field in fields},
        "required": [field.name for field in fields],
        "additionalProperties": False,
    }


def _field_schema(field: Field) -> Json:
    schema: Json = object_schema(field.fields) if field.fields else {"type": field.type or "string"}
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


def _strip_to_structure(schema: Json, described: bool) -> Json:
    bare = {"type": "object", **deepcopy(schema)}
    combined = any("allOf" in part for part in subschemas(bare))
    for part in subschemas(bare):
        whole = dict(part)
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
        if described:
            _describe_losses(part, whole)
    return bare


def _describe_losses(part: Json, whole: Json) -> None:
    lost = [
        f"{keyword}: {json.dumps(value, ensure_ascii=False)}"
        for keyword, value in whole.items()
        if keyword not in (*part, *_UNSAID) and value is not None
    ]
    words = [whole.get("description"), f"({', '.join(lost)})" if lost else None]
    if description := " ".join(filter(None, words)):
        if "$ref" in part:  # Strict mode takes nothing beside a reference.
            part["anyOf"] = [{"$ref": part.pop("$ref")}]
        part["description"] = description


def _is_all_strict(schema: Json) -> bool:
    return "anyOf" not in schema and all(map(_is_strict, subschemas(schema)))


def _is_strict(schema: Json) -> bool:
    """Whether OpenAI's strict mode takes it: all typed, every object closed, no optional key."""
    if schema.keys() - _STRICT_KEYWORDS or not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    types = schema.get("type", ())
    if "object" in types:
        complete = set(schema.get("required", ())) == set(schema.get("properties", ()))
        return complete and schema.get("additionalProperties") is False
    return "array" not in types or isinstance(schema.get("items"), dict)
