"""How a conversation grew, what made it jump, and how long it has left."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, to_builtins
from sqlalchemy import func, select

from cabida.core.count import COMPONENTS, Component
from cabida.core.verdict import Item, Verdict
from cabida.insights.wording import item_phrase, plural, words
from cabida.store.ledger import Ledger
from cabida.store.records import Record, label
from cabida.store.tables import requests

TURNS = 60
RATE_TURNS = 5
NOTABLE_SHARE = 0.1
MOST_COUNTED = 100_000
LISTED_COUNT = 5000


class Turn(Struct, frozen=True):
    number: int
    record: Record
    change: int | None
    """Against the turn that it extends. None where either has no count."""
    grew: Component | None
    item: Item | None
    """The new message that accounts for much of the change, if one does."""

    @property
    def source(self) -> str:
        if self.item:
            return item_phrase(self.item)
        return words(self.grew) if self.grew else ""

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "turn": self.number,
            "id": record.id,
            "status": record.status,
            "input_tokens": record.input_tokens,
            "input_limit": record.input_limit,
            "components": record.components,
            "change": self.change,
            "grew": self.grew,
            "item": to_builtins(self.item),
        }


class Growth(Struct, frozen=True):
    name: str
    turns: list[Turn]
    """Oldest first, and never empty."""
    earlier: int
    """How many turns precede these, counted up to a bound."""
    numbered_from_start: bool = True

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
        """The latest turn that could be counted, or else the latest."""
        counted = (each for each in reversed(self.records) if each.input_tokens is not None)
        return next(counted, self.turns[-1].record)

    @property
    def jump(self) -> Turn | None:
        """The largest rise that is still in the conversation, or else the largest of all."""
        risen = self._since_shrinking() or self.turns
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
    def turns_left(self) -> int | None:
        room, rate = self.room, self.rate
        if room is not None and room < 0:
            return 0
        return room // rate if room is not None and rate else None

    @property
    def cause(self) -> str | None:
        """The jump or, where no one turn explains the size, the largest component."""
        turn, total, parts = self.jump, self.latest.input_tokens, self.latest.components
        if not total:
            return None
        if turn is None or (turn.change or 0) < NOTABLE_SHARE * total:
            name = max(parts, key=parts.__getitem__)
            return f"The largest part is {words(name)}: {parts[name]:,} of {total:,} tokens."
        which = f"Turn {turn.number:,}" if self.numbered_from_start else "A recent turn"
        said = f"{which} added {turn.change:,} tokens"
        if turn.item and turn.item.tokens <= (turn.change or 0):
            return f"{said}, {turn.item.tokens:,} of them in {turn.source}."
        return f"{said}, mostly in {turn.source}." if turn.source else f"{said}."

    @property
    def outlook(self) -> str:
        room, left = self.room, self.turns_left
        if room is None:
            return "No count or input limit is known, so there is no forecast."
        if room < 0:
            return f"It is {plural(-room, 'token')} over its limit."
        if left is None:
            return f"It has room for {plural(room, 'more token')}, and no growth to forecast from."
        fit = f"about {plural(left, 'more turn')} will fit" if left else "the next will not fit"
        return f"At {plural(self.rate or 0, 'token')} a turn, {fit}."

    def _since_shrinking(self) -> list[Turn]:
        """What came before a compaction says nothing of what is there now."""
        turns: list[Turn] = []
        for turn in self.turns:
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
        }


def used_share(sized: Record | Verdict) -> float | None:
    """How much of its input limit a request takes, by the figure that admission uses."""
    bound, limit = sized.upper_bound, sized.input_limit
    return None if bound is None or limit is None else bound / max(1, limit)


def growth_of(
    ledger: Ledger,
    name: str,
    *,
    through: str | None = None,
    turns: int = TURNS,
    most_counted: int = MOST_COUNTED,
) -> Growth | None:
    """The latest turns of a conversation, up to the request `through`."""
    within = requests.c.conversation == label(name)
    ending = [requests.c.id <= label(through)] if through else []
    records = ledger.newest(within, *ending, limit=turns + 1)[::-1]
    if not records:
        return None
    if len(records) <= turns:
        return Growth(name, _turns(records, 1), 0)
    before = select(requests.c.conversation).where(within, requests.c.id <= records[0].id)
    with ledger.database.transaction() as connection:
        count = select(func.count()).select_from(before.limit(most_counted).subquery())
        earlier = connection.scalar(count) or 0
    counted = earlier < most_counted
    # The extra record is there only to give the first turn its change.
    return Growth(name, _turns(records, earlier if counted else 0)[1:], earlier, counted)


def latest_growths(ledger: Ledger, records: Sequence[Record]) -> list[Growth]:
    """Enough of each record's conversation for a line in a list."""
    growths = (
        growth_of(ledger, each.conversation or "", turns=RATE_TURNS, most_counted=LISTED_COUNT)
        for each in records
    )
    return [each for each in growths if each]


def _turns(records: Sequence[Record], first_number: int) -> list[Turn]:
    turns, previous = [], None
    counted: dict[str | None, Record] = {}
    for number, record in enumerate(records, first_number):
        # A retry or a branch extends its parent, which need not be the request before it.
        turns.append(_turn(number, record, counted.get(record.parent_id, previous)))
        if record.input_tokens is not None:
            previous = counted[record.id] = record
    return turns


def _turn(number: int, record: Record, base: Record | None) -> Turn:
    if base is None or base.input_tokens is None or record.input_tokens is None:
        return Turn(number, record, None, None, None)
    change = record.input_tokens - base.input_tokens
    if change <= 0:
        return Turn(number, record, change, None, None)
    rises = {name: record.components[name] - base.components[name] for name in COMPONENTS}
    grew = max(rises, key=rises.__getitem__)
    item = next(iter(record.details.added), None)
    explains = item and grew != "tools" and change / 4 <= item.tokens <= change * 1.25
    return Turn(number, record, change, grew, item if explains else None)
