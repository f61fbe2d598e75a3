"""Checks a value against a JSON Schema, in bounded time and without fetching anything.

jsonschema is slow to import, so this module is imported only where there is a schema.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, lru_cache, reduce
from math import isfinite
from time import thread_time
from typing import Any, TypeAlias

from jsonschema import (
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

from cabida.contracts.drafts import FLAW, states_old_draft, upgrade_part
from cabida.contracts.outcome import ROOT_PATH, Finding, child_path, format_finding, quote
from cabida.contracts.patterns import (
    MAX_PATTERN_SIZE,
    BadPattern,
    is_found,
    require_usable,
    translate_ecma,
)
from cabida.contracts.subschemas import BY_PATTERN, is_nullable, subschemas
from cabida.contracts.validator import missing_value
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

CHECK_SECONDS = 1.0
"""The processor time allowed for one output, or for all of an answer's calls."""
MAX_TOOL_SCHEMA_CHARS = 8_000_000
MAX_TOOL_PATTERN_SIZE = 20_000
"""The size of one of a tool's patterns, and of all its `patternProperties` together."""

_MAX_CACHED_SCHEMA_CHARS = 256_000
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_LENGTH_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")
# JSON Schema's patterns have none of these, and they would hide a pattern's size from us.
_PYTHON_ONLY = re.compile(r"\(\?(?:#|[\w-]{0,20}[xV])|\[:[^\]]{0,40}:\]")

Errors: TypeAlias = Iterator[ValidationError]
Keyword: TypeAlias = Callable[[Any, Any, Any, Json], Any]


@dataclass
class _Run:
    """What the keywords share while one value is checked."""

    deadline: float
    foreign: bool
    flaws: list[str] = field(default_factory=list)
    """What could not be applied to the value, once for each time that it was met."""
    following: set[tuple[int, int]] = field(default_factory=set)
    """The references that are being followed, each with its value."""


_run: ContextVar[_Run] = ContextVar("run")


@dataclass(frozen=True)
class Schema:
    validator: Any
    has_pattern_keys: bool = False
    foreign: bool = True
    """It comes from a caller, so a flaw in it is a warning."""

    def findings(self, value: Json, deadline: float | None = None) -> Iterator[Finding]:
        _run.set(run := _Run(deadline or new_deadline(), self.foreign))
        try:
            validator = self.validator
            if self.has_pattern_keys:
                expanded = _expand_pattern_keys(validator.schema, value)
                validator = _build_validator(type(validator), expanded, validator.format_checker)
            for error in validator.iter_errors(value):
                yield from _explain_error(error)
        except TimeoutError:
            message = "The schema took too long on this value, so it could not be checked."
            yield Finding(path=ROOT_PATH, rule="timeout", message=message)
        except Exception:
            if not self.foreign:
                raise
            run.flaws.append("cannot be followed")
        if run.flaws:
            message = f"The schema {run.flaws[0]}, so that part was not checked."
            yield Finding(path=ROOT_PATH, rule="unchecked", severity="warning", message=message)


def new_deadline() -> float:
    return thread_time() + CHECK_SECONDS


def is_past(deadline: float) -> bool:
    return thread_time() > deadline


def compile_schema(given: Json) -> Schema:
    """Compile a contract's own schema. Any flaw in it raises ConfigError."""

    def refuse(_: Json, problem: str) -> None:
        raise ConfigError(f"The schema {problem}.")

    schema = json.loads(json.dumps(given))
    if not isinstance(schema.get("$schema", ""), str):
        refuse(schema, "is invalid: $schema must be an address")
    dialect: Any = validators.validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        refuse(schema, f"is invalid at {error.json_path}: {error.message}")
    keyed = _make_safe(schema, list(subschemas(schema, anywhere=True)), refuse, foreign=False)
    validator = _build_validator(_extend(dialect), schema, _build_formats(dialect))
    return Schema(validator, keyed, foreign=False)


def compile_tool_schemas(
    given: Mapping[str, Json | None], *, formats: bool = False
) -> dict[str, Schema]:
    """Compile a caller's schemas, leaving out the keywords that cannot be used.

    `format` only describes a value, unless `formats` or an old draft's `$schema` makes it a rule.
    This has a time limit of its own, so that a large schema does not fail its first call.
    """
    schemas = {}
    deadline = new_deadline()
    for name, schema in given.items():
        if not schema:
            continue
        text = json.dumps(schema)
        if len(text) > MAX_TOOL_SCHEMA_CHARS or is_past(deadline):
            schemas[name] = Schema(_build_validator(_tool_dialect(), {FLAW: "is too large"}, None))
        elif len(text) > _MAX_CACHED_SCHEMA_CHARS:
            schemas[name] = _compile_tool_schema(text, formats)
        else:
            schemas[name] = _compile_small_schema(text, formats)
    return schemas


