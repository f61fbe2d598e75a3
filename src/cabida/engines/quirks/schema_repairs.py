"""Rewrites of one node of a tool's schema, in place, each for something that a provider refuses.

None makes a node refuse what it took. What cannot stay as a keyword goes into the description.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from cabida.contracts.subschemas import read_required, read_types
from cabida.core.conversation import Json
from cabida.jsonio import dumps

Repair: TypeAlias = Callable[[Json], None]

MAX_GRAMMAR_REPEATS = {"minLength": 1999, "maxLength": 1999, "minItems": 499, "maxItems": 499}
"""llama.cpp writes a rule for each repetition, and refuses a grammar with 2,000 of them."""
_BEYOND_GRAMMAR = re.compile(r"\\[^][.()|{}*+?^$\\nrtux]|\(\?[^:]|\{\d*,?\d{4}|[*+?}]\?")
"""Class escapes, lookarounds, long repeats and lazy ones."""
_UNIONS = ("anyOf", "oneOf", "allOf")
_LISTS = (*_UNIONS, "prefixItems", "items")
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$ref", "$id"), (str,)),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float, bool)),
    **dict.fromkeys((*MAX_GRAMMAR_REPEATS, "minProperties", "maxProperties"), (int, float)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(("enum", "examples", "prefixItems", *_UNIONS), (list,)),
    **dict.fromkeys(("properties", "patternProperties", "$defs", "definitions"), (dict,)),
    **dict.fromkeys(("additionalProperties", "not"), (dict, bool)),
    "items": (dict, bool, list),
}
_CONDITIONS = (
    *("if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "uniqueItems"),
    *("contains", "minContains", "maxContains", "minProperties", "maxProperties", "propertyNames"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_OPENAPI_KEYWORDS = {
    *("type", "format", "title", "description", "nullable", "default", "example", "enum", "anyOf"),
    *("items", "minItems", "maxItems", "minLength", "maxLength", "pattern", "minimum", "maximum"),
    *("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    "propertyOrdering",
}
_OPENAPI_FORMATS = ("enum", "date-time", "int32", "int64", "float", "double")
_OF_ONE_TYPE = {
    "array": ("items", "minItems", "maxItems"),
    "object": ("properties", "required", "additionalProperties"),
}


def add_note(node: Json, note: str) -> None:
    node["description"] = f"{node.get('description') or ''} ({note})".lstrip()


def put_into_words(node: Json, *keywords: str) -> None:
    if said := [f"{key}: {dumps(node.pop(key)).decode()}" for key in keywords if key in node]:
        add_note(node, ", ".join(said))


def correct_keywords(node: Json) -> None:
    """Mend what no draft of JSON Schema allows now, such as `type: int` or `required: true`."""
    for key in [key for key, value in node.items() if value is None or value == []]:
        if key in _KINDS and (node[key] is None or key not in ("enum", "examples")):
            del node[key]
    wrong = [
        key for key, value in node.items() if type(value) not in _KINDS.get(key, [type(value)])
    ]
    put_into_words(node, *wrong)
    if "#" in node.get("$id", "")[:-1]:
        del node["$id"]
    if "type" in node and not (types := read_types(node)):
        put_into_words(node, "type")
    elif "type" in node:
        node["type"] = types if isinstance(node["type"], list) else types[0]
    for key in node.keys() & {"properties", "patternProperties", "$defs", "definitions"}:
        node[key] = {name: _as_schema(member) for name, member in node[key].items()}
    for key in _LISTS:
        if isinstance(node.get(key), list):
            node[key] = list(map(_as_schema, node[key]))
    if (required := read_required(node)) or node.get("required") == []:
        node["required"] = required
    else:
        node.pop("required", None)


def number_exclusive_bounds(node: Json) -> None:
    """Draft 4 and OpenAPI 3.0 have a flag where later drafts have the bound itself."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
            node[flag] = node.pop(bound)


def prefix_tuples(node: Json) -> None:
    if isinstance(node.get("items"), list):
        node["prefixItems"] = node.pop("items")
        if "additionalItems" in node:
            node["items"] = node.pop("additionalItems")


def give_arrays_items(node: Json) -> None:
    if "array" in read_types(node):
        node.setdefault("items", {})


def spell_out_booleans(node: Json) -> None:
    """For a reader that wants an object wherever a schema stands."""
    if node.get("items") is False:
        node["maxItems"] = len(node.get("prefixItems", ()))
    if isinstance(node.get("items"), bool):
        del node["items"]
    if properties := node.get("properties"):
        node["properties"] = {n: _as_object(s) for n, s in properties.items() if s is not False}
    for key in _LISTS:
        if isinstance(node.get(key), list):
            node[key] = list(map(_as_object, node[key]))


