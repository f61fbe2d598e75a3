"""Read a Chat Completions stream as events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from msgspec.json import Decoder

from cabida.core.conversation import Json, Native, Opaque, Reasoning, Text, ToolCall
from cabida.core.events import (
    CallPending,
    CallsAmbiguous,
    Ended,
    Event,
    Finished,
    PromptProgress,
    Started,
    UsageReported,
)
from cabida.core.reply import OTHER_CHOICE, Usage, infer_stop_reason
from cabida.wire import replies
from cabida.wire.chat import reply
from cabida.wire.chat.request import arguments_text, block_reasoning, reasoning_text
from cabida.wire.fields import filled_section, objects, optional, section, string, wrong
from cabida.wire.parts import PartTracker
from cabida.wire.signatures import resold_signature, signature_of
from cabida.wire.sse import Frame


class _TextDelta(Struct, forbid_unknown_fields=True):
    content: str


class _TextChoice(Struct):
    delta: _TextDelta
    index: Literal[0] = 0
    finish_reason: None = None


class _TextChunk(Struct):
    """The usual chunk, which is more text and nothing else. Any other fails to decode as one."""

    choices: tuple[_TextChoice]
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    usage: None = None
    x_groq: None = None
    error: None = None


_decode_text = Decoder(_TextChunk).decode


@dataclass(eq=False)
class _PartialCall:
    id: str = ""
    name: str = ""
    signature: str | None = None
    is_custom: bool = False
    unsent: list[str] = field(default_factory=list)
    closed: bool = False
    """Its arguments so far end as a whole object does."""
    index: int | None = None
    """Its part's, once that has started."""


def _says_anything(choice: object) -> bool:
    if not isinstance(choice, dict) or choice.get("finish_reason"):
        return True
    return any(value for name, value in section(choice, "delta").items() if name != "role")


