"""A key's rates and budget, and a shared window's tokens in flight, as leases on the state."""

from __future__ import annotations

import asyncio
import itertools
import logging
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Self

from msgspec.structs import replace

from cabida.config.schema import KeySettings
from cabida.core.errors import AccessDenied, ConfigError
from cabida.core.money import NANOS_PER_USD
from cabida.fleet import billing
from cabida.pipeline.call import Key
from cabida.pipeline.values import FAULTS, Arrival, Attempt, Candidate, Intake, WindowFull
from cabida.store.ledger import Ledger
from cabida.store.state import MemoryState, State

MINUTE = 60
RESEED_SECONDS = 60
QUEUE_POLL_SECONDS = 0.02

logger = logging.getLogger("cabida.quotas")
_numbers = itertools.count()


class Quotas:
    def __init__(self, state: State, ledger: Ledger, lease_seconds: float) -> None:
        self.state, self._ledger, self.lease_seconds = state, ledger, lease_seconds
        self._live: set[Lease] = set()
        self._releasing: set[asyncio.Task[None]] = set()
        self._heartbeat: asyncio.Task[None] | None = None
        self._seeded: dict[str, tuple[float, bool, asyncio.Task[None]]] = {}

    async def count_request(self, arrival: Arrival) -> None:
        key = arrival.call.key
        if key and (limit := key.settings.requests_per_minute):
            pool = f"requests:{key.name}"
            if wait := await self.state.acquire(pool, arrival.id, 1, limit, MINUTE):
                raise _over_rate(key, f"{limit} requests", wait)

    def reserve(self, intake: Intake, candidate: Candidate, queue: bool) -> Lease:
        """Entering it raises `WindowFull`: at once, or with `queue` at the deadline."""
        return Lease(self, intake, candidate, queue)

    async def hold(self, lease: Lease, pool: str, amount: int, limit: int) -> bool:
        """Take room in a pool for as long as the lease lives, if there is room now."""
        self._live.add(lease)
        if self._heartbeat is None:
            self._heartbeat = asyncio.create_task(self._renew_for_ever())
        return not await self.state.acquire(pool, lease.name, amount, limit, self.lease_seconds)

    async def release(self, lease: Lease) -> None:
        self._live.discard(lease)
        if isinstance(self.state, MemoryState):
            await lease.settle()  # It never waits, so nothing can interrupt it.
            return
        releasing = asyncio.create_task(lease.settle())
        self._releasing.add(releasing)
        releasing.add_done_callback(self._releasing.discard)
        await asyncio.shield(releasing)

    async def budget_pool(self, key: Key) -> str:
        """The ledger is the lasting account: the state is topped up from it now and then."""
        since = period_start(key.settings)
        pool, down = f"budget:{key.name}:{since}", bool(self.state.problem)
        at, was_down, task = self._seeded.get(pool) or (0.0, down, None)
        if task is None or down != was_down or time.monotonic() - at > RESEED_SECONDS:
            task = asyncio.create_task(self._seed(pool, key.name, since))
            self._seeded[pool] = time.monotonic(), down, task
        if not task.done():
            await asyncio.wait([task], timeout=2)
        return pool

    async def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        await asyncio.gather(*self._releasing)

    async def _seed(self, pool: str, key_name: str, since: int) -> None:
        try:
            spent = await asyncio.to_thread(self._ledger.spent, key_name, since)
        except ConfigError as error:
            logger.warning("The past spending of key %r is unknown. %s", key_name, error)
        else:
            await self.state.spent_at_least(pool, spent)

    async def _renew_for_ever(self) -> None:
        """Leases are short and renewed, so that those of a dead process run out."""
        while True:
            await asyncio.sleep(self.lease_seconds / 3)
            for lease in list(self._live):
                for pool in filter(None, (lease.window, lease.budget)):
                    await self.state.renew(pool, lease.name, self.lease_seconds)


