"""Chat Completions streams."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder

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
    Started,
    TextDelta,
    Usage,
    UsageReported,
)
from cabida.wire import replies
from cabida.wire.chat import reply
from cabida.wire.chat.errors import error_body
from cabida.wire.chat.request import arguments_text, block_reasoning, reasoning_text
from cabida.wire.fields import objects, optional, section, string, wrong
from cabida.wire.jsonio import dumps
from cabida.wire.signatures import resold_signature, signature_of, with_signature
from cabida.wire.sse import Frame, encode_frame


class _Words(Struct, forbid_unknown_fields=True):
    content: str


class _WordsChoice(Struct):
    delta: _Words
    index: Literal[0] = 0
    finish_reason: None = None


class _WordsChunk(Struct):
    """The usual chunk, which is more text and nothing else. Any other fails to decode as one."""

    choices: tuple[_WordsChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    x_groq: None = None
    error: None = None


_decode_words = Decoder(_WordsChunk).decode


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    signature: str | None = None
    unsent: str = ""
    closed: bool = False
    """Its arguments so far end as a whole object does."""
    number: int | None = None
    """Set once it is announced."""


class Reader:
    """A call is announced with its first arguments, since its id and name may come in pieces."""

    def __init__(self, holds_calls: bool = False) -> None:
        """`holds_calls` keeps them until the answer ends, for a signature that may come last."""
        self._id: str | None = None
        self._holds_calls, self._refused, self._finish = holds_calls, False, ""
        self._calls: list[_Call] = []
        self._announced = 0
        self._resold: str | None = None
        self._slots: dict[int | None, _Call] = {}
        """The call that each of the upstream's indices now stands for."""

    def read(self, frame: Frame) -> Sequence[Event]:
        if frame.data and self._id is not None and frame.event is None:
            try:
                if text := _decode_words(frame.data).choices[0].delta.content:
                    return (TextDelta(text),)
            except (ValueError, RecursionError):
                pass
        if frame.data is not None and frame.data.startswith(b"[DONE]"):
            return (
                (*self._finished(), Ended()) if self._announced < len(self._calls) else (Ended(),)
            )
        return replies.read_frame(frame, self._chunk)

    def _chunk(self, chunk: Json) -> list[Event]:
        events: list[Event] = []
        choices = optional(chunk, "choices", list) or ()
        # Azure opens with a chunk that has only filter results: no id, no choices.
        if self._id is None and (choices or chunk.get("id")):
            self._id = string(chunk, "id")
            events.append(Started(self._id, string(chunk, "model")))
        for choice in choices:
            if not isinstance(choice, dict):
                raise wrong("choices[]", "an object", choice)
            if choice.get("index"):
                events.append(OpaqueDelta("choice"))
                continue
            if delta := optional(choice, "delta", dict):
                self._delta(delta, events)
            if choice.get("finish_reason"):
                self._finish = string(choice, "finish_reason")
            # Some servers give the reason before their last call.
            if choice.get("finish_reason") or (self._finish and delta and delta.get("tool_calls")):
                events += self._finished()
        reported = chunk.get("usage") or section(chunk, "x_groq").get("usage")
        if reported and (usage := reply.read_usage(chunk | {"usage": reported})):
            events.append(UsageReported(usage))
        return events

    def _delta(self, delta: Json, events: list[Event]) -> None:
        content = delta.get("content")
        if thought := reasoning_text(delta):
            events.append(ReasoningDelta(thought))
        if isinstance(content, str):
            if content:
                events.append(TextDelta(content))
            if len(delta) == 1:
                return
        else:
            events += [_block(block, at) for block, at in objects(delta, "content")]
        self._resold = self._resold or resold_signature(delta)
        if refusal := string(delta, "refusal"):
            self._refused = True
            events.append(TextDelta(refusal))
        for call, at in objects(delta, "tool_calls"):
            self._call(call, at, events)
        if legacy := section(delta, "function_call"):
            self._call({"function": legacy}, "function_call", events)
        events += [OpaqueDelta(kind) for kind in ("audio", "images") if delta.get(kind)]

    def _call(self, call: Json, at: str, events: list[Event]) -> None:
        if call.get("custom"):
            events.append(OpaqueDelta("custom"))
            return
        function = section(call, "function", at)
        slot, call_id = optional(call, "index", int, at), string(call, "id", at)
        name, arguments = string(function, "name", at), arguments_text(function, at)
        known = self._slots.get(slot)
        if call_id and (slot is None or (known and known.id not in ("", call_id))):
            known = next(
                (each for each in self._calls if each.id == call_id), None if name else known
            )
        # Gemini gives every call the same index, or none, and may give no id.
        if known is None or (name and not call_id and known.closed and arguments.startswith("{")):
            self._calls.append(known := _Call())
        self._slots[slot] = known
        known.id, known.signature = known.id or call_id, known.signature or signature_of(call)
        known.name += name if name != known.name and known.number is None else ""
        known.unsent += arguments
        known.closed = arguments.rstrip().endswith("}") if arguments.strip() else known.closed
        if known.name and known.unsent and not self._holds_calls:
            events += self._released(known)

    def _released(self, last: _Call) -> list[Event]:
        """What is waiting of this call and of those before it, in order."""
        events: list[Event] = []
        for call in self._calls:
            if call.number is None and call.name:
                call.number, self._announced = self._announced, self._announced + 1
                call_id = call.id or reply.made_call_id(self._id or "", call.number)
                signature = call.signature or (None if call.number else self._resold)
                events.append(CallStarted(call.number, call_id, call.name, signature))
            if call.number is not None and call.unsent:
                events.append(ArgumentsDelta(call.number, call.unsent))
                call.unsent = ""
            if call is last:
                break
        return events

    def _finished(self) -> list[Event]:
        events = self._released(self._calls[-1]) if self._calls else []
        if self._finish:
            called = bool(self._announced)
            events.append(
                Finished(reply.stop_reason(self._finish, called=called, refused=self._refused))
            )
        return events


