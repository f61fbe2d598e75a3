"""Write a Chat Completions request, in the plainest form that compatible servers share."""

from __future__ import annotations

from collections.abc import Iterator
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
    joined_text,
)
from cabida.wire import encoders
from cabida.wire.body_edits import Positions
from cabida.wire.fields import present
from cabida.wire.signatures import with_signature

_NAME = "Chat"


def encode(conversation: Conversation) -> tuple[Json, Positions]:
    choice, wanted = conversation.tool_choice, conversation.output_format
    named = {"type": "function", "function": {"name": choice and choice.name}}
    entries = list(_messages(conversation))
    body = encoders.openai_settings(conversation, named) | present(
        messages=[entry for entry, _ in entries],
        tools=[encode_tool(tool) for tool in conversation.tools] or None,
        response_format=None if wanted is None else response_format(wanted),
        max_tokens=conversation.output_cap,
        stop=list(conversation.stop) or None,
        reasoning_effort=encoders.openai_effort(conversation),
    )
    return body, [indices for _, indices in entries]


def response_format(wanted: OutputFormat) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": encoders.openai_schema(wanted)}


def tool_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments or "{}"}
    return with_signature({"id": call.id, "type": "function", "function": function}, call.signature)


def attachment_label(call_id: str) -> str:
    return f"Attached to the result of {call_id}:"


def _messages(conversation: Conversation) -> Iterator[tuple[Json, list[int]]]:
    """Give each entry, with the indices of the messages in it."""
    messages = conversation.messages
    roles = [message.role.replace("developer", "system") for message in messages]
    for role, run in groupby(range(len(messages)), roles.__getitem__):
        indices = list(run)
        if role == "system":  # many templates take only one, and know no `developer`
            text = encoders.system_text(_NAME, [messages[index] for index in indices])
            yield {"role": role, "content": text}, indices
        elif role == "tool":
            yield from _results({index: messages[index].parts[0] for index in indices})
        elif role == "assistant":
            yield _assistant([part for index in indices for part in messages[index].parts]), indices
        else:
            yield from ((_user(messages[index].parts), [index]) for index in indices)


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


def _results(results: dict[int, Part]) -> Iterator[tuple[Json, list[int]]]:
    """A tool message holds only text, so media follows the results in a user message."""
    media: list[Part] = []
    with_media = []
    for index, result in results.items():
        assert isinstance(result, ToolResult)
        text = joined_text(encoders.result_parts(result))
        if attached := [part for part in result.parts if not isinstance(part, Text)]:
            media += [Text(attachment_label(result.call_id)), *attached]
            with_media.append(index)
            text = text or "See the attachment below."
        yield {"role": "tool", "tool_call_id": result.call_id, "content": text}, [index]
    if media:
        yield _user(tuple(media)), with_media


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


def encode_tool(tool: Tool) -> Json:
    function = present(
        name=tool.name,
        description=tool.description,
        parameters=encoders.parameters(tool),
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}
