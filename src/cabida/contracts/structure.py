"""An output's structure, given by a JSON Schema or by any type that Pydantic can validate.

Both libraries are slow to import, so they are imported only for a contract that has a structure.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, get_args, get_origin

from cabida.contracts.custom_checks import report_crash
from cabida.contracts.defaults import find_stray_keys, find_unread_keys
from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, quote
from cabida.contracts.subschemas import find_property_names
from cabida.contracts.validator import missing_value
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

_PLAIN_TYPES = ("bool_type", "int_type", "float_type")
_WRITTEN_AS: dict[str, type] = {
    **dict.fromkeys(("date_type", "datetime_type", "time_type", "time_delta_type"), str),
    **dict.fromkeys(("tuple_type", "set_type", "frozen_set_type"), list),
    "bytes_type": str,
    "dataclass_exact_type": dict,
    "is_instance_of": object,
}


@dataclass(frozen=True)
class Structure:
    schema: Json
    read: Callable[[Json], tuple[Any, list[Finding]]]
    """The output as its reader wants it, and what is wrong with it."""
    is_model: bool = False
    wrapper: str | None = None
    """The key that holds a list, a union or a single value, since providers want an object."""

    @property
    def names(self) -> set[str]:
        return find_property_names(self.schema)


def build_structure(shape: object) -> Structure:
    if is_type(shape):
        return _from_type(shape)
    if not isinstance(shape, Mapping):
        raise ConfigError(f"A structure is a JSON Schema or a type, not {quote(shape)}.")
    structure = _from_schema(shape)
    if structure.schema.get("type", "object") != "object":
        raise ConfigError("The schema must describe an object; put a list or a value in a field.")
    return structure


def is_type(shape: object) -> bool:
    """Whether it is a class, a form such as `list[Line]` or `A | B`, or an alias of one."""
    return isinstance(shape, type) or get_origin(shape) is not None or hasattr(shape, "__value__")


def name_type(shape: object) -> str:
    """Name it for the ledger and the provider, as `Line`, `list_Line` or `Cat_Dog`."""
    origin = get_origin(shape)
    if origin is None:
        return getattr(shape, "__name__", "")
    container = origin.__name__ if origin in (list, set, tuple, dict) else ""
    return "_".join(filter(None, [container, *map(name_type, get_args(shape))]))


def _from_schema(given: Mapping[str, Any]) -> Structure:
    from cabida.contracts.schemas import compile_schema

    try:
        schema = json.loads(json.dumps(dict(given)))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The schema is not JSON: {error}.") from None
    checked = compile_schema(schema)
    schema.pop("$schema", None)
    return Structure(schema, lambda output: (output, list(checked.findings(output))))


def _from_type(shape: Any) -> Structure:
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

    name = name_type(shape)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(shape)
        # A model may have overridden either method.
        own = shape if isinstance(shape, type) else None
        schema = json.loads(json.dumps(getattr(own, "model_json_schema", adapter.json_schema)()))
        load = getattr(own, "model_validate_json", adapter.validate_json)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise ConfigError(f"{name} has no JSON Schema: {error.message}") from None
    # A model that refers to itself has nothing but a reference at its root.
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    wrapper = None
    if schema.get("type") != "object":
        wrapper = "items" if schema.get("type") == "array" else "answer"
        shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {wrapper: schema}, "required": [wrapper]} | shared
    return Structure(schema, partial(_read_typed, name, load, schema, wrapper), True, wrapper)


def _read_typed(
    name: str, load: Callable[..., Any], schema: Json, wrapper: str | None, output: Json
) -> tuple[Any, list[Finding]]:
    if wrapper and wrapper not in output:
        return None, [missing_value(wrapper)]
    value, path = (output[wrapper], wrapper) if wrapper else (output, ROOT_PATH)
    text = json.dumps(value, default=str)
    try:
        # Strict, because the output is returned as written: "yes" must not pass for true.
        parsed, errors = _validate(load, text, strict=True)
        if any(map(_is_strict_mode_artefact, errors)):
            plain = [error for error in errors if error["type"] in _PLAIN_TYPES]
            parsed, errors = _validate(load, text, strict=None)
            errors += [error for error in plain if all(error["loc"] != e["loc"] for e in errors)]
    except Exception as error:
        return None, [report_crash(name, error)]
    if errors:
        return parsed, [_model_finding(error, path) for error in errors]
    strays = list(find_unread_keys(value, parsed, schema, path))
    if wrapper and not value:
        strays += find_stray_keys(output, schema, schema)
    return parsed, strays


def _validate(load: Callable[..., Any], text: str, strict: bool | None) -> tuple[Any, list[Any]]:
    from pydantic import ValidationError

    try:
        return load(text, strict=strict), []
    except ValidationError as failure:
        return None, failure.errors(include_url=False)


def _is_strict_mode_artefact(error: Any) -> bool:
    """Whether strict mode refused JSON's form of a date or a tuple, after a `before` validator."""
    written_as = _WRITTEN_AS.get(error["type"])
    return written_as is not None and isinstance(error["input"], written_as)


def _model_finding(error: Any, root: str) -> Finding:
    path = reduce(child_path, error["loc"], root)
    if error["type"] == "missing":
        return missing_value(path)
    context = error.get("ctx", {}).values()
    said = error["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    given = "" if path == ROOT_PATH else f"{quote(error['input'])}: "
    return Finding(
        path=path,
        rule="type" if error["type"].endswith("_type") else error["type"],
        limit=next((v for v in context if isinstance(v, int | float)), None),
        message=f"{given}{said.removesuffix('.')}.",
    )
