"""A conversation as turns, with who spoke in each and what its calls did."""

import re
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from cabida.cache import Cache, fingerprint
from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Message,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    joined_text,
    leading_system,
)
from cabida.fitting.actions import Action, find_failure, find_written_call, list_calls, read_action
from cabida.fitting.notes import CACHED_READINGS, estimate_size
from cabida.fitting.speakers import MAX_ASIDE, Kind, Place, Span, find_quoted, split_by_speaker

FRAMING = 8
MEDIA = 1000
"""Both in tokens."""
OPENING_MESSAGES = 6
INSTRUCTING = ("system", "developer")

_NUMBERS = re.compile(r"\d+")
_splits: Cache[tuple[int, Place], list[tuple[Kind, int]]] = Cache(CACHED_READINGS)
_results: Cache[object, tuple[str | None, str]] = Cache(CACHED_READINGS)
_written: Cache[int, tuple[str, Action | None]] = Cache(CACHED_READINGS)


class Turn(Struct, frozen=True):
    """A person's message, or the model's with all that answers it. It is left out whole."""

    start: int
    end: int
    kind: Literal["person", "work", "answer"]
    size: int


class History:
    """What is read of a message depends only on those before it, so it never changes."""

    def __init__(self, conversation: Conversation, appended: int = 0) -> None:
        self.messages = conversation.messages
        self.own = len(self.messages) - appended
        """Where the caller's messages end, and those of a follow-up begin."""
        self.texts = [_read_text(message) for message in self.messages]
        self.actions: dict[int, list[tuple[Action, int | None]]] = {}
        """Each assistant message's calls, with the index of each one's result."""
        self.answered: dict[int, Action] = {}
        """The call that each result answers."""
        self.spans: dict[int, list[Span]] = {}
        """Of each user message."""
        self.persons: list[int] = []
        """The messages in which a person speaks."""
        self._prompt = "\n".join(self.texts[: leading_system(conversation)])
        self._shapes: set[str] = set()
        starts = self._read_messages(bool(conversation.tools))
        self.sizes = [_estimate(message) for message in self.messages]
        self.opening = starts[0] if starts else self.own
        self.turns = [self._make_turn(*span) for span in pairwise([*starts, self.own])]
        kinds = [turn.kind for turn in self.turns[-2:]]
        replies = len(kinds) == 2 and kinds[1] == "person" != kinds[0]
        self.settled = max(0, len(self.turns) - 1 - replies)
        """How many turns come before the latest exchange."""

    def read_result(self, at: int) -> tuple[str | None, str]:
        """Give why its call failed, if it did, and any words of a person's that it quotes."""
        text, action, parts = self.texts[at], self.answered.get(at), self.messages[at].parts
        is_error = any(type(part) is ToolResult and part.is_error for part in parts)
        key = fingerprint(text), is_error, action and (action.tool, action.verb)
        return _results.get(key) or _results.put(
            key, (find_failure(action, text, is_error), find_quoted(text, action))
        )

    def _make_turn(self, start: int, end: int) -> Turn:
        size = sum(self.sizes[start:end])
        if self.messages[start].role == "user":
            return Turn(start, end, "person", size)
        works = any(at in self.actions for at in range(start, end))
        return Turn(start, end, "work" if works else "answer", size)

    def _read_messages(self, has_tools: bool) -> list[int]:
        """Give the index at which each turn starts."""
        starts: list[int] = []
        pending: dict[str, tuple[int, int]] = {}
        previous = "system"
        for at, message in enumerate(self.messages[: self.own]):
            if message.role == "assistant":
                if previous != "assistant" and (self.spans or at >= OPENING_MESSAGES):
                    starts.append(at)
                for number, call in enumerate(list_calls(message)):
                    self.actions.setdefault(at, []).append((read_action(call), None))
                    pending[call.id] = at, number
            elif message.role == "user":
                speaks = self._read_user(at, previous, has_tools)
                # Agents open with several messages, of which the task may be any.
                if speaks and (starts or len(self.spans) > OPENING_MESSAGES):
                    starts.append(at)
            elif message.role == "tool" and isinstance(result := message.parts[0], ToolResult):
                called, number = pending.get(result.call_id, (at, 0))
                if called < at:
                    self.answered[at] = self.actions[called][number][0]
                    self.actions[called][number] = self.answered[at], at
                # A result that comes late ties the turns since its call into one.
                while starts and starts[-1] > called:
                    starts.pop()
            previous = message.role
        return starts

    def _read_user(self, at: int, previous: str, has_tools: bool) -> bool:
        """Say whether a person speaks in it."""
        text = self.texts[at]
        place: Place = "tools" if has_tools or self.actions else "no tools"
        marker, action = "", None
        if previous == "tool":
            place = "after result"
        elif previous == "assistant" and at - 1 not in self.actions:
            marker, action = _read_written_call(self.texts[at - 1])
            place = "after call" if action and marker in self._prompt else place
        spans = _split(text, place)
        if action and any(span.kind == "result" for span in spans):
            self.actions[at - 1], self.answered[at] = [(action, at)], action
        speaks = any(span.kind == "words" for span in spans)
        if speaks and place == "after result" and 30 < len(text) <= MAX_ASIDE:
            # An agent's nudge comes again, with other numbers at most.
            if (shape := _NUMBERS.sub("", text)) in self._shapes:
                spans, speaks = [Span("aside", text)], False
            self._shapes.add(shape)
        if not text.strip() and previous != "tool":
            speaks = True  # It is a picture or a file, with no words.
        self.spans[at] = spans
        self.persons += [at] * speaks
        return speaks


def count_media(message: Message) -> int:
    return sum(type(part) in (Image, Attachment) for part in message.content)


def _read_text(message: Message) -> str:
    parts = message.content
    return parts[0].text if len(parts) == 1 and type(parts[0]) is Text else joined_text(parts)


def _split(text: str, place: Place) -> list[Span]:
    key = fingerprint(text), place
    if (known := _splits.get(key)) is None:
        found = split_by_speaker(text, place)
        known = _splits.put(key, [(span.kind, len(span.text)) for span in found])
    spans, start = [], 0
    for kind, length in known:
        spans.append(Span(kind, text[start : start + length]))
        start += length
    return spans


def _read_written_call(text: str) -> tuple[str, Action | None]:
    if known := _written.get(key := fingerprint(text)):
        return known
    found = find_written_call(text)
    return _written.put(key, (found[0], read_action(found[1])) if found else ("", None))


def _estimate(message: Message) -> int:
    size = FRAMING
    for part in message.content:
        if type(part) is Text or type(part) is Reasoning:
            size += estimate_size(part.text)
        elif type(part) is ToolCall:
            size += estimate_size(part.arguments) + 2 * FRAMING
        else:
            size += estimate_size(part.json) if isinstance(part, Opaque) else MEDIA
    return size