def _block(block: Json, at: str) -> Event:
    """Mistral's reasoning models stream their content as blocks."""
    kind = string(block, "type", at)
    if kind == "thinking":
        return ReasoningDelta(block_reasoning(block, at))
    return TextDelta(string(block, "text", at)) if kind == "text" else OpaqueDelta(kind)


class Writer:
    def __init__(self, request_body: Json, created: int) -> None:
        options = request_body.get("stream_options")
        self._wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        self._created = created
        self._envelope: Json = {}
        self._usage: Usage | None = None

    def write(self, event: Event) -> bytes:
        if self._envelope:
            return self._encode(event)
        started = event if isinstance(event, Started) else Started("", "")
        kind = "chat.completion.chunk"
        self._envelope = reply.envelope(kind, started.id, started.model, self._created)
        return self._chunk({"role": "assistant", "content": ""}) + self._encode(event)

    def fail(self, error: CabidaError) -> bytes:
        return encode_frame(dumps(error_body(error)))

    def keep_alive(self) -> bytes:
        return replies.KEEP_ALIVE

    def _encode(self, event: Event) -> bytes:
        match event:
            case TextDelta(text):
                return self._chunk({"content": text})
            case ReasoningDelta(text):
                return self._chunk({"reasoning_content": text})
            case CallStarted(index, call_id, name, signature):
                function = {"name": name, "arguments": ""}
                call = {"index": index, "id": call_id, "type": "function", "function": function}
                return self._chunk({"tool_calls": [with_signature(call, signature)]})
            case ArgumentsDelta(index, text):
                call = {"index": index, "function": {"arguments": text}}
                return self._chunk({"tool_calls": [call]})
            case Finished(reason):
                return self._chunk({}, reply.FINISH_REASONS.get(reason))
            case UsageReported(usage):
                self._usage = usage
            case Ended():
                return self._usage_chunk() + encode_frame(b"[DONE]")
        return b""

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return encode_frame(dumps({**self._envelope, "choices": [choice]}))

    def _usage_chunk(self) -> bytes:
        if not self._wants_usage or self._usage is None:
            return b""
        usage = reply.write_usage(self._usage)
        return encode_frame(dumps({**self._envelope, "choices": [], "usage": usage}))
