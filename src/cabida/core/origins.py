"""Where each part of a translated, edited or shortened request stood in the caller's own."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from cabida.core.conversation import Message, Request, Text, ToolCall, ToolResult, leading_system

ADDED = -1
"""The position of a system prompt that the caller did not send."""
OPENING = 48


def derived(changed: Request, origin: Request) -> Request:
    """`changed`, knowing which of `origin`'s messages each of its own came from."""
    if changed is origin:
        return changed
    before, after = origin.conversation.messages, changed.conversation.messages
    lead, new_lead = leading_system(origin.conversation), leading_system(changed.conversation)
    rest, new_rest = before[lead:], after[new_lead:]
    found: Sequence[int] = range(lead, len(before))
    if [each.role for each in rest] != [each.role for each in new_rest]:
        found = [lead + each for each in _aligned(rest, new_rest)]
    systems: Sequence[int] = range(lead)
    if new_lead != lead:
        systems = [max(systems, key=lambda at: _length(before[at]), default=ADDED)] * new_lead
    return replace(changed, paths=(), origin=origin, positions=(*systems, *found))


def path_of(request: Request, index: int) -> str:
    if request.paths:
        return request.paths[index]
    if request.origin:
        position = request.positions[index] if request.positions else index
        return "system" if position == ADDED else path_of(request.origin, position)
    message = request.conversation.messages[index]
    return f"{listing(request.api)}[{message.sources[0]}]" if message.sources else message.role


def listing(api: str) -> str:
    return "input" if api == "responses" else "messages"


def tool_path(request: Request, index: int) -> str:
    """A tool within a namespace has no index of its own."""
    name, own = request.conversation.tools[index].name, request
    while own.origin:
        own = own.origin
    names = [each.name for each in own.conversation.tools]
    key = "tools" if own.body.get("tools") else "functions"
    if name not in names or len(names) != len(own.body.get(key) or ()):
        return "tools"
    return f"{key}[{index if own is request else names.index(name)}]"


def sizes_in(own: Request, request: Request, sizes: Sequence[int]) -> Sequence[int]:
    """The sizes of a derived request's messages, under those of `own` that they came from."""
    if len(sizes) != len(request.conversation.messages):
        return ()
    while request is not own and request.origin:
        if request.positions:
            gathered = [0] * (len(request.origin.conversation.messages) + 1)
            for position, size in zip(request.positions, sizes, strict=True):
                gathered[position] += size
            sizes = gathered[:-1]
        request = request.origin
    return sizes


def _aligned(before: Sequence[Message], after: Sequence[Message]) -> list[int]:
    """Messages keep their order, but may have been joined, moved to the front or put between."""
    openings, new_openings = list(map(_opening, before)), list(map(_opening, after))
    waiting: defaultdict[object, deque[int]] = defaultdict(deque)
    for position, opening in enumerate(openings):
        waiting[opening].append(position)
    intact, last, found = set(new_openings), -1, []
    for message, opening in zip(after, new_openings, strict=True):
        same = waiting[opening]
        while same and same[0] <= last:
            same.popleft()
        if same:
            last = same.popleft()
        else:
            edited = last + 1
            while edited < len(before) and openings[edited] not in intact:
                role = before[edited].role
                if role == message.role or (role, message.role) in _RECAST:
                    last = edited
                    break
                edited += 1
        found.append(max(last, 0))
    # Where several were joined, the longest is the one to point at.
    return [
        max(
            (at for at in range(start, end) if before[at].role == before[start].role),
            key=lambda at: _length(before[at]),
        )
        if end > start + 1
        else start
        for start, end in pairwise([*found, len(before)])
    ]


_RECAST = {("system", "user"), ("developer", "user"), ("developer", "system")}


def _opening(message: Message) -> tuple[str, str]:
    for part in message.parts:
        if type(part) is Text and part.text:
            return message.role, part.text[:OPENING]
        if type(part) is ToolCall:
            return message.role, part.id
        if type(part) is ToolResult:
            return message.role, part.call_id
    return message.role, ""


def _length(message: Message) -> int:
    return sum(len(part.text) for part in message.parts if type(part) is Text)
