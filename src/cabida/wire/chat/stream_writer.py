"""Write a Chat Completions stream, from events or from an upstream's own chunks."""

from collections import defaultdict
from collections.abc import Sequence

from cabida.core.conversation import Json, Reasoning, Text, ToolCall
from cabida.core.errors import CabidaError
from cabida.core.events import (
    Ended,
    Event,
    Finished,
    PartDelta,
    PartStarted,
    PromptProgress,
    Started,
    UsageReported,
)
from cabida.core.reply import Reply, ReplyPart
from cabida.jsonio import dumps, loads
from cabida.wire.body_edits import without
from cabida.wire.chat import reply
from cabida.wire.chat.errors import error_body
from cabida.wire.replies import own_json
from cabida.wire.sse import Frame, encode_frame

DONE = encode_frame(b"[DONE]")
_BARE_CHUNK = encode_frame(
    b'{"id":"","object":"","created":0,"model":"",'
    b'"choices":[{"index":0,"delta":{},"finish_reason":null}]}'
)
"""As blank as the one that Azure opens with, so that no client takes its id for the answer's."""
_FIELDS: dict[type, str] = {Text: "content", Reasoning: "reasoning_content"}


class ChatWriter:
    def __init__(self, request_body: Json, created: int) -> None:
        options = request_body.get("stream_options")
        self._wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        self.wants_progress = bool(request_body.get("return_progress"))
        self._created = created
        self._normaliser = _ChunkNormaliser()
        self._envelope: Json = {}
        self._fields: dict[int, str] = {}
        """For each text or reasoning, the field of the delta that it goes in."""
        self._calls: dict[int, int] = {}
        """For each call, its number among the calls."""
        self._usage: Json | None = None

    def forward(self, frame: Frame, events: Sequence[Event]) -> bytes:
        for event in events:
            if type(event) is PartDelta:
                continue
            if type(event) is Started:
                self._begin(event)
            elif type(event) is PromptProgress and not self.wants_progress:
                if len(events) == 1:
                    return b""
                data = dumps(without(loads(frame.data or b""), ["prompt_progress"]))
                frame = Frame(encode_frame(data), None, data)
            elif type(event) is PartStarted and type(event.part) in _FIELDS:
                self._fields[event.index] = _FIELDS[type(event.part)]
            elif type(event) is UsageReported and len(events) == 1 and not self._wants_usage:
                # We asked for this chunk, and its empty `choices` could break the caller.
                return b""
        return self._normaliser.normalise(frame)

    def write(self, event: Event) -> bytes:
        if self._envelope:
            if type(event) is Started and self._normaliser.own_id:
                self._begin(event)
            return self._encode(event)
        self._begin(event if isinstance(event, Started) else Started("", ""))
        return self._chunk({"role": "assistant", "content": ""}) + self._encode(event)

    def keep_alive(self, opening: Started | None, for_agent: bool) -> bytes:
        """Its choice is there for the programs that read `choices[0]` of every chunk."""
        if self._envelope:
            return self._chunk({})
        if opening:
            self._begin(opening)
            self._normaliser.open(opening.id)
            return self._chunk({"role": "assistant"})
        return _BARE_CHUNK if for_agent else b""

    def fail(self, error: CabidaError) -> bytes:
        return encode_frame(dumps(error_body(error)))

    def _begin(self, started: Started) -> None:
        created = own_json(started.native, "chat").get("created", self._created)
        name = self._normaliser.own_id or started.id
        self._envelope = reply.envelope("chat.completion.chunk", name, started.model, created)

    def _encode(self, event: Event) -> bytes:
        match event:
            case PartDelta(index, text) if text and index in self._fields:
                return self._chunk({self._fields[index]: text})
            case PartDelta(index, text) if text and (number := self._calls.get(index, -1)) >= 0:
                call = {"index": number, "function": {"arguments": text}}
                return self._chunk({"tool_calls": [call]})
            case PartStarted(index, part):
                return self._start(index, part)
            case Finished(reason, native):
                body = reply.encode_reply(Reply(stop_reason=reason, native=native), 0)
                self._usage = body.get("usage") or self._usage
                return self._chunk({}, body["choices"][0]["finish_reason"])
            case UsageReported(usage):
                self._usage = reply.write_usage(usage)
            case Ended() if self._wants_usage and self._usage:
                chunk = {**self._envelope, "choices": [], "usage": self._usage}
                return encode_frame(dumps(chunk)) + DONE
            case Ended():
                return DONE
        return b""

    def _start(self, index: int, part: ReplyPart) -> bytes:
        """A part with a native form is written whole, and its deltas are then passed over."""
        if isinstance(part, ToolCall) and part.name:
            key, call = reply.encode_call(part)
            number = len(self._calls)
            self._calls[index] = -1 if own_json(part.native, "chat") else number
            if self._calls[index] == number:
                call["function"]["arguments"] = ""
            return self._chunk({key: [call | {"index": number}] if key == "tool_calls" else call})
        if isinstance(part, Reasoning) and (native := reply.native_reasoning(part)):
            return self._chunk(native)
        if isinstance(part, Text | Reasoning):
            self._fields[index] = _FIELDS[type(part)]
        return b""

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return encode_frame(dumps({**self._envelope, "choices": [choice]}))


