"""Read an answer's JSON while it is being written."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

READS_TO_DOUBLE = 64
"""A text is read again once it has grown by this fraction, so that reading takes linear time."""
_OPENING = re.compile(r'\{\s*"|\[\s*[\[{"\d]')


@dataclass(frozen=True)
class Partial:
    """What a model has written so far, as JSON values. No rule has been applied to it."""

    output: Any
    """The output so far."""
    status: Literal["unchecked"] = "unchecked"
    """Always `unchecked`."""


class PartialReader:
    def __init__(self, wrapper: str | None, show: Callable[[Partial], None]) -> None:
        self._wrapper = wrapper
        self._show = show
        self._pieces: list[str] = []
        self._size = self._read_size = 0
        self._shown: object = None

    def feed(self, piece: str | None) -> None:
        """None says that the answer starts again, on another attempt."""
        from pydantic_core import from_json

        if piece is None:
            self._pieces, self._size, self._read_size = [], 0, 0
            return
        self._pieces.append(piece)
        self._size += len(piece)
        if (self._size - self._read_size) * READS_TO_DOUBLE < self._size:
            return
        self._read_size = self._size
        text = "".join(self._pieces).rpartition("</think>")[2]
        if "<think>" in text or not (opening := _OPENING.search(text)):
            return
        try:
            output = from_json(text[opening.start() :], allow_partial="trailing-strings")
        except ValueError:
            return
        if self._wrapper and isinstance(output, dict):
            output = output.get(self._wrapper, output)
        if output and output != self._shown:
            self._shown = output
            self._show(Partial(output))
