"""Remember recent requests by hash, so that the next turn finds its conversation."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress

from msgspec import Struct, msgpack

from cabida.core.drift import Sample
from cabida.core.errors import ConfigError
from cabida.core.lineage import Lineage
from cabida.store.ledger import RECALL_SECONDS, Ledger
from cabida.store.records import Record, label
from cabida.store.state import State

REMEMBER_SECONDS = 24 * 3600
RECALLED_TURNS = 2000


class Turn(Struct, frozen=True, array_like=True):
    request_id: str
    conversation: str
    at: int
    messages: int
    frame: str | None
    deployment: str | None
    """The deployment that answered."""
    setup: str | None
    sample: Sample | None
    history: int | None
    """What a provider holds after this turn: its prompt and answer, less the tools."""
    tools: float = 0
    """Their share of the prompt."""

    @classmethod
    def of(cls, record: Record) -> Turn:
        answered = (
            bool(record.details.attempts) and record.details.attempts[-1].outcome == "answered"
        )
        reported, counted, sample, history = record.reported_input, record.local_tokens, None, None
        if answered and reported:
            # Usage under a third of our count is no prompt size, whatever the upstream meant.
            trimmed = record.details.changes and not record.details.sent_whole
            plain = not (trimmed or record.contract or record.method == "engine")
            if plain and counted and record.local_bound and reported * 3 > counted:
                sample = Sample(counted, record.local_bound, reported)
            resent = record.components.get("tools", 0)
            history = max(0, reported - resent) + (record.reported_output or 0)
        return cls(
            record.id,
            record.conversation or record.id,
            record.at,
            record.details.messages,
            record.frame,
            record.deployment if answered else None,
            record.setup,
            sample,
            history,
            record.components.get("tools", 0) / (record.input_tokens or 1),
        )


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Turn).decode


class Turns:
    def __init__(self, state: State, ledger: Ledger) -> None:
        self._state, self._ledger = state, ledger
        self._recalling: asyncio.Task[None] | None = None

    async def remember(self, record: Record, *, named: bool) -> None:
        """`named` says that the caller gave the conversation's name."""
        turn, names = Turn.of(record), [f"turn:{record.tip}"]
        if named and turn.deployment and record.details.kind in ("main", "compaction"):
            names.append(f"named:{record.key_name}:{record.conversation}")
        if record.response_id:
            names.append(f"response:{record.response_id}")
        for name in names:
            await self._state.note(name, _encode(turn), REMEMBER_SECONDS)

    async def extended(self, lineage: Lineage) -> Turn | None:
        """The latest earlier request whose messages begin this one's."""
        return await self._first([f"turn:{tip}" for tip, _ in lineage.ancestors])

    async def last_named(self, key_name: str | None, conversation: str) -> Turn | None:
        return await self._first([f"named:{key_name}:{conversation}"])

    async def by_response(self, response_id: str) -> Turn | None:
        """Providers keep a response for weeks, so one that the state has forgotten is looked up."""
        if turn := await self._first([f"response:{response_id}"]):
            return turn
        with suppress(ConfigError):
            record = await asyncio.to_thread(self._ledger.by_response, label(response_id))
            return Turn.of(record) if record else None
        return None

    async def recall(self) -> None:
        """Pick up the conversations that were under way before a restart."""
        if self._recalling is None:
            self._recalling = asyncio.create_task(self._recall())
        if not self._recalling.done():
            await asyncio.shield(self._recalling)

    async def _recall(self) -> None:
        with suppress(ConfigError, TimeoutError):
            async with asyncio.timeout(RECALL_SECONDS):
                recent = await asyncio.to_thread(self._ledger.newest, limit=RECALLED_TURNS)
            oldest = (time.time() - REMEMBER_SECONDS) * 1000
            for record in reversed(recent):
                if record.tip and record.at > oldest:
                    await self.remember(record, named=True)

    async def _first(self, names: list[str]) -> Turn | None:
        note = next(filter(None, await self._state.notes(names)), None)
        return _decode(note) if note else None
