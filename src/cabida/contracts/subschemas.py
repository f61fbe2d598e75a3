"""Walks a JSON Schema."""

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
