"""Where `fit` cuts.

The places form a ladder, and each rung depends only on the turns before it. So a history that has
grown has the same rungs as before and some more, on any machine, and the prompt changes only when a
turn needs the next one.
"""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Request
from cabida.fitting.history import History, HistoryTurn
from cabida.fitting.message_cuts import Cut, cut_to, longest_in_latest
from cabida.fitting.search import Search, Trial, find_least

# Shares of the room that the history has.
STEP = 0.4
"""What one rung frees, at least."""
MAX_NOTES = 0.45
MIN_NOTES = 0.15
"""When shortened turns pass the first share, the oldest go until they are within the second."""

USABLE_BY_ESTIMATE = 0.6
MIN_ENDS = 200
"""In characters."""
CLIPPING_RATIO = 0.9


class Space(Struct, frozen=True):
    limit: int
    fixed: int
    """What the system prompt and the tools take."""
    whole: int
    """The request's size as it stands."""
    estimated: bool
    """It is admitted by a loose upper bound, which leaves part of the limit unusable."""


def fit(request: Request, space: Space) -> Search:
    history = History(request)
    messages = history.messages
    opening = sum(
        history.size(at, at + 1)
        for at in range(history.opening)
        if messages[at].role not in ("system", "developer")
    )
    limit = int(space.limit * USABLE_BY_ESTIMATE) if space.estimated else space.limit
    room = _round_down(limit - space.fixed - opening)
    movable = sum(turn.size for turn in history.turns) + history.size(history.latest, len(messages))
    # Only a first guess rests on this, since it differs from turn to turn.
    excess = (space.whole - limit) * (movable + opening) / max(1, space.whole - space.fixed)
    # Less room keeps fewer notes, to make way for a large latest exchange.
    ladders = [ladder(history.turns, share) for share in (room, room // 3, 0)]
    for rungs in ladders:
        guess = next((at for at, rung in enumerate(rungs) if rung.saved >= excess), len(rungs))
        if history.turns and (
            yield from find_least(len(rungs), partial(_cut_at_rung, history, rungs), guess)
        ):
            return True
    longest, keeps = longest_in_latest(history), [MIN_ENDS]
    while (keep := int(keeps[0] / CLIPPING_RATIO)) < min(longest, 8 * space.limit):
        keeps.insert(0, keep)
    for rungs in ladders:
        clipped = [replace(rungs[-1], ends=keep) for keep in keeps]
        if (
            yield from find_least(
                len(keeps), partial(_cut_at_rung, history, clipped), len(keeps) - 1
            )
        ):
            return True
    return False


def ladder(turns: Sequence[HistoryTurn], room: int) -> list[Cut]:
    """Its last rung shortens every turn, and is the only one that moves as turns are added."""
    rungs: list[Cut] = []
    dropped = notes = saved = saved_before = 0
    for noted, turn in enumerate(turns, 1):
        saved, notes = saved + turn.size - turn.noted, notes + turn.noted
        if notes > MAX_NOTES * room:
            while notes > MIN_NOTES * room:
                saved, notes = saved + turns[dropped].noted, notes - turns[dropped].noted
                dropped += 1
        if room and saved - saved_before >= STEP * room:
            rungs.append(Cut(len(rungs) + 1, room, dropped, noted, saved))
            saved_before = saved
    if not rungs or rungs[-1].noted < len(turns):
        rungs.append(Cut(len(rungs) + 1, room, dropped, len(turns), saved))
    return rungs


def _cut_at_rung(history: History, rungs: list[Cut], at: int) -> Trial:
    return cut_to(history, rungs[at])


def _round_down(tokens: int) -> int:
    """Down to three binary digits, so that a prompt that varies a little keeps its ladder."""
    spare = max(0, tokens.bit_length() - 3)
    return max(0, tokens >> spare << spare)
