"""What one key's later requests need of its earlier replies, which clients do not send back."""

from collections.abc import Iterable, Sequence

from cabida.core.conversation import ToolCall
from cabida.store.state import State

KEEP_SECONDS = 24 * 3600
MAX_RECALLED = 1000


class ReplyMemory:
    def __init__(self, state: State, key_name: str) -> None:
        self._state = state
        self._key_name = key_name

    async def keep_signatures(self, calls: Iterable[ToolCall]) -> None:
        for call in calls:
            if call.signature:
                await self._keep("signature", call.id, call.signature)

    async def recall_signatures(self, call_ids: Sequence[str]) -> dict[str, str]:
        return await self._recall("signature", call_ids[-MAX_RECALLED:])

    async def keep_repaired_id(self, seen: str, real: str) -> None:
        """A repaired stream keeps its first id, but the provider has its calls under another."""
        if seen != real:
            await self._keep("repaired", seen, real)

    async def recall_repaired_id(self, seen: str) -> str | None:
        return (await self._recall("repaired", [seen])).get(seen)

    async def _keep(self, kind: str, name: str, value: str) -> None:
        await self._state.set(self._full_name(kind, name), value.encode(), KEEP_SECONDS)

    async def _recall(self, kind: str, names: Sequence[str]) -> dict[str, str]:
        values = await self._state.get_many([self._full_name(kind, name) for name in names])
        return {name: value.decode() for name, value in zip(names, values, strict=True) if value}

    def _full_name(self, kind: str, name: str) -> str:
        return f"{kind}:{self._key_name}:{name[:200]}"
