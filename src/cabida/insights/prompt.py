"""The latest prompt as a map: its largest parts, each with the turn that brought it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, select

from cabida.core.count import COMPONENTS, Component
from cabida.core.verdict import Item
from cabida.insights.phrases import get_verdict, item_name, plural
from cabida.insights.turns import history_parts, history_size
from cabida.store.ledger import Ledger
from cabida.store.outline import OutlinePart
from cabida.store.records import Record
from cabida.store.tables import requests

MAX_TRACED = 5000
"""How many requests back the turn that brought a message is sought."""
GROWN = 1.25
LOOKED_BACK = 20
_COMPONENTS: dict[str, Component] = {
    "tool": "tool_results",
    "system": "system",
    "developer": "system",
}


class TurnMarks(Struct, frozen=True, gc=False):
    """One request's message hashes and fixed sizes, which are cheap to read for every turn."""

    id: str
    marks: str | None
    system: int
    tools: int

    @property
    def messages(self) -> int:
        return int((self.marks or "0").partition(" ")[0])

    @property
    def floor(self) -> int:
        return int((self.marks or "0 0").split(" ", 2)[1])

    def continues(self, earlier: "TurnMarks") -> bool:
        own, theirs = ({*(turn.marks or "").split()[2:]} - {"|"} for turn in (self, earlier))
        return self.messages > earlier.messages and len(own & theirs) > 1


class PromptPart(Struct, frozen=True, kw_only=True):
    name: str
    component: Component
    tokens: int
    item: Item | None = None
    """The message, where it is one."""
    turn: int | None = None
    request_id: str | None = None
    """That of the turn that brought it."""
    grown: int = 0
    """How much of it came after the conversation's start."""

    def to_json(self) -> dict[str, Any]:
        item = self.item
        return {
            "name": self.name,
            "component": self.component,
            "tokens": self.tokens,
            "path": item and item.path,
            "tool": item and item.name,
            "turn": self.turn,
        }


def read_trail(ledger: Ledger, *conditions: ColumnElement[bool], most: int) -> list[TurnMarks]:
    """Read the message hashes and fixed sizes of the latest matching requests, oldest first."""
    column = requests.c
    query = select(column.id, column.marks, column.system_tokens, column.tools_tokens)
    with ledger.database.transaction() as connection:
        rows = connection.execute(query.where(*conditions).order_by(column.id.desc()).limit(most))
        return [TurnMarks(*row) for row in reversed(rows.all())]


def map_prompt(
    record: Record, trail: Sequence[TurnMarks], before: int | None, first_id: str
) -> list[PromptPart]:
    """Split a record's prompt into parts, largest first, that sum to its size.

    `before` turns precede `trail`, if that is known. Whatever had arrived by the request
    `first_id` counts as there from the start.
    """
    total = history_size(record)
    left = history_parts(record)
    if not total:
        return []
    left = dict.fromkeys(COMPONENTS, 0) | left
    pieces = []

    def place(position: int | None) -> dict[str, Any]:
        if position is None:
            return {}
        turn = None if before is None else before + position + 1
        return {"turn": turn, "request_id": trail[position].id}

    parts = record.details.outline.parts if record.details.outline else []
    # A provider's own total may be lower than our count of the messages.
    scale = min(1, (total - left["tools"]) / max(1, sum(part.tokens for part in parts)))
    asked = max((part.index for part in parts if part.role == "user"), default=None)
    for part in parts:
        component = _COMPONENTS.get(part.role, "history")
        if part.index == asked and 0.8 * part.tokens <= left["instruction"] <= 1.2 * part.tokens:
            component = "instruction"
        if component == "system":
            continue
        position = _find_arrival(part, trail, from_start=before == 0)
        tokens = int(part.tokens * scale)
        _deduct(left, component, tokens)
        opening = position is not None and trail[position].id <= first_id
        pieces.append(
            PromptPart(
                name=item_name(part.item),
                component=component,
                tokens=tokens,
                item=part.item,
                grown=0 if opening else tokens,
                **place(position),
            )
        )
    others = "other " if pieces else ""
    names: dict[Component, str] = {
        "system": "the system prompt",
        "tools": f"the definitions of {plural(len(record.details.tools), 'tool')}",
        "tool_results": f"{others}tool results",
        "history": f"{others}messages of the history",
        "instruction": "the latest message",
        "images": "images",
        "template": "the template",
    }
    for component, name in names.items():
        if left.get(component):
            position, grown = _find_rise(trail, component, left[component])
            rest = {"name": name, "component": component, "tokens": left[component]}
            pieces.append(PromptPart(**rest, grown=grown, **place(position)))  # type: ignore[arg-type]
    return sorted(pieces, key=lambda piece: -piece.tokens)


def was_cut(piece: PromptPart, record: Record) -> bool:
    """Has `fit` shortened or left out this part of the history?"""
    verdict = get_verdict(record)
    largest = verdict.largest_item if verdict and record.details.fit else None
    return bool(piece.item and largest and largest.tokens < 0.9 * piece.tokens)


def _deduct(left: dict[Component, int], component: Component, tokens: int) -> None:
    """Take a message's tokens from its component, and any excess from images and the rest."""
    names: tuple[Component, ...] = (component, "images", "instruction", "history", "template")
    for name in (*names, *left):
        taken = min(tokens, left[name])
        left[name] = left[name] - taken
        tokens = tokens - taken


def _find_arrival(part: OutlinePart, trail: Sequence[TurnMarks], *, from_start: bool) -> int | None:
    """Find the position of the turn that brought a message. None if it may have come earlier."""
    mark = f"{part.mark:08x}"
    at = next((at for at, turn in enumerate(trail) if turn.marks and mark in turn.marks), None)
    if not at:
        return at if from_start else None
    latest, _, _ = (trail[at].marks or "").partition("|")
    floor = max(turn.floor for turn in trail[max(0, at - 3) : at])
    return at if mark in latest or part.tokens > floor else None


def _find_rise(
    trail: Sequence[TurnMarks], component: Component, size: int
) -> tuple[int | None, int]:
    """Find the turn at which the system prompt or the tools grew to their size, and by how much."""
    if component not in ("system", "tools"):
        return None, 0
    sizes = [getattr(step, component) for step in trail]
    at = next((at for at, tokens in enumerate(sizes) if tokens * GROWN >= size), 0)
    # A call for a title has less of both, and is not where the conversation started from.
    earlier = range(max(0, at - LOOKED_BACK), at)
    smaller = [sizes[position] for position in earlier if trail[at].continues(trail[position])]
    return (at, size - max(smaller)) if smaller else (None, 0)
