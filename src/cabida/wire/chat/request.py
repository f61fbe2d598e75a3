"""Read a Chat Completions request."""

from __future__ import annotations

from typing import Any

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    Message,
    Opaque,
    Part,
    Reasoning,
    Role,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from cabida.core.errors import InvalidRequest
from cabida.jsonio import dumps
from cabida.wire import parsers
from cabida.wire.fields import (
    filled_section,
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
from cabida.wire.signatures import resold_signature, signature_of

CAP_FIELDS = ("max_completion_tokens", "max_tokens")
_SPEAKERS: tuple[Role, ...] = ("user", "assistant", "system", "developer")
LEGACY_CALLING = "legacy function calling"
_PINNING_FIELDS = {
    "audio": "audio",
    "logprobs": "logprobs",
    "logit_bias": "logit_bias",
    "web_search_options": "web search",
    "functions": LEGACY_CALLING,
    "continue_final_message": "assistant prefill",
    "chat_template": "a chat template",
    "documents": "documents",
    **dict.fromkeys(
        ("grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex"),
        "an engine's own output constraint",
    ),
}
TRANSLATED_FIELDS: dict[str, tuple[str, ...]] = dict.fromkeys(
    (
        *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format"),
        *("stream", "stream_options", "temperature", "top_p", "stop", "reasoning_effort", "n"),
        *CAP_FIELDS,
    ),
    (),
)


def parse(body: Json) -> Conversation:
    pins: Pins = []
    messages = _messages(required(body, "messages", list), pins)
    tools = [_tool(tool, at, pins) for tool, at in objects(body, "tools")]
    tools += [parsers.function_tool(tool, at) for tool, at in objects(body, "functions")]
    choice_key = "tool_choice" if body.get("function_call") is None else "function_call"
    caps = [positive(body, key) for key in CAP_FIELDS]
    choices = positive(body, "n") or 1
    if choices > 1:
        pins.append("several choices (n)")
    section(body, "stream_options")
    return Conversation(
        model=optional(body, "model", str),
        messages=messages,
        cap_key=CAP_FIELDS[0] if caps[0] else CAP_FIELDS[1],
        tools=tuple(tools),
        tool_choice=parsers.openai_tool_choice(body, choice_key, pins),
        output_format=parsers.output_format(
            section(body, "response_format"), "response_format", pins
        ),
        output_cap=caps[0] or caps[1],
        choices=choices,
        stream=bool(optional(body, "stream", bool)),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        stop=strings(body, "stop"),
        reasoning_effort=optional(body, "reasoning_effort", str),
        pins=parsers.all_pins(body, _PINNING_FIELDS, pins),
        signed=parsers.is_signed(pins),
    )


def _messages(items: list[Any], pins: Pins) -> tuple[Message, ...]:
    if not items:
        raise InvalidRequest("`messages` is empty; it must hold at least one message.")
    messages = []
    legacy_call = ""
    for index, item in enumerate(items):
        if not isinstance(item, dict):
            raise wrong(f"messages[{index}]", "an object", item)
        role: Any = item.get("role")
        text = item.get("content")
        if type(text) is str and len(item) == 2 and role in _SPEAKERS:
            messages.append(Message(role, (Text(text),), None, (index,)))
            continue
        at = f"messages[{index}]"
        parts: tuple[Part, ...]
        if role == "assistant":
            # Legacy calls have no id, and their result is the next `function` message.
            if item.get("function_call"):
                legacy_call = f"call_{index}"
            parts = assistant_parts(item, at, pins, legacy_call)
        elif role in _SPEAKERS:
            parts = parsers.content(item, "content", at, pins, _block)
            if text is None:
                raise wrong(f"{at}.content", "a string or a list of blocks", None)
        elif role in ("tool", "function"):
            call_id = string(item, "tool_call_id", at) if role == "tool" else legacy_call
            role = "tool"
            parts = (ToolResult(call_id, parsers.content(item, "content", at, pins, _block)),)
        else:
            raise wrong(f"{at}.role", "system, developer, user, assistant or tool", role)
        messages.append(Message(role, parts, optional(item, "name", str, at), (index,)))
    return tuple(messages)


def assistant_parts(item: Json, at: str, pins: Pins, legacy_call: str) -> tuple[Part, ...]:
    parts: list[Part] = []
    thought, signature = reasoning_text(item), _signature(item)
    if signature:
        pins.append(parsers.SIGNED_REASONING)
    if thought or signature:
        parts.append(Reasoning(thought, signature))
    parts += parsers.content(item, "content", at, pins, _assistant_block)
    if refusal := string(item, "refusal", at):
        parts.append(Text(refusal))
    if audio := filled_section(item, "audio", at):
        parts.append(parsers.opaque(audio, "audio", pins))
    if item.get("prefix"):
        pins.append("assistant prefill")
    resold = resold_signature(item)
    for call, path in objects(item, "tool_calls", at):
        parts.append(_call(call, path, pins, signature_of(call) or resold))
        resold = None
    if function := filled_section(item, "function_call", at):
        pins.append(LEGACY_CALLING)
        parts.append(_function_call(legacy_call, function, f"{at}.function_call"))
    return tuple(parts)


def reasoning_text(message: Json) -> str:
    text = message.get("reasoning_content") or message.get("reasoning")
    if text and isinstance(text, str):
        return text
    details = message.get("reasoning_details")
    return "".join(map(_detail_text, details)) if isinstance(details, list) else ""


def _detail_text(detail: object) -> str:
    match detail:
        case {"text": str(text)} | {"summary": str(text)}:
            return text
    return ""


def _signature(message: Json) -> str | None:
    """Find signed state where OpenRouter and Gemini keep it."""
    holders = [message]
    for key in ("reasoning_details", "tool_calls"):
        if isinstance(listed := message.get(key), list):
            holders += [holder for holder in listed if isinstance(holder, dict)]
    found = []
    for holder in holders:
        match holder:
            case (
                {"signature": str(signature)}
                | {"type": "reasoning.encrypted", "data": str(signature)}
                | {"extra_content": {"google": {"thought_signature": str(signature)}}}
            ):
                found.append(signature)
    return "".join(found) or None


def _call(call: Json, at: str, pins: Pins, signature: str | None) -> ToolCall | Opaque:
    kind = string(call, "type", at) or "function"
    if kind != "function":
        return parsers.opaque(call, kind, pins)
    function = required(call, "function", dict, at)
    return _function_call(string(call, "id", at), function, f"{at}.function", signature)


def _function_call(call_id: str, function: Json, at: str, signature: str | None = None) -> ToolCall:
    name = required(function, "name", str, at)
    return ToolCall(call_id, name, arguments_text(function, at), signature)


def arguments_text(function: Json, at: str) -> str:
    """Read a call's arguments, which chat templates and some engines give as an object."""
    if isinstance(arguments := function.get("arguments"), dict):
        return dumps(arguments).decode()
    return string(function, "arguments", at)


def block_reasoning(block: Json, at: str) -> str:
    """Read one of Mistral's thinking blocks."""
    if isinstance(text := block.get("thinking"), str):
        return text
    return "".join(string(part, "text", path) for part, path in objects(block, "thinking", at))


def _assistant_block(block: Json, at: str, pins: Pins) -> Part:
    if block.get("type") == "thinking" and not block.get("signature"):
        return Reasoning(block_reasoning(block, at))
    return _block(block, at, pins)


def _block(block: Json, at: str, pins: Pins) -> Media:
    kind = required(block, "type", str, at)
    if kind in ("text", "refusal"):
        return Text(required(block, kind, str, at))
    inner = f"{at}.{kind}"
    if kind == "image_url":
        if isinstance(block.get(kind), str):
            return Image(block[kind])
        image = required(block, kind, dict, at)
        return Image(required(image, "url", str, inner), optional(image, "detail", str, inner))
    if kind == "input_audio":
        pins.append("audio")
        audio = required(block, kind, dict, at)
        encoding, data = string(audio, "format", inner), string(audio, "data", inner)
        return Attachment("audio", f"data:audio/{encoding};base64,{data}")
    if kind == "file":
        return parsers.openai_file(required(block, kind, dict, at), inner, pins)
    return parsers.opaque(block, kind, pins)


def _tool(tool: Json, at: str, pins: Pins) -> Tool:
    kind = string(tool, "type", at) or "function"
    if kind != "function":
        return parsers.native_tool(tool, kind, at, pins)
    return parsers.function_tool(required(tool, "function", dict, at), f"{at}.function")
