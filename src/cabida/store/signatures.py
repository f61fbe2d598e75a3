"""Keep the signatures of calls that a Chat caller was given, in case it does not return them."""

from collections.abc import Iterable, Sequence

from cabida.core.conversation import ToolCall
from cabida.store.state import State

KEEP_SECONDS = 24 * 3600
MOST_RECALLED = 1000


async def keep(state: State, owner: str, parts: Iterable[object]) -> None:
    for part in parts:
        if isinstance(part, ToolCall) and part.signature:
            await state.note(_name(owner, part.id), part.signature.encode(), KEEP_SECONDS)


async def recall(state: State, owner: str, call_ids: Sequence[str]) -> dict[str, str]:
    latest = call_ids[-MOST_RECALLED:]
    notes = await state.notes([_name(owner, each) for each in latest])
    return {call_id: note.decode() for call_id, note in zip(latest, notes, strict=True) if note}


def _name(owner: str, call_id: str) -> str:
    return f"signature:{owner}:{call_id[:200]}"
