"""Carry a request into another protocol, and say what that changes."""

from msgspec.structs import replace

from cabida.core.conversation import (
    Api,
    Attachment,
    Conversation,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    ToolResult,
    leading_system,
)
from cabida.core.errors import Untranslatable
from cabida.wire.chat.edits import system_first
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.encoders import listed
from cabida.wire.offering import referenced, unloaded

MOVED_SYSTEM = "moved system text to where the model takes it"


def translate(request: Request, api: Api) -> Request:
    return carried(request, api)[0]


def carried(
    request: Request, api: Api, *, takes_late_system: bool = False
) -> tuple[Request, tuple[str, ...]]:
    """The request is read back from its new form, so that what is counted is what is sent."""
    if request.api == api:
        return request, ()
    said, changes = request.conversation, []
    if said.pins:
        raise Untranslatable(
            f"This {request.api.title()} request cannot be translated to {api.title()}, "
            f"because it uses {', '.join(said.pins[:8])}."
        )
    if flattened := sorted({tool.form for tool in said.tools} & {"namespace", "custom"}):
        changes.append(f"sent the {' and '.join(flattened)} tools as functions")
    if deferred := [tool.name for tool in unloaded(said)]:
        changes.append(f"left out the deferred {listed('tool', deferred)}")
        said = replace(said, tools=tuple(tool for tool in said.tools if tool.name not in deferred))
    if said.signed:
        changes.append("left out signed reasoning")
    body = CODECS[api].encode(_portable(said) if said.signed or request.api == "messages" else said)
    for name, asked in (("temperature", said.temperature), ("top_p", said.top_p)):
        if (sent := body.get(name)) != asked:
            changes.append(
                f"left out the setting {name}" if sent is None else f"set the {name} to {sent}"
            )
    later = said.messages[leading_system(said) :]
    if any(each.role in ("system", "developer") for each in later):
        if api == "chat" and not takes_late_system:
            body = system_first(body) or body
        if api == "messages" or (api == "chat" and not takes_late_system):
            changes.append(MOVED_SYSTEM)
    return parse_request(api, body), tuple(changes)


def with_system_first(request: Request) -> Request | None:
    """For a model that has refused a Chat request's system messages. None if nothing would move."""
    body = system_first(request.body) if request.api == "chat" else None
    return parse_request("chat", body) if body else None


def _portable(conversation: Conversation) -> Conversation:
    def plain(part: Part) -> Part:
        if isinstance(part, ToolResult) and any(map(referenced, part.parts)):
            return replace(part, parts=tuple(map(plain, part.parts)))
        return Text(f"The tool {name} is now available.") if (name := referenced(part)) else part

    messages = (
        replace(each, parts=tuple(plain(part) for part in each.parts if not _is_signed(part)))
        for each in conversation.messages
    )
    return replace(conversation, messages=tuple(messages))


def _is_signed(part: Part) -> bool:
    return isinstance(part, Reasoning) and part.signature is not None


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
