"""Name what made a conversation grow, without keeping any of its text."""

from __future__ import annotations

from heapq import nlargest

from cabida.core.conversation import Request, ToolResult
from cabida.core.count import Count
from cabida.core.remedy import message_item
from cabida.core.verdict import Item

MOST_ADDED = 3
MOST_REPEATED = 10
SMALLEST_REPEAT = 32


def added_items(request: Request, count: Count, first_new: int) -> list[Item]:
    """The largest messages from `first_new` on."""
    sizes = count.messages
    largest = nlargest(MOST_ADDED, range(max(0, first_new), len(sizes)), key=sizes.__getitem__)
    return [message_item(request, index, sizes[index]) for index in largest if sizes[index]]


def repeated_results(request: Request, count: Count) -> list[Item]:
    """The largest tool results that repeat an earlier one word for word."""
    seen: set[object] = set()
    repeats = []
    for index, message in enumerate(request.conversation.messages):
        if message.role == "tool" and count.messages[index] >= SMALLEST_REPEAT:
            result = message.parts[0]
            content = result.parts if isinstance(result, ToolResult) else result
            if content in seen:
                repeats.append(index)
            seen.add(content)
    largest = nlargest(MOST_REPEATED, repeats, key=count.messages.__getitem__)
    return [message_item(request, index, count.messages[index]) for index in largest]
