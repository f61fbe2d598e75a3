"""How a conversation grew, what made it jump, and how long it has left."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct
from sqlalchemy import func, select

from cabida.config.schema import Config
from cabida.core.admission import NEAR_LIMIT
from cabida.core.money import usd
from cabida.core.verdict import Verdict
from cabida.insights.phrases import (
    COMPONENT_NAMES,
    describe_fixes,
    get_verdict,
    item_phrase,
    plural,
)
from cabida.insights.prompt import (
    MAX_TRACED,
    PromptPart,
    map_prompt,
    read_trail,
    was_cut,
)
from cabida.insights.threads import is_main, label_kinds
from cabida.insights.turns import (
    ConversationTurn,
    applied_fit,
    build_turns,
    history_parts,
    history_size,
)
from cabida.store.ledger import Ledger
from cabida.store.records import Record, label
from cabida.store.tables import requests

TURNS = 60
RATE_TURNS = 5
NOTABLE_SHARE = 0.1
STANDS_OUT = 3
MIN_STANDING_OUT = 1000
"""A smaller share is named too, if it is this many times any other turn's, and this large."""
MAX_COUNTED = 100_000
LISTED_COUNT = 2000
MAX_READ = 500
"""How far back the main thread is sought, behind a run of other calls."""


class Culprit(Struct, frozen=True):
    """The turn that brought the most of what is in the prompt now."""

    tokens: int
    piece: PromptPart
    """The largest thing that it brought."""

    @property
    def number(self) -> int | None:
        return self.piece.turn

    @property
    def source(self) -> str:
        return item_phrase(self.piece.item) if self.piece.item else self.piece.name


