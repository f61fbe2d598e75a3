"""Write an OpenAI Responses stream, from events or from an upstream's own frames."""

import re
from collections.abc import Sequence

from cabida.core.conversation import Json, Opaque, Reasoning, Text, ToolCall
from cabida.core.errors import CabidaError
from cabida.core.events import Event, PartEnded, Started
from cabida.jsonio import dumps, loads
from cabida.wire.blocks import Block, BlockWriter
from cabida.wire.chat.errors import error_body
from cabida.wire.replies import own_json
from cabida.wire.responses import reply
from cabida.wire.responses.encoder import output_text
from cabida.wire.responses.tools import origins
from cabida.wire.sse import Frame, encode_frame

_SEQUENCE = re.compile(rb'"sequence_number":\s*(\d{1,12})')


class ResponsesWriter(BlockWriter):
    api = "responses"

    def __init__(self, request_body: Json, created: int) -> None:
        super().__init__()
        self._request = request_body
        self._origins = origins(request_body)
        self._created = created
        self._sequence = 0
        self._last_forwarded = b""
        self._output: dict[int, Json] = {}
        """The finished items, by their index."""
        self._place: Json = {}
        """The fields that locate an event in the open block."""
        self._has_part = False

    def forward(self, frame: Frame, events: Sequence[Event]) -> bytes:
        self._last_forwarded = frame.data or self._last_forwarded
        for event in events:
            if type(event) is PartEnded:
                self._output[event.index] = own_json(event.part.native, "responses")
        if self._request.get("tools") and frame.data and b'"tools"' in frame.data:
            event = loads(frame.data)
            given = event.get("response")
            response = reply.restore_tools(given, self._request) if type(given) is dict else given
            if response is not given:
                data = dumps(event | {"response": response})
                frame = Frame(encode_frame(data, frame.event), frame.event, data)
        return super().forward(frame, events)

    def begin(self, started: Started) -> bytes:
        response = self._response()
        created = self._frame("created", response=response)
        return created + self._frame("in_progress", response=response)

    def open(self, block: Block) -> bytes:
        item = self._item(block)
        self._locate(block, item)
        match block.part:
            case ToolCall():
                item |= {"input" if "input" in item else "arguments": "", "status": "in_progress"}
            case Text():
                item |= {"content": [], "status": "in_progress"}
            case Reasoning():
                item["summary"] = []
        return self._frame("output_item.added", output_index=block.index, item=item)

    def resume(self, block: Block) -> None:
        self._locate(block, self._item(block))
        # Reasoning may have been streamed as content, and then it has no summary to finish.
        self._has_part = isinstance(block.part, Text) and bool(block.sent)

    def _locate(self, block: Block, item: Json) -> None:
        self._has_part = False
        self._place = {"item_id": item.get("id"), "output_index": block.index}
        if isinstance(block.part, Text | Reasoning):
            self._place["content_index" if isinstance(block.part, Text) else "summary_index"] = 0

    def extend(self, block: Block, text: str) -> bytes:
        if isinstance(block.part, ToolCall):
            # A custom tool's text can be taken out of its arguments only once they are whole.
            origin = self._origins.get(block.part.name)
            return b"" if origin and origin.custom else self._content(block, "delta", delta=text)
        opening = b"" if self._has_part else self._part(block, "added", "")
        self._has_part = True
        return opening + self._content(block, "delta", delta=text)

    def close(self, block: Block) -> bytes:
        text, out = "".join(block.pieces), b""
        item = self._output[block.index] = self._item(block)
        if isinstance(block.part, ToolCall) and "input" in item:
            out = self._frame("custom_tool_call_input.delta", **self._place, delta=item["input"])
            out += self._frame("custom_tool_call_input.done", **self._place, input=item["input"])
        elif isinstance(block.part, ToolCall):
            # A call without arguments is given `{}`, and its deltas must add up to that.
            out = b"" if text else self.extend(block, item["arguments"])
            out += self._content(block, "done", name=item["name"], arguments=item["arguments"])
        elif text and self._has_part and not isinstance(block.part, Opaque):
            out = self._content(block, "done", text=text) + self._part(block, "done", text)
        return out + self._frame("output_item.done", output_index=block.index, item=item)

    def end(self) -> bytes:
        output = [item for _, item in sorted(self._output.items()) if item]
        # A whole reply that gives no stop reason is all in its first event.
        first = own_json(self.started.native if self.started else None, "responses")
        native = own_json(self.reply.native, "responses") or (first if first.get("output") else {})
        ending = reply.outcome(output, self.reply.stop_reason, self.reply.usage, native)
        kind = "completed" if ending["status"] == "completed" else "incomplete"
        return self._frame(kind, response=self._response() | ending)

    def keep_alive(self, opening: Started | None, for_agent: bool) -> bytes:
        if self.started is None and opening:
            return self.write(opening)
        if self.started and not self._count:
            return self._frame("in_progress", response=self._response())
        # OpenAI's own. Later in a stream, `in_progress` would empty some clients' output.
        return self._event("keepalive") if self.started or for_agent else b""

    def fail(self, error: CabidaError) -> bytes:
        """Codex reads `response.error`. The SDK raises on a top-level `error` before it checks the
        order of events or the response's id, so this is valid first, and after another's frames.
        """
        body = error_body(error)
        return self._frame(
            "failed", response=self._response() | {"status": "failed"} | body, **body
        )

    def _response(self) -> Json:
        """The official SDK refuses a stream whose id changes, so every event has the first."""
        started = self.started or Started("", "")
        fresh = reply.envelope(started.id, started.model, self._created, self._request)
        unfinished = {key: fresh[key] for key in ("status", "output", "usage")}
        native = reply.restore_tools(own_json(started.native, "responses"), self._request)
        return fresh | native | unfinished

    def _item(self, block: Block) -> Json:
        reply_id = self.started.id if self.started else ""
        item = reply.output_item(block.finished_part(), reply_id, block.index, self._origins)
        # Some upstreams repeat their ids from one reply to the next.
        taken = any(done.get("id", 0) == item.get("id") for done in self._output.values())
        return item | {"id": f"{item['id']}r"} if taken else dict(item)

    def _content(self, block: Block, stage: str, **fields: str) -> bytes:
        if isinstance(block.part, Text):
            return self._frame(f"output_text.{stage}", **self._place, **fields, logprobs=[])
        is_call = isinstance(block.part, ToolCall)
        name = "function_call_arguments" if is_call else "reasoning_summary_text"
        return self._frame(f"{name}.{stage}", **self._place, **fields)

    def _part(self, block: Block, stage: str, text: str) -> bytes:
        if isinstance(block.part, Text):
            return self._frame(f"content_part.{stage}", **self._place, part=output_text(text))
        part = {"type": "summary_text", "text": text}
        return self._frame(f"reasoning_summary_part.{stage}", **self._place, part=part)

    def _frame(self, name: str, /, **fields: object) -> bytes:
        return self._event(f"response.{name}", **fields)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        if numbered := _SEQUENCE.search(self._last_forwarded):
            self._sequence, self._last_forwarded = int(numbered[1]) + 1, b""
        event = {"type": kind, "sequence_number": self._sequence, **fields}
        self._sequence += 1
        return encode_frame(dumps(event), kind)
