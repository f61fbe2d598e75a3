"""A repaired stream keeps its first response's id, but the provider has its calls under another."""

from cabida.store.state import State

KEEP_SECONDS = 24 * 3600


async def keep(state: State, owner: str, seen: str, real: str) -> None:
    if seen != real:
        await state.note(_name(owner, seen), real.encode(), KEEP_SECONDS)


async def recall(state: State, owner: str, seen: str) -> str | None:
    (real,) = await state.notes([_name(owner, seen)])
    return real.decode() if real else None


def _name(owner: str, response_id: str) -> str:
    return f"repaired:{owner}:{response_id[:200]}"
