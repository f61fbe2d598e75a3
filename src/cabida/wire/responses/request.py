"""Read an OpenAI Responses request."""

from __future__ import annotations

from cabida.core.conversation import (
    Conversation,
    Image,
    Json,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolResult,
)
from cabida.core.errors import InvalidRequest
from cabida.wire import parsers
from cabida.wire.fields import number, objects, optional, positive, required, section, string, wrong
from cabida.wire.parsers import Media, Pins
from cabida.wire.responses.tools import read_call, read_tools
from cabida.wire.signatures import split_id

OWN_ID = "_cabida_"
"""Marks the id of an item that we wrote, which no provider holds."""

CALLS = ("function_call", "custom_tool_call")
RESULTS = ("function_call_output", "custom_tool_call_output")
_HELD_FIELDS = {
    "previous_response_id": "previous_response_id",
    "conversation": "a stored conversation",
    "prompt": "a stored prompt",
}
_PINNING_FIELDS = {**_HELD_FIELDS, "background": "background mode", "top_logprobs": "logprobs"}
_REFERENCE = "an item reference"
TRANSLATED_FIELDS = {
    **dict.fromkeys(("model", "input", "instructions", "tools", "tool_choice", "stream"), ()),
    **dict.fromkeys(("parallel_tool_calls", "max_output_tokens", "temperature", "top_p"), ()),
    "text": ("format",),
    "reasoning": ("effort",),
}


def parse(body: Json) -> Conversation:
    pins: Pins = []
    messages: list[Message] = []
    if instructions := string(body, "instructions"):
        messages.append(Message("system", (Text(instructions),)))
    held = any(body.get(key) for key in _HELD_FIELDS)
    given = body.get("input")
    if isinstance(given, str):
        messages.append(Message("user", (Text(given),), None, (0,)))
    elif isinstance(given, list) or (given is None and held):
        messages += _messages(body, pins)
    else:
        raise wrong("input", "a string or a list of items", given)
    if not messages and not held:
        raise InvalidRequest("`input` is empty; it must hold at least one item.")
    if "message.output_text.logprobs" in (optional(body, "include", list) or ()):
        pins.append("logprobs")
    wanted = section(section(body, "text"), "format", "text")
    return Conversation(
        model=optional(body, "model", str),
        messages=tuple(messages),
        list_key="input",
        system_key="instructions",
        cap_key="max_output_tokens",
        tools=read_tools(body, pins),
        tool_choice=parsers.openai_tool_choice(body, "tool_choice", pins),
        output_format=parsers.output_format(wanted, "text.format", pins),
        output_cap=positive(body, "max_output_tokens"),
        stream=bool(optional(body, "stream", bool)),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        reasoning_effort=optional(section(body, "reasoning"), "effort", str, "reasoning"),
        previous_response_id=optional(body, "previous_response_id", str),
        held_history=held or _REFERENCE in pins or parsers.STORED_REASONING in pins,
        pins=parsers.all_pins(body, _PINNING_FIELDS, pins),
        signed=parsers.is_signed(pins),
    )


def _messages(body: Json, pins: Pins) -> list[Message]:
    """Gather the reasoning, text and calls of one assistant turn into one message."""
    turns: list[tuple[Role, list[Part], list[int]]] = []
    spoken = called = False
    for index, (item, at) in enumerate(objects(body, "input")):
        role, parts = read_item(item, at, pins)
        speaks = "role" in item
        continues = bool(turns) and role == turns[-1][0] == "assistant"
        if not continues or (speaks and spoken and not called):
            turns.append((role, [], []))
            spoken = called = False
        turns[-1][1].extend(parts)
        turns[-1][2].append(index)
        spoken = spoken or speaks
        called = called or item.get("type") in CALLS
    return [Message(role, tuple(parts), None, tuple(sources)) for role, parts, sources in turns]


def read_item(item: Json, at: str, pins: Pins) -> tuple[Role, tuple[Part, ...]]:
    kind = string(item, "type", at) or ("item_reference" if item.keys() == {"id"} else "message")
    if kind == "message":
        role = item.get("role")
        if role not in ("user", "assistant", "system", "developer"):
            raise wrong(f"{at}.role", "system, developer, user or assistant", role)
        if item.get("content") is None and role != "assistant":
            raise wrong(f"{at}.content", "a string or a list of blocks", None)
        return role, parsers.content(item, "content", at, pins, _block)
    if kind in CALLS:
        return "assistant", (read_call(item, at),)
    if kind in RESULTS:
        output = parsers.content(item, "output", at, pins, _block)
        return "tool", (ToolResult(split_id(required(item, "call_id", str, at))[0], output),)
    if kind == "reasoning":
        return "assistant", (_reasoning(item, at, pins),)
    if kind == "item_reference":
        pins.append(_REFERENCE)
        return "assistant", (parsers.opaque(item, kind, []),)
    unknown = parsers.opaque(item, kind, pins)
    if kind.endswith("_output"):
        return "tool", (ToolResult(string(item, "call_id", at), (unknown,)),)
    return "assistant", (unknown,)


def _reasoning(item: Json, at: str, pins: Pins) -> Reasoning:
    full, summary = (
        "\n\n".join(string(block, "text", path) for block, path in objects(item, key, at))
        for key in ("content", "summary")
    )
    signature, item_id = string(item, "encrypted_content", at), string(item, "id", at)
    if signature:
        pins.append(parsers.SIGNED_REASONING)
    elif item_id and not full and OWN_ID not in item_id:
        pins.append(parsers.STORED_REASONING)
    return Reasoning(full or summary, signature or None)


def _block(block: Json, at: str, pins: Pins) -> Media:
    kind = required(block, "type", str, at)
    if kind in ("input_text", "output_text", "text"):
        return Text(required(block, "text", str, at))
    if kind == "refusal":
        return Text(required(block, "refusal", str, at))
    if kind == "input_image":
        url = string(block, "image_url", at)
        if not url:
            pins.append(parsers.FILE_ID)
        return Image(url, optional(block, "detail", str, at))
    if kind == "input_file":
        return parsers.openai_file(block, at, pins)
    return parsers.opaque(block, kind, pins)
