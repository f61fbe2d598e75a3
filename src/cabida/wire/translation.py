"""Carry a request into another protocol, and say what that changes."""

from collections.abc import Iterator

from msgspec.structs import replace

from cabida.core.change import Change, list_names
from cabida.core.conversation import (
    Api,
    Attachment,
    Conversation,
    Image,
    Json,
    Message,
    Native,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    ToolResult,
    leading_system,
)
from cabida.core.errors import Untranslatable
from cabida.wire.body_edits import CACHE_MARKS, find_marker
from cabida.wire.codecs import CODECS, list_entries, parse_request
from cabida.wire.derivation import apply_edit, derive_translated
from cabida.wire.encoders import MOVED_SYSTEM
from cabida.wire.responses.encoder import plain_reasoning
from cabida.wire.tools import unloaded_tools

MAX_NAMED_SETTINGS = 16
_SETTINGS = {"temperature": "temperature", "top_p": "top_p", "reasoning_effort": "effort"}
_TOOL_FIELDS = {"type", "name", "description", "strict", "input_schema", "parameters", "function"}
_TOOL_FIELDS |= {"defer_loading", "tools", "format", *CACHE_MARKS}
_UNSET: tuple[object, ...] = (None, "", [], {})


def translate(
    request: Request, api: Api, *, takes_late_system: bool = False, wants_reasoning: bool = False
) -> Request:
    """The request is read back from its new form, so that what is counted is what is sent."""
    if request.api == api:
        return request
    asked = request.conversation
    if asked.pins:
        raise Untranslatable(
            f"This {request.api.title()} request cannot be translated to {api.title()}, "
            f"because it uses {', '.join(asked.pins[:8])}."
        )
    changes = []
    if flattened := sorted({tool.form for tool in asked.tools} & {"namespace", "custom"}):
        changes.append(Change("tools", f"sent the {' and '.join(flattened)} tools as functions"))
    if deferred := [tool.name for tool in unloaded_tools(asked)]:
        changes.append(Change("tools", f"left out the deferred {list_names('tool', deferred)}"))
        asked = replace(asked, tools=tuple(t for t in asked.tools if t.name not in deferred))
    if asked.signed:
        changes.append(Change("reasoning", "left out signed reasoning"))
    if asked.signed or request.api == "messages":
        asked = _make_portable(asked)
    if wants_reasoning and api == "responses":
        asked = _carry_reasoning(asked)
    body, behind = CODECS[api].encode(asked)
    translated = derive_translated(request, api, body, changes, behind)
    losses = _find_losses(request, asked, translated.conversation)
    translated = replace(translated, changes=(*translated.changes, *losses))
    return translated if takes_late_system else move_system_first(translated)


def move_system_first(request: Request) -> Request:
    """For a model that takes system messages only at the front. It may be so already."""
    return apply_edit(request, CODECS[request.api].move_system_first(request.body))


def _make_portable(conversation: Conversation) -> Conversation:
    """Leave out signed reasoning, and put the loading of a deferred tool into words."""

    def reword(part: Part) -> Part:
        if isinstance(part, ToolResult) and Opaque in map(type, part.parts):
            return replace(part, parts=tuple(map(reword, part.parts)))
        if isinstance(part, Opaque) and part.loads_tool:
            return Text(f"The tool {part.loads_tool} is now available.")
        return part

    def is_signed(part: Part) -> bool:
        return isinstance(part, Reasoning) and part.signature is not None

    messages = (
        replace(message, parts=tuple(reword(p) for p in message.parts if not is_signed(p)))
        for message in conversation.messages
    )
    return replace(conversation, messages=tuple(messages))


def _carry_reasoning(conversation: Conversation) -> Conversation:
    """Give reasoning the form of a Responses item, without which it is left out."""

    def carry(part: Part) -> Part:
        if not isinstance(part, Reasoning):
            return part
        return replace(part, native=Native("responses", plain_reasoning(part.text)))

    messages = (replace(m, parts=tuple(map(carry, m.parts))) for m in conversation.messages)
    return replace(conversation, messages=tuple(messages))


