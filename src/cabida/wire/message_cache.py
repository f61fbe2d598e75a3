"""Read only what is new in a conversation's next turn, and encode only that again.

The messages of the latest long requests stay in memory for this, and no key's are found by another.
"""

import re
import secrets
import threading
from typing import Any

import msgspec

from cabida import jsonio
from cabida.core.conversation import Json

MAX_ENTRIES, MAX_BYTES = 128, 48 * 2**20
UNSETTLED = 4
"""Agents move their cache markers along the latest messages, so those are always read."""
_TAIL = 64
_OPENING = re.compile(rb'"(messages|input)"\s{0,9}:\s{0,9}(?=\[)')
_STAND_IN = b'"%s"' % secrets.token_hex(16).encode()

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_value = msgspec.json.Decoder().decode


class _Prefix(msgspec.Struct, frozen=True, eq=False):
    owner: str
    written: memoryview
    """As the caller wrote it, from its opening bracket to the end of its last settled message."""
    tail: bytes
    messages: list[Any]
    encoded: list[msgspec.Raw]
    weight: int
    """About how many bytes its messages take."""
    size: int
    """Of the body that `written` keeps alive."""


_NONE = _Prefix("", memoryview(b"["), b"", [], [], 0, 0)
_kept: list[_Prefix] = []
_keeping = threading.Lock()


def read(raw: bytes, owner: str) -> Json | None:
    """None, or a decoder's error, where the body is not an object with a list of objects."""
    if not (opening := _OPENING.search(raw)):
        return None
    name, start = opening[1].decode(), opening.end()
    known = _find_prefix(raw, start, owner)
    end = start + len(known.written)
    # Where the stand-in comes out shows that those bytes were the list, and nothing like it.
    stand_in = b"[" + _STAND_IN + (b"," if known is _NONE else b"")
    fields = _fields(b"".join([raw[:start], stand_in, memoryview(raw)[end:]]))
    first, *items = _items(fields.get(name, b"[]"))
    if bytes(first) != _STAND_IN or any(memoryview(item)[0] != ord("{") for item in items):
        return None
    new = list(map(_value, items))
    jsonio.check_depth([new])
    encoded = [jsonio.dumps(message) for message in new]
    listing = jsonio.Listing(known.messages + new, known.encoded + list(map(msgspec.Raw, encoded)))
    body = {key: listing if key == name else _value(value) for key, value in fields.items()}
    if settled := items[:-UNSETTLED]:
        weight = known.weight + sum(map(_estimate_bytes, encoded[: len(settled)]))
        for item in settled:
            end = raw.index(b"{", end) + len(item)
        count, written = len(listing) - UNSETTLED, memoryview(raw)[start:end]
        kept = listing[:count], listing.encoded[:count]
        _keep(_Prefix(owner, written, bytes(written[-_TAIL:]), *kept, weight, len(raw)), known)
    return body


def _find_prefix(raw: bytes, start: int, owner: str) -> _Prefix:
    for entry in reversed(_kept.copy()):
        ends_alike = raw.endswith(entry.tail, 0, start + len(entry.written))
        if ends_alike and entry.owner == owner and raw.startswith(entry.written, start):
            return entry
    return _NONE


def _estimate_bytes(message: bytes) -> int:
    return 400 + 3 * len(message) + 60 * sum(map(message.count, b'[{"'))


def _keep(prefix: _Prefix, replaced: _Prefix) -> None:
    with _keeping:
        _kept[:] = [*(entry for entry in _kept if entry is not replaced), prefix][-MAX_ENTRIES:]
        while sum([entry.weight + entry.size for entry in _kept]) > MAX_BYTES:
            del _kept[0]
