"""Typed reads from a JSON body. A wrong shape is an `InvalidRequest` that names its path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest

T = TypeVar("T", str, int, bool, Json, list[Any])

_KINDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "an object",
    list: "a list",
}


def join(at: str, key: str) -> str:
    return f"{at}.{key}" if at else key


def wrong(path: str, expected: str, value: object) -> InvalidRequest:
    if value is None:
        return InvalidRequest(f"`{path}` is missing; it must be {expected}.")
    if isinstance(value, dict | list):
        found = _KINDS[dict if isinstance(value, dict) else list]
    else:
        found = repr(value[:40] if isinstance(value, str) else value)[:60]
    return InvalidRequest(f"`{path}` must be {expected}, not {found}.")


def optional(node: Json, key: str, kind: type[T], at: str = "") -> T | None:
    value = node.get(key)
    if value is None or type(value) is kind:
        return value
    if isinstance(value, kind) and not isinstance(value, bool):
        return value
    raise wrong(join(at, key), _KINDS[kind], value)


def required(node: Json, key: str, kind: type[T], at: str = "") -> T:
    value = optional(node, key, kind, at)
    if value is None:
        raise wrong(join(at, key), _KINDS[kind], None)
    return value


def string(node: Json, key: str, at: str = "") -> str:
    """Read a string that may be absent, as empty."""
    return optional(node, key, str, at) or ""


def section(node: Json, key: str, at: str = "") -> Json:
    """Read an object that may be absent, as empty."""
    return optional(node, key, dict, at) or {}


def filled_section(node: Json, key: str, at: str = "") -> Json:
    """Read an object that some servers write with every field blank where they mean none."""
    found = section(node, key, at)
    return found if any(found.values()) else {}


def dicts_in(value: object) -> list[Json]:
    """Give the objects in a list, and pass over anything else without complaint."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def objects(node: Json, key: str, at: str = "") -> Iterator[tuple[Json, str]]:
    """Give each object of a list that may be absent, with its path."""
    path = join(at, key)
    for index, item in enumerate(optional(node, key, list, at) or ()):
        if not isinstance(item, dict):
            raise wrong(f"{path}[{index}]", "an object", item)
        yield item, f"{path}[{index}]"


def number(node: Json, key: str) -> float | None:
    value = node.get(key)
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    raise wrong(key, "a number", value)


def positive(node: Json, key: str, at: str = "") -> int | None:
    """Read a cap or a count. Local engines spell "no limit" as -1."""
    value = node.get(key)
    if value is None or value == -1:
        return None
    if type(value) is not int or value <= 0:
        raise wrong(join(at, key), "a whole number above 0", value)
    if value >= 2**63:
        raise InvalidRequest(f"`{join(at, key)}` is far too large.")
    return value


def strings(node: Json, key: str) -> tuple[str, ...]:
    value = node.get(key)
    if value is None:
        return ()
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise wrong(key, "a string or a list of strings", value)
    return tuple(items)


def present(**fields: object) -> Json:
    """Build an object from the fields that are not None."""
    return {key: value for key, value in fields.items() if value is not None}