def _find_losses(request: Request, asked: Conversation, sent: Conversation) -> Iterator[Change]:
    """Compare what was asked with what is sent, so that no list of known losses can fall behind."""
    dropped = list(_unread_fields(request, asked))
    for name, label in _SETTINGS.items():
        before, after = getattr(asked, name), getattr(sent, name)
        if after is None and before is not None:
            dropped.append(label)
        elif after != before:
            yield Change("settings", f"set the {label} to {after}")
    lost = _find_features(asked) - _find_features(sent)
    if dropped := [*dropped, *sorted(lost - {"reasoning", "late system"})]:
        yield Change(
            "settings", f"left out the {list_names('setting', dropped, MAX_NAMED_SETTINGS)}"
        )
    if request.api == "messages" and asked.output_format and asked.output_format.schema:
        # Messages always enforces a schema, and the others only one that is of their strict kind.
        yield Change("loosened_output", "sent the schema as one that is not strict")
    if "reasoning" in lost:
        yield Change("reasoning", "left out earlier reasoning")
    if "late system" in lost:
        yield MOVED_SYSTEM


def _unread_fields(request: Request, asked: Conversation) -> Iterator[str]:
    """Name what the body sets and the neutral form has no place for."""
    body, read = request.body, CODECS[request.api].translated_fields
    for key in _set_keys(body):
        if key == "thinking" and asked.reasoning_budget and not asked.reasoning_effort:
            continue  # It becomes an effort.
        if key not in read:
            yield key
        elif read[key]:
            yield from (
                f"{key}.{inner}" for inner in _set_keys(body[key]) if inner not in read[key]
            )
    tools = body.get("tools") or []
    yield from {f"tools.{key}": 0 for t in tools for key in _set_keys(t) if key not in _TOOL_FIELDS}
    marked = map(find_marker, (body.get("system"), tools, list_entries(request)))
    yield from (key for key in next(filter(None, marked), ()) if key not in body)


def _set_keys(node: Json) -> list[str]:
    return [key for key, value in node.items() if value is not False and value not in _UNSET]


def _find_features(conversation: Conversation) -> set[str]:
    """Name what a conversation has of the things that only some protocols can carry."""
    found = set()
    lead = leading_system(conversation)
    for index, message in enumerate(conversation.messages):
        if message.name and message.role != "tool":
            found.add("messages.name")
        if index > lead and message.role in ("system", "developer"):
            found.add("late system")
        for part in message.content:
            if type(part) is Reasoning and part.text:
                found.add("reasoning")
            elif type(part) is Image and part.detail not in (None, "auto"):
                found.add("image detail")
    if conversation.output_format and conversation.output_format.description:
        found.add("schema description")
    return found


def is_chat(request: Request) -> bool:
    """Is it in the one form that chat templates read?"""
    return request.api == "chat"


def approximate_chat(request: Request) -> Request:
    """The nearest Chat request, for counting only: what Chat cannot carry becomes text."""
    if is_chat(request):
        return request
    original = request.conversation
    messages = tuple(
        replace(turn, parts=tuple(_approximate_part(part, turn.role) for part in turn.parts))
        for turn in original.messages
    )
    plain = replace(original, messages=messages or (Message("user", ()),))
    chat = parse_request("chat", CODECS["chat"].encode(plain)[0])
    conversation = replace(
        chat.conversation,
        held_history=original.held_history,
        previous_response_id=original.previous_response_id,
    )
    return replace(chat, conversation=conversation)


def _approximate_part(part: Part, role: str) -> Part:
    match part:
        case Opaque(json=json):
            return Text(json)
        case ToolResult():
            return replace(part, parts=tuple(_approximate_part(p, role) for p in part.parts))
        case Image() | Attachment() if role not in ("user", "tool"):
            return Text("")
        case Attachment(url=url) if not url.startswith("data:"):
            return replace(part, url="data:,")
    return part