class ChatReader:
    """A call starts with its first arguments, since its id and name may come in pieces."""

    def __init__(self, holds_calls: bool = False, output_cap: int | None = None) -> None:
        """`holds_calls` keeps them until the answer ends, for a signature that may come last."""
        self._holds_calls = holds_calls
        self._output_cap = output_cap
        self._id: str | None = None
        self._parts = PartTracker()
        self._current: tuple[type, int] | None = None
        """The kind and index of the text or reasoning that is being written."""
        self._opaque: set[str] = set()
        self._calls: list[_PartialCall] = []
        self._slots: dict[int | None, _PartialCall] = {}
        """The call that each of the upstream's indices now stands for."""
        self._started_calls = 0
        self._resold: str | None = None
        self._refused = False
        self._finish = ""
        self._last_usage: Usage | None = None
        """The usage, while nothing has been written after it."""

    def read(self, frame: Frame) -> Sequence[Event]:
        if frame.data and frame.event is None and (current := self._current) and current[0] is Text:
            try:
                if text := _decode_text(frame.data).choices[0].delta.content:
                    self._last_usage = None
                    return (self._parts.extend(current[1], text),)
            except (ValueError, RecursionError):
                pass
        if frame.data is not None and frame.data.startswith(b"[DONE]"):
            return (*self.close(), *self._infer_finish(), Ended())
        return replies.read_frame(frame, self._read_chunk)

    def close(self) -> list[Event]:
        """Calls end only here, since some servers give the finish reason before their last."""
        events: list[Event] = []
        for call in self._calls:
            if call.index is None:
                self._start_call(call, events)
        self._calls, self._current = [], None
        return [*events, *map(self._parts.end, list(self._parts.open))]

    def _infer_finish(self) -> list[Event]:
        """Snowflake Cortex gives no finish reason. A stream that merely stops has no usage."""
        if self._finish or self._last_usage is None:
            return []
        called = bool(self._started_calls)
        reason = infer_stop_reason(self._last_usage, self._output_cap, called=called)
        return [Finished(replies.settle_stop_reason(reason, called=called, refused=self._refused))]

    def _read_chunk(self, chunk: Json) -> list[Event]:
        events: list[Event] = []
        choices = optional(chunk, "choices", list) or ()
        if isinstance(report := chunk.get("prompt_progress"), dict):
            sizes = [replies.tokens(report, name) or 0 for name in ("total", "cache", "processed")]
            spent = report.get("time_ms")
            milliseconds = spent if isinstance(spent, int | float) else 0
            events.append(PromptProgress(sizes[0], sizes[1], sizes[2], milliseconds))
            if not any(map(_says_anything, choices)):
                return events
        # Azure opens with a chunk that has only filter results: no id, no choices.
        if self._id is None and (choices or chunk.get("id")):
            self._id = string(chunk, "id")
            events.append(Started(self._id, string(chunk, "model"), native=Native("chat", chunk)))
        for choice in choices:
            if not isinstance(choice, dict):
                raise wrong("choices[]", "an object", choice)
            if choice.get("index"):
                events.append(CallsAmbiguous())
                self._start_opaque(OTHER_CHOICE, events)
                continue
            if delta := optional(choice, "delta", dict):
                self._read_delta(delta, events)
            if choice.get("finish_reason"):
                self._finish = string(choice, "finish_reason")
            if choice.get("finish_reason") or (self._finish and delta and delta.get("tool_calls")):
                self._release(self._calls, events)
                called = bool(self._started_calls)
                reason = reply.stop_reason(self._finish, called=called, refused=self._refused)
                events.append(Finished(reason))
        reported = chunk.get("usage") or section(chunk, "x_groq").get("usage")
        if reported and (usage := reply.read_usage(chunk | {"usage": reported})):
            events.append(UsageReported(usage))
            self._last_usage = usage
        elif any(map(_says_anything, choices)):
            self._last_usage = None
        return events

    def _read_delta(self, delta: Json, events: list[Event]) -> None:
        self._write(Reasoning, reasoning_text(delta), events)
        if isinstance(content := delta.get("content"), str):
            self._write(Text, content, events)
        else:
            for block, at in objects(delta, "content"):
                self._read_block(block, at, events)
        self._resold = self._resold or resold_signature(delta)
        if refusal := string(delta, "refusal"):
            self._refused = True
            self._write(Text, refusal, events)
        for call, at in objects(delta, "tool_calls"):
            self._read_call(call, at, events)
        if legacy := filled_section(delta, "function_call"):
            self._read_call({"function": legacy}, "function_call", events)
        if filled_section(delta, "audio"):
            self._start_opaque("audio", events)
        if delta.get("images"):
            self._start_opaque("images", events)

    def _read_block(self, block: Json, at: str, events: list[Event]) -> None:
        """Mistral's reasoning models stream their content as blocks."""
        match string(block, "type", at):
            case "thinking":
                self._write(Reasoning, block_reasoning(block, at), events)
            case "text":
                self._write(Text, string(block, "text", at), events)
            case kind:
                self._start_opaque(kind, events)

    def _write(self, kind: type[Text | Reasoning], text: str, events: list[Event]) -> None:
        if not text:
            return
        if not (self._current and self._current[0] is kind):
            self._end_current(events)
            self._current = kind, self._parts.start(kind(""), events)
        events.append(self._parts.extend(self._current[1], text))

    def _end_current(self, events: list[Event]) -> None:
        if self._current:
            events.append(self._parts.end(self._current[1]))
            self._current = None

    def _start_opaque(self, kind: str, events: list[Event]) -> None:
        if kind not in self._opaque:
            self._opaque.add(kind)
            self._parts.start(Opaque(kind, ""), events)

    def _read_call(self, piece: Json, at: str, events: list[Event]) -> None:
        self._end_current(events)
        events.append(CallPending())
        custom = filled_section(piece, "custom", at)
        function = custom or section(piece, "function", at)
        name = string(function, "name", at)
        arguments = string(custom, "input", at) if custom else arguments_text(function, at)
        slot = optional(piece, "index", int, at)
        call_id = string(piece, "id", at)
        occupant = self._slots.get(slot)
        call = self._slots[slot] = self._find_call(slot, call_id, name, arguments)
        extends_name = name != call.name and call.index is None
        # Clients join whatever shares an index, and take arguments only as text.
        displaces = occupant not in (None, call) and not (slot is None and call_id)
        # A name that comes again under the same id is taken out by the writer.
        renames = name and not extends_name and (call_id, name) != (call.id or None, call.name)
        if displaces or renames or isinstance(function.get("arguments"), dict):
            events.append(CallsAmbiguous())
        call.id = call.id or call_id
        call.name += name if extends_name else ""
        call.signature = call.signature or signature_of(piece)
        call.is_custom |= bool(custom)
        call.unsent += [arguments] if arguments else []
        call.closed = arguments.rstrip().endswith("}") if arguments.strip() else call.closed
        if call.name and call.unsent and not (self._holds_calls or call.is_custom):
            self._release(self._calls[: self._calls.index(call) + 1], events)

    def _find_call(self, slot: int | None, call_id: str, name: str, arguments: str) -> _PartialCall:
        known = self._slots.get(slot)
        if call_id and (slot is None or (known and known.id not in ("", call_id))):
            same_id = (call for call in self._calls if call.id == call_id)
            known = next(same_id, None if name else known)
        # Gemini gives every call the same index, or none, and may give no id.
        if known is None or (name and not call_id and known.closed and arguments.startswith("{")):
            self._calls.append(known := _PartialCall())
        return known

    def _release(self, calls: list[_PartialCall], events: list[Event]) -> None:
        """Give what is waiting of these calls, in order."""
        for call in calls:
            if call.index is None and call.name and not call.is_custom:
                self._start_call(call, events)
            elif call.index is not None and call.unsent:
                events.append(self._parts.extend(call.index, "".join(call.unsent)))
                call.unsent.clear()

    def _start_call(self, call: _PartialCall, events: list[Event]) -> None:
        number, arguments = self._started_calls, "".join(call.unsent)
        call_id = call.id or reply.made_call_id(self._id or "", number)
        part = ToolCall(
            call_id, call.name, "", call.signature or (None if number else self._resold)
        )
        if call.is_custom:
            part = reply.read_custom_call(
                {"id": call_id, "type": "custom", "custom": {"name": call.name, "input": arguments}}
            )
            arguments = part.arguments
        call.index = self._parts.start(part, events)
        call.unsent.clear()
        self._started_calls += 1
        events += [self._parts.extend(call.index, arguments)] if arguments else []
