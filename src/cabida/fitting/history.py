"""A conversation as turns, each with its estimated size whole and once shortened to notes."""

from itertools import pairwise

from msgspec import Struct

from cabida.core.conversation import (
    Attachment,
    Image,
    Message,
    Opaque,
    Part,
    Reasoning,
    Request,
    Text,
    ToolCall,
    ToolResult,
)
from cabida.core.origins import count_appended
from cabida.fitting.notes import estimate_size

FRAMING = 8
MEDIA = 1000
NOTE = 24
"""A note's own words, in tokens."""
SHORT = 64
"""A text of fewer tokens is kept, since its note would save nothing."""
OLD_ARGUMENTS = 160
OLD_INSTRUCTION = 300
OPENING_MESSAGES = 6


class HistoryTurn(Struct, frozen=True):
    """An assistant's message with all that answers it. Turns are left out whole."""

    start: int
    end: int
    size: int
    noted: int
    instructs: bool
    """It holds a user's message."""
    pinned: bool
    """It loads a deferred tool, which would go with it."""


class History:
    def __init__(self, request: Request) -> None:
        self.messages = request.conversation.messages
        # A repair's messages are part of the latest exchange, and not a new instruction.
        own = len(self.messages) - count_appended(request)
        users = [at for at, message in enumerate(self.messages[:own]) if message.role == "user"]
        self.instructions = {*users[:1], *users[-1:], *range(own, len(self.messages))[-1:]}
        starts = _find_turn_starts(self.messages, users[0] if users else -1)
        starts = [start for start in starts if start < own]
        self.opening = starts[0] if starts else len(self.messages)
        self.latest = starts[-1] if starts else self.opening
        """Where the latest exchange begins. Only the turns between these two are ever left out."""
        self.turns = [self._measure_turn(*span) for span in pairwise(starts)]

    def size(self, start: int, end: int) -> int:
        return sum(_estimate_sizes(message)[0] for message in self.messages[start:end])

    def _measure_turn(self, start: int, end: int) -> HistoryTurn:
        size = noted = 0
        instructs = pinned = False
        for message in self.messages[start:end]:
            whole, least = _estimate_sizes(message)
            size, noted = size + whole, noted + least
            instructs = instructs or message.role == "user"
            pinned = pinned or (message.role == "tool" and any(map(_loads_tool, message.content)))
        return HistoryTurn(start, end, size, noted, instructs, pinned)


def _loads_tool(part: Part) -> bool:
    return type(part) is Opaque and part.loads_tool is not None


def naming_budget(size: int) -> int:
    """The tokens that a note may spend on names."""
    return min(max(size // 8, 24), 160)


def _find_turn_starts(messages: tuple[Message, ...], first_user: int) -> list[int]:
    starts: list[int] = []
    called_at: dict[str, int] = {}
    previous = "system"
    for at, message in enumerate(messages):
        role = message.role
        if role == "assistant":
            if previous != role and at > first_user:
                starts.append(at)
            for part in message.parts:
                if type(part) is ToolCall:
                    called_at[part.id] = at
        elif role == "user":
            # Agents open with several messages, of which the task may be any.
            if previous == role and (starts or at > first_user + OPENING_MESSAGES):
                starts.append(at)
        elif role == "tool" and isinstance(result := message.parts[0], ToolResult):
            # A result that comes late ties the turns since its call into one.
            while starts and starts[-1] > called_at.get(result.call_id, at):
                starts.pop()
        previous = role
    return starts


def _estimate_sizes(message: Message) -> tuple[int, int]:
    text = other = kept = 0
    for part in message.content:
        if type(part) is Text:
            text += estimate_size(part.text)
        elif type(part) is ToolCall:
            size = estimate_size(part.arguments) + 2 * FRAMING
            other, kept = other + size, kept + min(size, OLD_ARGUMENTS)
        elif type(part) is Reasoning:
            other += estimate_size(part.text)
        elif isinstance(part, Image | Attachment):
            text += MEDIA
        else:
            size = estimate_size(getattr(part, "json", ""))
            other, kept = other + size, kept + size
    if message.role == "user":
        noted = min(text, OLD_INSTRUCTION)
    elif message.role in ("assistant", "tool") and text > SHORT:
        noted = min(text, NOTE + naming_budget(text))
    else:
        noted = text
    return FRAMING + text + other, FRAMING + noted + kept
