"""JSON Schemas, as the providers' grammars take them."""

from collections.abc import Iterator
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cabida.core.conversation import Json
from cabida.jsonio import dumps

MAX_OPTIONAL = 24
MAX_UNIONS = 16
_NAMED = ("properties", "$defs", "definitions")
_LISTED = ("anyOf", "oneOf", "allOf")
_ENFORCED = (
    *("type", "description", "title", "enum", "const", "required", "$ref", "items", "default"),
    *("additionalProperties", *_NAMED, *_LISTED),
)
_BEYOND_OPENAI = (
    *("oneOf", "allOf", "not", "if", "contains", "uniqueItems", "dependentRequired"),
    *("patternProperties", "propertyNames", "minProperties", "maxProperties"),
)
_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
)


def for_claude(schema: Any) -> Any:
    """Objects are closed, and what its grammar cannot hold is said in the description."""
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    said = []
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            kept[key] = {name: for_claude(inner) for name, inner in value.items()}
        elif key in _LISTED and isinstance(value, list):
            kept["anyOf" if key == "oneOf" else key] = [for_claude(inner) for inner in value]
        elif key == "items":
            kept[key] = for_claude(value)
        elif (
            key in _ENFORCED
            or (key, value) in (("minItems", 0), ("minItems", 1))
            or (key == "format" and value in _FORMATS)
        ):
            kept[key] = value
        elif key not in ("$schema", "$id", "$comment"):
            said.append(f"{key}: {dumps(value).decode()}")
    if _is_object(schema):
        kept["additionalProperties"] = False
    if said:
        about = [str(schema.get("description") or ""), f"({', '.join(said)})"]
        kept["description"] = " ".join(filter(None, about))
    return kept


def beyond_claude(schemas: list[Json]) -> str | None:
    """Why no rewording could make these one request's grammars, if none could."""
    nodes = [node for schema in schemas for node in _nodes(schema)]
    fields = [(node, name) for node in nodes for name in _properties(node)]
    if any(_is_object(node) and _is_open(node) for node in nodes):
        return "an object whose keys are free"
    if any(map(_is_recursive, schemas)):
        return "recursion"
    if sum(name not in _required(node) for node, name in fields) > MAX_OPTIONAL:
        return f"more than {MAX_OPTIONAL} optional fields"
    if sum(_is_union(_properties(node)[name]) for node, name in fields) > MAX_UNIONS:
        return f"more than {MAX_UNIONS} fields of several types"
    return None


def is_strict_for_openai(schema: Json) -> bool:
    """Every object is closed and requires all its fields, and its grammar has every keyword."""
    nodes = list(_nodes(schema))
    return all(node and node.keys().isdisjoint(_BEYOND_OPENAI) for node in nodes[1:]) and all(
        node.get("additionalProperties") is False
        and all(name in _required(node) for name in _properties(node))
        for node in nodes
        if _is_object(node)
    )


def without_bounds(schema: Json | None) -> Json | None:
    bare = deepcopy(schema)
    for node in _nodes(bare):
        for keyword in ("minItems", "maxItems", "format"):
            node.pop(keyword, None)
    return bare


def _nodes(schema: Any) -> Iterator[Json]:
    if not isinstance(schema, dict):
        return
    yield schema
    for key, value in schema.items():
        if key in _NAMED and isinstance(value, dict):
            children = list(value.values())
        else:
            children = (
                value if key in _LISTED and isinstance(value, list) else [value] * (key == "items")
            )
        for child in children:
            yield from _nodes(child)


def _properties(node: Json) -> Json:
    return found if isinstance(found := node.get("properties"), dict) else {}


def _required(node: Json) -> list[Any]:
    return found if isinstance(found := node.get("required"), list) else []


def _is_object(node: Json) -> bool:
    kind = node.get("type")
    return "properties" in node or "object" in (kind if isinstance(kind, list) else [kind])


def _is_open(node: Json) -> bool:
    """Closing it would leave no way to say what it is for."""
    further = node.get("additionalProperties")
    mapping = (isinstance(further, dict) and further) or node.get("patternProperties")
    return bool(mapping) or (further is not False and "properties" not in node)


def _is_union(field: Any) -> bool:
    return isinstance(field, dict) and (
        isinstance(field.get("type"), list) or "anyOf" in field or "oneOf" in field
    )


def _is_recursive(schema: Json) -> bool:
    parts = {"#": {key: value for key, value in schema.items() if key not in _NAMED[1:]}}
    for key in _NAMED[1:]:
        if isinstance(schema.get(key), dict):
            parts |= {f"#/{key}/{name}": inner for name, inner in schema[key].items()}
    uses = {at: {str(n["$ref"]) for n in _nodes(part) if "$ref" in n} for at, part in parts.items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False