class Growth(Struct, frozen=True, kw_only=True):
    name: str
    turns: list[ConversationTurn]
    """Every kind of call, oldest first, and never empty."""
    thread: list[ConversationTurn]
    """The main thread, which may begin before `turns`. Where there is none, `turns`."""
    earlier: int
    """How many turns precede `turns`, counted up to a bound."""
    numbered_from_start: bool
    has_fit: bool
    pieces: list[PromptPart]
    """The map of `latest`."""

    @property
    def records(self) -> list[Record]:
        return [turn.record for turn in self.turns]

    @property
    def length(self) -> str:
        if not self.numbered_from_start:
            return f"over {self.earlier:,} turns"
        return plural(self.earlier + len(self.turns), "turn")

    @property
    def latest(self) -> Record:
        """The thread's latest turn that could be counted, or else its latest."""
        return _get_latest(self.thread)

    @property
    def culprit(self) -> Culprit | None:
        latest = self.latest
        if not latest.details.outline:
            return None
        if latest.details.fit and not applied_fit(latest):
            return None  # What grew has been cut, so the cause is in what could not be.
        found = self._list_culprits()
        ranked = sorted(
            found, key=lambda culprit: (culprit.tokens, culprit.number or 0), reverse=True
        )
        if not ranked:
            return None
        largest, *others = ranked
        notable = largest.tokens >= NOTABLE_SHARE * (history_size(latest) or 0)
        alone = others and largest.tokens >= max(MIN_STANDING_OUT, STANDS_OUT * others[0].tokens)
        return largest if notable or alone else None

    @property
    def jump(self) -> ConversationTurn | None:
        """The culprit's turn, if it is among those read."""
        number = culprit.number if (culprit := self.culprit) else None
        return next((turn for turn in self.thread if turn.number == number), None)

    @property
    def rate(self) -> int | None:
        """The mean rise of the last few turns."""
        changes = [turn.change or 0 for turn in self._list_turns_since_fall()[-RATE_TURNS:]]
        return round(sum(changes) / len(changes)) if changes else None

    @property
    def room(self) -> int | None:
        bound = self.latest.upper_bound
        limit = self.latest.input_limit
        return None if bound is None or limit is None else limit - bound

    @property
    def carries_on(self) -> bool:
        """Whether `fit` will keep the conversation going past its limit."""
        return self.has_fit and (self.room or 0) >= 0

    @property
    def turns_left(self) -> int | None:
        room = self.room
        if self.carries_on:
            return None
        if room is not None and room < 0:
            return 0
        return room // self.rate if room is not None and self.rate else None

    @property
    def cause(self) -> str | None:
        """A sentence that names the culprit or, where there is none, the largest component."""
        latest = self.latest
        culprit = self.culprit
        turn = self.jump
        total = history_size(latest)
        parts = history_parts(latest)
        scope = ""
        if applied_fit(latest):
            scope = " of the history"
        elif latest.details.fit:
            total = latest.input_tokens
            parts = latest.components
            scope = " that fit leaves"
        if not total:
            return None
        if culprit is None:
            name = max(parts, key=parts.__getitem__)
            said = f"The largest part{scope} is {COMPONENT_NAMES[name]}"
            said += f": {parts[name]:,} of {total:,} tokens."
            item = verdict.largest_item if (verdict := get_verdict(latest)) else None
            if item and item.name and item.tokens >= NOTABLE_SHARE * total:
                return f"{said} The largest item is {item_phrase(item)}, at {item.tokens:,}."
            return said
        number = culprit.number if self.numbered_from_start else None
        piece = culprit.piece
        which = f"Turn {number:,}" if number else "An earlier turn"
        item = piece.item
        if turn and item and item.tokens <= (turn.change or 0):
            said = f"{which} added {turn.change:,} tokens, {item.tokens:,} of them in"
            said += f" {culprit.source}."
        elif item:
            said = f"{which} added {culprit.source}, which is {piece.tokens:,} of {total:,} tokens."
        else:
            said = f"{which} added {culprit.tokens:,} tokens, mostly in {culprit.source}."
        return (
            f"{said} Fit has cut it from what the model gets." if was_cut(piece, latest) else said
        )

    @property
    def past_jump(self) -> str | None:
        """A sentence on the largest rise that a later fall has taken away."""
        falls = [turn for turn in self.thread if (turn.change or 0) < 0]
        held = {(piece.request_id, piece.item.name) for piece in self.pieces if piece.item}
        earlier = (turn for turn in self.thread if falls and turn.number < falls[-1].number)
        turn = max(earlier, key=lambda turn: turn.change or 0, default=None)
        if (
            turn is None
            or turn is self.jump
            or (turn.item and (turn.record.id, turn.item.name) in held)
        ):
            return None
        if (turn.change or 0) < max(
            MIN_STANDING_OUT, NOTABLE_SHARE * (history_size(turn.record) or 0)
        ):
            return None
        fall = min((t for t in falls if t.number > turn.number), key=lambda t: t.change or 0)
        return (
            f"Turn {turn.number:,} had added {turn.change:,} tokens, mostly in {turn.source}, "
            f"and at turn {fall.number:,} the history fell by {-(fall.change or 0):,}."
        )

    @property
    def fixes(self) -> str:
        said = describe_fixes(*self.records)
        return said and f"{said} in the last {plural(len(self.turns), 'turn')}."

    @property
    def notes(self) -> list[str]:
        """All that is said beside the cause."""
        return list(filter(None, (self.outlook, self.past_jump, self.fixes, self.unsteady_system)))

    @property
    def breaks(self) -> list[ConversationTurn]:
        return [turn for turn in self.turns if turn.broke]

    @property
    def cache_summary(self) -> str | None:
        if not (breaks := [turn.broke for turn in self.turns if turn.broke]):
            return None
        about = "" if all(broke.reported for broke in breaks) else "about "
        tokens = sum(broke.tokens for broke in breaks)
        nanos = sum(broke.nanos or 0 for broke in breaks)
        said = f"The prompt cache broke on {len(breaks):,} of {plural(len(self.turns), 'turn')}"
        said += f", so {about}{plural(tokens, 'token')} had to be read afresh"
        return f"{said}, for about ${usd(nanos):,.4f} more." if nanos else f"{said}."

    @property
    def unsteady_system(self) -> str | None:
        outlines = [turn.record.details.outline for turn in self.thread if not turn.retry]
        systems = [outline.system for outline in outlines[-RATE_TURNS:] if outline]
        if len(systems) < 3 or any(one == other for one, other in pairwise(systems)):
            return None
        return (
            "The system prompt changes each turn, so no prompt cache can hold what follows it. "
            "Move what changes, such as the time, to the latest message."
        )

    @property
    def outlook(self) -> str:
        room = self.room
        left = self.turns_left
        if self.carries_on:
            return self._forecast_with_fit()
        if room is None:
            return "No count or input limit is known, so there is no forecast."
        if room < 0:
            return f"It is {plural(-room, 'token')} over its limit."
        if left is None:
            return f"It has room for {plural(room, 'more token')}, and no growth to forecast from."
        fit = f"about {plural(left, 'more turn')} will fit" if left else "the next will not fit"
        return f"At {plural(self.rate or 0, 'token')} a turn, {fit}."

    @property
    def steps(self) -> list[ConversationTurn]:
        return [turn for turn in self.turns if turn.stepped]

    @property
    def fitted(self) -> list[Record]:
        return [turn.record for turn in self.turns if applied_fit(turn.record)]

    @property
    def fitted_cache_hits(self) -> float | None:
        """The share of the fitted prompts that the upstream says it read from its cache."""
        fitted = [record for record in self.fitted if record.reported_cached is not None]
        prompts = sum(record.reported_input or 0 for record in fitted)
        return sum(record.reported_cached or 0 for record in fitted) / prompts if prompts else None

    @property
    def fit_summary(self) -> str | None:
        if not (fitted := self.fitted):
            return None
        said = f"Fit shortened {len(fitted):,} of {plural(len(self.turns), 'turn')}"
        said += f", and took {plural(len(self.steps), 'step')}."
        if (hits := self.fitted_cache_hits) is None:
            return f"{said} The upstream said nothing of its cache."
        if not hits:
            return f"{said} The upstream reported no cache hits on them."
        return f"{said} The upstream read {hits:.0%} of their tokens from its cache."

    def _forecast_with_fit(self) -> str:
        latest = self.latest
        growing = f", and grows by {self.rate:,} a turn" if self.rate else ""
        if (size := history_size(latest)) is None:
            return "No count is known, so there is no forecast."
        said = f"The history is {plural(size, 'token')}{growing}."
        if latest.details.fit:
            return f"{said} Fit cut it to {latest.input_tokens:,}, so it carries on."
        return f"{said} Its route has fit, so it will carry on past its limit."

    def _list_culprits(self) -> list[Culprit]:
        brought: defaultdict[object, list[PromptPart]] = defaultdict(list)
        # What a compaction brings takes the place of more.
        falls = {turn.record.id for turn in self.thread if (turn.change or 0) < 0}
        for piece in (p for p in self.pieces if p.grown and p.request_id not in falls):
            brought[piece.request_id or piece.item].append(piece)
        return [
            Culprit(sum(piece.grown for piece in pieces), pieces[0]) for pieces in brought.values()
        ]

    def _list_turns_since_fall(self) -> list[ConversationTurn]:
        """List the turns since the history last shrank, as it does in a compaction."""
        turns: list[ConversationTurn] = []
        for turn in self.thread:
            if turn.change is not None:
                kept = turns[:-1] if turn.resent else turns
                turns = [*kept, turn] if turn.change >= 0 else []
        return turns

    def to_json(self) -> dict[str, Any]:
        return {
            "conversation": self.name,
            "turns": [turn.to_json() for turn in self.turns],
            "jump": culprit.number if (culprit := self.culprit) else None,
            "cause": self.cause,
            "prompt": [piece.to_json() for piece in self.pieces],
            "system_changes": bool(self.unsteady_system),
            "tokens_per_turn": self.rate,
            "turns_left": self.turns_left,
            "carries_on": self.carries_on,
            "fit_steps": [turn.number for turn in self.steps],
            "fitted_cache_hits": self.fitted_cache_hits,
        }


