"""What a cut leaves of each message."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import (
    Attachment,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    joined_text,
)
from cabida.core.rewrite import Rewrite
from cabida.fitting import notes
from cabida.fitting.history import (
    MEDIA,
    OLD_INSTRUCTION,
    SHORT,
    History,
    HistoryTurn,
    naming_budget,
)
from cabida.fitting.search import Trial

# Shares of the room that the history has.
KEPT_INSTRUCTIONS = 0.1
"""For earlier turns in which the user spoke, among those that are left out."""
NAMES_OF_DROPPED = 0.1

CHARACTERS_PER_TOKEN = 4
OLD_ARGUMENT_ENDS = 240
NAMING_MESSAGES = 400
ALWAYS_NAMED = 6
"""A note gives its first names even where they stand elsewhere, to say what it was about."""


class Cut(Struct, frozen=True):
    step: int
    room: int
    dropped: int
    """The first so many turns are left out."""
    noted: int
    """Those after them are shortened to notes, up to this one."""
    saved: int
    ends: int | None = None
    """The characters that a text of the latest exchange may keep."""


def cut_to(history: History, cut: Cut) -> Trial:
    messages = history.messages
    dropped, spared = history.turns[: cut.dropped], _find_spared(history, cut)
    noted_end = history.turns[cut.noted - 1].end if cut.noted else history.opening
    kept: dict[int, Rewrite | None] = dict.fromkeys(range(history.opening))
    standing = {name for at in kept for name in notes.find_names(joined_text(messages[at].parts))}
    names = notes.choose_names(
        _collect_names(history, dropped), int(NAMES_OF_DROPPED * cut.room), standing
    )
    standing.update(names)
    gap = 0
    said: set[object] = set()
    shortened = clipped = 0
    for at in range(history.opening, len(messages)):
        message, change = messages[at], None
        instructs = message.role in ("system", "developer")
        if dropped and at < dropped[-1].end and at not in spared:
            if instructs and message.parts not in said:
                kept[at] = None
                said.add(message.parts)
            else:
                gap += 1
            continue
        if at < noted_end and not (instructs or at in history.instructions):
            change = _shorten_to_note(message, standing)
            shortened += change is not None
        if gap:
            preface = notes.note(f"{gap} earlier messages", names)
            change = replace(change or Rewrite(), preface=preface)
            gap, names = 0, []
        kept[at] = change
    for at in _find_clippable(history) if cut.ends else ():
        if change := _clip(messages[at], cut.ends or 0, kept[at] or Rewrite()):
            kept[at], clipped = change, clipped + 1
    left_out = len(messages) - len(kept)
    return Trial(kept=kept, step=cut.step, dropped=left_out, shortened=shortened, clipped=clipped)


def longest_in_latest(history: History) -> int:
    """In characters, with images at their worth."""
    return max(
        (_measure_length(history.messages[at]) for at in _find_clippable(history)), default=0
    )


def _find_spared(history: History, cut: Cut) -> set[int]:
    """The messages that stay although their turn is due to go.

    The last turn in which the user spoke stays whether or not it holds the latest instruction, so
    that a new instruction changes nothing before it.
    """
    spared: set[int] = set()
    budget, first = KEPT_INSTRUCTIONS * cut.room, bool(cut.room)
    for turn in reversed(history.turns[: cut.dropped]):
        span = range(turn.start, turn.end)
        if turn.instructs:
            budget -= turn.noted
            latest = not history.instructions.isdisjoint(span)
            spared.update(span if first or latest or budget >= 0 else ())
            first = False
        spared.update(span if turn.pinned else ())
    return spared


def _collect_names(history: History, dropped: Sequence[HistoryTurn]) -> Iterator[str]:
    """What calls used comes first, since the work has shown that it matters. Then the newest."""
    messages = (
        history.messages[dropped[0].start : dropped[-1].end][:-NAMING_MESSAGES:-1]
        if dropped
        else ()
    )
    used = (
        part.arguments for message in messages for part in message.parts if type(part) is ToolCall
    )
    seen = (joined_text(message.content) for message in messages)
    return chain.from_iterable(notes.find_names(text)[:24] for text in chain(used, seen))


def _shorten_to_note(message: Message, standing: set[str]) -> Rewrite | None:
    """`standing` holds the names that earlier text has, and gains this message's."""
    parts = message.content
    text, media = joined_text(parts), _count_media(message)
    size, note = notes.estimate_size(text), None
    if message.role == "user":
        if media or size > OLD_INSTRUCTION:
            note = notes.keep_ends(text, OLD_INSTRUCTION * 3, SHORT) + _note_lost_media(media)
    elif media or size > SHORT:
        names = notes.find_names(text)
        known = standing.difference(names[:ALWAYS_NAMED])
        error = notes.last_error(text) if message.role == "tool" else ""
        what = f"{len(text)} characters" + (f" and {media} attached" if media else "")
        note = notes.note(what, notes.choose_names(names, naming_budget(size), known), error)
        note = note if media or len(note) < len(text) else None
    calls = [part.arguments for part in parts if type(part) is ToolCall]
    arguments = tuple(notes.shorten_arguments(text, OLD_ARGUMENT_ENDS, SHORT) for text in calls)
    for shown in (note or text, *(new or old for new, old in zip(arguments, calls, strict=True))):
        standing.update(notes.find_names(shown))
    thought = any(type(part) is Reasoning for part in parts)
    if note is None and not thought and not any(arguments):
        return None
    return Rewrite(text=note, arguments=arguments, reasoning=not thought)


def _find_clippable(history: History) -> list[int]:
    latest = range(history.latest, len(history.messages))
    return [
        at
        for at in (*range(history.opening), *latest)
        if at not in history.instructions
        and history.messages[at].role not in ("system", "developer")
    ]


def _clip(message: Message, keep: int, change: Rewrite) -> Rewrite | None:
    parts = message.content
    text, media, naming = joined_text(parts), _count_media(message), min(keep // 32, 200)
    room_for = min(media, keep // (MEDIA * CHARACTERS_PER_TOKEN))
    ends = notes.keep_ends(text, keep, naming) + _note_lost_media(media - room_for)
    calls = [part.arguments for part in parts if type(part) is ToolCall]
    arguments = tuple(notes.shorten_arguments(text, keep, naming) for text in calls)
    # A signed thought cannot be changed, and the turn that it opens is refused without it.
    rambles = any(type(p) is Reasoning and len(p.text) > keep and not p.signature for p in parts)
    if ends == text and not rambles and not any(arguments):
        return None
    shorter = None if ends == text else ends
    return replace(change, text=shorter, media=room_for, arguments=arguments, reasoning=not rambles)


def _count_media(message: Message) -> int:
    return sum(isinstance(part, Image | Attachment) for part in message.content)


def _note_lost_media(media: int) -> str:
    return f"\n{notes.note(f'{media} attached', [])}" if media else ""


def _measure_length(message: Message) -> int:
    lengths = (
        len(part.arguments if isinstance(part, ToolCall) else part.text)
        for part in message.content
        if isinstance(part, Text | Reasoning | ToolCall)
    )
    return sum(lengths) + _count_media(message) * MEDIA * CHARACTERS_PER_TOKEN
