"""The stream writer behind Messages and Responses, whose clients expect one block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from cabida.core.errors import InvalidRequest
from cabida.core.reply import (
    ArgumentsDelta,
    CallStarted,
    Ended,
    Event,
    Finished,
    ReasoningDelta,
    Started,
    StopReason,
    TextDelta,
    Usage,
    UsageReported,
)
from cabida.wire.jsonio import loads
from cabida.wire.signatures import signed_id


@dataclass
class Block:
    index: int
    kind: Literal["text", "reasoning", "call"]
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None
    """How many pieces are written; None until the block is opened."""
    examined: int = 0

    def may_close(self) -> bool:
        """A call may go on after the next one starts, until its arguments are whole."""
        if self.kind != "call":
            return True
        fresh, self.examined = self.pieces[self.examined :], len(self.pieces)
        if not "".join(fresh).rstrip().endswith("}"):
            return False
        try:
            loads("".join(self.pieces))
        except InvalidRequest:
            return False
        return True


class BlockWriter(ABC):
    """Streams the oldest unfinished block, and holds back what Chat interleaves with it."""

    def __init__(self) -> None:
        self.started: Started | None = None
        self.usage: Usage | None = None
        self.stop_reason: StopReason | None = None
        self._blocks = 0
        self._queue: deque[Block] = deque()
        self._calls: dict[int, Block] = {}

    @abstractmethod
    def begin(self, started: Started) -> bytes: ...

    @abstractmethod
    def open(self, block: Block) -> bytes: ...

    @abstractmethod
    def extend(self, block: Block, text: str) -> bytes: ...

    @abstractmethod
    def close(self, block: Block) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...

    def write(self, event: Event) -> bytes:
        out = b""
        if self.started is None:
            self.started = event if isinstance(event, Started) else Started("", "")
            out = self.begin(self.started)
        match event:
            case TextDelta(text) if text:
                self._latest("text").pieces.append(text)
            case ReasoningDelta(text) if text:
                self._latest("reasoning").pieces.append(text)
            case CallStarted(index, call_id, name, signature):
                block = Block(self._blocks, "call", signed_id(call_id, signature), name)
                self._calls[index] = self._add(block)
            case ArgumentsDelta(index, text) if index in self._calls:
                self._calls[index].pieces.append(text)
            case UsageReported(usage):
                self.usage = usage
            case Finished(reason):
                self.stop_reason = reason
            case Ended():
                return out + self._advance(last=True) + self.end()
        return out + self._advance(last=False)

    def _add(self, block: Block) -> Block:
        self._blocks += 1
        self._queue.append(block)
        return block

    def _latest(self, kind: Literal["text", "reasoning"]) -> Block:
        if self._queue and self._queue[-1].kind == kind:
            return self._queue[-1]
        return self._add(Block(self._blocks, kind))

    def _advance(self, *, last: bool) -> bytes:
        out = []
        while self._queue:
            block = self._queue[0]
            if block.sent is None:
                out.append(self.open(block))
            if text := "".join(block.pieces[block.sent :]):
                out.append(self.extend(block, text))
            block.sent = len(block.pieces)
            if not last and (len(self._queue) == 1 or not block.may_close()):
                break
            out.append(self.close(self._queue.popleft()))
        return b"".join(out)