class _ChunkNormaliser:
    """Puts chunks in the form that OpenAI's SDK can assemble. Most go on byte for byte.

    That SDK joins a repeated role, id or name into one long word, and fails on a call with no
    index. Gemini and OpenRouter's hosts send such chunks.
    """

    def __init__(self) -> None:
        self.own_id = ""
        self._introduced: set[str] = set()
        self._call_ids: defaultdict[str, list[object]] = defaultdict(list)
        self._names: dict[tuple[str, str, str], str] = {}
        """Each call's name so far, by its choice, index and id."""

    def open(self, own_id: str) -> None:
        """A chunk of ours went first. Some clients drop any later one that has another id."""
        self.own_id = own_id
        self._introduced.add("0")

    def normalise(self, frame: Frame) -> bytes:
        data = frame.data or b""
        if not (
            data.startswith(b"{") and (self.own_id or b'"role"' in data or b'"tool_calls"' in data)
        ):
            return frame.raw
        chunk, changed = loads(data), bool(self.own_id)
        if self.own_id:
            chunk["id"] = self.own_id
        # The reader has seen the frame, so its choices are objects.
        for choice in chunk.get("choices") or ():
            if isinstance(delta := choice.get("delta"), dict):
                changed |= self._normalise_delta(str(choice.get("index") or 0), delta)
        return encode_frame(dumps(chunk), frame.event) if changed else frame.raw

    def _normalise_delta(self, choice: str, delta: Json) -> bool:
        changed = bool(delta.get("role")) and choice in self._introduced
        if changed:
            del delta["role"]
        elif delta.get("role"):
            self._introduced.add(choice)
        ids, calls = self._call_ids[choice], delta.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if not isinstance(call, dict):
                continue
            if call.get("index") is None:
                if (call_id := call.get("id")) and call_id not in ids:
                    ids.append(call_id)
                call["index"] = ids.index(call_id) if call_id else max(0, len(ids) - 1)
                changed = True
            if call.get("id"):
                changed |= self._drop_repeats((choice, str(call["index"]), str(call["id"])), call)
        return changed

    def _drop_repeats(self, key: tuple[str, str, str], call: Json) -> bool:
        function = call.get("function") or call.get("custom")
        name = str(function.get("name") or "") if isinstance(function, dict) else ""
        known = self._names.get(key)
        self._names[key] = (known or "") + name * (name != known)
        if known is None:
            return False
        del call["id"]
        if name and name == known and isinstance(function, dict):
            del function["name"]
        return True
