"""The three codecs."""

from __future__ import annotations

from cabida.core.conversation import (
    Api,
    Json,
    Opaque,
    Reasoning,
    Request,
    Text,
    ToolCall,
)
from cabida.core.errors import InvalidRequest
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
    UsageReported,
)
from cabida.wire.chat.codec import ChatCodec
from cabida.wire.codec import Codec
from cabida.wire.detection import detect_api
from cabida.wire.jsonio import too_deep
from cabida.wire.messages.codec import MessagesCodec
from cabida.wire.responses.codec import ResponsesCodec

__all__ = ["CODECS", "detect_api", "parse_request", "replay", "text_in"]

CODECS: dict[Api, Codec] = {
    "chat": ChatCodec(),
    "messages": MessagesCodec(),
    "responses": ResponsesCodec(),
}


def parse_request(api: Api, body: object) -> Request:
    """Read any JSON value as a request. A bare list is taken as the messages."""
    if isinstance(body, list):
        body = {"input" if api == "responses" else "messages": body}
    if not isinstance(body, dict):
        raise InvalidRequest("The request must be a JSON object, or a list of messages.")
    try:
        return Request(api, body, CODECS[api].parse(body))
    except RecursionError:
        raise too_deep() from None


def text_in(event: Json) -> str:
    """What a stream's event adds to the answer's text, in any of the protocols."""
    match event:
        case {"choices": [{"delta": {"content": list(blocks)}}, *_]}:
            return "".join(each.get("text") or "" for each in blocks)
        case {"choices": [{"delta": dict(delta)} as choice, *_]} if not choice.get("index"):
            return delta.get("content") or delta.get("refusal") or ""
        case (
            {"delta": {"type": "text_delta", "text": str(text)}}
            | {"content_block": {"type": "text", "text": str(text)}}
            | {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}
        ):
            return text
    return ""


def replay(reply: Reply) -> list[Event]:
    """A whole reply as a stream. Events carry no signed reasoning or opaque content."""
    events: list[Event] = [Started(reply.id, reply.model)]
    calls = 0
    for part in reply.parts:
        match part:
            case Text(text) if text:
                events.append(TextDelta(text))
            case Reasoning(text) if text:
                events.append(ReasoningDelta(text))
            case ToolCall(call_id, name, arguments, signature):
                events.append(CallStarted(calls, call_id, name, signature))
                events.append(ArgumentsDelta(calls, arguments or "{}"))
                calls += 1
            case Opaque(kind):
                events.append(OpaqueDelta(kind))
    if reply.usage is not None:
        events.append(UsageReported(reply.usage))
    if reply.stop_reason is not None:
        events.append(Finished(reply.stop_reason))
    return [*events, Ended()]
