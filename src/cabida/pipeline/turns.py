"""Remember recent requests by hash, so that the next turn finds its conversation."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from msgspec import Struct, msgpack

from cabida.core.drift import Sample
from cabida.core.errors import ConfigError
from cabida.core.lineage import Lineage
from cabida.store.ledger import Ledger
from cabida.store.records import Record, label
from cabida.store.state import State

REMEMBER_SECONDS = 24 * 3600
CACHE_LIFETIME_MS = 3600 * 1000
"""After this long no prompt cache is left to stay for."""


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

    @classmethod
    def of(cls, record: Record) -> Turn:
        answered = (
            bool(record.details.attempts) and record.details.attempts[-1].outcome == "answered"
        )
        reported, counted, sample, history = record.reported_input, record.local_tokens, None, None
        if answered and reported:
            # Usage under a third of our count is no prompt size, whatever the upstream meant.
            plain = not (record.details.changes or record.contract or record.method == "engine")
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
        )

    def anchor_for(self, setup: str) -> Sample | None:
        return self.sample if self.setup == setup else None


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Turn).decode


async def remember(state: State, record: Record, *, named: bool) -> None:
    """`named` says that the caller gave the conversation's name."""
    turn = Turn.of(record)
    note = _encode(turn)
    await state.note(f"turn:{record.tip}", note, REMEMBER_SECONDS)
    if named and turn.deployment:
        await state.note(f"named:{record.key_name}:{record.conversation}", note, REMEMBER_SECONDS)
    if record.response_id:
        await state.note(f"response:{record.response_id}", note, REMEMBER_SECONDS)


async def extended(state: State, lineage: Lineage) -> Turn | None:
    """The latest earlier request whose messages begin this one's."""
    return await _first(state, [f"turn:{tip}" for tip, _ in lineage.ancestors])


async def last_named(state: State, key_name: str | None, conversation: str) -> Turn | None:
    return await _first(state, [f"named:{key_name}:{conversation}"])


async def by_response(state: State, ledger: Ledger, response_id: str) -> Turn | None:
    """Providers keep a response for weeks, so one that the state has forgotten is looked up."""
    if turn := await _first(state, [f"response:{response_id}"]):
        return turn
    with suppress(ConfigError):
        record = await asyncio.to_thread(ledger.by_response, label(response_id))
        return Turn.of(record) if record else None
    return None


async def _first(state: State, names: list[str]) -> Turn | None:
    note = next(filter(None, await state.notes(names)), None) if names else None
    return _decode(note) if note else None
