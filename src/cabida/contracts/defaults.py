"""Keep a default from standing in for what an answer gave under a key that nothing reads."""

import dataclasses
from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import Any

from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, quote
from cabida.contracts.subschemas import admits_null, list_branches, read_required, subschemas
from cabida.core.conversation import Json

MAX_LISTED_KEYS = 30


def find_stray_keys(
    value: Any, schema: Any, root: Json, path: str = ROOT_PATH
) -> Iterator[Finding]:
    """Check an output against its JSON Schema."""
    if not (branches := _find_nearest(value, schema, root)):
        return
    if isinstance(value, dict) and not branches[0].keys() & {"allOf", "patternProperties"}:
        names = branches[0].get("properties", {})
        is_open = bool(branches[0].get("additionalProperties"))
        yield from _check_keys(value, path, names, names, names.keys() - value, is_open)
    for key, member, inner in _pair_members(value, branches):
        yield from find_stray_keys(member, inner, root, child_path(path, key))


def find_unread_keys(value: Any, parsed: Any, schema: Json, path: str) -> Iterator[Finding]:
    """Check an output against what Pydantic made of it, which shows the branch that it took."""
    if getattr(parsed, "__pydantic_root_model__", False):
        parsed = parsed.root
    members: list[tuple[str | int, Any, Any]] = []
    if isinstance(value, list) and isinstance(parsed, list | tuple):
        members += zip(range(len(value)), value, parsed, strict=False)
    elif isinstance(value, dict) and (spellings := _spell_fields(parsed, value, schema)):
        given = {name: next(filter(value.__contains__, keys), None) for name, keys in spellings}
        was_set = getattr(parsed, "model_fields_set", ())
        absent = [keys[0] for name, keys in spellings if not (given[name] or name in was_set)]
        known = {key for _, keys in spellings for key in keys}
        is_open = getattr(parsed, "model_extra", None) is not None
        yield from _check_keys(value, path, [k[0] for _, k in spellings], known, absent, is_open)
        members += ((key, value[key], getattr(parsed, n, None)) for n, key in given.items() if key)
    elif isinstance(value, dict) and isinstance(parsed, dict):
        if len(parsed) == len(value):
            keys = value if parsed.keys() == value.keys() else parsed
            members += zip(value, value.values(), map(parsed.get, keys), strict=True)
        else:  # A TypedDict, which has dropped the keys that it does not know.
            shapes = [
                s for s in subschemas(schema) if parsed.keys() <= s.get("properties", {}).keys()
            ]
            shape = next((shape for shape in shapes if "properties" in shape), {})
            yield from find_stray_keys(value, shape, schema, path)
    for key, member, read in members:
        yield from find_unread_keys(member, read, schema, child_path(path, key))


def drop_null_stand_ins(value: Any, schema: Any, root: Json) -> Any:
    """Leave out each optional key whose null only says that it is absent, as in strict mode."""
    if not (branches := _find_nearest(value, schema, root)):
        return value
    members = _pair_members(value, branches)
    if isinstance(value, list):
        return [drop_null_stand_ins(item, inner, root) for _, item, inner in members]
    optional = branches[0].get("properties", {}).keys() - read_required(branches[0])
    return {
        key: drop_null_stand_ins(member, inner, root)
        for key, member, inner in members
        if not (member is None and key in optional and not admits_null(inner, root))
    }


def _check_keys(
    given: Json,
    path: str,
    names: Collection[str],
    known: Collection[str],
    absent: Collection[str],
    is_open: bool,
) -> Iterator[Finding]:
    """A further key is harmless beside all the wanted ones, unless those say nothing."""
    strays = [key for key in given if key not in known]
    if not (strays and names):
        return
    values = [given[key] for key in given if key in known]
    is_blank = bool(values) and all(value in (None, "", [], {}) for value in values)
    listed = given["properties"] if "properties" in strays else None
    is_echo = isinstance(listed, dict) and listed.keys() == set(names)
    if is_open:
        misspelt = {name.casefold() for name in absent}.intersection(map(str.casefold, strays))
        absent, is_blank = misspelt, not values
    if absent or is_blank or is_echo:
        wanted = ", ".join(list(names)[:MAX_LISTED_KEYS])
        unknown = ", ".join(quote(key, 40) for key in strays[:MAX_LISTED_KEYS])
        message = f"Unknown keys: {unknown}. The keys here are {wanted}."
        yield Finding(path=path, rule="unknown_field", message=message)


def _spell_fields(parsed: Any, given: Json, schema: Json) -> list[tuple[str, list[str]]]:
    """List the fields of a model or a dataclass, each with the keys that it is read from."""
    kind = type(parsed)
    if (fields := getattr(kind, "__pydantic_fields__", None)) is None:
        plain = dataclasses.fields(parsed) if dataclasses.is_dataclass(parsed) else ()
        names = keys = [field.name for field in plain if field.init]
        if names and given.keys() - names:
            # Only the schema shows an alias that an annotation, or the model round it, gave.
            titled = (s for s in subschemas(schema) if s.get("title") == kind.__name__)
            keys = next((list(s["properties"]) for s in titled if "properties" in s), names)
        return [(name, [key]) for name, key in zip_longest(names, keys, fillvalue="") if key]
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    by_name = config.get("populate_by_name") or config.get("validate_by_name")
    spellings = []
    for name, field in fields.items():
        alias = field.validation_alias or field.alias or name
        keys = [c if isinstance(c, str) else c.path[0] for c in getattr(alias, "choices", [alias])]
        spellings.append((name, [*keys, name] if by_name else keys))
    return spellings


def _find_nearest(value: Any, schema: Any, root: Json) -> list[Json]:
    """Find the branches of a schema that an object or a list is most like."""
    if not isinstance(value, dict | list):
        return []
    keywords = {"properties", "additionalProperties"} if isinstance(value, dict) else {"items"}
    branches = [branch for branch in list_branches(schema, root) if branch.keys() & keywords]
    if isinstance(value, list) or len(branches) < 2:
        return branches

    def measure_distance(branch: Json) -> tuple[int, int, int]:
        listed = branch.get("properties", {})
        tags = {k: s["const"] for k, s in listed.items() if isinstance(s, dict) and "const" in s}
        wrong_tags = sum(value.get(key, tag) != tag for key, tag in tags.items())
        missing = len(set(read_required(branch)) - value.keys())
        return wrong_tags + missing, len(value.keys() - listed), len(listed.keys() - value)

    least = min(map(measure_distance, branches))
    return [branch for branch in branches if measure_distance(branch) == least]


def _pair_members(value: Json | list[Any], branches: list[Json]) -> Iterator[tuple[Any, Any, Json]]:
    """Give each member's key and value, with the schema that any of the branches has for it."""
    if isinstance(value, list):
        inner = {"anyOf": [branch["items"] for branch in branches]}
        yield from ((index, item, inner) for index, item in enumerate(value))
        return
    for key, member in value.items():
        each = [b.get("properties", {}).get(key, b.get("additionalProperties")) for b in branches]
        yield key, member, {"anyOf": each}
