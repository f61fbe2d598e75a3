"""What one key's later requests need of its earlier replies, which clients do not send back."""

from collections.abc import Iterable, Sequence

from cabida.core.conversation import ToolCall
from cabida.store.state import State

KEEP_SECONDS = 24 * 3600
RETRY_SECONDS = 1800
MAX_RECALLED = 1000


class ReplyMemory:
    def __init__(self, state: State, key_name: str) -> None:
        self._state = state
        self._key_name = key_name

    async def keep_signatures(self, calls: Iterable[ToolCall]) -> None:
        for call in calls:
            if call.signature:
                await self._state.set(self._name(call.id), call.signature.encode(), KEEP_SECONDS)

    async def recall_signatures(self, call_ids: Sequence[str]) -> dict[str, str]:
        call_ids = call_ids[-MAX_RECALLED:]
        values = await self._state.get_many([self._name(call_id) for call_id in call_ids])
        return {name: value.decode() for name, value in zip(call_ids, values, strict=True) if value}

    async def has_failed_before(self, prompt_hash: str, request_id: str) -> bool:
        """Note that a prompt got no usable answer, and say whether it lately got none before."""
        name, own = f"failed:{self._key_name}:{prompt_hash}", request_id.encode()
        return await self._state.set_if_absent(name, own, RETRY_SECONDS) != own

    def _name(self, call_id: str) -> str:
        return f"signature:{self._key_name}:{call_id[:200]}"
