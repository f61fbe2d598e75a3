"""Read an Anthropic Messages request."""

from __future__ import annotations

from typing import Literal

from msgspec.structs import replace

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from cabida.core.errors import InvalidRequest
from cabida.jsonio import dumps
from cabida.wire import parsers
from cabida.wire.fields import (
    number,
    objects,
    optional,
    positive,
    required,
    section,
    string,
    strings,
    wrong,
)
from cabida.wire.parsers import Media, Pins
from cabida.wire.signatures import split_id

_PINNING_FIELDS = {"mcp_servers": "MCP servers", "container": "a container", "thread": "a thread"}
TRANSLATED_FIELDS = {
    **dict.fromkeys(("model", "messages", "system", "tools", "tool_choice", "output_format"), ()),
    **dict.fromkeys(("max_tokens", "stream", "temperature", "top_p", "stop_sequences"), ()),
    "output_config": ("format", "effort"),
}
_MODES: dict[str, Literal["auto", "none", "required", "named"]] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "named",
}


def parse(body: Json) -> Conversation:
    pins: Pins = []
    messages: list[Message] = []
    if body.get("system") not in (None, "", []):
        messages.append(Message("system", parsers.content(body, "system", "", pins, _media)))
    if not required(body, "messages", list):
        raise InvalidRequest("`messages` is empty; it must hold at least one message.")
    for index, (item, at) in enumerate(objects(body, "messages")):
        messages += _turn(item, at, (index,), pins)
    if messages[-1].role == "assistant":
        pins.append("assistant prefill")
    if warming := type(body.get("max_tokens")) is int and body["max_tokens"] == 0:
        pins.append("max_tokens: 0, to warm the cache")
    continued = optional(section(body, "thread"), "previous_message_id", str, "thread")
    config = section(body, "output_config")
    if wanted := section(config, "format", "output_config"):
        output_format = parsers.output_format(wanted, "output_config.format", pins)
    else:
        output_format = parsers.output_format(section(body, "output_format"), "output_format", pins)
    return Conversation(
        model=optional(body, "model", str),
        messages=tuple(messages),
        tools=tuple(
            parsers.flat_tool(tool, at, pins, "custom", "input_schema")
            for tool, at in objects(body, "tools")
        ),
        tool_choice=_tool_choice(section(body, "tool_choice")),
        output_format=output_format,
        output_cap=0 if warming else positive(body, "max_tokens"),
        previous_response_id=continued,
        held_history=continued is not None,
        stream=bool(optional(body, "stream", bool)),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        stop=strings(body, "stop_sequences"),
        reasoning_effort=optional(config, "effort", str, "output_config"),
        reasoning_budget=optional(section(body, "thinking"), "budget_tokens", int, "thinking"),
        pins=parsers.all_pins(body, _PINNING_FIELDS, pins),
        signed=parsers.is_signed(pins),
    )


def _turn(item: Json, at: str, sources: tuple[int], pins: Pins) -> list[Message]:
    role = item.get("role")
    if role not in ("user", "assistant", "system"):
        raise wrong(f"{at}.role", "user or assistant", role)
    if item.get("content") is None:
        raise wrong(f"{at}.content", "a string or a list of blocks", None)
    if role != "user":
        reader = assistant_block if role == "assistant" else _media
        return [Message(role, parsers.content(item, "content", at, pins, reader), None, sources)]
    parts = parsers.content(item, "content", at, pins, _user_block)
    turn = [Message("tool", (part,), None, sources) for part in parts if type(part) is ToolResult]
    if turn:
        parts = tuple(part for part in parts if type(part) is not ToolResult)
    if parts or not turn:
        turn.append(Message("user", parts, None, sources))
    return turn


def _user_block(block: Json, at: str, pins: Pins) -> Part:
    if block.get("type") != "tool_result":
        return _media(block, at, pins)
    return ToolResult(
        split_id(required(block, "tool_use_id", str, at))[0],
        parsers.content(block, "content", at, pins, _media),
        bool(optional(block, "is_error", bool, at)),
    )


def assistant_block(block: Json, at: str, pins: Pins) -> Part:
    kind = block.get("type")
    if kind == "tool_use":
        arguments = block.get("input")
        call_id, signed = split_id(required(block, "id", str, at))
        return ToolCall(
            call_id,
            required(block, "name", str, at),
            "{}" if arguments is None else dumps(arguments).decode(),
            signed,
        )
    if kind in ("thinking", "redacted_thinking"):
        # Reasoning that came through us, or from a local engine, has an empty signature.
        signature = string(block, "signature" if kind == "thinking" else "data", at)
        if signature:
            pins.append(parsers.SIGNED_REASONING)
        return Reasoning(string(block, "thinking", at), signature or None)
    return _media(block, at, pins)


def _media(block: Json, at: str, pins: Pins) -> Media:
    kind = required(block, "type", str, at)
    if kind == "text":
        return Text(required(block, "text", str, at))
    match block:
        case {"type": "tool_reference", "tool_name": str(name)} | {
            "type": "tool_addition",
            "tool": {"type": "tool_reference", "name": str(name)},
        }:
            return replace(parsers.opaque(block, kind, []), loads_tool=name)
    if kind not in ("image", "document"):
        return parsers.opaque(block, kind, pins)
    source, inner = required(block, "source", dict, at), f"{at}.source"
    if section(block, "citations", at).get("enabled"):
        pins.append("citations")
    match source.get("type"):
        case "base64":
            media_type = required(source, "media_type", str, inner)
            url = f"data:{media_type};base64,{required(source, 'data', str, inner)}"
        case "url":
            url = required(source, "url", str, inner)
        case "file":
            pins.append(parsers.FILE_ID)
            url = ""
        case "text":
            heading = (string(block, "title", at), string(block, "context", at))
            return Text("\n\n".join([*filter(None, heading), required(source, "data", str, inner)]))
        case _:
            return parsers.opaque(block, kind, pins)
    if kind == "image":
        return Image(url)
    return Attachment("file", url, optional(block, "title", str, at))


def _tool_choice(choice: Json) -> ToolChoice | None:
    if not choice:
        return None
    kind = string(choice, "type", "tool_choice")
    if kind not in _MODES:
        raise wrong("tool_choice.type", "auto, any, tool or none", choice.get("type"))
    serial = optional(choice, "disable_parallel_tool_use", bool, "tool_choice")
    name = required(choice, "name", str, "tool_choice") if kind == "tool" else None
    return ToolChoice(_MODES[kind], name, None if serial is None else not serial)


def read_end_user(body: Json) -> object:
    metadata = body.get("metadata")
    return metadata.get("user_id") if isinstance(metadata, dict) else None
