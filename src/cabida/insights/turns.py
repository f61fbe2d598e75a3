"""A conversation's requests as turns, each compared with the one that it extends."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from cabida.core.count import COMPONENTS, Component, apportion
from cabida.core.money import usd
from cabida.core.verdict import Item
from cabida.insights.cache_breaks import CacheBreak, find_break
from cabida.insights.phrases import (
    COMPONENT_NAMES,
    describe_fixes,
    item_phrase,
    kind_label,
    setbacks,
)
from cabida.insights.threads import is_main, repeats
from cabida.store.records import Fit, Record


class ConversationTurn(Struct, frozen=True):
    number: int
    record: Record
    stepped: bool
    """`fit` cut it in other places than the turn that it extends."""
    change: int | None = None
    """In the history, against the turn that it extends. None where either has no count."""
    grew: Component | None = None
    """What rose most or, in a fall, what fell most."""
    item: Item | None = None
    """The new message that accounts for much of the change, if one does."""
    retry: bool = False
    """It is the request before it, sent again."""
    resent: bool = False
    """It takes the place of the turn before it, and is measured against the one before that."""
    broke: CacheBreak | None = None

    @property
    def label(self) -> str:
        """The kind of call, and whether it is a retry. Empty for a new main turn."""
        return ", ".join(filter(None, (kind_label(self.record), "retry" * self.retry)))

    @property
    def source(self) -> str:
        if self.item:
            return item_phrase(self.item)
        if (self.change or 0) < 0:
            return f"a fall in {COMPONENT_NAMES[self.grew or 'history']}"
        return COMPONENT_NAMES[self.grew] if self.grew else ""

    @property
    def fit_note(self) -> str:
        """What `fit` did on this turn that it had not done already."""
        fit = self.record.details.fit
        if fit and self.stepped:
            return f"fit {fit.summary}"
        return "fit cut the middle of the latest exchange" if fit and fit.clipped else ""

    @property
    def notes(self) -> list[str]:
        """What else happened on this turn."""
        broke = self.broke and not self.stepped and f"the cache broke: {self.broke.why}"
        fitting = "a step of fit" if self.stepped else self.fit_note
        notes = (*setbacks(self.record), fitting, broke, describe_fixes(self.record))
        return [note for note in notes if note]

    def to_json(self) -> dict[str, Any]:
        record = self.record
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
            "fit": self.record.details.fit and asdict(self.record.details.fit),
            "change": self.change,
            "grew": self.grew if (self.change or 0) > 0 else None,
            "item": to_builtins(self.item),
            "retry": self.retry,
            "cache_break": self.broke
            and {
                "why": self.broke.why,
                "tokens": self.broke.tokens,
                "cost_usd": usd(self.broke.nanos),
                "reported": self.broke.reported,
            },
        }


def history_size(record: Record) -> int | None:
    """The tokens of the request as the caller sent it, before `fit`."""
    fit = record.details.fit
    return fit.history_tokens if fit else record.input_tokens


def history_parts(record: Record) -> dict[Component, int]:
    fit = record.details.fit
    return fit.components if fit else record.components


def build_turns(records: Sequence[Record], first_number: int) -> list[ConversationTurn]:
    """Compare each record with the one it extends. `records` are oldest first, with kinds."""
    turns = []
    sent = None
    counted: dict[str | None, Record] = {}
    latest: dict[str, Record] = {}
    caching = {record.deployment for record in records if record.reported_cached}
    for number, record in enumerate(records, first_number):
        kind = record.details.kind
        previous = latest.get(kind)
        parent = counted.get(record.parent_id)
        if retry := bool(previous and repeats(record, previous)):
            base = previous
        elif kind == "main":
            base = parent if previous and parent and _resends(record, previous) else previous
        else:
            base = parent if parent and parent.details.kind == kind == "subagent" else None
        # With its parent out of sight, nothing says that the cut has moved.
        comparable = base is not None or record.parent_id is None or parent is not None
        stepped = comparable and _get_cut(record) not in (None, base and _get_cut(base))
        turn = _build_turn(number, record, None if retry else base, stepped)
        broke = None
        if is_main(record) and record.status == "answered":
            if sent:
                caches = record.deployment in caching
                # A turn that failed may have taken the step, and then its retry pays for it.
                moved = _get_cut(record) not in (None, _get_cut(sent))
                broke = find_break(sent, record, stepped=moved, caches=caches)
            sent = record
        resent = kind == "main" and base is not previous
        turns.append(replace(turn, retry=retry, resent=resent, broke=broke))
        if record.input_tokens is not None:
            counted[record.id] = latest[kind] = record
    return turns


def _resends(record: Record, previous: Record) -> bool:
    """Say whether a record is another try at the previous turn, and not a cut version of it."""
    if (
        record.parent_id != previous.parent_id
        or record.details.messages < previous.details.messages
    ):
        return False
    if record.details.outline and not record.details.outline.kept:
        return False
    if record.details.messages == previous.details.messages:
        return True
    return previous.status == "answered" and not any(
        item.kind == "tool result" for item in previous.details.added
    )


def _build_turn(
    number: int, record: Record, base: Record | None, stepped: bool
) -> ConversationTurn:
    size = history_size(record)
    earlier = history_size(base) if base else None
    if base is None or earlier is None or size is None:
        return ConversationTurn(number, record, stepped)
    parts = history_parts(record)
    earlier = _restate_size(base, record) or earlier
    before = apportion(history_parts(base), earlier)
    change = size - earlier
    rises = {name: parts.get(name, 0) - before.get(name, 0) for name in COMPONENTS}
    if change <= 0:
        return ConversationTurn(
            number, record, stepped, change, (change and min(rises, key=rises.__getitem__)) or None
        )
    grew = max(rises, key=rises.__getitem__)
    explaining = (
        item
        for item in _find_new_items(record, base)
        if change / 4 <= item.tokens <= max(change, rises[grew]) * 1.25
        and (item.kind == "system message") == (grew == "system")
    )
    item = max(explaining, key=lambda item: item.tokens, default=None)
    return ConversationTurn(
        number, record, stepped, change, grew, None if grew == "tools" else item
    )


def _restate_size(base: Record, record: Record) -> int | None:
    """Give an earlier turn's size as this one was counted, so that a correction is no change."""
    if base.details.fit or record.details.fit:
        return None
    if record.method == "anchored" and record.parent_id == base.id and base.reported_input:
        return base.reported_input
    if (record.method == base.method != "anchored") or not (
        base.local_tokens and record.local_tokens
    ):
        return None
    if "engine" in (record.method, base.method):
        return base.reported_input
    return base.local_tokens * (record.input_tokens or 0) // record.local_tokens


def _find_new_items(record: Record, base: Record) -> list[Item]:
    """List the messages new since `base`. After an early edit, `added` holds old ones too."""
    own = record.details.outline
    if not (own and base.details.outline) or own.kept >= base.details.messages:
        return record.details.added
    if own.keyed != base.details.outline.keyed:
        return record.details.added
    known = {part.mark for part in base.details.outline.parts}
    return [part.item for part in own.parts if part.mark not in known]


def applied_fit(record: Record) -> Fit | None:
    """Return the `fit` that was sent. A rejected request's is only the shortest form tried."""
    return None if record.status == "rejected" else record.details.fit


def _get_cut(record: Record) -> tuple[int, ...] | None:
    """Identify where `fit` cut. Its step alone would not show a deeper cut within one step."""
    fit = applied_fit(record)
    return (fit.step, fit.dropped, fit.shortened, fit.stubbed_tools) if fit else None
