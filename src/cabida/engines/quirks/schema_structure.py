"""Rewrites of a whole tool's schema, in place: its references, and its root."""

import re
from typing import Any

from cabida.contracts.subschemas import subschemas
from cabida.core.conversation import Json
from cabida.engines.quirks.schema_repairs import add_note, any_of, put_into_words
from cabida.jsonio import dumps, loads
from cabida.toolcalls.shapes import (
    Shape,
    ShapeReader,
    TooComplex,
    follow_reference,
    read_properties,
)

MAX_GROWTH = 16
"""How many times its size a schema may gain by copies of what it refers to."""
MAX_DESCRIBED_FORMS = 32
_DEFINITIONS = ("$defs", "definitions")
_DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]+")
_COMBINING = ("anyOf", "oneOf", "allOf", "$ref")


class _Copier:
    """Copies what a schema's references lead to, within a budget."""

    def __init__(self, root: Json) -> None:
        written = dumps(root)
        self._root = loads(written)
        self._budget = MAX_GROWTH * len(written)

    def copy(self, reference: str, *, whole: bool = True) -> Json:
        """One that leads nowhere takes anything. One that cannot be copied keeps only its type."""
        target = follow_reference(self._root, reference)
        if not isinstance(target, dict):
            return {}
        if not whole or self._budget < 0:
            return {"type": target["type"]} if isinstance(target.get("type"), str) else {}
        written = dumps({key: value for key, value in target.items() if key not in _DEFINITIONS})
        self._budget -= len(written)
        copied: Json = loads(written)
        copied.pop("$id", None)
        copied.pop("$schema", None)
        return copied


def define_references(root: Json) -> None:
    """Have every reference name a definition, so that the rest of the schema is free to move."""
    copier, names = _Copier(root), dict[str, str]()
    definitions = root["$defs"] if isinstance(root.get("$defs"), dict) else {}
    waiting = [node for node in subschemas(root) if isinstance(node.get("$ref"), str)]
    for node in waiting:
        reference = node["$ref"]
        if follow_reference(root, reference) is None:
            put_into_words(node, "$ref")
        elif not _DEFINITION.fullmatch(reference):
            if reference not in names:
                name = names[reference] = f"shared_{len(names)}_{len(definitions)}"
                definitions[name] = copier.copy(reference)
                copies = subschemas(definitions[name])
                waiting += [inner for inner in copies if isinstance(inner.get("$ref"), str)]
            node["$ref"] = f"#/$defs/{names[reference]}"
    if names:
        root["$defs"] = definitions


def inline_references(root: Json) -> None:
    """Put each definition where it is used. One that holds itself is cut short there."""
    copier = _Copier(root)
    for key in _DEFINITIONS:
        root.pop(key, None)
    waiting: list[tuple[Json, tuple[str, ...]]] = [(root, ("#",))]
    for part, above in waiting:
        for node in [node for node in subschemas(part) if isinstance(node.get("$ref"), str)]:
            reference = node.pop("$ref")
            target = copier.copy(reference, whole=reference not in above)
            if reference in above:
                add_note(node, "of the same form as the one that holds it")
            node |= target | node
            waiting.append((node, (*above, reference)))


def type_root(root: Json) -> None:
    root["type"] = "object"


def give_root_properties(root: Json) -> None:
    root.setdefault("properties", {})


def flatten_root(root: Json) -> None:
    """Make one object of a root that combines several, and say which forms it may take."""
    put_into_words(root, "enum", "const", "not")
    if root.keys().isdisjoint(_COMBINING):
        return
    try:
        shapes = [shape for shape in ShapeReader(root).read([root]) if shape.takes({})]
    except (TooComplex, RecursionError):
        shapes = [Shape((root,))]
    variants: dict[str, list[Any]] = {}
    members = list(map(_find_members, shapes))
    for found in members:
        for name, schema in found.items():
            variants.setdefault(name, []).append(schema)
    required = [name for name in variants if all(name in shape.required for shape in shapes)]
    closed = all(any(p.get("additionalProperties") is False for p in s.parts) for s in shapes)
    for key in (*_COMBINING, "required", "discriminator"):
        root.pop(key, None)
    # A copy, since a definition may hold the same nodes.
    root["properties"] = loads(dumps({name: any_of(found) for name, found in variants.items()}))
    root |= {"required": required} if required else {}
    root |= {"additionalProperties": False} if shapes and closed else {}
    if 1 < len(shapes) <= MAX_DESCRIBED_FORMS:
        forms = map(_describe_form, shapes, members)
        add_note(root, f"Give one of these sets of arguments. {' | '.join(forms)}")


def flatten_bare_root(root: Json) -> None:
    """For an engine that may read only the root's own `properties`."""
    if not root.get("properties"):
        flatten_root(root)


def _find_members(shape: Shape) -> Json:
    stated: dict[str, list[Any]] = {}
    for part in shape.parts:
        for name, schema in read_properties(part).items():
            stated.setdefault(name, []).append(schema)
    members = {name: s[0] if len(s) == 1 else {"allOf": s} for name, s in stated.items()}
    return members | {name: {} for name in sorted(shape.required) if name not in members}


def _describe_form(shape: Shape, members: Json) -> str:
    def describe(name: str) -> str:
        match members[name]:
            case {"const": value} | {"enum": [value]}:
                return f"{name}={dumps(value).decode()}"
        return name if name in shape.required else f"{name} (optional)"

    return ", ".join(map(describe, members)) or "none"
