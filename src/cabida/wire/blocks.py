"""The stream writer behind Messages and Responses, whose clients expect one block at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from cabida.core.conversation import Api, Opaque, Reasoning, Text, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.core.events import (
    Ended,
    Event,
    Finished,
    PartDelta,
    PartEnded,
    PartStarted,
    Started,
    UsageReported,
)
from cabida.core.reply import Reply, ReplyPart
from cabida.jsonio import loads
from cabida.wire.replies import own_json
from cabida.wire.sse import Frame


@dataclass(eq=False)
class Block:
    index: int
    part: ReplyPart
    is_native: bool
    """It was read from the writer's own protocol, and is written with all that it had there."""
    pieces: list[str] = field(default_factory=list)
    sent: int | None = None
    """How many pieces are written; None until the block is opened."""
    forwarded: bool = False
    """The upstream's own frames opened it, and the writer has not taken it over yet."""
    examined: int = 0
    ended: bool = False

    def may_close(self) -> bool:
        """A call may go on after the next one starts, until its arguments are whole."""
        if self.ended or self.is_native:
            return self.ended
        if not isinstance(self.part, ToolCall):
            return True
        fresh = self.pieces[self.examined :]
        self.examined = len(self.pieces)
        if not "".join(fresh).rstrip().endswith("}"):
            return False
        try:
            loads("".join(self.pieces))
        except InvalidRequest:
            return False
        return True

    def finished_part(self) -> ReplyPart:
        part, text = self.part, "".join(self.pieces)
        if isinstance(part, Opaque) or (self.is_native and self.ended):
            return part
        return replace(part, arguments=text) if type(part) is ToolCall else replace(part, text=text)


class BlockWriter(ABC):
    """Streams the oldest unfinished block, and holds back what is interleaved with it."""

    api: Api
    wants_progress = False

    def __init__(self) -> None:
        self.started: Started | None = None
        self.reply = Reply()
        """How it ended, and its usage."""
        self._count = 0
        self._queue: deque[Block] = deque()
        self._blocks: dict[int, Block] = {}
        self._plain: dict[int, Text | Reasoning] = {}
        """Another protocol's texts, which get a block only once they have some content."""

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

    def resume(self, block: Block) -> None:  # noqa: B027
        """Get ready to go on with a block that forwarded frames left open."""

    def forward(self, frame: Frame, events: Sequence[Event]) -> bytes:
        for event in events:
            if type(event) is PartDelta and (block := self._blocks.get(event.index)):
                block.pieces.append(event.text)
                block.sent = len(block.pieces)
            elif type(event) is PartStarted:
                block = self._blocks[event.index] = self._add(event.part, is_native=True)
                block.sent, block.forwarded = 0, True
            elif type(event) is PartEnded and (block := self._blocks.pop(event.index, None)):
                self._queue.remove(block)
            elif type(event) is Started:
                self.started = event
        return frame.raw

    def write(self, event: Event) -> bytes:
        out = b""
        if self.started is None:
            self.started = event if isinstance(event, Started) else Started("", "")
            out = self.begin(self.started)
        elif type(event) is Started and event.id == self.started.id:
            # A keep-alive opened the stream, before it was known which model would answer.
            model = event.model or self.started.model
            self.started = Started(event.id, model, event.input_tokens or self.started.input_tokens)
        match event:
            case PartDelta(index, text) if text and (plain := self._plain.get(index)):
                self._latest(plain).pieces.append(text)
            case PartDelta(index, text) if index in self._blocks:
                self._blocks[index].pieces.append(text)
            case PartStarted(index, part):
                self._start(index, part)
            case PartEnded(index, part) if block := self._blocks.get(index):
                block.part, block.ended = part, True
            case UsageReported(usage):
                self.reply = replace(self.reply, usage=usage)
            case Finished(reason, native):
                self.reply = replace(self.reply, stop_reason=reason, native=native)
            case Ended():
                return out + self._advance(last=True) + self.end()
        return out + self._advance(last=False)

    def _start(self, index: int, part: ReplyPart) -> None:
        is_native = bool(own_json(part.native, self.api))
        if is_native or (isinstance(part, ToolCall) and part.name):
            self._blocks[index] = self._add(part, is_native)
        elif isinstance(part, Text | Reasoning):
            self._plain[index] = part

    def _add(self, part: ReplyPart, is_native: bool) -> Block:
        self._queue.append(Block(self._count, part, is_native))
        self._count += 1
        return self._queue[-1]

    def _latest(self, part: Text | Reasoning) -> Block:
        """Neighbouring texts of one kind share a block."""
        last = self._queue[-1] if self._queue else None
        if last and type(last.part) is type(part) and not last.is_native:
            return last
        return self._add(part, is_native=False)

    def _advance(self, *, last: bool) -> bytes:
        out = []
        while self._queue:
            block = self._queue[0]
            if block.sent is None:
                out.append(self.open(block))
            elif block.forwarded:
                block.forwarded = False
                self.resume(block)
            if text := "".join(block.pieces[block.sent :]):
                out.append(self.extend(block, text))
            block.sent = len(block.pieces)
            if not (last or block.ended or (len(self._queue) > 1 and block.may_close())):
                break
            out.append(self.close(self._queue.popleft()))
        return b"".join(out)
