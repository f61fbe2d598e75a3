"""Reads one value as models write it: JSON, Python's notation, or either with quotes of its own."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from cabida.core.conversation import Json
from cabida.toolcalls.scanner import skip_space

MAX_DEPTH = 64
_STRINGS = {
    quote: re.compile(rf"{quote}((?:[^{quote[0]}\\]++|\\.|(?!{quote}){quote[0]})*+){quote}", re.S)
    for quote in ('"""', "'''", '"', "'")
}
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.S)
_ESCAPES = dict(zip("nrtbf/\\\"'", "\n\r\t\b\f/\\\"'", strict=True))
_SCALAR = re.compile(r"-?\d{1,400}(\.\d{1,400})?([eE][-+]?\d{1,4})?|[A-Za-z]{4,5}\b", re.A)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_BARE_KEY = re.compile(r"[\w$@.-]{1,128}")


class Unreadable(Exception):
    """No call can be made of this text."""

    def __init__(self, at: int) -> None:
        self.at = at
        """How far it was read."""


class ValueReader:
    def __init__(
        self, text: str, at: int, quote: str = "", closer: re.Pattern[str] | None = None
    ) -> None:
        """`closer` finds a tag that may stand in place of the last brace."""
        self.text = text
        self.at = at
        self._quote = quote
        self._closer = closer

    def take(self, mark: str) -> bool:
        """Step over a mark, if it comes next."""
        self.at = skip_space(self.text, self.at)
        found = self.text.startswith(mark, self.at)
        self.at += len(mark) if found else 0
        return found

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise Unreadable(self.at)

    def read_value(self, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise Unreadable(self.at)
        if self.take("{"):
            return self._read_members(depth)
        for opening, closing in ("[]", "()"):
            if self.take(opening):
                return self._read_items(closing, depth)
        if (string := self._read_string()) is not None:
            return string
        scalar = _SCALAR.match(self.text, self.at)
        if scalar is None or (scalar[0].isalpha() and scalar[0].lower() not in _CONSTANTS):
            raise Unreadable(self.at)
        self.at = scalar.end()
        if scalar[0].isalpha():
            return _CONSTANTS[scalar[0].lower()]
        if not scalar.lastindex:
            return int(scalar[0])
        if math.isinf(number := float(scalar[0])):
            raise Unreadable(self.at)
        return number

    def read_key(self) -> str:
        if (string := self._read_string()) is not None:
            return string
        if not (key := _BARE_KEY.match(self.text, self.at)):
            raise Unreadable(self.at)
        self.at = key.end()
        return key[0]

    def _read_members(self, depth: int) -> Json:
        members: Json = {}
        while not self.take("}"):
            key = self.read_key()
            self.expect(":")
            value = self.read_value(depth + 1)
            if members.setdefault(key, value) != value:
                raise Unreadable(self.at)
            if not self.take(","):
                if depth or not (self._closer and self._closer.match(self.text, self.at)):
                    self.expect("}")
                break
        return members

    def _read_items(self, closing: str, depth: int) -> list[Any]:
        items = []
        while not self.take(closing):
            items.append(self.read_value(depth + 1))
            if not self.take(","):
                self.expect(closing)
                break
        return items

    def _read_string(self) -> str | None:
        text = self.text
        if self._quote and self.take(self._quote):
            start = self.at
            if (end := text.find(self._quote, start)) < 0:
                raise Unreadable(len(text))
            self.at = end + len(self._quote)
            return text[start:end]
        for quote, pattern in _STRINGS.items():
            if text.startswith(quote, self.at):
                if not (string := pattern.match(text, self.at)):
                    raise Unreadable(len(text))
                self.at = string.end()
                if has_mixed_escapes(string[1], quote):
                    raise Unreadable(self.at)
                return _unescape(string[1])
        return None


def read_whole(text: str) -> Any:
    """Read a text that is one value and nothing more."""
    reader = ValueReader(text, 0)
    value = reader.read_value()
    if skip_space(text, reader.at) < len(text):
        raise Unreadable(reader.at)
    return value


def has_mixed_escapes(inside: str, quote: str) -> bool:
    r"""Say whether a string may mean its backslashes as they stand, or as escapes.

    In `C:\Users\bob`, the first is no escape, so the second need be no backspace.
    """
    escapes = set(_ESCAPE.findall(inside)) - {'\\"', "\\'"}
    unknown = {escape for escape in escapes if len(escape) == 2 and escape[1] not in _ESCAPES}
    if unknown:
        return unknown != escapes
    # JSON has no `\x`, so this may be `C:\x64\release`.
    has_hex = quote == '"' and any(escape[1] == "x" for escape in escapes)
    return has_hex and any(escape[1] in "nrtbf" for escape in escapes)


def _unescape(inside: str) -> str:
    if "\\" not in inside:
        return inside
    with suppress(ValueError):
        return str(json.loads(f'"{inside}"', strict=False))
    return _ESCAPE.sub(decode_escape, inside)


def decode_escape(escape: re.Match[str]) -> str:
    """Give what an escape stands for. An unknown one, as in a regular expression, stays."""
    code = escape[0][1:]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, escape[0])