def _compile_tool_schema(text: str, formats: bool) -> Schema:
    schema = json.loads(text)
    old_draft = states_old_draft(schema)
    parts = []
    for part in subschemas(schema, anywhere=True):
        upgrade_part(part, old_draft=old_draft)
        parts.append(part)
    keyed = _make_safe(schema, parts, lambda part, flaw: part.update({FLAW: flaw}), foreign=True)
    checker = _build_formats(Draft202012Validator) if formats or old_draft else None
    return Schema(_build_validator(_tool_dialect(), schema, checker), keyed)


_compile_small_schema = lru_cache(maxsize=256)(_compile_tool_schema)


def _walk_json(value: object) -> Iterator[Any]:
    pending = [value]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, dict | list):
            pending += node.values() if isinstance(node, dict) else node


def _make_safe(
    schema: Json, parts: list[Json], flawed: Callable[[Json, str], None], *, foreign: bool
) -> bool:
    """Remove what could escape the time limit or be fetched. True if keys go by pattern."""
    own_address = f"{str(schema.get('$id')).removesuffix('#')}#"
    keyed = False
    room = MAX_TOOL_PATTERN_SIZE
    for part in parts:
        # `$schema` would switch back to jsonschema's own keywords, and an id move a reference.
        for keyword in ("$schema", "$id", "id") if foreign else ("$schema",):
            part.pop(keyword, None)
        part.pop(BY_PATTERN, None)
        by_pattern = part.pop("patternProperties", None)
        try:
            # A tool's are compiled only when a value meets them, since it may have thousands.
            if not foreign and isinstance(part.get("pattern"), str):
                _translate_pattern(part["pattern"], foreign)
            if isinstance(by_pattern, dict):
                for pattern in by_pattern:
                    if foreign and room < 0:
                        raise BadPattern("has too many patterns for keys")
                    room -= _translate_pattern(pattern, foreign)[1]
                part[BY_PATTERN] = by_pattern
                keyed = True
        except BadPattern as error:
            flawed(part, str(error))
            part.pop("additionalProperties", None)
            part.pop("unevaluatedProperties", None)
    # An empty registry keeps jsonschema from fetching references.
    resolver = _index_anchors(schema).resolver()
    known = set(map(id, parts))
    for part, keyword in ((p, k) for p in parts for k in _REFERENCES if isinstance(p.get(k), str)):
        written = part[keyword]
        local = written.replace("/patternProperties/", f"/{BY_PATTERN}/")
        if foreign and f"{local}#".startswith(own_address):
            local = f"#{local.partition('#')[2]}"
        part[keyword] = local
        try:
            target = resolver.lookup(local).contents
        except (Unresolvable, LookupError, ValueError, TypeError, AttributeError):
            target = None
        if not isinstance(target, bool) and id(target) not in known:
            flawed(part, f"refers to {quote(written, 100)}, which is not inside it")
            del part[keyword]
    return keyed


def _index_anchors(schema: Json) -> Registry[Any]:
    """Search a schema for anchors once. A registry would do it again for each reference."""
    registry: Registry[Any] = Registry().with_resource("", DRAFT202012.create_resource(schema))
    with suppress(ValueError, TypeError, AttributeError):
        registry = registry.crawl()
    return registry


@lru_cache(maxsize=1024)
def _translate_pattern(pattern: str, foreign: bool) -> tuple[str, int]:
    """Give a pattern as it is to be run, and its size. Raises BadPattern if it cannot be run."""
    max_size = MAX_TOOL_PATTERN_SIZE if foreign else MAX_PATTERN_SIZE
    try:
        if len(pattern) > max_size:
            raise BadPattern("it is too long")
        if (python_only := _PYTHON_ONLY.search(pattern)) and foreign:
            raise BadPattern("JSON Schema has no such syntax")
        translated = pattern if python_only else translate_ecma(pattern)
        return translated, require_usable(translated, max_size)
    except BadPattern as error:
        raise BadPattern(f"has the unusable pattern {quote(pattern, 60)}: {error}") from None


