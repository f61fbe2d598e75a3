"""Anthropic Messages streams."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from cabida.core.conversation import Json, Native, Opaque, Reasoning, Text, ToolCall
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.core.events import Ended, Event, Finished, PartDelta, Started, UsageReported
from cabida.core.reply import Reply, ReplyPart, Usage
from cabida.jsonio import dumps, loads
from cabida.wire.blocks import Block, BlockWriter
from cabida.wire.body_edits import without
from cabida.wire.fields import objects, optional, present, required, section, string
from cabida.wire.messages import reply
from cabida.wire.messages.errors import error_body
from cabida.wire.parts import PartTracker
from cabida.wire.replies import read_frame
from cabida.wire.sse import Frame, encode_frame

_WORD_DELTAS = {"text_delta": "text", "thinking_delta": "thinking"}


@dataclass
class _OpenBlock:
    index: int
    """Its part's."""
    json: Json
    """The block as it opened, with what its deltas have added beside text and input."""
    input_pieces: list[str] = field(default_factory=list)


class MessagesReader:
    def __init__(self, holds_calls: bool = False, output_cap: int | None = None) -> None:
        self._usage: Json = {}
        self._parts = PartTracker()
        self._open: dict[int | None, _OpenBlock] = {}
        """By the upstream's index."""
        self._called = False

    def read(self, frame: Frame) -> Sequence[Event]:
        return read_frame(frame, self._read_event)

    def close(self) -> list[Event]:
        return [event for slot in list(self._open) for event in self._stop(slot)]

    def _read_event(self, event: Json) -> Sequence[Event]:
        slot = optional(event, "index", int)
        match event.get("type"):
            case "content_block_delta":
                return self._read_delta(slot, required(event, "delta", dict))
            case "content_block_start":
                return self._start(slot, required(event, "content_block", dict))
            case "content_block_stop":
                return self._stop(slot)
            case "message_start":
                message = required(event, "message", dict)
                name, model = string(message, "id"), string(message, "model")
                events = [Started(name, model, native=Native("messages", message))]
                # A call made by code that the provider runs comes whole, in this first event.
                blocks = [block for block, _ in objects(message, "content")]
                whole = [e for block in blocks for e in (*self._start(-1, block), *self._stop(-1))]
                return (*events, *self._read_usage(message), *whole)
            case "message_delta":
                reason = reply.stop_reason(section(event, "delta"), called=self._called)
                usage = self._read_usage(event, reason == "refusal")
                return (*usage, Finished(reason)) if reason else usage
            case "message_stop":
                return (*self.close(), Ended())
        return ()

    def _start(self, slot: int | None, block: Json) -> list[Event]:
        events = self._stop(slot)
        index = self._parts.start(_read_block(block, ""), events)
        self._open[slot] = _OpenBlock(index, dict(block))
        self._called |= block.get("type") == "tool_use"
        if (kind := string(block, "type")) in _WORD_DELTAS.values() and (
            text := string(block, kind)
        ):
            events.append(self._parts.extend(index, text))
        return events

    def _read_delta(self, slot: int | None, delta: Json) -> Sequence[Event]:
        kind, block = string(delta, "type"), self._open.get(slot)
        if key := _WORD_DELTAS.get(kind):
            opened = block and block.json.get("type") == key
            events = [] if opened else self._start(slot, {"type": key})
            return (*events, self._parts.extend(self._open[slot].index, string(delta, key)))
        if block is None:
            return ()
        if kind == "input_json_delta" and block.json.get("type") == "tool_use":
            return (self._parts.extend(block.index, string(delta, "partial_json")),)
        if kind == "input_json_delta":
            block.input_pieces.append(string(delta, "partial_json"))
        elif kind == "citations_delta":
            earlier = optional(block.json, "citations", list) or ()
            block.json["citations"] = [*earlier, delta.get("citation")]
        else:
            block.json |= without(delta, ["type"])
        return (PartDelta(block.index, ""),)

    def _stop(self, slot: int | None) -> list[Event]:
        if (block := self._open.pop(slot, None)) is None:
            return []
        events: list[Event] = []
        kind = string(block.json, "type")
        text = self._parts.text(block.index)
        if kind == "tool_use" and not text:
            # Its opening input stands, since no arguments followed.
            text = dumps(block.json.get("input") or {}).decode()
            events.append(PartDelta(block.index, text))
        elif kind in _WORD_DELTAS.values():
            block.json[kind] = text
        elif block.input_pieces:
            with suppress(InvalidRequest):
                block.json["input"] = loads("".join(block.input_pieces))
        return [*events, self._parts.end(block.index, _read_block(block.json, text))]

    def _read_usage(self, node: Json, refused: bool = False) -> Sequence[Event]:
        """Figures are cumulative, and a later event leaves out those that have not changed."""
        self._usage |= present(**section(node, "usage"))
        usage = reply.read_usage(self._usage, refused=refused)
        return () if usage is None else (UsageReported(usage),)