class Lease:
    """The most that one attempt can use. A budget may lower the output cap of `candidate`.

    Each pool is noted before it is asked, since a caller may leave while it answers.
    """

    window: str | None = None
    rate: str | None = None
    budget: str | None = None
    used_by: Attempt | None = None

    def __init__(self, quotas: Quotas, intake: Intake, candidate: Candidate, queue: bool) -> None:
        self._quotas, self._intake, self.candidate, self._queue = quotas, intake, candidate, queue
        self.name = f"{intake.id}.{next(_numbers)}"

    async def __aenter__(self) -> Self:
        key, address = self._intake.call.key, self.candidate.deployment.endpoint.address
        try:
            if window := self.candidate.snapshot.shared_window:
                await self._take_window(f"window:{address}", window)
            if key and key.settings.budget_usd is not None:
                await self._take_budget(key, key.settings.budget_usd)
            if key and key.settings.tokens_per_minute:
                await self._take_rate(key, key.settings.tokens_per_minute)
        except FAULTS:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        if self.window or self.rate or self.budget:
            await self._quotas.release(self)

    async def settle(self) -> None:
        state, attempt = self._quotas.state, self.used_by
        billed = attempt.billed if attempt else None
        if self.budget:
            await state.release(self.budget, self.name, (attempt and attempt.cost_nanos) or 0)
        if self.window:
            await state.release(self.window, self.name, 0)
        if self.rate:
            tokens = (billed.input_tokens or 0) + (billed.output_tokens or 0) if billed else 0
            await state.amend(self.rate, self.name, tokens)

    async def _take_window(self, pool: str, window: int) -> None:
        self.window, line = pool, self.candidate.deployment.queue
        tokens = min(window, _input(self.candidate) + _output(self.candidate))
        if self._queue:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._intake.deadline), line:
                    while not await self._quotas.hold(self, pool, tokens, window):  # noqa: ASYNC110
                        await asyncio.sleep(QUEUE_POLL_SECONDS)
                    return
        elif not line.locked() and await self._quotas.hold(self, pool, tokens, window):
            return
        raise WindowFull(f"other requests filled its shared window of {window} until the deadline")

    async def _take_rate(self, key: Key, limit: int) -> None:
        candidate, self.rate = self.candidate, f"tokens:{key.name}"
        if (needed := _input(candidate)) > limit:
            raise AccessDenied(
                f"This request's {needed} tokens exceed the rate limit of key {key.name!r}, "
                f"{limit} tokens per minute. Waiting will not help.",
                status=429,
                code="request_too_large_for_rate",
            )
        tokens = min(limit, needed + min(_output(candidate), candidate.verdict.reserved_output))
        if wait := await self._quotas.state.acquire(self.rate, self.name, tokens, limit, MINUTE):
            raise _over_rate(key, f"{limit} tokens", wait)

    async def _take_budget(self, key: Key, usd: float) -> None:
        candidate = self.candidate
        verdict, envelope = candidate.verdict, candidate.snapshot.envelope
        if envelope.price is None:
            raise AccessDenied(
                f"Key {key.name!r} has a budget, and the price of {verdict.deployment} is unknown. "
                "State its price in the configuration.",
                status=403,
                code="price_unknown",
            )
        self.budget, said = await self._quotas.budget_pool(key), candidate.request.conversation
        cap, engine = verdict.output_cap or said.output_cap, candidate.deployment.engine.name
        longest = envelope.output_room(_input(candidate)) if cap is None else cap
        # With no cap, an answer could be any length. If that is unaffordable, it is given one.
        options = [(longest, verdict.output_cap)] if longest is not None else []
        if cap is None and (reserve := max(1, verdict.reserved_output)) < (longest or math.inf):
            options.append((reserve, reserve))
        for output, new_cap in options:
            sizes = _input(candidate), output * said.choices
            nanos = billing.most(candidate.snapshot, engine, candidate.request.body, *sizes)
            if await self._quotas.hold(self, self.budget, nanos, round(usd * NANOS_PER_USD)):
                if new_cap != verdict.output_cap:
                    self.candidate = replace(
                        candidate, verdict=replace(verdict, output_cap=new_cap)
                    )
                return
        period = {"total": "", "month": " a month", "day": " a day"}[key.settings.budget_period]
        raise AccessDenied(
            f"Key {key.name!r} has too little left of its budget of ${usd:g}{period} for a request "
            f"that could cost ${nanos / NANOS_PER_USD:.6f}.",
            status=429,
            code="insufficient_quota",
        )


def period_start(settings: KeySettings) -> int:
    """When the current budget began, in milliseconds. Days and months are those of UTC."""
    if settings.budget_period == "total":
        return 0
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = start.replace(day=1) if settings.budget_period == "month" else start
    return int(start.timestamp() * 1000)


def _input(candidate: Candidate) -> int:
    return candidate.verdict.upper_bound or 0


def _output(candidate: Candidate) -> int:
    verdict, conversation = candidate.verdict, candidate.request.conversation
    return (verdict.output_cap or verdict.reserved_output) * conversation.choices


def _over_rate(key: Key, rate: str, wait: float) -> AccessDenied:
    return AccessDenied(
        f"Key {key.name!r} is over its rate limit of {rate} per minute. "
        f"Try again in {math.ceil(wait)} s.",
        status=429,
        code="rate_limit_exceeded",
        retry_after=wait,
    )
