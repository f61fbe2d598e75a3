"""A self-hosted model that makes real models' mistakes, and its callers' view of the answer."""

import json
from collections import deque
from dataclasses import dataclass
from itertools import cycle

from aiohttp import web

from cabida.core.conversation import Reasoning, Text, ToolCall
from cabida.core.events import PartDelta, PartEnded, reply_events
from cabida.core.reply import Reply, Usage
from cabida.wire.codecs import CODECS
from cabida.wire.sse import FrameSplitter
from tests.support.tool_calls import definition
from tests.support.upstream import Events

READ = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "limit": {"type": "integer", "maximum": 500}},
    "required": ["path"],
}


@dataclass
class ParseError:
    """The engine fails at a call, after streaming any `parts`."""

    message: str
    parts: tuple = ()


def call(name="read", **arguments):
    return ToolCall("c0", name, json.dumps(arguments))


def tagged(name="read", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def self_hosted(upstream, api="chat", **more):
    where = {"engine": "sglang", "base_url": upstream.url, "model": "m", "api": api}
    return where | {"served_context_window": 200_000} | more


def in_pieces(events):
    sizes = cycle((3, 7, 5, 4, 6))
    for event in events:
        if type(event) is not PartDelta:
            yield event
            continue
        at = 0
        while at < len(event.text):
            yield PartDelta(event.index, event.text[at : (at := at + next(sizes))])


class WeakModel:
    """Gives each turn once, and then the last for ever, as a model repeats its mistake.

    A turn is a text, a part, a list of those or a `ParseError`. Streams come in small pieces.
    """

    def __init__(self, upstream, *turns, stop_reason=None):
        self.turns, self.stop_reason, self.streamed = deque(turns), stop_reason, b""
        self.upstream, upstream.default = upstream, self

    def __call__(self, seen):
        turn = self.turns.popleft() if len(self.turns) > 1 else self.turns[0]
        codec = next(codec for codec in CODECS.values() if seen.path.endswith(codec.path))
        error = None
        if isinstance(turn, ParseError):
            error = {"error": {"code": 500, "message": turn.message, "type": "server_error"}}
            if not (seen.body.get("stream") and (turn := list(turn.parts))):
                return web.json_response(error, status=500)
        given = turn if isinstance(turn, list) else [turn]
        parts = tuple(Text(part) if isinstance(part, str) else part for part in given if part != "")
        reason = self.stop_reason or ("tool_calls" if ToolCall in map(type, parts) else "stop")
        name = f"reply_{len(self.upstream.calls)}"
        reply = Reply(id=name, model="m", parts=parts, stop_reason=reason, usage=Usage(None, 9))
        if not seen.body.get("stream"):
            return codec.encode_reply(reply, 1, seen.body)
        events, writer = list(in_pieces(reply_events(reply))), codec.writer(seen.body, 1)
        if error:
            events = [event for event in events[:-3] if type(event) is not PartEnded]
        frames = [frame for frame in map(writer.write, events) if frame]
        self.streamed = b"".join(frames)
        return Events([*frames, error] if error else frames)


@dataclass
class Heard:
    """An answer, as our own readers put it together."""

    response: object
    text: str = ""
    thoughts: str = ""
    calls: tuple = ()
    stop_reason: str | None = None


def question(api, model, stream=False, tools=None, **fields):
    asked = [{"role": "user", "content": "Read a.txt."}]
    body = {"model": model, "stream": stream, CODECS[api].list_key: asked}
    body["tools"] = [definition(api, "read", READ)] if tools is None else tools
    return body | ({"max_tokens": 500} if api == "messages" else {}) | fields


def hear(served, api, body):
    codec = CODECS[api]
    response = served.http.post(f"/v1{codec.path}", json=body)
    if response.status_code != 200:
        return Heard(response)
    if body.get("stream"):
        reader, frames = codec.reader(False, None), FrameSplitter(2**24).feed(response.content)
        events = [event for frame in frames for event in reader.read(frame)]
        parts = [event.part for event in events if type(event) is PartEnded]
        reasons = [event.reason for event in events if hasattr(event, "reason")]
        reply = Reply(parts=tuple(parts), stop_reason=reasons[-1] if reasons else None)
    else:
        reply = codec.parse_reply(response.json())
    thoughts = "".join(part.text for part in reply.parts if type(part) is Reasoning)
    calls = tuple((made.name, json.loads(made.arguments)) for made in reply.calls)
    return Heard(response, reply.text, thoughts, calls, reply.stop_reason)