def _read_block(block: Json, text: str) -> ReplyPart:
    native = Native("messages", block)
    match kind := string(block, "type"):
        case "text":
            return Text(text, native)
        case "thinking" | "redacted_thinking":
            return Reasoning(text, native=native)
        case "tool_use":
            return ToolCall(string(block, "id"), required(block, "name", str), text, native=native)
    return Opaque(kind, "", native=native)


def _frame(kind: str, **fields: object) -> bytes:
    return encode_frame(dumps({"type": kind, **fields}), kind)


KEEP_ALIVE = _frame("ping")
MAX_PINGS_IN_A_ROW = 12


class MessagesWriter(BlockWriter):
    api = "messages"

    def __init__(self, request_body: Json, created: int) -> None:
        super().__init__()
        self._pings = 0

    def begin(self, started: Started) -> bytes:
        usage = Usage(started.input_tokens)
        opening = Reply(id=started.id, model=started.model, usage=usage, native=started.native)
        return _frame("message_start", message=reply.encode_reply(opening, 0))

    def open(self, block: Block) -> bytes:
        """Clients take a block's content from its deltas, whatever it opens with."""
        given = reply.encode_block(block.part)
        blanks: Json = {"text": "", "thinking": "", "signature": "", "input": {}, "citations": []}
        opening = given | {key: blank for key, blank in blanks.items() if given.get(key)}
        return _frame("content_block_start", index=block.index, content_block=opening)

    def extend(self, block: Block, text: str) -> bytes:
        if isinstance(block.part, ToolCall):
            return _delta(block, "input_json_delta", partial_json=text)
        key = "text" if isinstance(block.part, Text) else "thinking"
        return _delta(block, f"{key}_delta", **{key: text})

    def close(self, block: Block) -> bytes:
        native = reply.encode_block(block.part) if block.is_native else {}
        out = [_delta(block, "citations_delta", citation=c) for c in native.get("citations") or ()]
        if signature := native.get("signature"):
            out.append(_delta(block, "signature_delta", signature=signature))
        if isinstance(block.part, Opaque) and native.get("input"):
            arguments = dumps(native["input"]).decode()
            out.append(_delta(block, "input_json_delta", partial_json=arguments))
        return b"".join([*out, _frame("content_block_stop", index=block.index)])

    def end(self) -> bytes:
        usage = self.reply.usage or Usage()
        if self.started and not usage.input_tokens:
            # A client takes this figure in place of the first, so a zero would empty its gauge.
            usage = replace(usage, input_tokens=self.started.input_tokens)
        body = reply.encode_reply(replace(self.reply, usage=usage), 0)
        delta = {key: body[key] for key in ("stop_reason", "stop_sequence")}
        return _frame("message_delta", delta=delta, usage=body["usage"]) + _frame("message_stop")

    def keep_alive(self, opening: Started | None, for_agent: bool) -> bytes:
        """A ping is enough for all but Claude Code, which takes a long run of them for a stall."""
        self._pings += 1
        if not for_agent or self._pings % MAX_PINGS_IN_A_ROW:
            return b""
        if self.started is None:
            return self.write(opening) if opening else b""
        delta = {"stop_reason": None, "stop_sequence": None}
        return _frame("message_delta", delta=delta, usage={"output_tokens": 0})

    def fail(self, error: CabidaError) -> bytes:
        return encode_frame(dumps(error_body(error)), "error")


def _delta(block: Block, kind: str, **fields: object) -> bytes:
    return _frame("content_block_delta", index=block.index, delta={"type": kind, **fields})
