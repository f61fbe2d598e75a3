"""Point at what makes a request large, and say what to do about it."""

from __future__ import annotations

from cabida.core.conversation import Conversation, Request, ToolCall, ToolResult
from cabida.core.count import Component, Count
from cabida.core.origins import message_path, tool_path
from cabida.core.verdict import Item

NAME_LENGTH = 80
MAX_CUT = 0.9
"""Of a component, where no one of them holds the whole excess."""
KEPT_SHARE = 0.95
"""Of what would just fit by proportion, since a small prompt's bound is a little wider."""
_ACTIONS: dict[Component, str] = {
    "template": "compact the history into fewer messages",
    "system": "shorten the system prompt",
    "tools": "offer fewer tools, or shorten their descriptions,",
    "history": "compact the history",
    "tool_results": "compact the history, or shorten its tool results,",
    "images": "send fewer or smaller images or files",
    "instruction": "shorten or split the latest message",
}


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


def suggest_remedy(
    request: Request, count: Count, excess: int, reserved: int, output_room: int | None
) -> str:
    """`output_room` is a cap that would make the request fit, if there is one."""
    if output_room and reserved > count.total:
        return f"Lower max_tokens to {output_room}."
    alternative = f", or lower max_tokens to {output_room}" if output_room else ""
    cut, bound = excess, count.upper_bound
    if bound > count.total:
        # The excess is of the bound, which shrinks about in proportion to what is cut.
        cut = count.total - int(KEPT_SHARE * count.total * max(0, bound - excess) / bound)
        cut = min(cut, excess)
    return f"{_suggest_cut(request, count, cut)}{alternative}."


def _suggest_cut(request: Request, count: Count, excess: int) -> str:
    component = max(count.components, key=count.components.__getitem__)
    if component == "tool_results":
        messages = request.conversation.messages
        results = [index for index, message in enumerate(messages) if message.role == "tool"]
        index = max(results, key=count.messages.__getitem__, default=None)
        if index is not None and count.messages[index] > excess:
            item = message_item(request, index, count.messages[index])
            named = f" of {item.name!r}" if item.name else ""
            return f"Shorten the tool result{named} in {item.path} by {excess} tokens"
    if count.components[component] > excess:
        return f"{_ACTIONS[component]} to save {excess} tokens".capitalize()
    steps, left = [], excess
    for name in sorted(count.components, key=count.components.__getitem__, reverse=True):
        # The template's share is not the caller's to cut, unless it is the framing of a history.
        if (name != "template" or name == component) and (
            saved := min(left, int(MAX_CUT * count.components[name]))
        ):
            steps.append(f"{_ACTIONS[name]} to save {saved} tokens")
            left -= saved
    said = "; and ".join(steps).capitalize() or "Send less"
    return f"{said}. That still leaves {left} too many, so use a larger window" if left else said
