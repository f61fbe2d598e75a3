"""Find where a message or tool of a changed request stood in the caller's own."""

from collections.abc import Sequence

from cabida.core.conversation import Request

ADDED = -1
"""The origin of a message that the caller did not send."""


def origin_of(request: Request, index: int) -> int:
    return request.origins[index] if request.origins else index


def message_path(request: Request, index: int) -> str:
    """Name a message as the caller knows it, such as `messages[7]`, or else by its role."""
    origin = origin_of(request, index)
    if origin == ADDED:
        return request.conversation.messages[index].role
    conversation = (request.original or request).conversation
    message = conversation.messages[origin]
    if message.sources:
        return f"{conversation.list_key}[{message.sources[0]}]"
    return conversation.system_key if message.role == "system" else message.role


def tool_path(request: Request, index: int) -> str:
    """Name a tool as the caller knows it. One within a namespace has no index of its own."""
    original = request.original or request
    name = request.conversation.tools[index].name
    names = [tool.name for tool in original.conversation.tools]
    key = "tools" if original.body.get("tools") else "functions"
    if name not in names or len(names) != len(original.body.get(key) or ()):
        return "tools"
    return f"{key}[{index if original is request else names.index(name)}]"


def original_sizes(request: Request, sizes: Sequence[int]) -> Sequence[int]:
    """Sum the sizes of a request's messages under the caller's messages that they came from."""
    if len(sizes) != len(request.conversation.messages):
        return ()
    if not (request.original and request.origins):
        return sizes
    sums = [0] * len(request.original.conversation.messages)
    for origin, size in zip(request.origins, sizes, strict=True):
        if origin != ADDED:
            sums[origin] += size
    return sums


def count_appended(request: Request) -> int:
    """Count the messages that we added at the end, for a follow-up."""
    kept = (index for index, origin in enumerate(reversed(request.origins)) if origin != ADDED)
    return next(kept, 0)
