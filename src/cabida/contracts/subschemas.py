"""Walks a JSON Schema, and reads the keywords that dialects spell differently."""

from collections.abc import Iterator
from typing import Any

from cabida.core.conversation import Json

BY_PATTERN = "x-patternProperties"
"""Where `patternProperties` is kept, out of jsonschema's sight."""

_MAPS = (
    *("properties", "$defs", "definitions", "dependentSchemas", "dependencies"),
    *("patternProperties", BY_PATTERN),
)
_HOLDERS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_VALUES = ("const", "enum", "default", "examples", "dependentRequired")
_TYPES = {
    **{name: name for name in ("string", "number", "integer", "boolean", "array", "object")},
    "null": "null",
    "str": "string",
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "dict": "object",
}


def subschemas(schema: Any, *, anywhere: bool = False) -> Iterator[Json]:
    """A schema and all those inside it. One may be edited before the walk goes into it.

    `anywhere` also looks under keywords that we do not know, to which a reference may lead.
    """
    if isinstance(schema, list):
        for item in schema:
            yield from subschemas(item, anywhere=anywhere)
    elif isinstance(schema, dict):
        yield schema
        for keyword, held in list(schema.items()):
            if keyword in _MAPS and isinstance(held, dict):
                yield from subschemas(list(held.values()), anywhere=anywhere)
            elif keyword in _HOLDERS or (anywhere and keyword not in _VALUES):
                yield from subschemas(held, anywhere=anywhere)


def find_property_names(schema: Json | None) -> set[str]:
    """Every property that it names, at any depth."""
    named = (part.get("properties") for part in subschemas(schema))
    return {name for properties in named if isinstance(properties, dict) for name in properties}


def read_types(schema: Json) -> list[str]:
    """List the types that it states, by JSON Schema's names. Empty if any of them is unknown."""
    stated = schema.get("type")
    names = stated if isinstance(stated, list) else [stated] * (stated is not None)
    # YAML reads the `null` in a list of types as a value.
    types = [_TYPES.get("null" if name is None else str(name).lower(), "") for name in names]
    return list(dict.fromkeys(types)) if all(types) else []


def is_nullable(schema: Json) -> bool:
    """Whether it takes null by OpenAPI's or Swagger's keyword."""
    return schema.get("nullable") is True or schema.get("x-nullable") is True


def read_required(schema: Json) -> list[str]:
    """List the required properties, with those that say so themselves as in draft 3."""
    listed, properties = schema.get("required"), schema.get("properties")
    names = [name for name in listed if type(name) is str] if isinstance(listed, list) else []
    for name, member in properties.items() if isinstance(properties, dict) else ():
        if isinstance(member, dict) and member.get("required") is True:
            names.append(name)
    return list(dict.fromkeys(names))


def list_branches(schema: Any, root: Json) -> list[Json]:
    """List a schema's alternatives, through its unions and its references to definitions."""
    branches, waiting, followed = [], [schema], set()
    while waiting:
        if not isinstance(part := waiting.pop(), dict):
            continue
        if (reference := part.get("$ref")) is None:
            union = [*part.get("anyOf", ()), *part.get("oneOf", ())]
            if union and "properties" in part:
                return [{}]  # Neither it nor any branch has all the properties.
            waiting += union[::-1]
            branches += [] if union else [part]
        elif reference not in followed:
            followed.add(reference)
            match reference.split("/"):
                case ["#"]:
                    waiting.append(root)
                case ["#", section, name] if name in root.get(section, ()):
                    waiting.append(root[section][name])
                case _:
                    branches.append({})
    return branches


def admits_null(schema: Any, root: Json) -> bool:
    """Whether null may be one of its values, so far as its types and choices say."""
    return not isinstance(schema, dict) or any(
        is_nullable(branch)
        or ("null" in (read_types(branch) or ["null"]) and None in branch.get("enum", [None]))
        for branch in list_branches(schema, root)
    )
