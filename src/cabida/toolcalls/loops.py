"""Notices a model that goes round in circles: in its calls, or within one answer's text."""

import re
from collections import Counter

import msgspec
from msgspec import Struct

from cabida.core.conversation import Conversation, Message, Text, ToolCall, ToolResult
from cabida.core.reply import ReplyPart

NOTICED_FROM = 3
TEXT_WINDOW = 6000
ARGUMENTS_WINDOW = 48_000
"""How many characters must repeat. A file may well hold hundreds of equal lines."""
_MIN_PERIODS = 4

# What agents add to a result, which differs from one run of a tool to the next.
_VOLATILE = re.compile(
    r"^(?:Chunk ID|Wall time|Duration|Elapsed|Process Group PGID): .{0,40}$"
    r'|"duration_(?:seconds|ms)": ?[\d.]+',
    re.MULTILINE,
)
_REMINDER = "<system-reminder>"


class Repeat(Struct, frozen=True):
    """A tool's result that the same call had given before."""

    index: int
    """Its message's."""
    tool: str
    times: int
    """How often, since the last call that showed anything new."""


class Loops(Struct, frozen=True):
    repeats: tuple[Repeat, ...] = ()
    """Each from the third on, in the whole history."""
    current: Repeat | None = None
    """The most repeated among the results that the model has yet to answer."""


def find_loops(conversation: Conversation) -> Loops:
    """Count equal calls with equal results. Anything new, or a person's word, starts again.

    So a test that is run after each edit is no loop, and two calls that alternate are one.
    """
    calls: dict[str, ToolCall] = {}
    seen: dict[tuple[str, bytes | str], list[ToolResult | int]] = {}
    counts: Counter[object] = Counter()
    repeats: list[Repeat] = []
    current = None
    for index, message in enumerate(conversation.messages):
        if message.role == "assistant":
            calls.update((part.id, part) for part in message.parts if type(part) is ToolCall)
            current = None
        elif message.role == "user" and _has_own_words(message):
            seen.clear()
            current = None
        elif message.role == "tool":
            result = message.parts[0]
            if type(result) is not ToolResult or (call := calls.get(result.call_id)) is None:
                continue
            key = call.name, _normalise(call.arguments)
            # Most calls are made once, and their results need never be read.
            earlier = seen.setdefault(key, [])
            earlier[:] = [_digest(r) if isinstance(r, ToolResult) else r for r in earlier[-8:]]
            digest = _digest(result) if earlier else None
            if digest is None or digest not in earlier:
                earlier.append(result if digest is None else digest)
                counts.clear()
            counts[key] += 1
            if counts[key] >= NOTICED_FROM:
                repeats.append(repeat := Repeat(index, call.name, counts[key]))
                current = repeat if current is None or repeat.times > current.times else current
    return Loops(tuple(repeats), current)


def word_notice(repeat: Repeat) -> str:
    return (
        f"[cabida: you have now repeated this call {repeat.times} times, with the same result. "
        "Unless you are waiting for something to change, use this result, do something else, "
        "or stop and say what is in the way.]"
    )


def _normalise(arguments: str) -> bytes | str:
    try:
        return msgspec.json.encode(msgspec.json.decode(arguments), order="sorted")
    except (ValueError, RecursionError):
        return arguments


def _digest(result: ToolResult) -> int:
    parts = (
        _VOLATILE.sub("", part.text.partition(_REMINDER)[0] or part.text).strip()
        if type(part) is Text
        else msgspec.json.encode(part)
        for part in result.parts
    )
    return hash(tuple(parts))


def _has_own_words(message: Message) -> bool:
    """Agents wrap in tags what they themselves add to the user's turn."""
    texts = (part.text.strip() for part in message.parts if type(part) is Text)
    return any(text and not (text.startswith("<") and text.endswith(">")) for text in texts)


def window_for(part: ReplyPart) -> int:
    return ARGUMENTS_WINDOW if type(part) is ToolCall else TEXT_WINDOW


def ends_in_repetition(text: str, window: int) -> bool:
    """Are the last `window` characters one passage, over and over?"""
    if len(tail := text[-window:]) < window:
        return False
    period = tail.find(tail[: window // 2], 1)
    return 0 < period <= window // _MIN_PERIODS and tail[period:] == tail[:-period]


class RepetitionWatch:
    """`ends_in_repetition` for a text that comes in pieces, in time linear in its length."""

    def __init__(self, part: ReplyPart) -> None:
        self._window = window_for(part)
        self._pieces: list[str] = []
        self._unread = 0

    def feed(self, text: str, *, in_call: bool = False) -> bool:
        """A call that is written as text may repeat for as long as any other."""
        if in_call:
            self._window = ARGUMENTS_WINDOW
        self._pieces.append(text)
        self._unread += len(text)
        if self._unread < self._window // 6:
            return False
        tail = "".join(self._pieces)[-self._window :]
        self._pieces, self._unread = [tail], 0
        return ends_in_repetition(tail, self._window)
