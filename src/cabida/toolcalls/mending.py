"""Mends a tool call that has one plain meaning: its name, and the types of its arguments."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from cabida.contracts.extraction import refuse_repeated_keys
from cabida.core.conversation import Json, ToolCall
from cabida.core.offer import Offer
from cabida.toolcalls.shapes import Shape, ShapeReader, TooComplex
from cabida.toolcalls.values import has_mixed_escapes

_MAX_NAME_CHARS = 300
_MAX_ENCODINGS = 3
_PREFIX = re.compile(r"\A(?:to=)?(?:(?:functions?|tools?|default_api)(?:[.:/]|__))*", re.I)
_SUFFIX = re.compile(r"\s*(?:<\|.*|(?:commentary|analysis)(?: ?json)?|:\d+|\(\))\Z", re.S)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-_. ]+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(?:\.[0-9]{1,99})?(?:[eE][-+]?[0-9]{1,2})?")
_ENVELOPES = ("arguments", "parameters", "args", "input", "properties")
_PYTHON_TOKEN = re.compile(
    r"""(["'])((?:(?!\1)[^\\]|\\.)*+)(\1?)|True|False|None|,(?=\s*+[\]}])""", re.S
)
_PYTHON_ESCAPE = re.compile(r'\\.|"', re.S)
_JSON_SPELLINGS = {
    "True": "true",
    "False": "false",
    "None": "null",
    ",": "",
    "\\'": "'",
    '"': '\\"',
    "\\x": "\\u00",
    "\\/": "\\\\/",
}


class _WrittenFloat(float):
    """A number that remembers its digits, so that writing it out again rounds nothing."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text)).encode


def mend_call(call: ToolCall, offer: Offer) -> ToolCall:
    """Mend a call's name and arguments. The same object comes back if nothing changed."""
    name = resolve_name(call.name, offer)
    if name is None:
        return call
    tool = offer.tools[name]
    arguments = call.arguments
    if not tool.free_form:
        with suppress(ValueError, RecursionError):
            arguments = _mend_text(arguments, tool.parameters)
    if (name, arguments) == (call.name, call.arguments):
        return call
    return replace(call, name=name, arguments=arguments)


def resolve_name(name: str, offer: Offer) -> str | None:
    """Find the offered name that this plainly means. None if there is none, or more than one."""
    if name in offer.tools:
        return name
    # A tool that we cannot see may have this very name.
    if not offer.complete or len(name) > _MAX_NAME_CHARS:
        return None
    name = name.strip()
    bare = _PREFIX.sub("", name)
    for written in dict.fromkeys((name, bare, _SUFFIX.sub("", name), _SUFFIX.sub("", bare))):
        for fold in (str, str.lower, _fold_words):
            wanted = fold(written)
            if meant := [offered for offered in offer.tools if fold(offered) == wanted]:
                return meant[0] if len(meant) == 1 else None
    return None


def mend_arguments(arguments: Json, schema: Json | None) -> Json:
    """Mend what has one plain meaning. The same object comes back if nothing changed."""
    mended: Json = _Mender(schema, float).mend_root(arguments)
    return mended


def _mend_text(text: str, schema: Json | None) -> str:
    try:
        given = _read_json(text, _WrittenFloat)
    except ValueError:
        given = text
    arguments = _decode(given, _WrittenFloat)
    if not isinstance(arguments, dict):
        return text
    mended = _Mender(schema, _WrittenFloat).mend_root(arguments)
    return text if mended is given else _encode(mended).decode()


class _Mender:
    """Each method gives a value and whether it fits. One that already fits is given back itself."""

    def __init__(self, schema: Json | None, read_float: type[float]) -> None:
        self._schema = schema
        self._shapes = ShapeReader(schema)
        self._read_float = read_float

    def mend_root(self, arguments: Json) -> Any:
        try:
            mended, fits = self._mend(arguments, [self._schema])
            if len(arguments) == 1 and (key := next(iter(arguments))) in _ENVELOPES:
                names = set().union(*(shape.names for shape in self._shapes.read([self._schema])))
                inner, inner_fits = self._mend(arguments[key], [self._schema])
                # Where every field is optional the envelope fits too, and the tool would ignore it.
                is_known = names and isinstance(inner, dict) and inner.keys() <= names
                if key not in names and (is_known if fits else inner_fits):
                    mended = inner
        except (TooComplex, RecursionError):
            return arguments
        return mended if isinstance(mended, dict) else arguments

    def _mend(self, value: Any, schemas: list[Any]) -> tuple[Any, bool]:
        whole: list[Any] = []
        partial: list[Any] = []
        for shape in self._shapes.read(schemas):
            for mended, fits in self._mend_to_shape(value, shape):
                if fits and mended is value:
                    return value, True
                (whole if fits else partial).append(mended)
        readings = whole or partial
        if readings and all(reading == readings[0] for reading in readings[1:]):
            return readings[0], bool(whole)
        return value, False

    def _mend_to_shape(self, value: Any, shape: Shape) -> Iterator[tuple[Any, bool]]:
        self._shapes.spend(1 + len(shape.choices or ()) // 16)
        for reading in [value] if shape.takes(value) else self._reinterpret(value, shape):
            if not shape.takes(reading):
                continue
            if shape.parts and isinstance(reading, dict):
                yield self._mend_object(reading, shape)
            elif shape.parts and isinstance(reading, list):
                yield self._mend_list(reading, shape)
            else:
                yield reading, True

    def _reinterpret(self, value: Any, shape: Shape) -> Iterator[Any]:
        """Give each other thing that a value may plainly stand for."""
        if isinstance(value, str):
            self._shapes.spend(len(value) // 1000)
            word = value.strip()
            folded = word.lower()
            yield from (c for c in shape.choices or () if type(c) is str and c.lower() == folded)
            if folded in ("true", "false"):
                yield folded == "true"
            elif word in ("null", "None"):
                yield None
            elif _NUMBER.fullmatch(word):
                yield from _read_number(word, shape)
            elif isinstance(decoded := _decode(word, self._read_float), dict | list):
                yield decoded
        elif isinstance(value, bool):
            # For free text, `false` may as well mean that there is none.
            yield from [json.dumps(value)] if shape.choices else ()
        elif isinstance(value, int):
            yield str(value)
        elif isinstance(value, _WrittenFloat):
            # Any other float has lost its spelling, and version 3.10 is not version 3.1.
            yield value.text

    def _mend_object(self, given: Json, shape: Shape) -> tuple[Json, bool]:
        mended = {}
        all_fit = True
        renamed = _find_renamed_keys(given, shape)
        for written, value in given.items():
            key = renamed.get(written, written)
            member, fits = self._mend(value, shape.member_schemas(key))
            if fits or value is not None or key in shape.required:
                mended[key] = member
                all_fit &= fits
        same = mended.keys() == given.keys() and all(mended[key] is given[key] for key in given)
        return given if same else mended, all_fit and shape.required <= mended.keys()

    def _mend_list(self, given: list[Any], shape: Shape) -> tuple[list[Any], bool]:
        results = [self._mend(item, shape.item_schemas(at)) for at, item in enumerate(given)]
        mended = [item for item, _ in results]
        same = all(new is old for new, old in zip(mended, given, strict=True))
        return given if same else mended, all(fits for _, fits in results)


def _find_renamed_keys(given: Json, shape: Shape) -> dict[str, str]:
    """Match each missing required key with the one unknown key that differs only in case."""
    missing = shape.required - given.keys()
    if not missing:
        return {}
    spellings: dict[str, list[str]] = {}
    for key in (*(given.keys() - shape.names), *shape.names):
        spellings.setdefault(_fold_words(key), []).append(key)
    pairs = (keys for keys in spellings.values() if len(keys) == 2)
    return {written: key for written, key in pairs if written in given and key in missing}


def _fold_words(name: str) -> str:
    """Spell `readFile`, `read-file` and `READ_FILE` alike."""
    return _WORD_BREAK.sub("_", name).lower()


def _read_number(text: str, shape: Shape) -> Iterator[int | float]:
    exact = Decimal(text)
    if exact == int(exact) and (text.lstrip("-").isdigit() or not shape.takes(0.5)):
        yield int(exact)
    elif Decimal(repr(float(text))) == exact:
        yield float(text)


def _decode(value: Any, read_float: type[float]) -> Any:
    """Read what a string holds in JSON or in Python's notation, even if it was encoded again."""
    with suppress(ValueError):
        for _ in range(_MAX_ENCODINGS):
            if not (isinstance(value, str) and value.lstrip().startswith(("{", "[", '"'))):
                break
            try:
                value = _read_json(value, read_float)
            except ValueError:
                value = _read_json(_PYTHON_TOKEN.sub(_respell_token, value), read_float)
    return value


def _respell_token(token: re.Match[str]) -> str:
    if not token[1]:
        return _JSON_SPELLINGS[token[0]]
    if not token[3]:
        raise ValueError("a string is cut off")
    if has_mixed_escapes(token[2], token[1]):
        raise ValueError("a string's backslashes have no one meaning")
    inside = _PYTHON_ESCAPE.sub(lambda found: _JSON_SPELLINGS.get(found[0], found[0]), token[2])
    return f'"{inside}"'


def _read_json(text: str, read_float: type[float]) -> Any:
    return json.loads(
        text,
        strict=False,
        parse_float=read_float,
        # It raises ValueError for NaN and Infinity, which are not JSON.
        parse_constant=int,
        object_pairs_hook=refuse_repeated_keys,
    )
