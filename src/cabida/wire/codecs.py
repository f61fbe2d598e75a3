"""The three codecs, and translation between them."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import (
    Api,
    Attachment,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from cabida.core.errors import InvalidRequest, Untranslatable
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
from cabida.wire.detection import detect_api
from cabida.wire.jsonio import too_deep
from cabida.wire.messages.codec import MessagesCodec
from cabida.wire.protocol import Codec
from cabida.wire.responses.codec import ResponsesCodec

__all__ = ["CODECS", "approximate_chat", "detect_api", "parse_request", "replay", "translate"]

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


def translate(request: Request, api: Api) -> Request:
    """Rewrite a request in a protocol, and read it back so that what is counted is what is sent."""
    if request.api == api:
        return request
    if pins := request.conversation.pins:
        raise Untranslatable(
            f"This {request.api.title()} request cannot be translated to {api.title()}, "
            f"because it uses {', '.join(pins[:8])}."
        )
    return parse_request(api, CODECS[api].encode(request.conversation))


def approximate_chat(request: Request) -> Request:
    """The nearest Chat request, for counting only: what Chat cannot carry becomes text."""
    if request.api == "chat":
        return request
    original = request.conversation
    messages = tuple(
        replace(turn, parts=tuple(_nearest(part, turn.role) for part in turn.parts))
        for turn in original.messages
    )
    plain = replace(original, messages=messages or (Message("user", ()),))
    chat = parse_request("chat", CODECS["chat"].encode(plain))
    conversation = replace(
        chat.conversation,
        held_history=original.held_history,
        previous_response_id=original.previous_response_id,
    )
    return replace(chat, conversation=conversation)


def _nearest(part: Part, role: str) -> Part:
    match part:
        case Opaque(json=json):
            return Text(json)
        case ToolResult(call_id, parts, is_error):
            return ToolResult(call_id, tuple(_nearest(inner, role) for inner in parts), is_error)  # type: ignore[misc]
        case Image() | Attachment() if role not in ("user", "tool"):
            return Text("")
        case Attachment(url=url) if not url.startswith("data:"):
            return replace(part, url="data:,")
    return part


def replay(reply: Reply) -> list[Event]:
    """A whole reply as the events of a stream. Events carry no signatures or opaque content."""
    events: list[Event] = [Started(reply.id, reply.model)]
    calls = 0
    for part in reply.parts:
        match part:
            case Text(text) if text:
                events.append(TextDelta(text))
            case Reasoning(text) if text:
                events.append(ReasoningDelta(text))
            case ToolCall(call_id, name, arguments):
                events.append(CallStarted(calls, call_id, name))
                events.append(ArgumentsDelta(calls, arguments or "{}"))
                calls += 1
            case Opaque(kind):
                events.append(OpaqueDelta(kind))
    if reply.usage is not None:
        events.append(UsageReported(reply.usage))
    if reply.stop_reason is not None:
        events.append(Finished(reply.stop_reason))
    return [*events, Ended()]
