"""An output's structure, given by a JSON Schema or a Pydantic model.

Both libraries are slow to import, so they are imported only for a contract that has a structure.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias

from cabida.contracts.checking import TOO_SLOW, missing
from cabida.contracts.outcome import WHOLE, Finding, child_path, quote
from cabida.contracts.text import matches
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import BaseModel

Shape: TypeAlias = "Mapping[str, Any] | type[BaseModel]"

_SCHEMA_MAPS = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
_SCHEMA_HOLDERS = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_LENGTH_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")


@dataclass(frozen=True)
class Structure:
    schema: Json
    check: Callable[[Json], Iterable[Finding]]


def subschemas(schema: Any) -> Iterator[Json]:
    """A schema and all those inside it. One may be edited before the walk goes into it."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _SCHEMA_MAPS:
            yield from subschemas(list(schema.get(keyword, {}).values()))
        for keyword in _SCHEMA_HOLDERS:
            yield from subschemas(schema.get(keyword))


def structure_of(shape: Shape) -> Structure:
    if isinstance(shape, Mapping):
        structure = _from_schema(json.loads(json.dumps(dict(shape))))
    elif hasattr(shape, "model_json_schema"):
        schema = shape.model_json_schema()
        # A model that refers to itself has nothing but a reference at its root.
        if "$ref" in schema:
            schema |= schema["$defs"][schema.pop("$ref").rpartition("/")[2]]
        structure = Structure(json.loads(json.dumps(schema)), partial(_model_findings, shape))
    else:
        raise ConfigError(f"A structure is a JSON Schema or a Pydantic model, not {quote(shape)}.")
    if structure.schema.get("type", "object") != "object":
        raise ConfigError("The schema must describe an object; put a list or a value in a field.")
    return structure


def _from_schema(schema: Json) -> Structure:
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    def timed_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
        try:
            if isinstance(value, str) and not matches(pattern, value):
                yield ValidationError(f"{quote(value)} does not match the pattern {pattern}")
        except TimeoutError:
            yield ValidationError(TOO_SLOW.message.removesuffix("."))

    if not isinstance(schema.get("$schema", ""), str):
        raise ConfigError("The schema is invalid: $schema must be an address.")
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    # Left in, it would switch a self-referring schema back to untimed patterns.
    schema.pop("$schema", None)
    # An empty registry keeps jsonschema from fetching references.
    registry: Registry[Any] = Registry()
    try:
        dialect.check_schema(schema)
        resolver = registry.resolver_with_root(DRAFT202012.create_resource(schema))
        for each in subschemas(schema):
            if "$ref" in each:
                resolver.lookup(each["$ref"])
    except SchemaError as error:
        raise ConfigError(f"The schema is invalid at {error.json_path}: {error.message}.") from None
    except Unresolvable as error:
        raise ConfigError(f"The schema refers to {error.ref!r}, which is not inside it.") from None
    timed = validators.extend(dialect, {"pattern": timed_pattern})  # type: ignore[no-untyped-call]
    validator = timed(schema, registry=registry, format_checker=dialect.FORMAT_CHECKER)
    return Structure(schema, partial(_schema_findings, validator))


def _schema_findings(validator: Any, output: Json) -> Iterator[Finding]:
    for error in validator.iter_errors(output):
        path = reduce(child_path, error.absolute_path, WHOLE)
        if error.validator == "required":
            absent = (name for name in error.validator_value if name not in error.instance)
            yield from (missing(child_path(path, name)) for name in absent)
            continue
        message = error.message.replace(repr(error.instance), quote(error.instance), 1)
        measure = len(error.instance) if error.validator in _LENGTH_KEYWORDS else None
        if measure is not None:
            message += f": its length is {measure} and the limit is {error.validator_value}"
        rule = error.validator or "schema"
        yield Finding(
            path=path,
            rule=rule,
            limit=error.validator_value,
            measure=measure,
            message=message + ".",
        )


def _model_findings(model: type[BaseModel], output: Json) -> Iterator[Finding]:
    from pydantic import ValidationError

    try:
        # Strict, because the output is returned as written: "yes" must not pass for true.
        model.model_validate_json(json.dumps(output, default=str), strict=True)
    except ValidationError as failure:
        for error in failure.errors(include_url=False):
            path = reduce(child_path, error["loc"], WHOLE)
            if error["type"] == "missing":
                yield missing(path)
                continue
            context = error.get("ctx", {}).values()
            yield Finding(
                path=path,
                rule="type" if error["type"].endswith("_type") else error["type"],
                limit=next((v for v in context if isinstance(v, int | float)), None),
                message=f"{quote(error['input'])}: {error['msg']}.",
            )
