"""Write an Anthropic Messages request."""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import unquote

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
    leading_system,
)
from cabida.wire import encoders
from cabida.wire.body_edits import Positions
from cabida.wire.fields import present

_NAME = "Messages"
_MODES = {"auto": "auto", "none": "none", "required": "any", "named": "tool"}
_EFFORTS: dict[str | None, str | None] = {"none": None, "minimal": "low"}


def encode(conversation: Conversation) -> tuple[Json, Positions]:
    prompts = conversation.messages[: leading_system(conversation)]
    wanted, effort = conversation.output_format, conversation.reasoning_effort
    if wanted is not None and wanted.schema is None:
        raise encoders.cannot_carry(_NAME, "JSON output without a schema")
    config = present(
        format=None if wanted is None else {"type": "json_schema", "schema": wanted.schema},
        effort=_EFFORTS.get(effort, effort),
    )
    choice, temperature = conversation.tool_choice, conversation.temperature
    entries, behind = _messages(conversation)
    body = present(
        model=conversation.model,
        max_tokens=conversation.output_cap,
        system=encoders.system_text(_NAME, prompts) or None,
        messages=entries,
        tools=[encode_tool(tool) for tool in conversation.tools] or None,
        tool_choice=_tool_choice(choice) if choice and conversation.tools else None,
        output_config=config or None,
        # Anthropic's scale ends at 1, and its recent models refuse both settings at once.
        temperature=None if temperature is None else min(temperature, 1),
        top_p=conversation.top_p if temperature is None else None,
        stop_sequences=list(conversation.stop) or None,
        stream=conversation.stream or None,
    )
    return body, behind


def _messages(conversation: Conversation) -> tuple[list[Json], Positions]:
    out: list[Json] = []
    behind: list[list[int]] = []
    lead = leading_system(conversation)
    for index, message in enumerate(conversation.messages[lead:], lead):
        parts = message.parts
        if message.role in ("system", "developer"):
            text = encoders.system_text(_NAME, [message])
            parts = (Text(text and encoders.as_remark(text)),)
        if not (blocks := _blocks(parts)):
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if out and out[-1]["role"] == role:
            out[-1]["content"] += blocks
            behind[-1].append(index)
        else:
            out.append({"role": role, "content": blocks})
            behind.append([index])
    if not out:
        raise encoders.cannot_carry(_NAME, "a conversation with no user message")
    if out[-1]["role"] == "assistant":
        raise encoders.cannot_carry(_NAME, "a final assistant turn, which it would take as prefill")
    for turn in out:
        turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    return out, behind


def _blocks(parts: Iterable[Part]) -> list[Json]:
    """Anthropic refuses blank text, and reasoning that it did not sign."""
    return [
        _block(part)
        for part in parts
        if not isinstance(part, Reasoning)
        and not (isinstance(part, Text) and not part.text.strip())
    ]


def _block(part: Part) -> Json:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Image(url):
            return {"type": "image", "source": _source(url)}
        case Attachment("file", url, filename):
            return present(type="document", source=_source(url), title=filename)
        case ToolCall(call_id, name):
            arguments = encoders.call_input(part)
            if arguments is None:
                raise encoders.cannot_carry(_NAME, "tool arguments that are not a JSON object")
            return {"type": "tool_use", "id": _call_id(call_id), "name": name, "input": arguments}
        case ToolResult(call_id, parts, is_error):
            return present(
                type="tool_result",
                tool_use_id=_call_id(call_id),
                content=_blocks(parts) or None,
                is_error=is_error or None,
            )
    raise encoders.foreign(_NAME, part)


def _call_id(call_id: str) -> str:
    """Anthropic allows fewer characters in an id than other providers use."""
    return re.sub(r"[^a-zA-Z0-9_-]", lambda match: f"_{ord(match[0]):x}_", call_id) or "call"


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    head, _, data = url[5:].partition(",")
    if not head.endswith(";base64"):
        raise encoders.cannot_carry(_NAME, "a data URL that is not base64")
    media_type = head.partition(";")[0].lower().replace("image/jpg", "image/jpeg")
    return {"type": "base64", "media_type": media_type, "data": unquote(data)}


def encode_tool(tool: Tool) -> Json:
    return present(
        name=tool.name,
        description=tool.description,
        input_schema={"type": "object", **encoders.parameters(tool)},
        strict=tool.strict or None,
    )


def _tool_choice(choice: ToolChoice) -> Json:
    serial = choice.parallel is False and choice.mode != "none"
    return present(
        type=_MODES[choice.mode], name=choice.name, disable_parallel_tool_use=serial or None
    )
