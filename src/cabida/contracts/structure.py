"""An output's structure, given by a JSON Schema or a Pydantic model.

Both libraries are slow to import, so they are imported only for a contract that has a structure.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

from cabida.contracts.custom_checks import report_crash
from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, quote
from cabida.contracts.subschemas import find_property_names
from cabida.contracts.validator import missing_value
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

Shape: TypeAlias = "Mapping[str, Any] | type[BaseModel]"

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

    @property
    def names(self) -> set[str]:
        return find_property_names(self.schema)


def build_structure(shape: Shape) -> Structure:
    if isinstance(shape, Mapping):
        structure = _from_schema(shape)
    elif isinstance(shape, type) and hasattr(shape, "model_json_schema"):
        structure = _from_model(shape)
    else:
        raise ConfigError(f"A structure is a JSON Schema or a Pydantic model, not {quote(shape)}.")
    if structure.schema.get("type", "object") != "object":
        raise ConfigError("The schema must describe an object; put a list or a value in a field.")
    return structure


def _from_schema(given: Mapping[str, Any]) -> Structure:
    from cabida.contracts.schemas import compile_schema

    try:
        schema = json.loads(json.dumps(dict(given)))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The schema is not JSON: {error}.") from None
    checked = compile_schema(schema)
    schema.pop("$schema", None)
    return Structure(schema, lambda output: (output, list(checked.findings(output))))


def _from_model(model: type[BaseModel]) -> Structure:
    from pydantic import PydanticUserError

    try:
        schema = model.model_json_schema()
    except PydanticUserError as error:
        raise ConfigError(f"{model.__name__} has no JSON Schema: {error.message}") from None
    # A model that refers to itself has nothing but a reference at its root.
    if "$ref" in schema:
        schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
    return Structure(json.loads(json.dumps(schema)), partial(_read_model, model), is_model=True)


def _read_model(model: type[BaseModel], output: Json) -> tuple[Any, list[Finding]]:
    text = json.dumps(output, default=str)
    try:
        # Strict, because the output is returned as written: "yes" must not pass for true.
        parsed, errors = _validate(model, text, strict=True)
        if any(map(_is_strict_mode_artefact, errors)):
            plain = [error for error in errors if error["type"] in _PLAIN_TYPES]
            parsed, errors = _validate(model, text, strict=None)
            errors += [error for error in plain if all(error["loc"] != e["loc"] for e in errors)]
    except Exception as error:
        return None, [report_crash(model.__name__, error)]
    return parsed, list(map(_model_finding, errors))


def _validate(model: type[BaseModel], text: str, strict: bool | None) -> tuple[Any, list[Any]]:
    from pydantic import ValidationError

    try:
        return model.model_validate_json(text, strict=strict), []
    except ValidationError as failure:
        return None, failure.errors(include_url=False)


def _is_strict_mode_artefact(error: Any) -> bool:
    """Whether strict mode refused JSON's form of a date or a tuple, after a `before` validator."""
    written_as = _WRITTEN_AS.get(error["type"])
    return written_as is not None and isinstance(error["input"], written_as)


def _model_finding(error: Any) -> Finding:
    path = reduce(child_path, error["loc"], ROOT_PATH)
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
