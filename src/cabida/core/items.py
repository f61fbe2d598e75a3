"""Name a request's messages and tools as its caller knows them."""

from __future__ import annotations

from cabida.core.conversation import Conversation, Request, ToolCall, ToolResult
from cabida.core.count import Count
from cabida.core.origins import message_path, tool_path
from cabida.core.verdict import Item

NAME_LENGTH = 80


def message_item(request: Request, index: int, tokens: int) -> Item:
    message, path = request.conversation.messages[index], message_path(request, index)
    if message.role == "tool":
        return Item(path, "tool result", result_name(request.conversation, index), tokens)
    return Item(path, f"{message.role} message", None, tokens)


def result_name(conversation: Conversation, index: int) -> str | None:
    """Name the tool that produced the result in this message."""
    message = conversation.messages[index]
    result = message.parts[0]
    for earlier in range(index - 1, -1, -1) if isinstance(result, ToolResult) else ():
        for part in conversation.messages[earlier].parts:
            if isinstance(part, ToolCall) and part.id == getattr(result, "call_id", None):
                return part.name[:NAME_LENGTH]
    return message.name and message.name[:NAME_LENGTH]


def largest_item(request: Request, count: Count) -> Item | None:
    message, tool = max(count.messages, default=0), max(count.tools, default=0)
    if tool > message:
        index = count.tools.index(tool)
        name = request.conversation.tools[index].name[:NAME_LENGTH]
        return Item(tool_path(request, index), "tool", name, tool)
    return message_item(request, count.messages.index(message), message) if message else None
