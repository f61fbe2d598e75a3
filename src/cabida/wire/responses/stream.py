"""OpenAI Responses streams."""

from __future__ import annotations

from collections.abc import Sequence

from cabida.core.conversation import Json, Reasoning, Text, ToolCall
from cabida.core.errors import CabidaError
from cabida.core.reply import (
    ArgumentsDelta,
    CallStarted,
    Ended,
    Event,
    Failed,
    Finished,
    OpaqueDelta,
    ReasoningDelta,
    Started,
    TextDelta,
    UsageReported,
)
from cabida.wire.blocks import Block, BlockWriter
from cabida.wire.failures import error_in
from cabida.wire.fields import objects, optional, required, section, string, wrong
from cabida.wire.jsonio import dumps
from cabida.wire.replies import KEEP_ALIVE, read_frame
from cabida.wire.responses import reply
from cabida.wire.responses.encoder import output_text
from cabida.wire.responses.errors import failed_event
from cabida.wire.responses.tools import origins
from cabida.wire.sse import Frame, encode_frame


class Reader:
    def __init__(self, holds_calls: bool = False) -> None:
        self._refused = False
        self._spoke = False
        """The current message's text came as deltas."""
        self._calls: list[bool] = []
        """Whether each call's arguments have come."""
        self._numbers: dict[str | int, int] = {}
        """Each call's number by its output index and its ids: llama.cpp sends no index."""

    def read(self, frame: Frame) -> Sequence[Event]:
        if frame.data == b"[DONE]":  # some compatible servers add Chat's ending
            return ()
        return read_frame(frame, self._event)

    def _event(self, event: Json) -> Sequence[Event]:
        match kind := string(event, "type").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self._spoke = True
                self._refused |= kind == "refusal.delta"
                return (TextDelta(text),) if (text := required(event, "delta", str)) else ()
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                return (ReasoningDelta(text),) if (text := required(event, "delta", str)) else ()
            case "reasoning_summary_part.added" if event.get("summary_index"):
                return (ReasoningDelta("\n\n"),)
            case "function_call_arguments.delta":
                number = self._number(event, {})
                if number is None:
                    raise wrong("item_id", "the id of a call", event.get("item_id"))
                return self._arguments(number, required(event, "delta", str))
            case "output_item.added" | "output_item.done":
                return self._item(event, section(event, "item"), done=kind.endswith("done"))
            case "created":
                response = required(event, "response", dict)
                return (Started(string(response, "id"), string(response, "model")),)
            case "completed" | "incomplete" | "failed":
                return self._end(kind, required(event, "response", dict))
        return ()

    def _item(self, event: Json, item: Json, *, done: bool) -> Sequence[Event]:
        """Give whatever a finished item holds that no delta brought."""
        kind = string(item, "type")
        if kind == "message":
            spoke, self._spoke = self._spoke, False
            if spoke or not done:
                return ()
            texts = [string(block, "text", at) for block, at in objects(item, "content")]
            return [TextDelta(text) for text in texts if text]
        if kind != "function_call":
            return () if done or kind in ("", "reasoning") else (OpaqueDelta(kind),)
        events: list[Event] = []
        number = self._number(event, item) if done else None
        if number is None:
            number = len(self._calls)
            self._calls.append(False)
            self._numbers |= dict.fromkeys(_keys(event, item), number)
            events.append(CallStarted(number, string(item, "call_id"), required(item, "name", str)))
        if done and not self._calls[number]:
            events += self._arguments(number, string(item, "arguments") or "{}")
        return events

    def _number(self, event: Json, item: Json) -> int | None:
        known = (self._numbers[key] for key in _keys(event, item) if key in self._numbers)
        return next(known, None)

    def _arguments(self, number: int, text: str) -> Sequence[Event]:
        self._calls[number] |= bool(text)
        return (ArgumentsDelta(number, text),) if text else ()

    def _end(self, status: str, response: Json) -> Sequence[Event]:
        if response.get("status") != "incomplete" or status == "failed":
            response = {**response, "status": status}
        usage = reply.read_usage(response)
        events: list[Event] = [] if usage is None else [UsageReported(usage)]
        if failure := error_in(response):
            return [*events, Failed(failure)]
        reason = reply.stop_reason(response, called=bool(self._calls), refused=self._refused)
        return [*events, Finished(reason or "other"), Ended()]


