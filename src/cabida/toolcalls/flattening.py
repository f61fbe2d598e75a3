"""Reduce a tool's schema to a plain tree, which a signature can show and any grammar can hold."""

from typing import Any

from cabida.contracts.subschemas import read_types
from cabida.core.conversation import Json
from cabida.toolcalls.shapes import Shape, ShapeReader, TooComplex

_MAX_DEPTH = 8
_MAX_NODES = 1000
_SAMPLES: Json = {"string": "", "number": 0.5, "integer": 0, "boolean": True, "null": None}
_SAMPLES |= {"object": {}, "array": []}


def flatten_schema(schema: Json | None, keep: tuple[str, ...] = ()) -> Json | None:
    """Follow references, and leave only types, choices, members and the keywords in `keep`.

    Whatever the schema takes, the tree takes too. None if it would be too large.
    """
    try:
        return _Flattener(schema, keep).flatten([schema, {"type": "object"}], ())
    except (TooComplex, RecursionError):
        return None


class _Flattener:
    def __init__(self, root: Json | None, keep: tuple[str, ...]) -> None:
        self._reader = ShapeReader(root)
        self._keep = keep
        self._nodes = 0

    def flatten(self, schemas: list[Any], above: tuple[object, ...]) -> Json:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise TooComplex
        shapes = self._reader.read(schemas)
        options = [option for shape in shapes for option in self._list_options(shape, above)]
        kept = {
            keyword: part[keyword]
            for shape in reversed(shapes)
            for part in reversed(shape.parts)
            for keyword in self._keep
            if keyword in part
        }
        if not options or {} in options:
            return kept
        return kept | (options[0] if len(options) == 1 else {"anyOf": options})

    def _list_options(self, shape: Shape, above: tuple[object, ...]) -> list[Json]:
        if shape.choices is not None:
            # The schema `false` has one choice, which is no JSON value.
            choices = [c for c in shape.choices if type(c) is not object and shape.takes(c)]
            return [{"enum": choices}] if choices else []
        stated = [name for part in shape.parts for name in read_types(part)]
        stated = stated or ["object"] * bool(shape.names)
        if not stated:
            return [{}]
        types = [name for name in dict.fromkeys(stated) if shape.takes(_SAMPLES[name])]
        return [{"type": name} | self._find_members(name, shape, above) for name in types]

    def _find_members(self, kind: str, shape: Shape, above: tuple[object, ...]) -> Json:
        listed = [part["properties"] for part in shape.parts if "properties" in part]
        identity = tuple(map(id, listed)) or None
        if len(above) >= _MAX_DEPTH or (identity and identity in above):
            return {}
        above = (*above, identity)
        if kind == "array":
            first = shape.item_schemas(0)
            alike = list(map(id, first)) == list(map(id, shape.item_schemas(_MAX_NODES)))
            return {"items": self.flatten(first, above) if alike else {}}
        if kind != "object":
            return {}
        written = [name for members in listed if isinstance(members, dict) for name in members]
        names = dict.fromkeys([*written, *sorted(shape.required)])
        members: Json = {}
        if listed or names:
            members = {
                "properties": {n: self.flatten(shape.member_schemas(n), above) for n in names},
                "required": [name for name in names if name in shape.required],
            }
        # Engines differ in whether they allow further keys unless told.
        others = [part.get("additionalProperties") for part in shape.parts]
        patterned = any("patternProperties" in part for part in shape.parts)
        if patterned or any(others) or {} in others or not (names or False in others):
            members["additionalProperties"] = (
                not patterned and self.flatten(others, above)
            ) or True
        return members
