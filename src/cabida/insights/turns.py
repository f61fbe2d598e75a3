"""A conversation's requests as turns, each compared with the one that it extends."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from cabida.core.count import COMPONENTS, Component
from cabida.core.verdict import Item
from cabida.insights.wording import item_phrase, left_out, words
from cabida.store.records import Fit, Record


class Turn(Struct, frozen=True):
    number: int
    record: Record
    stepped: bool
    """`fit` cut it in other places than the turn that it extends."""
    change: int | None = None
    """In the history, against the turn that it extends. None where either has no count."""
    grew: Component | None = None
    item: Item | None = None
    """The new message that accounts for much of the change, if one does."""

    @property
    def source(self) -> str:
        if self.item:
            return item_phrase(self.item)
        return words(self.grew) if self.grew else ""

    @property
    def fit_note(self) -> str:
        """What `fit` did on this turn that it had not done already."""
        fit = self.record.details.fit
        if fit and self.stepped:
            return f"fit {left_out(fit)}"
        return "fit cut the middle of the latest exchange" if fit and fit.clipped else ""

    def to_json(self) -> dict[str, Any]:
        record, fit = self.record, self.record.details.fit
        return {
            "turn": self.number,
            "id": record.id,
            "kind": record.details.kind,
            "status": record.status,
            "history_tokens": history_size(record),
            "input_tokens": record.input_tokens,
            "input_limit": record.input_limit,
            "reported_cached": record.reported_cached,
            "components": record.components,
            "fit": fit and asdict(fit),
            "change": self.change,
            "grew": self.grew,
            "item": to_builtins(self.item),
        }


def is_main(record: Record) -> bool:
    return record.details.kind == "main"


def history_size(record: Record) -> int | None:
    """The request as it came, whatever `fit` made of it."""
    fit = record.details.fit
    return fit.history_tokens if fit else record.input_tokens


def history_parts(record: Record) -> dict[Component, int]:
    fit = record.details.fit
    return fit.components if fit else record.components


def turns_of(records: Sequence[Record], first_number: int) -> list[Turn]:
    turns, latest_main = [], None
    counted: dict[str | None, Record] = {}
    for number, record in enumerate(records, first_number):
        # A retry or a branch extends its parent, which need not be the request before it.
        base, kind = counted.get(record.parent_id), record.details.kind
        if kind not in ("main", "subagent") or not (base and base.details.kind == kind):
            base = latest_main if kind == "main" else None
        # With its parent out of sight, nothing says that the cut has moved.
        comparable = base is not None or record.parent_id is None or record.parent_id in counted
        stepped = comparable and _cut(record) not in (None, base and _cut(base))
        turns.append(_turn(number, record, base, stepped))
        if record.input_tokens is not None:
            counted[record.id] = record
            latest_main = record if kind == "main" else latest_main
    return turns


def _turn(number: int, record: Record, base: Record | None, stepped: bool) -> Turn:
    size, earlier = history_size(record), history_size(base) if base else None
    if base is None or earlier is None or size is None:
        return Turn(number, record, stepped)
    if (change := size - earlier) <= 0:
        return Turn(number, record, stepped, change)
    parts, before = history_parts(record), history_parts(base)
    grew = max(COMPONENTS, key=lambda name: parts.get(name, 0) - before.get(name, 0))
    item = next(iter(record.details.added), None)
    explains = item and grew != "tools" and change / 4 <= item.tokens <= change * 1.25
    return Turn(number, record, stepped, change, grew, item if explains else None)


def applied_fit(record: Record) -> Fit | None:
    """A rejected request's `fit` is only the shortest form that was tried."""
    return None if record.status == "rejected" else record.details.fit


def _cut(record: Record) -> tuple[int, int, int] | None:
    """A step keeps its number where a large latest exchange forces a deeper cut."""
    fit = applied_fit(record)
    return (fit.step, fit.dropped, fit.shortened) if fit else None
