"""Anthropic Messages streams."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.core.reply import (
    ArgumentsDelta,
    CallStarted,
    Ended,
    Event,
    Finished,
    OpaqueDelta,
    ReasoningDelta,
    Reply,
    Started,
    TextDelta,
    Usage,
    UsageReported,
)
from cabida.wire.blocks import Block, BlockWriter
from cabida.wire.fields import present, required, section, string
from cabida.wire.jsonio import dumps
from cabida.wire.messages import reply
from cabida.wire.messages.errors import error_body
from cabida.wire.replies import read_frame
from cabida.wire.sse import Frame, encode_frame

_DELTAS = {
    "text": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


class Reader:
    def __init__(self, holds_calls: bool = False) -> None:
        self._usage: Json = {}
        self._calls: dict[int, int] = {}
        """Each call's number, by its block's index."""
        self._unsent: dict[int, Json] = {}
        """A call's opening input, which stands if no arguments follow."""

    def read(self, frame: Frame) -> Sequence[Event]:
        return read_frame(frame, self._event)

    def _event(self, event: Json) -> Sequence[Event]:
        match event.get("type"):
            case "content_block_delta":
                return self._delta(event, required(event, "delta", dict))
            case "content_block_start":
                return self._start(event, required(event, "content_block", dict))
            case "content_block_stop":
                index = required(event, "index", int)
                if index in self._unsent:
                    arguments = dumps(self._unsent.pop(index)).decode()
                    return (ArgumentsDelta(self._calls[index], arguments),)
            case "message_start":
                message = required(event, "message", dict)
                started = Started(string(message, "id"), string(message, "model"))
                return (started, *self._reported(message))
            case "message_delta":
                reason = reply.stop_reason(section(event, "delta"), called=bool(self._calls))
                return (
                    *self._reported(event, reason == "refusal"),
                    *([Finished(reason)] if reason else ()),
                )
            case "message_stop":
                return (Ended(),)
        return ()

    def _start(self, event: Json, block: Json) -> Sequence[Event]:
        kind = string(block, "type")
        if kind == "tool_use":
            index = required(event, "index", int)
            number = self._calls.setdefault(index, len(self._calls))
            self._unsent[index] = section(block, "input")
            return (CallStarted(number, string(block, "id"), required(block, "name", str)),)
        if kind not in ("text", "thinking"):
            return (OpaqueDelta(kind),)
        text = string(block, kind)
        return (TextDelta(text) if kind == "text" else ReasoningDelta(text),) if text else ()

    def _delta(self, event: Json, delta: Json) -> Sequence[Event]:
        kind = string(delta, "type")
        if kind == "text_delta":
            return (TextDelta(text),) if (text := required(delta, "text", str)) else ()
        if kind == "thinking_delta":
            return (ReasoningDelta(text),) if (text := string(delta, "thinking")) else ()
        index = required(event, "index", int)
        if kind != "input_json_delta" or index not in self._calls:
            return (OpaqueDelta(kind),)
        if not (text := string(delta, "partial_json")):
            return ()
        self._unsent.pop(index, None)
        return (ArgumentsDelta(self._calls[index], text),)

    def _reported(self, node: Json, refused: bool = False) -> Sequence[Event]:
        """Figures are cumulative, and a later event leaves out those that have not changed."""
        self._usage |= present(**section(node, "usage"))
        usage = reply.read_usage(self._usage, refused=refused)
        return () if usage is None else (UsageReported(usage),)


def _frame(kind: str, **fields: object) -> bytes:
    return encode_frame(dumps({"type": kind, **fields}), kind)


class Writer(BlockWriter):
    def __init__(self, request_body: Json, created: int) -> None:
        super().__init__()

    def begin(self, started: Started) -> bytes:
        opening = Reply(id=started.id, model=started.model, usage=Usage(started.input_tokens))
        return _frame("message_start", message=reply.encode_reply(opening, 0))

    def open(self, block: Block) -> bytes:
        empty = {
            "text": {"type": "text", "text": ""},
            "reasoning": {"type": "thinking", "thinking": "", "signature": ""},
            "call": {"type": "tool_use", "id": block.call_id, "name": block.name, "input": {}},
        }
        return _frame("content_block_start", index=block.index, content_block=empty[block.kind])

    def extend(self, block: Block, text: str) -> bytes:
        kind, key = _DELTAS[block.kind]
        return _frame("content_block_delta", index=block.index, delta={"type": kind, key: text})

    def close(self, block: Block) -> bytes:
        return _frame("content_block_stop", index=block.index)

    def end(self) -> bytes:
        delta = {"stop_reason": reply.STOP_REASONS.get(self.stop_reason), "stop_sequence": None}
        usage = self.usage or Usage()
        if self.started and not usage.input_tokens:
            # A client takes this figure in place of the first, so a zero would empty its gauge.
            usage = replace(usage, input_tokens=self.started.input_tokens)
        return _frame("message_delta", delta=delta, usage=reply.write_usage(usage)) + _frame(
            "message_stop"
        )

    def fail(self, error: CabidaError) -> bytes:
        return encode_frame(dumps(error_body(error)), "error")

    def keep_alive(self) -> bytes:
        return _frame("ping")
