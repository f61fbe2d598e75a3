"""Server-sent events, split at any byte."""

from __future__ import annotations

import re

from msgspec import Struct

from cabida.core.failure import too_large

STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_BLANK_LINE = re.compile(rb"(?>\r\n|\n|\r(?!\Z)){2}")


class Frame(Struct, frozen=True):
    raw: bytes
    """As received, with its closing blank line."""
    event: str | None
    data: bytes | None
    """None for a comment."""


class FrameSplitter:
    def __init__(self, max_frame_bytes: int) -> None:
        self._limit = max_frame_bytes
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        buffer = self._buffer
        # Nearly every read holds whole events with plain line ends, which need no searching.
        if not buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk and b"\n\n\n" not in chunk:
            return [self._frame(event + b"\n\n") for event in chunk[:-2].split(b"\n\n")]
        # Only the last three old bytes can begin a blank line, so scanning stays linear.
        resume = max(0, len(buffer) - 3)
        buffer += chunk
        frames, start = [], 0
        for match in _BLANK_LINE.finditer(buffer, resume):
            frames.append(self._frame(bytes(buffer[start : match.end()])))
            start = match.end()
        del buffer[:start]
        self._check(len(buffer))
        return frames

    def close(self) -> list[Frame]:
        """Give the last frame of a stream that ends without a blank line."""
        rest = bytes(self._buffer).rstrip(b"\r\n")
        self._buffer.clear()
        return [self._frame(rest + b"\n\n")] if rest else []

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise too_large("a stream event", self._limit)

    def _frame(self, raw: bytes) -> Frame:
        self._check(len(raw))
        if raw.startswith(b"data: ") and raw.find(b"\n") == len(raw) - 2 and b"\r" not in raw:
            return Frame(raw, None, raw[6:-2])
        event, data = None, None
        for line in raw.splitlines():
            if line.startswith(b"data:"):
                value = line[5:].removeprefix(b" ")
                data = value if data is None else data + b"\n" + value
            elif line.startswith(b"event:"):
                event = line[6:].strip().decode(errors="replace")
        return Frame(raw, event, data)


def encode_frame(data: bytes, event: str | None = None) -> bytes:
    head = b"" if event is None else b"event: " + event.encode() + b"\n"
    return head + b"data: " + data + b"\n\n"
