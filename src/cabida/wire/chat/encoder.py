"""Write a Chat Completions request, in the plainest form that compatible servers share."""

from __future__ import annotations

from itertools import groupby

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    OutputFormat,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from cabida.wire import encoders
from cabida.wire.encoders import joined_text
from cabida.wire.fields import present
from cabida.wire.signatures import with_signature

_NAME = "Chat"


def encode(conversation: Conversation) -> Json:
    choice, wanted = conversation.tool_choice, conversation.output_format
    named = {"type": "function", "function": {"name": choice and choice.name}}
    return encoders.openai_settings(conversation, named) | present(
        messages=_messages(conversation),
        tools=[_tool(tool) for tool in conversation.tools] or None,
        response_format=None if wanted is None else response_format(wanted),
        max_tokens=conversation.output_cap,
        stop=list(conversation.stop) or None,
        reasoning_effort=encoders.openai_effort(conversation),
    )


def response_format(wanted: OutputFormat) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": encoders.openai_schema(wanted)}


def tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    return with_signature({"id": call.id, "type": "function", "function": function}, call.signature)


def _messages(conversation: Conversation) -> list[Json]:
    out: list[Json] = []
    roles = groupby(conversation.messages, lambda turn: turn.role.replace("developer", "system"))
    for role, run in roles:
        if role == "system":  # many templates take only one, and know no `developer`
            out.append({"role": role, "content": encoders.system_text(_NAME, run)})
        elif role == "tool":
            out += _results([part for turn in run for part in turn.parts])
        elif role == "assistant":
            out.append(_assistant([part for turn in run for part in turn.parts]))
        else:
            out += [_user(turn.parts) for turn in run]
    return out


def _assistant(parts: list[Part]) -> Json:
    """Join neighbouring turns, since results must directly follow the calls that they answer."""
    for part in parts:
        if not isinstance(part, Text | Reasoning | ToolCall):
            raise encoders.foreign(_NAME, part)
    calls = [tool_call(part) for part in parts if isinstance(part, ToolCall)]
    thought = "\n\n".join(part.text for part in parts if isinstance(part, Reasoning))
    message = {"role": "assistant", "content": joined_text(parts) or (None if calls else "")}
    return message | present(reasoning_content=thought or None, tool_calls=calls or None)


def _user(parts: tuple[Part, ...]) -> Json:
    if encoders.only_text(parts):
        return {"role": "user", "content": joined_text(parts)}
    return {"role": "user", "content": [_block(part) for part in parts]}


def _results(results: list[Part]) -> list[Json]:
    """A tool message holds only text, so media follows the results in a user message."""
    out: list[Json] = []
    media: list[Part] = []
    for result in results:
        assert isinstance(result, ToolResult)
        text = joined_text(encoders.result_parts(result))
        if attached := [part for part in result.parts if not isinstance(part, Text)]:
            media += [Text(f"Attached to the result of {result.call_id}:"), *attached]
            text = text or "See the attachment below."
        out.append({"role": "tool", "tool_call_id": result.call_id, "content": text})
    return [*out, _user(tuple(media))] if media else out


def _block(part: Part) -> Json:
    match part:
        case Text(text):
            return {"type": "text", "text": text}
        case Image(url, detail):
            detail = "high" if detail == "original" else detail
            return {"type": "image_url", "image_url": present(url=url, detail=detail)}
        case Attachment("file", url, filename) if url.startswith("data:"):
            return {"type": "file", "file": {"file_data": url, "filename": filename or "file.pdf"}}
        case Attachment("file"):
            raise encoders.cannot_carry(_NAME, "a file given by its address")
    raise encoders.foreign(_NAME, part)


def _tool(tool: Tool) -> Json:
    function = present(
        name=tool.name,
        description=tool.description,
        parameters=encoders.parameters(tool),
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}
