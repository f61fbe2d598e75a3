"""Reads from a schema the forms that a value may take: its types, choices and members.

Limits and patterns are left out, so whatever the schema takes, one of its shapes takes too.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from cabida.contracts.subschemas import is_nullable, read_required, read_types
from cabida.core.conversation import Json

_MAX_SHAPES = 512
_MAX_STEPS = 500_000
_NULL = {"type": "null"}
_NOTHING = {"const": object()}
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}


class TooComplex(Exception):
    """The schema has more alternatives than are worth following."""


class Shape:
    """One alternative of a schema. A value must meet all of its `parts`."""

    def __init__(self, parts: tuple[Json, ...]) -> None:
        self.parts = parts
        self.required = {name for part in parts for name in read_required(part)}
        self.names = {name for part in parts for name in read_properties(part)} | self.required
        self._types = [types for types in map(read_types, parts) if types]
        self._enums = [[part["const"]] for part in parts if "const" in part]
        self._enums += [p["enum"] for p in parts if p.get("enum") and type(p["enum"]) is list]
        self.choices: list[Any] | None = next(iter(self._enums), None)

    def takes(self, value: Any) -> bool:
        """Whether the value is of this type and among these choices, whatever its members."""
        kind = _TYPES.get(type(value), "null")
        if isinstance(value, float):
            kind = "integer" if value.is_integer() else "number"
        wider = "number" if kind == "integer" else kind
        return all(kind in types or wider in types for types in self._types) and all(
            any(c == value and (type(c) is bool) == (kind == "boolean") for c in choices)
            for choices in self._enums
        )

    def member_schemas(self, key: str) -> list[Any]:
        # Patterns are not run here, so a key that one might match may hold anything.
        return [
            read_properties(part).get(
                key, None if "patternProperties" in part else part.get("additionalProperties")
            )
            for part in self.parts
        ]

    def item_schemas(self, index: int) -> list[Any]:
        schemas = []
        for part in self.parts:
            first, rest = part.get("prefixItems"), part.get("items")
            if isinstance(rest, list):
                first, rest = rest, part.get("additionalItems")
            schemas.append(first[index] if isinstance(first, list) and index < len(first) else rest)
        return schemas


class ShapeReader:
    """Reads the shapes inside one schema. Raises TooComplex after a bounded amount of work."""

    def __init__(self, root: Json | None) -> None:
        self._root = root
        self._known: dict[tuple[int, ...], list[Shape]] = {}
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TooComplex

    def read(self, schemas: list[Any]) -> list[Shape]:
        """List the alternatives for a value that must meet all of these schemas."""
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._known[key] = list(map(Shape, self._expand({"allOf": schemas})))
            self.spend(sum(len(shape.names) for shape in self._known[key]))
        return self._known[key]

    def _expand(self, schema: Any) -> list[tuple[Json, ...]]:
        if not isinstance(schema, dict):
            return [(_NOTHING,)] if schema is False else [()]
        found: list[tuple[Json, ...]] = [(schema,) if schema.keys() - {"allOf"} else ()]
        for options in self._list_options(schema):
            if len(found) * len(options) > _MAX_SHAPES:
                raise TooComplex
            found = [(*parts, *option) for parts in found for option in options]
            self.spend(1 + sum(map(len, found)))
        return [*found, (_NULL,)] if is_nullable(schema) else found

    def _list_options(self, schema: Json) -> Iterator[list[tuple[Json, ...]]]:
        """Give lists of options. A value must meet one option of each list."""
        if isinstance(reference := schema.get("$ref"), str):
            yield self._expand(follow_reference(self._root, reference))
        for keyword in ("allOf", "anyOf", "oneOf"):
            if not (isinstance(branches := schema.get(keyword), list) and branches):
                continue
            if keyword == "allOf":
                yield from map(self._expand, branches)
            else:
                yield [option for branch in branches for option in self._expand(branch)]


def follow_reference(root: Json | None, reference: str) -> Any:
    """None where it leads outside the schema, or nowhere."""
    base, *steps = unquote(reference).split("/")
    target: Any = root if base == "#" else None
    try:
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def read_properties(part: Json) -> Json:
    return properties if isinstance(properties := part.get("properties"), dict) else {}
