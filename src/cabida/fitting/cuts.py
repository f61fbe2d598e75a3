"""Where `fit` cuts.

The places form a ladder, and each rung depends only on the turns before it. So a history that has
grown has the same rungs as before and some more, on any machine, and the prompt changes only when a
turn needs the next one.

The room is the input limit less the system prompt, the tools and the opening messages. cabida walks
the history from its start, shortening turn after turn, and marks a step each time that has freed
45% of the room. When the log and the shortened turns take 60% of the room, three quarters of those
turns go into the log. It then sends the first step that fits, by the deployment's own count.

If the latest exchange is too large for any step, the shortened turns go, then all of the log but
its first four kinds, then the middle of the latest results. A person's earlier words go after that.
"""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Request
from cabida.core.origins import count_appended
from cabida.fitting.history import INSTRUCTING, History
from cabida.fitting.layout import Cut, Layout
from cabida.fitting.log import SHARES
from cabida.fitting.notes import NoteWriter
from cabida.fitting.search import Search, Trial, find_least
from cabida.fitting.shortening import CHARACTERS_PER_TOKEN

# Shares of the room that the history has.
STEP = 0.45
"""What one rung frees, at least."""
MAX_OLD = 0.6
"""For the log and the shortened turns together."""
MIN_SHORTENED = 0.1
"""What the shortened turns may take, however long the log."""
USUAL_LOG = 0.3
"""What the log takes, apart from a person's words."""
KEPT = 0.25
"""When the shortened turns pass their share, the oldest go until this much of it is left."""

LOGGED_TURN = 100
"""What a turn adds to a log that is not yet full, in tokens."""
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


def fit(request: Request, space: Space, *, offers_recall: bool, tries_whole: bool) -> Search:
    """`tries_whole` says that the tools have made room, so the history may need no cut."""
    whole = Trial(kept=dict.fromkeys(range(len(request.conversation.messages))))
    if tries_whole and space.whole < 2 * space.limit and (yield whole):
        return True
    history = History(request.conversation, count_appended(request))
    limit = int(space.limit * USABLE_BY_ESTIMATE) if space.estimated else space.limit
    layout = Layout(history, NoteWriter(offers_recall), limit, space.fixed)
    rungs = ladder(layout)
    # Only a first guess rests on this, since it differs from turn to turn.
    sizes = zip(history.sizes, history.messages, strict=True)
    movable = sum(size for size, message in sizes if message.role not in INSTRUCTING)
    excess = movable - (limit - space.fixed) * movable / max(1, space.whole - space.fixed)
    guess = next((at for at, rung in enumerate(rungs) if rung.saved >= excess), len(rungs))
    # Notes are seldom as long as they may be. From the rung before, either is confirmed in two.
    if (yield from find_least(len(rungs), partial(_try_cut, layout, rungs), guess - 1)):
        return True
    for cuts in _list_last_resorts(layout, rungs[-1], space.limit):
        if (yield from find_least(len(cuts), partial(_try_cut, layout, cuts), len(cuts) - 1)):
            return True
    return False


def ladder(layout: Layout) -> list[Cut]:
    """Its last rung shortens every turn, and is the only one that moves as turns are added."""
    room, turns = layout.room, layout.history.turns[: layout.history.settled]
    rungs: list[Cut] = []
    dropped = shortened = freed = freed_before = words = others = log = 0
    for noted, turn in enumerate(turns, 1):
        size = layout.shortened_sizes[noted - 1]
        freed, shortened = freed + turn.size - size, shortened + size
        if shortened > max(MAX_OLD * room - log, MIN_SHORTENED * room):
            while shortened > KEPT * max(MAX_OLD * room - log, MIN_SHORTENED * room):
                size = layout.shortened_sizes[dropped]
                freed, shortened = freed + size, shortened - size
                if turns[dropped].kind == "person":
                    words += size
                else:
                    others += min(size // 2, LOGGED_TURN)
                log = int(min(words, SHARES["words"] * room) + min(others, USUAL_LOG * room))
                dropped += 1
        if room and freed - log - freed_before >= STEP * room:
            freed_before = freed - log
            rungs.append(Cut(len(rungs) + 1, dropped, noted, freed_before))
    if not rungs or rungs[-1].noted < len(turns):
        rungs.append(Cut(len(rungs) + 1, dropped, len(turns), freed - log))
    return rungs


def _list_last_resorts(layout: Layout, last: Cut, limit: int) -> Iterator[list[Cut]]:
    """Make way for a large latest exchange, giving up what is worth least first.

    Each list's cuts leave ever less, and the first that fits is taken.
    """
    history = layout.history
    logged = replace(last, dropped=last.noted)
    lean = replace(logged, essential=True)
    if last.noted:
        yield [logged, lean]
    keeps = [MIN_ENDS]
    while (keep := int(keeps[0] / CLIPPING_RATIO)) < 2 * CHARACTERS_PER_TOKEN * limit:
        keeps.insert(0, keep)
    ample = [keep for keep in keeps if keep >= layout.room * CHARACTERS_PER_TOKEN // 4]
    latest = history.turns[history.settled :]
    answering = latest and history.messages[history.own - 1].role != "assistant"
    large = answering and history.sizes[latest[0].start] > limit // 10
    ways = (False, True) if large and latest[0].kind != "person" else (False,)
    for sheds in ways:
        if ample and last.noted:
            yield [replace(last, ends=keep, sheds=sheds) for keep in ample]
        yield [replace(lean, ends=keep, sheds=sheds) for keep in keeps]
    bare = replace(lean, ends=MIN_ENDS, sheds=ways[-1])
    yield [replace(bare, ends=keep, clips_opening=True) for keep in keeps]
    shares = (0.5, 0.25, 0.1, 0.0)
    yield [replace(bare, clips_opening=True, log_share=share) for share in shares]


def _try_cut(layout: Layout, cuts: list[Cut], at: int) -> Trial:
    return layout.apply(cuts[at])
