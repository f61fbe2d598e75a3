"""Write an OpenAI Responses request."""

from __future__ import annotations

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    Message,
    Native,
    OutputFormat,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    joined_text,
    leading_system,
)
from cabida.wire import encoders
from cabida.wire.body_edits import Positions
from cabida.wire.fields import present
from cabida.wire.responses.tools import call_item

_NAME = "Responses"


def encode(conversation: Conversation) -> tuple[Json, Positions]:
    if conversation.stop:
        raise encoders.cannot_carry(_NAME, "stop sequences")
    # The input may not be empty, so a lone system prompt stays in it.
    lead = min(leading_system(conversation), len(conversation.messages) - 1)
    choice, wanted = conversation.tool_choice, conversation.output_format
    effort = conversation.reasoning_effort or encoders.openai_effort(conversation)
    turns = enumerate(conversation.messages[lead:], lead)
    items = [(item, (index,)) for index, turn in turns for item in _items(turn)]
    if not items:
        raise encoders.cannot_carry(_NAME, "a conversation with no content")
    named = {"type": "function", "name": choice and choice.name}
    body = encoders.openai_settings(conversation, named) | present(
        instructions=encoders.system_text(_NAME, conversation.messages[:lead]) or None,
        input=[item for item, _ in items],
        tools=[encode_tool(tool) for tool in conversation.tools] or None,
        text=None if wanted is None else {"format": text_format(wanted)},
        max_output_tokens=conversation.output_cap,
        reasoning=None if effort is None else {"effort": effort},
        store=False,  # the other protocols keep nothing by default
    )
    return body, [indices for _, indices in items]


def text_format(wanted: OutputFormat) -> Json:
    if wanted.schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "strict": False, **encoders.openai_schema(wanted)}


def assistant_message(text: str) -> Json:
    return {"type": "message", "role": "assistant", "content": [output_text(text)]}


def plain_reasoning(text: str) -> Json:
    content = [{"type": "reasoning_text", "text": text}]
    return {"type": "reasoning", "summary": [], "content": content}


def output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _items(message: Message) -> list[Json]:
    if message.role not in ("assistant", "tool"):
        return [{"role": message.role, "content": _content(message.parts)}]
    items = []
    for part in message.parts:
        match part:
            case Reasoning(native=Native("responses", item)):
                items.append(item)
            case Reasoning() | Text(""):
                pass  # OpenAI takes back only the reasoning that it issued
            case Text(text):
                items.append(assistant_message(text))
            case ToolCall():
                items.append(call_item(part))
            case ToolResult(call_id):
                output = _content(encoders.result_parts(part))
                items.append({"type": "function_call_output", "call_id": call_id, "output": output})
            case _:
                raise encoders.foreign(_NAME, part)
    return items


def _content(parts: tuple[Part, ...]) -> str | list[Json]:
    if encoders.only_text(parts):
        return joined_text(parts)
    return [_block(part) for part in parts]


def _block(part: Part) -> Json:
    match part:
        case Text(text):
            return {"type": "input_text", "text": text}
        case Image(url, detail):
            return {"type": "input_image", "image_url": url, "detail": detail or "auto"}
        case Attachment("file", url, filename) if url.startswith("data:"):
            return {"type": "input_file", "file_data": url, "filename": filename or "file.pdf"}
        case Attachment("file", url):
            return {"type": "input_file", "file_url": url}
    raise encoders.foreign(_NAME, part)


def encode_tool(tool: Tool) -> Json:
    return present(
        type="function",
        name=tool.name,
        description=tool.description,
        parameters=encoders.parameters(tool),
        strict=bool(tool.strict),  # Responses alone is strict by default
    )
