"""Remember recent requests by hash, so that the next turn finds its conversation."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct, msgpack

from cabida.core.errors import ConfigError
from cabida.counting.drift import Sample
from cabida.store.hash_secret import HashSecret
from cabida.store.ledger import Ledger
from cabida.store.prefixes import PrefixHashes
from cabida.store.records import Record, label
from cabida.store.state import State
from cabida.store.tables import requests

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
    key_name: str | None = None
    repaired_id: str | None = None
    stood_in: bool = False
    bound_for: str | None = None
    """Where it was going, if it ended by no fault of that deployment's."""

    @classmethod
    def of(cls, record: Record) -> Turn:
        answered = (
            bool(record.details.attempts) and record.details.attempts[-1].outcome == "answered"
        )
        reported, counted, sample, history = record.reported_input, record.local_tokens, None, None
        if answered and reported:
            plain = not (record.details.fit or record.contract or record.method == "engine")
            if plain and counted and record.local_bound:
                sample = Sample(counted, record.local_bound, reported)
                sample = sample if sample.is_plausible(record.components["images"]) else None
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
            record.key_name,
            record.details.repaired_id,
            record.details.stood_in,
            record.deployment if record.status in ("cancelled", "denied") else None,
        )


_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Turn).decode


class Turns:
    def __init__(self, state: State, ledger: Ledger, secret: HashSecret) -> None:
        self._state, self._ledger = state, ledger
        self.secret = secret
        self._recalling: asyncio.Task[None] | None = None

    async def remember(self, record: Record, *, named: bool | None) -> None:
        """`named` says that the caller gave the conversation's name. None is not to know."""
        turn, names = Turn.of(record), [f"turn:{record.tip}"]
        if named is not False and turn.deployment and record.details.kind in ("main", "compaction"):
            names.append(f"named:{record.key_name!r}:{record.conversation}")
        outline = record.details.outline
        if not named and outline and outline.rest:
            names.append(f"rest:{outline.rest}")
        if not named and (agent := record.details.agent) and record.details.kind == "main":
            latest = f"latest:{record.key_name!r}:{agent}"
            names += [latest, f"{latest}:{outline.system if outline else None}"]
        if response := record.response_id:
            names += [f"response:{record.key_name!r}:{response}", f"response:{response}"]
        stored = _encode(turn)
        for name in names:
            await self._state.set(name, stored, REMEMBER_SECONDS)

    async def extended(self, hashes: PrefixHashes) -> Turn | None:
        """The latest earlier request whose messages begin this one's."""
        return await self._first([f"turn:{tip}" for tip, _ in hashes.ancestors])

    async def reworded(self, hashes: PrefixHashes) -> Turn | None:
        """The same, but for its system prompt."""
        lengths = (length for _, length in hashes.ancestors if length > hashes.lead > 0)
        return await self._first([f"rest:{hashes.rest(length)}" for length in lengths])

    async def last_named(self, key_name: str | None, conversation: str) -> Turn | None:
        return await self._first([f"named:{key_name!r}:{conversation}"])

    async def last_of_agent(
        self, key_name: str | None, agent: str, system: int | None = None
    ) -> Turn | None:
        """The latest turn of an agent that names no session. `system` is its prompt's hash."""
        latest = f"latest:{key_name!r}:{agent}"
        return await self._first([latest if system is None else f"{latest}:{system}"])

    async def by_response(self, key_name: str | None, response_id: str) -> Turn | None:
        """This key's if it has one, or else another's. Raises if the ledger is needed and down.

        Providers keep a response for weeks, so one that the state has forgotten is looked up.
        """
        response, ledger = label(response_id), self._ledger
        turn = await self._first([f"response:{key_name!r}:{response}", f"response:{response}"])
        if turn is None:
            record = await ledger.database.read(ledger.by_response, response, key_name)
            return Turn.of(record) if record else None
        return turn

    async def own_name(self, key_name: str, conversation: str) -> str | None:
        """A name is its first key's. Another that gives it has a conversation of its own."""
        for name in (conversation, label(f"{conversation[:130]} ({key_name[:60]})")):
            (owner,) = await self._state.get_many([f"owner:{name}"])
            if owner is None:
                try:
                    first = await self._recorded_owner(name) or key_name
                except ConfigError:
                    # Only the ledger could say that the plain name is nobody else's.
                    if name == conversation:
                        continue
                    first = key_name
                owner = await self._state.set_if_absent(
                    f"owner:{name}", first.encode(), REMEMBER_SECONDS
                )
            if owner == key_name.encode():
                return name
        return None

    async def _recorded_owner(self, conversation: str) -> str | None:
        latest = partial(self._ledger.newest, requests.c.conversation == conversation, limit=1)
        return next((record.key_name for record in await self._ledger.database.read(latest)), None)

    async def recall(self) -> None:
        """Pick up the conversations that were under way before a restart."""
        if self._recalling is None:
            self._recalling = asyncio.create_task(self._recall())
        if not self._recalling.done():
            await asyncio.shield(self._recalling)

    async def _recall(self) -> None:
        with suppress(ConfigError):
            ledger = self._ledger
            recent = await ledger.database.read(partial(ledger.newest, limit=RECALLED_TURNS))
            oldest = (time.time() - REMEMBER_SECONDS) * 1000
            for record in reversed(recent):
                if record.tip and record.at > oldest:
                    await self.remember(record, named=None)

    async def _first(self, names: list[str]) -> Turn | None:
        stored = next(filter(None, await self._state.get_many(names)), None)
        return _decode(stored) if stored else None
