"""Parse a request's body within limits, a message at a time."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from cabida import jsonio
from cabida.core.errors import LimitExceeded
from cabida.wire import message_cache

MAX_VALUES = 2_000_000
"""A value can be written in two bytes, and take a hundred to hold."""
_SMALL, _LARGE = 32 * 1024, 4 * 2**20
_PIECE = 2**20
_VALUE_BYTES = 80

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_value = msgspec.json.Decoder().decode


def read(raw: bytes, owner: str) -> Any:
    body = None
    if len(raw) > _SMALL:
        # Anything wrong with it is mended, or named, when it is read whole.
        with suppress(ValueError, RecursionError):
            body = _read_in_pieces(raw) if len(raw) > _LARGE else message_cache.read(raw, owner)
    body = jsonio.loads(raw) if body is None else body
    if isinstance(body, dict | list):
        jsonio.check_depth(body)
    return body


def estimate_memory(raw: bytes) -> int:
    """Estimate the bytes that a body takes once parsed. One emoji makes a string take four each."""
    total = _VALUE_BYTES * min(MAX_VALUES, sum(map(_count_marks, _strip_strings(raw))))
    length = 0  # Of the string that is still open where a piece ends.
    width = 1
    for piece in _mask_escapes(raw):
        head, quote, rest = piece.partition(b'"')
        length += len(head)
        width = max(width, _estimate_width(head))
        if quote:
            middle, _, tail = rest.rpartition(b'"')
            total += length * width + len(middle) * _estimate_width(middle)
            length = len(tail)
            width = _estimate_width(tail)
    return total + length * width


def _estimate_width(text: bytes) -> int:
    return 1 if text.isascii() and b"\\u" not in text else 4


def _read_in_pieces(raw: bytes) -> Any:
    """Other requests wait for as long as any one call takes."""
    _check_values(raw)
    return {
        name: [_value(item) for item in _items(value)]
        if memoryview(value)[0] == ord("[")
        else _value(value)
        for name, value in _fields(raw).items()
    }


def _check_values(raw: bytes) -> None:
    pieces = (raw[at : at + _PIECE] for at in range(0, len(raw), _PIECE))
    if (
        sum(map(_count_marks, pieces)) > MAX_VALUES
        and sum(map(_count_marks, _strip_strings(raw))) > MAX_VALUES
    ):
        raise LimitExceeded(f"The request holds more than {MAX_VALUES:,} JSON values, the limit.")


def _count_marks(text: bytes) -> int:
    return sum(map(text.count, b",[{"))


def _strip_strings(raw: bytes) -> Iterator[bytes]:
    """What lies outside its strings, a piece at a time."""
    inside = False
    for piece in _mask_escapes(raw):
        stretches = piece.split(b'"')
        yield b"".join(stretches[inside::2])
        inside ^= len(stretches) % 2 == 0


def _mask_escapes(raw: bytes) -> Iterator[bytes]:
    """Cut a body into pieces in which every quote begins or ends a string."""
    at = 0
    while piece := raw[at : at + _PIECE]:
        at += len(piece)
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"_")
            at += piece.endswith(b"\\")  # What it escapes is no part of the structure.
            piece = piece.replace(b'\\"', b"_")
        yield piece
