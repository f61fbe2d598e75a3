"""How a conversation grew, what made it jump, and how long it has left."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import func, select

from cabida.config.schema import Config
from cabida.core.verdict import Verdict
from cabida.insights.overflow import has_fit
from cabida.insights.turns import (
    Turn,
    applied_fit,
    history_parts,
    history_size,
    is_main,
    turns_of,
)
from cabida.insights.wording import plural, words
from cabida.store.ledger import Ledger
from cabida.store.records import Record, label
from cabida.store.tables import requests

TURNS = 60
RATE_TURNS = 5
NOTABLE_SHARE = 0.1
MOST_COUNTED = 100_000
LISTED_COUNT = 5000
MOST_READ = 500
"""How far back the main thread is sought, behind a run of other calls."""


class Growth(Struct, frozen=True, kw_only=True):
    name: str
    turns: list[Turn]
    """Every kind of call, oldest first, and never empty."""
    thread: list[Turn]
    """The main thread, which may begin before `turns`. Where there is none, `turns`."""
    earlier: int
    """How many turns precede `turns`, counted up to a bound."""
    numbered_from_start: bool
    has_fit: bool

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
        records = (turn.record for turn in reversed(self.thread))
        counted = (each for each in records if each.input_tokens is not None)
        return next(counted, self.thread[-1].record)

    @property
    def jump(self) -> Turn | None:
        """The largest rise that is still in the conversation, or else the largest of all."""
        risen = self._since_shrinking() or self.thread
        largest = max(reversed(risen), key=lambda turn: turn.change or 0)
        return largest if (largest.change or 0) > 0 else None

    @property
    def rate(self) -> int | None:
        """The mean rise of the last few turns."""
        changes = [turn.change or 0 for turn in self._since_shrinking()[-RATE_TURNS:]]
        return round(sum(changes) / len(changes)) if changes else None

    @property
    def room(self) -> int | None:
        bound, limit = self.latest.upper_bound, self.latest.input_limit
        return None if bound is None or limit is None else limit - bound

    @property
    def carries_on(self) -> bool:
        """`fit` will keep it going, so its limit is no end to it."""
        return self.has_fit and (self.room or 0) >= 0

    @property
    def turns_left(self) -> int | None:
        room, rate = self.room, self.rate
        if self.carries_on:
            return None
        if room is not None and room < 0:
            return 0
        return room // rate if room is not None and rate else None

    @property
    def cause(self) -> str | None:
        """The jump or, where no one turn explains the size, the largest component."""
        latest, turn = self.latest, self.jump
        total, parts, whole = history_size(latest), history_parts(latest), ""
        if applied_fit(latest):
            whole = " of the history"
        elif latest.details.fit:
            # What grew has been cut, so the cause is in what could not be.
            turn, total, parts = None, latest.input_tokens, latest.components
            whole = " that fit leaves"
        if not total:
            return None
        if turn is None or (turn.change or 0) < NOTABLE_SHARE * total:
            name = max(parts, key=parts.__getitem__)
            return f"The largest part{whole} is {words(name)}: {parts[name]:,} of {total:,} tokens."
        which = f"Turn {turn.number:,}" if self.numbered_from_start else "A recent turn"
        said = f"{which} added {turn.change:,} tokens"
        if turn.item and turn.item.tokens <= (turn.change or 0):
            return f"{said}, {turn.item.tokens:,} of them in {turn.source}."
        return f"{said}, mostly in {turn.source}." if turn.source else f"{said}."

    @property
    def outlook(self) -> str:
        room, left = self.room, self.turns_left
        if self.carries_on:
            return self._outlook_with_fit()
        if room is None:
            return "No count or input limit is known, so there is no forecast."
        if room < 0:
            return f"It is {plural(-room, 'token')} over its limit."
        if left is None:
            return f"It has room for {plural(room, 'more token')}, and no growth to forecast from."
        fit = f"about {plural(left, 'more turn')} will fit" if left else "the next will not fit"
        return f"At {plural(self.rate or 0, 'token')} a turn, {fit}."

    @property
    def steps(self) -> list[Turn]:
        return [turn for turn in self.turns if turn.stepped]

    @property
    def fitted(self) -> list[Record]:
        return [turn.record for turn in self.turns if applied_fit(turn.record)]

    @property
    def fitted_cache_hits(self) -> float | None:
        """The share of the fitted prompts that the upstream says it read from its cache."""
        fitted = self.fitted
        prompts = sum(each.reported_input or 0 for each in fitted)
        return sum(each.reported_cached or 0 for each in fitted) / prompts if prompts else None

    @property
    def fit_summary(self) -> str | None:
        if not (fitted := self.fitted):
            return None
        said = f"Fit shortened {len(fitted):,} of {plural(len(self.turns), 'turn')}"
        said += f", and took {plural(len(self.steps), 'step')}."
        if not (hits := self.fitted_cache_hits):
            return f"{said} The upstream reported no cache hits on them."
        return f"{said} The upstream read {hits:.0%} of their tokens from its cache."

    def _outlook_with_fit(self) -> str:
        latest, rate = self.latest, self.rate
        growing = f", and grows by {rate:,} a turn" if rate else ""
        if (size := history_size(latest)) is None:
            return "No count is known, so there is no forecast."
        said = f"The history is {plural(size, 'token')}{growing}."
        if latest.details.fit:
            return f"{said} Fit cut it to {latest.input_tokens:,}, so it carries on."
        return f"{said} Its route has fit, so it will carry on past its limit."

    def _since_shrinking(self) -> list[Turn]:
        """What came before a compaction says nothing of what is there now."""
        turns: list[Turn] = []
        for turn in self.thread:
            if turn.change is not None:
                turns = [*turns, turn] if turn.change >= 0 else []
        return turns

    def to_json(self) -> dict[str, Any]:
        return {
            "conversation": self.name,
            "turns": [turn.to_json() for turn in self.turns],
            "jump": self.jump.number if self.jump else None,
            "cause": self.cause,
            "tokens_per_turn": self.rate,
            "turns_left": self.turns_left,
            "carries_on": self.carries_on,
            "fit_steps": [turn.number for turn in self.steps],
            "fitted_cache_hits": self.fitted_cache_hits,
        }


def used_share(sized: Record | Verdict) -> float | None:
    """How much of its input limit a request takes, by the figure that admission uses."""
    bound, limit = sized.upper_bound, sized.input_limit
    return None if bound is None or limit is None else bound / max(1, limit)


def growth_of(
    ledger: Ledger,
    name: str,
    config: Config | None = None,
    *,
    through: str | None = None,
    turns: int = TURNS,
    most_counted: int = MOST_COUNTED,
) -> Growth | None:
    """The latest turns of a conversation, up to the request `through`."""
    within = requests.c.conversation == label(name)
    ending = [requests.c.id <= label(through)] if through else []
    wanted = turns + 1
    records = ledger.newest(within, *ending, limit=wanted)
    while len(records) == wanted < MOST_READ and _lacks_thread(records):
        wanted = min(4 * wanted, MOST_READ)
        records = ledger.newest(within, *ending, limit=wanted)
    if not records:
        return None
    earlier = 0
    if len(records) > turns:
        before = select(requests.c.conversation).where(within, requests.c.id <= records[turns].id)
        with ledger.database.transaction() as connection:
            count = select(func.count()).select_from(before.limit(most_counted).subquery())
            earlier = connection.scalar(count) or 0
    counted, hidden = earlier < most_counted, max(0, len(records) - turns)
    # The records before those shown give them their changes, and the main thread its latest turns.
    read = turns_of(records[::-1], (earlier if counted else 0) - hidden + 1)
    shown = read[hidden:]
    length = max(RATE_TURNS, sum(is_main(turn.record) for turn in shown))
    thread = [turn for turn in read if is_main(turn.record)][-length:] or shown
    return Growth(
        name=name,
        turns=shown,
        thread=thread,
        earlier=earlier,
        numbered_from_start=counted,
        has_fit=has_fit(thread[-1].record, config) or any(t.record.details.fit for t in thread),
    )


def _lacks_thread(records: Sequence[Record]) -> bool:
    return sum(map(is_main, records)) < min(len(records), RATE_TURNS + 1)


def latest_growths(ledger: Ledger, records: Sequence[Record], config: Config) -> list[Growth]:
    """Enough of each record's conversation for a line in a list."""
    names = (each.conversation or "" for each in records)
    growths = (
        growth_of(ledger, name, config, turns=RATE_TURNS, most_counted=LISTED_COUNT)
        for name in names
    )
    return [each for each in growths if each]
