"""Chat Completions streams."""

from __future__ import annotations

from collections.abc import Sequence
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


class Reader:
    def __init__(self) -> None:
        self._id: str | None = None
        self._refused = False
        self._call_ids: list[str] = []
        self._slots: dict[int | None, int] = {}
        """The call that each of the upstream's indices now stands for."""

    def read(self, frame: Frame) -> Sequence[Event]:
        if frame.data and self._id is not None and frame.event is None:
            try:
                if text := _decode_words(frame.data).choices[0].delta.content:
                    return (TextDelta(text),)
            except (ValueError, RecursionError):
                pass
        if frame.data is not None and frame.data.startswith(b"[DONE]"):
            return (Ended(),)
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
                finish, called = string(choice, "finish_reason"), bool(self._call_ids)
                reason = reply.stop_reason(finish, called=called, refused=self._refused)
                events.append(Finished(reason))
        reported = chunk.get("usage") or section(chunk, "x_groq").get("usage")
        if reported and (usage := reply.read_usage(reported)):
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
        name = string(function, "name", at)
        index = self._slots.get(slot)
        # Gemini gives every call the same index, or none: a new id with a name is a new call.
        if index is None or (name and call_id and call_id != self._call_ids[index]):
            index = self._slots[slot] = len(self._call_ids)
            self._call_ids.append(call_id or reply.made_call_id(self._id or "", index))
            events.append(CallStarted(index, self._call_ids[index], name))
        if arguments := arguments_text(function, at):
            events.append(ArgumentsDelta(index, arguments))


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
            case CallStarted(index, call_id, name):
                function = {"name": name, "arguments": ""}
                call = {"index": index, "id": call_id, "type": "function", "function": function}
                return self._chunk({"tool_calls": [call]})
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