def _keys(event: Json, item: Json) -> list[str | int]:
    ids = (string(event, "item_id"), string(item, "call_id"), string(item, "id"))
    index = optional(event, "output_index", int)
    return [*filter(None, ids), *(() if index is None else (index,))]


class Writer(BlockWriter):
    def __init__(self, request_body: Json, created: int) -> None:
        super().__init__()
        self._request, self._origins = request_body, origins(request_body)
        self._created = created
        self._sequence = 0
        self._output: list[Json] = []
        self._place: Json = {}
        """The fields that locate an event in the open block."""

    def begin(self, started: Started) -> bytes:
        response = self._response()
        created = self._frame("created", response=response)
        return created + self._frame("in_progress", response=response)

    def open(self, block: Block) -> bytes:
        item = self._item(block, "")
        self._place = {"item_id": item["id"], "output_index": block.index}
        if block.kind == "call":
            item |= {"input" if "input" in item else "arguments": "", "status": "in_progress"}
        elif block.kind == "text":
            item |= {"content": [], "status": "in_progress"}
            self._place["content_index"] = 0
        else:
            item["summary"] = []
            self._place["summary_index"] = 0
        added = self._frame("output_item.added", output_index=block.index, item=item)
        return added + self._part(block, "added", "")

    def extend(self, block: Block, text: str) -> bytes:
        # A custom tool's text can be taken out of its arguments only once they are whole.
        origin = self._origins.get(block.name)
        return b"" if origin and origin.custom else self._content(block, "delta", delta=text)

    def close(self, block: Block) -> bytes:
        text = "".join(block.pieces)
        item = self._item(block, text)
        self._output.append(item)
        if "input" in item:
            whole = self._frame("custom_tool_call_input.delta", **self._place, delta=item["input"])
            whole += self._frame("custom_tool_call_input.done", **self._place, input=item["input"])
        elif block.kind == "call":
            # A call without arguments is given `{}`, and its deltas must add up to that.
            whole = b"" if text else self.extend(block, item["arguments"])
            whole += self._content(block, "done", name=item["name"], arguments=item["arguments"])
        else:
            whole = self._content(block, "done", text=text) + self._part(block, "done", text)
        return whole + self._frame("output_item.done", output_index=block.index, item=item)

    def end(self) -> bytes:
        response = self._response() | reply.outcome(self._output, self.stop_reason, self.usage)
        return self._frame(response["status"], response=response)

    def fail(self, error: CabidaError) -> bytes:
        return self._frame("failed", **failed_event(self._response(), error))

    def keep_alive(self) -> bytes:
        return KEEP_ALIVE

    def _response(self) -> Json:
        started = self.started or Started("", "")
        return reply.envelope(started.id, started.model, self._created, self._request)

    def _item(self, block: Block, text: str) -> Json:
        part: Text | Reasoning | ToolCall = ToolCall(block.call_id, block.name, text)
        if block.kind != "call":
            part = Text(text) if block.kind == "text" else Reasoning(text)
        reply_id = self.started.id if self.started else ""
        return reply.output_item(part, reply_id, block.index, self._origins)

    def _content(self, block: Block, stage: str, **fields: str) -> bytes:
        if block.kind == "text":
            return self._frame(f"output_text.{stage}", **self._place, **fields, logprobs=[])
        name = "function_call_arguments" if block.kind == "call" else "reasoning_summary_text"
        return self._frame(f"{name}.{stage}", **self._place, **fields)

    def _part(self, block: Block, stage: str, text: str) -> bytes:
        if block.kind == "text":
            return self._frame(f"content_part.{stage}", **self._place, part=output_text(text))
        if block.kind == "reasoning":
            part = {"type": "summary_text", "text": text}
            return self._frame(f"reasoning_summary_part.{stage}", **self._place, part=part)
        return b""

    def _frame(self, name: str, /, **fields: object) -> bytes:
        kind = f"response.{name}"
        event = {"type": kind, "sequence_number": self._sequence, **fields}
        self._sequence += 1
        return encode_frame(dumps(event), kind)