def _matches(pattern: str, text: str) -> bool:
    _check_deadline()
    return is_found(_translate_pattern(pattern, _run.get().foreign)[0], text)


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
            matched = [key for key in keys if _matches(pattern, str(key))]
            part["properties"] = dict.fromkeys(matched, True) | part.get("properties", {})
            part["allOf"] = [*part.get("allOf", ()), {"properties": dict.fromkeys(matched, wanted)}]
    return copy


def _check_deadline() -> bool:
    if is_past(_run.get().deadline):
        raise TimeoutError
    return True


def _build_formats(dialect: Any) -> FormatChecker:
    # `regex` would compile the value itself, and by Python's rules.
    formats = FormatChecker(())
    formats.checkers = {k: v for k, v in dialect.FORMAT_CHECKER.checkers.items() if k != "regex"}
    return formats


def _build_validator(dialect: Any, schema: Json, formats: FormatChecker | None) -> Any:
    return dialect(schema, registry=Registry(), format_checker=formats)


@cache
def _tool_dialect() -> Any:
    """Build draft 2020-12 with the older keywords, and with room for flaws."""
    new, old = Draft202012Validator.VALIDATORS, Draft7Validator.VALIDATORS

    def check_items(validator: Any, items: Any, value: Any, part: Json) -> Any:
        return (old if isinstance(items, list) else new)["items"](validator, items, value, part)

    def check_further_items(validator: Any, wanted: Any, value: Any, part: Json) -> Any:
        is_tuple = isinstance(part.get("items"), list)
        return is_tuple and old["additionalItems"](validator, wanted, value, part)

    keywords = {
        FLAW: lambda _, flaw, __, ___: _run.get().flaws.append(flaw),
        "items": check_items,
        "additionalItems": check_further_items,
        "dependencies": old["dependencies"],
        **{name: _stop_circles(new[name]) for name in ("$ref", "$dynamicRef")},
        **{name: _doubt_flawed(new[name]) for name in ("not", "if", "oneOf", "contains")},
    }
    return _extend(validators.extend(Draft202012Validator, keywords))  # type: ignore[no-untyped-call]


@cache
def _extend(dialect: Any) -> Any:
    """Give a dialect the time limit, OpenAPI's `nullable`, and our own forms of some keywords."""

    def guard(keyword: Keyword) -> Keyword:
        def check(validator: Any, wanted: Any, value: Any, part: Json) -> Any:
            _check_deadline()
            takes_null = value is None and is_nullable(part)
            return () if takes_null else keyword(validator, wanted, value, part)

        return check

    own: dict[str, Keyword] = {"pattern": _check_pattern, "uniqueItems": _check_unique_items}
    own |= dict.fromkeys(("multipleOf", "divisibleBy"), _check_multiple)
    keywords = {name: guard(own.get(name, usual)) for name, usual in dialect.VALIDATORS.items()}
    return validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _stop_circles(follow: Keyword) -> Keyword:
    def check(validator: Any, reference: str, value: Any, part: Json) -> Errors:
        run = _run.get()
        if (step := (id(part), id(value))) in run.following:
            run.flaws.append(f"refers to {quote(reference, 100)} in a circle")
            return
        run.following.add(step)
        try:
            yield from follow(validator, reference, value, part)
        finally:
            run.following.discard(step)

    return check


def _doubt_flawed(keyword: Keyword) -> Keyword:
    """A flawed part takes too much, so a keyword that refuses for a match may be wrong."""

    def check(validator: Any, wanted: Any, value: Any, part: Json) -> Errors:
        flaws = _run.get().flaws
        before = len(flaws)
        for error in keyword(validator, wanted, value, part):
            if len(flaws) == before or (error.context and wanted is part.get("oneOf")):
                yield error

    return check


def _check_pattern(_: Any, pattern: str, value: Any, __: Any) -> Errors:
    try:
        if isinstance(value, str) and not _matches(pattern, value):
            yield ValidationError(f"{quote(value)} does not match the pattern {pattern}")
    except BadPattern as error:
        _run.get().flaws.append(str(error))


def _check_multiple(_: Any, step: float, value: Any, __: Any) -> Errors:
    """Divide the numbers as they are written. In binary, 19.99 is no multiple of 0.01."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return
    endless = isinstance(value, float) and not isfinite(value)
    if endless or Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{quote(value)} is not a multiple of {step}")


def _check_unique_items(_: Any, wanted: bool, value: Any, __: Any) -> Errors:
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
