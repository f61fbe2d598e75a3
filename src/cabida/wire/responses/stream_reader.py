"""Read an OpenAI Responses stream as events."""

from collections.abc import Sequence

from msgspec.structs import replace

from cabida.core.conversation import Json, Native, Reasoning, Text, ToolCall
from cabida.core.events import (
    CallPending,
    CallsAmbiguous,
    Ended,
    Event,
    Failed,
    Finished,
    PartDelta,
    Started,
    UsageReported,
)
from cabida.core.reply import ReplyPart, written_text
from cabida.wire.failures import error_in
from cabida.wire.fields import objects, optional, required, section, string, wrong
from cabida.wire.parts import PartTracker
from cabida.wire.replies import read_frame
from cabida.wire.responses import reply
from cabida.wire.responses.request import CALLS
from cabida.wire.sse import Frame


class ResponsesReader:
    def __init__(self, holds_calls: bool = False, output_cap: int | None = None) -> None:
        self._parts = PartTracker()
        self._indices: dict[str | int, int] = {}
        """Each part's index, by its item's output index and ids: llama.cpp sends no index."""
        self._latest: dict[type, int] = {}
        self._calls: set[tuple[str, str]] = set()
        """The name and arguments of each call that has ended."""
        self._refused = False

    def read(self, frame: Frame) -> Sequence[Event]:
        if frame.data == b"[DONE]":  # some compatible servers add Chat's ending
            return ()
        return read_frame(frame, self._read_event)

    def close(self) -> list[Event]:
        return [self._end(index) for index in list(self._parts.open)]

    def _read_event(self, event: Json) -> Sequence[Event]:
        match kind := string(event, "type").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._refused |= kind == "refusal.delta"
                return self._write(Text, required(event, "delta", str))
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                return self._write(Reasoning, required(event, "delta", str))
            case "reasoning_summary_part.added" if event.get("summary_index"):
                return self._write(Reasoning, "\n\n")
            case "function_call_arguments.delta":
                index = self._find(event, {})
                if index not in self._parts.open:
                    raise wrong("item_id", "the id of a call", event.get("item_id"))
                return (self._parts.extend(index, required(event, "delta", str)),)
            case "custom_tool_call_input.delta":
                return (CallPending(len(string(event, "delta"))),)
            case "output_item.added" if (item := section(event, "item")).get("type"):
                return self._start(event, item)
            case "output_item.done" if (item := section(event, "item")).get("type"):
                return self._finish(event, item)
            case "completed" | "incomplete" | "failed":
                return self._read_ending(kind, required(event, "response", dict))
            case "created":
                response = required(event, "response", dict)
                name, model = string(response, "id"), string(response, "model")
                started = Started(name, model, native=Native("responses", response))
                return (started, CallsAmbiguous()) if _listed_calls(response) else (started,)
        if _listed_calls(section(event, "response")):
            return (CallsAmbiguous(),)
        index = self._find(event, {})
        return (PartDelta(index, ""),) if index in self._parts.open else ()

    def _write(self, kind: type[Text | Reasoning], text: str) -> Sequence[Event]:
        events: list[Event] = []
        if self._latest.get(kind) not in self._parts.open:
            self._latest[kind] = self._parts.start(kind(""), events)
        return (*events, self._parts.extend(self._latest[kind], text))

    def _start(self, event: Json, item: Json) -> list[Event]:
        events: list[Event] = []
        part = _read_item(item)
        index = self._latest[type(part)] = self._parts.start(part, events)
        self._indices |= dict.fromkeys(_keys(event, item), index)
        return events

    def _finish(self, event: Json, item: Json) -> list[Event]:
        """Clients take the finished item, and not the sum of its deltas."""
        part, index = _read_item(item), self._find(event, item)
        is_call = isinstance(part, ToolCall)
        if is_call and index >= 0 and index not in self._parts.open:
            return [CallsAmbiguous()]
        if type(self._parts.open.get(index)) is not type(part):
            index = -1 if is_call else self._latest.get(type(part), -1)
        events = [] if index in self._parts.open else self._start(event, item)
        index = self._latest[type(part)] if events else index
        streamed, whole = self._parts.text(index), written_text(part) or "{}" * is_call
        if not streamed:
            events.append(PartDelta(index, whole))
        elif is_call and streamed != whole:
            events.append(CallsAmbiguous())
        return [*events, self._end(index, part)]

    def _end(self, index: int, finished: ReplyPart | None = None) -> Event:
        ended = self._parts.end(index, finished)
        if isinstance(ended.part, ToolCall):
            self._calls.add((ended.part.name, ended.part.arguments))
        return ended

    def _find(self, event: Json, item: Json) -> int:
        return next((self._indices[k] for k in _keys(event, item) if k in self._indices), -1)

    def _read_ending(self, status: str, response: Json) -> Sequence[Event]:
        if response.get("status") != "incomplete" or status == "failed":
            response = {**response, "status": status}
        usage = reply.read_usage(response)
        events: list[Event] = [] if usage is None else [UsageReported(usage)]
        if failure := error_in(response):
            return [*events, Failed(failure)]
        events += self.close()
        streamed_none = not self._calls
        for item in _listed_calls(response):
            call = _read_item(item)
            if streamed_none:
                events += self._finish({}, item)
            elif isinstance(call, ToolCall) and (call.name, call.arguments) not in self._calls:
                events.append(CallsAmbiguous())
        reason = reply.stop_reason(response, called=bool(self._calls), refused=self._refused)
        return [*events, Finished(reason or "other"), Ended()]


def _read_item(item: Json) -> ReplyPart:
    part = reply.read_part(item | {"call_id": string(item, "call_id")}, "item")
    return replace(part, native=Native("responses", item))


def _listed_calls(response: Json) -> list[Json]:
    return [item for item, _ in objects(response, "output") if item.get("type") in CALLS]


def _keys(event: Json, item: Json) -> list[str | int]:
    ids = (string(event, "item_id"), string(item, "call_id"), string(item, "id"))
    index = optional(event, "output_index", int)
    return [*filter(None, ids), *(() if index is None else (index,))]
