"""Checks a value against a JSON Schema, in bounded time and without fetching anything.

jsonschema is slow to import, so this module is imported only where there is a schema.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from time import thread_time
from typing import Any

from jsonschema import (
    Draft3Validator,
    Draft4Validator,
    Draft7Validator,
    Draft202012Validator,
    FormatChecker,
    SchemaError,
    ValidationError,
    validators,
)
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, format_finding, quote
from cabida.contracts.patterns import BadPattern, is_found, require_usable
from cabida.contracts.subschemas import BY_PATTERN, subschemas
from cabida.contracts.validator import missing_value
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

CHECK_SECONDS = 1.0
"""The processor time allowed for one output, or for all of an answer's calls."""
MAX_TOOL_SCHEMA_CHARS = 256_000
MAX_TOOL_SCHEMA_PARTS = 2000
MAX_TOOL_PATTERNS_SIZE = 10_000
"""The size of all of one tool's patterns."""

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_OLD_DRAFTS = (Draft3Validator, Draft4Validator)
_LENGTH_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")
# JSON Schema's patterns have none of these, and they would hide a pattern's size from us.
_PYTHON_ONLY = re.compile(r"\(\?(?:#|[\w-]{0,20}[xV])|\[:[^\]]{0,40}:\]")
_deadline: ContextVar[float] = ContextVar("deadline")


@dataclass(frozen=True)
class Schema:
    validator: Any
    has_pattern_keys: bool
    unused: str | None = None
    """What had to be left out of a caller's schema."""

    def findings(self, value: Json, deadline: float | None = None) -> Iterator[Finding]:
        _deadline.set(deadline or new_deadline())
        try:
            validator = self.validator
            if self.has_pattern_keys:
                validator = _build_validator(
                    type(validator), _expand_pattern_keys(validator.schema, value)
                )
            for error in validator.iter_errors(value):
                yield from _explain_error(error)
        except TimeoutError:
            message = "The schema took too long on this value, so it could not be checked."
            yield Finding(path=ROOT_PATH, rule="timeout", message=message)


def new_deadline() -> float:
    return thread_time() + CHECK_SECONDS


def compile_schema(given: Json) -> Schema:
    """Compile a contract's own schema. Any flaw in it raises ConfigError."""

    def refuse(problem: str) -> None:
        raise ConfigError(f"The schema {problem}.")

    schema = json.loads(json.dumps(given))
    if not isinstance(schema.get("$schema", ""), str):
        refuse("is invalid: $schema must be an address")
    dialect: Any = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        refuse(f"is invalid at {error.json_path}: {error.message}")
    keyed = _make_safe(schema, refuse, foreign=False)
    return Schema(_build_validator(_add_deadline(dialect), schema), keyed)


def compile_tool_schemas(given: Mapping[str, Json | None]) -> dict[str, Schema]:
    """Compile a caller's tool schemas, leaving out the parts that cannot be used.

    This has a time limit of its own, so that a large schema does not fail its first call.
    """
    schemas = {}
    deadline = new_deadline()
    for name, schema in given.items():
        if schema:
            text = json.dumps(schema)
            usable = len(text) <= MAX_TOOL_SCHEMA_CHARS and thread_time() < deadline
            schemas[name] = _compile_tool_schema(text) if usable else _empty_schema()
    return schemas


def _empty_schema() -> Schema:
    return Schema(
        _build_validator(_add_deadline(Draft202012Validator), {}), False, "is invalid or too large"
    )


@lru_cache(maxsize=256)
def _compile_tool_schema(text: str) -> Schema:
    schema = json.loads(text)
    problems: list[str] = []
    parts = sum(isinstance(part, dict | bool) for part in _walk_json(schema))
    dialect = _detect_dialect(schema) if parts <= MAX_TOOL_SCHEMA_PARTS else None
    if dialect is None:
        return _empty_schema()
    keyed = _make_safe(schema, problems.append, foreign=True)
    return Schema(
        _build_validator(_add_deadline(dialect), schema), keyed, next(iter(problems), None)
    )


def _detect_dialect(schema: Json) -> Any:
    """Find a JSON Schema draft that the schema is valid in. Tools seldom state the right one."""
    if not isinstance(schema.get("$schema", ""), str):
        return None
    try:
        stated = validators.validator_for(schema, default=Draft202012Validator)
    except ValueError:
        return None
    dialects: list[Any] = [stated, Draft7Validator, Draft4Validator]
    for dialect in dict.fromkeys(dialects):
        # Their own schemas have every `enum` searched for repeats, in quadratic time.
        if dialect in _OLD_DRAFTS and sum(1 for _ in _walk_json(schema)) > 1000:
            continue
        with suppress(RecursionError):
            if dialect(dialect.META_SCHEMA).is_valid(schema):
                return dialect
    return None