def drop_foreign_patterns(node: Json) -> None:
    """For a validator that compiles them with Python's `re`, which lacks `\\p{L}`, for one."""
    if not _compiles(node.get("pattern", "")):
        put_into_words(node, "pattern")
    if not all(map(_compiles, node.get("patternProperties", ()))):
        put_into_words(node, "patternProperties")
        node.pop("additionalProperties", None)


def fit_grammar(node: Json) -> None:
    pattern = node.get("pattern", "^$")
    if pattern[:1] != "^" or pattern[-1:] != "$" or _BEYOND_GRAMMAR.search(pattern):
        put_into_words(node, "pattern")
    put_into_words(node, *(k for k, most in MAX_GRAMMAR_REPEATS.items() if node.get(k, 0) > most))


def word_conditions(node: Json) -> None:
    put_into_words(node, *_CONDITIONS)


def use_plain_keywords(node: Json) -> None:
    """For a reader that knows `anyOf` and `enum`, but not `allOf`, `oneOf` or `const`."""
    while parts := node.pop("allOf", None):
        for part in map(_as_object, parts):
            correct_keywords(part)
            _merge(node, part)
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if "const" in node:
        node["enum"] = [node.pop("const")]


def keep_to_openapi(node: Json) -> None:
    """Leave only what Google's `Schema`, a part of OpenAPI 3.0, has a field for."""
    if places := node.pop("prefixItems", None):
        rest = [node["items"]] if "items" in node else []
        node["items"] = any_of([*places, *rest])
        add_note(node, f"in order: {', '.join(str(p.get('type', 'any')) for p in places)}")
    options = node.get("anyOf", ())
    if (others := [o for o in options if o.get("type") != "null"]) and others != options:
        node |= {"anyOf": others, "nullable": True}
    if len(others) == 1:
        correct_keywords(only := node.pop("anyOf")[0])
        _merge(node, only)
        for repair in (number_exclusive_bounds, prefix_tuples, use_plain_keywords):
            repair(node)
        spell_out_booleans(node)
        return keep_to_openapi(node)
    if None in node.get("enum", ()):
        node |= {"enum": [value for value in node["enum"] if value is not None], "nullable": True}
    if "enum" in node and not (node["enum"] and all(type(v) is str and v for v in node["enum"])):
        put_into_words(node, "enum")
    elif "enum" in node:
        node["type"] = "string"
    if node.get("format", "enum") not in _OPENAPI_FORMATS:
        put_into_words(node, "format")
    for key in [key for key in node if key.startswith(("$", "x-")) or key == "discriminator"]:
        del node[key]
    if "patternProperties" in node:
        node.pop("additionalProperties", None)
    put_into_words(node, *[key for key in node if key not in _OPENAPI_KEYWORDS])
    if "required" in node:
        node["required"] = [name for name in node["required"] if name in node.get("properties", ())]
    _state_one_type(node)
    if node.get("type") == "array" and not node.get("items"):
        kinds = ("string", "number", "boolean", "object")
        node["items"] = {"anyOf": [{"type": kind} for kind in kinds]}
    return None


def _state_one_type(node: Json) -> None:
    types = read_types(node) or ["object"] * ("properties" in node)
    if "null" in types and len(types) > 1:
        types.remove("null")
        node["nullable"] = True
    if len(types) == 1:
        node["type"] = types[0]
    elif types:
        del node["type"]
        options = [
            {"type": kind} | {k: node.pop(k) for k in _OF_ONE_TYPE.get(kind, ()) if k in node}
            for kind in types
        ]
        node.setdefault("anyOf", options)


def _merge(node: Json, part: Json) -> None:
    """Add another schema's keywords. Where both have one, the node's own stands."""
    for key, value in part.items():
        if key == "properties" and key in node:
            node[key] = value | node[key]
        elif key in ("required", "allOf") and key in node:
            node[key] = node[key] + [item for item in value if item not in node[key]]
        else:
            node.setdefault(key, value)


def any_of(options: list[Any]) -> Any:
    distinct = list({dumps(option): option for option in options}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _as_schema(value: Any) -> Json | bool:
    if isinstance(value, dict | bool):
        return value
    return {"type": value} if isinstance(value, str) else {}


def _as_object(schema: Any) -> Json:
    return schema if isinstance(schema, dict) else {}


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError, Warning):
        return False
    return True