def used_share(sized: Record | Verdict) -> float | None:
    """How much of its input limit a request takes, by the figure that admission uses."""

    return (
        None
        if sized.upper_bound is None or sized.input_limit is None
        else sized.upper_bound / max(1, sized.input_limit)
    )


def is_near_limit(record: Record) -> bool:
    return (used_share(record) or 0) > NEAR_LIMIT


def read_growth(
    ledger: Ledger,
    name: str,
    config: Config | None = None,
    *,
    through: str | None = None,
    turns: int = TURNS,
    max_counted: int = MAX_COUNTED,
) -> Growth | None:
    """Read the latest turns of a conversation, up to the request `through`."""
    within = requests.c.conversation == label(name)
    ending = [requests.c.id <= label(through)] if through else []
    traced = max(min(max_counted, MAX_TRACED), turns + 1)
    trail = read_trail(ledger, within, *ending, most=traced) if ledger.database.exists else []
    if not trail:
        return None
    # Bounded by what has just been read, so that a request that comes meanwhile shifts nothing.
    upto = (within, requests.c.id <= trail[-1].id)
    wanted = max(turns, TURNS) + 1
    records = label_kinds(ledger.newest(*upto, limit=wanted)[::-1])
    while len(records) == wanted < MAX_READ and _lacks_thread(records):
        wanted = min(4 * wanted, MAX_READ)
        records = label_kinds(ledger.newest(*upto, limit=wanted)[::-1])
    if not records:
        return None
    length = len(trail)
    if length == traced < max_counted:
        counting = select(requests.c.conversation).where(*upto).limit(max_counted + turns)
        with ledger.database.transaction() as connection:
            length = connection.scalar(select(func.count()).select_from(counting.subquery())) or 0
    counted = length < max_counted
    hidden = max(0, len(records) - turns)
    # The records before those shown give them their changes, and the main thread its latest turns.
    read = build_turns(records, length - len(records) + 1 if counted else 1 - hidden)
    shown = read[hidden:]
    thread = [turn for turn in read if is_main(turn.record)] or shown
    fresh = [turn.number for turn in thread if not turn.retry][-RATE_TURNS:]
    thread = [turn for turn in thread if turn.number >= min([shown[0].number, *fresh])]
    latest = _get_latest(thread)
    leading = [step for step in trail if step.id <= latest.id]
    first_id = thread[0].record.id if not hidden else trail[0].id
    last = thread[-1].record
    route = config.routes.get(last.route or "") if config else None
    return Growth(
        name=name,
        turns=shown,
        thread=thread,
        earlier=length - len(shown) if counted else max_counted,
        numbered_from_start=counted,
        has_fit=bool(last.details.may_fit or (route and route.fit)),
        pieces=map_prompt(latest, leading, length - len(trail) if counted else None, first_id),
    )


def _get_latest(thread: Sequence[ConversationTurn]) -> Record:
    records = (turn.record for turn in reversed(thread))
    return next(
        (record for record in records if record.input_tokens is not None), thread[-1].record
    )


def _lacks_thread(records: Sequence[Record]) -> bool:
    return len({record.tip or record.id for record in records if is_main(record)}) <= RATE_TURNS


def read_latest_growths(ledger: Ledger, records: Sequence[Record], config: Config) -> list[Growth]:
    """Read each record's conversation as its own page does, so that the two agree."""
    names = (record.conversation or "" for record in records)
    growths = (read_growth(ledger, name, config, max_counted=LISTED_COUNT) for name in names)
    return [growth for growth in growths if growth]