def _walk_json(value: object) -> Iterator[Any]:
    pending = [value]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def _make_safe(schema: Json, flawed: Callable[[str], None], *, foreign: bool) -> bool:
    """Remove what could escape the time limit or be fetched. True if keys go by pattern."""
    parts = list(subschemas(schema, anywhere=True))
    known = set(map(id, parts))
    keyed = False
    sizes: dict[str, int] = {}

    def usable(pattern: str) -> bool:
        try:
            if not foreign:
                require_usable(pattern)
            elif _PYTHON_ONLY.search(pattern):
                raise BadPattern("JSON Schema has no such syntax")
            elif pattern not in sizes:
                room = MAX_TOOL_PATTERNS_SIZE - sum(sizes.values())
                sizes[pattern] = require_usable(pattern, room)
        except BadPattern as error:
            flawed(f"has the unusable pattern {quote(pattern, 60)}: {error}")
            return False
        return True

    for part in parts:
        # `$schema` would switch back to jsonschema's own keywords, and an id move a reference.
        for keyword in ("$schema", "$id", "id") if foreign else ("$schema",):
            part.pop(keyword, None)
        part.pop(BY_PATTERN, None)
        if isinstance(pattern := part.get("pattern"), str) and not usable(pattern):
            del part["pattern"]
        if isinstance(by_pattern := part.pop("patternProperties", None), dict):
            if all(map(usable, by_pattern)):
                part[BY_PATTERN] = by_pattern
                keyed = True
            else:
                part.pop("additionalProperties", None)
                part.pop("unevaluatedProperties", None)
    # An empty registry keeps jsonschema from fetching references.
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for part, keyword in ((p, k) for p in parts for k in _REFERENCES if isinstance(p.get(k), str)):
        written = part[keyword]
        part[keyword] = written.replace("/patternProperties/", f"/{BY_PATTERN}/")
        try:
            target = resolver.lookup(part[keyword]).contents
        except (Unresolvable, LookupError, ValueError, TypeError, AttributeError):
            target = None
        if not isinstance(target, bool) and id(target) not in known:
            flawed(f"refers to {quote(written, 100)}, which is not inside it")
            del part[keyword]
    return keyed


def _expand_pattern_keys(schema: Json, value: Json) -> Json:
    """The same schema for this value, naming the keys that its `patternProperties` match.

    Three of jsonschema's keywords would otherwise run those patterns, with no time limit.
    """
    keys = dict.fromkeys(
        key for node in _walk_json(value) if isinstance(node, dict) for key in node
    )
    copy: Json = json.loads(json.dumps(schema))
    for part in list(subschemas(copy, anywhere=True)):
        for pattern, wanted in part.get(BY_PATTERN, {}).items():
            matched = [key for key in keys if _check_deadline() and is_found(pattern, str(key))]
            part["properties"] = dict.fromkeys(matched, True) | part.get("properties", {})
            part["allOf"] = [*part.get("allOf", ()), {"properties": dict.fromkeys(matched, wanted)}]
    return copy


def _check_deadline() -> bool:
    if thread_time() > _deadline.get():
        raise TimeoutError
    return True


def _build_validator(timed: Any, schema: Json) -> Any:
    # `regex` would compile the value itself, and by Python's rules.
    formats = FormatChecker(())
    formats.checkers = {k: v for k, v in timed.FORMAT_CHECKER.checkers.items() if k != "regex"}
    return timed(schema, registry=Registry(), format_checker=formats)


@cache
def _add_deadline(dialect: Any) -> Any:
    def limit_time(keyword: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: _check_deadline() and keyword(*arguments)

    own = {"pattern": _check_pattern, "uniqueItems": _check_unique_items}
    keywords = {name: limit_time(keyword) for name, keyword in (dialect.VALIDATORS | own).items()}
    return validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _check_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not is_found(pattern, value):
        yield ValidationError(f"{quote(value)} does not match the pattern {pattern}")


def _check_unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Iterator[ValidationError]:
    """Check `uniqueItems` by hashing. jsonschema's own check takes quadratic time."""
    if wanted and isinstance(value, list) and len(set(map(_make_hashable, value))) < len(value):
        yield ValidationError(f"{quote(value)} has items that repeat")


def _make_hashable(value: Any) -> object:
    if isinstance(value, dict):
        return frozenset((key, _make_hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_make_hashable, value))
    return isinstance(value, bool), value


def _explain_error(error: Any) -> Iterator[Finding]:
    path = reduce(child_path, error.absolute_path, ROOT_PATH)
    if error.validator == "required" and isinstance(error.validator_value, list):
        absent = (name for name in error.validator_value if name not in error.instance)
        yield from (missing_value(child_path(path, name)) for name in absent)
        return
    message = error.message.replace(repr(error.instance), quote(error.instance), 1)
    measure = len(error.instance) if error.validator in _LENGTH_KEYWORDS else None
    if measure is not None:
        message += f": its length is {measure} and the limit is {error.validator_value}"
    elif error.context and _check_deadline():
        # "Not valid under any of the given schemas" gives a model nothing to correct.
        found = (finding for cause in error.context[:4] for finding in _explain_error(cause))
        reasons = dict.fromkeys(f.message if f.path == path else format_finding(f) for f in found)
        message += f" ({' Or: '.join(reasons)[:400]})"
    yield Finding(
        path=path,
        rule=error.validator or "schema",
        limit=error.validator_value,
        measure=measure,
        message=message[:1000] + ".",
    )
