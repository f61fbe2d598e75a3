"""A key's rates and budget, and a shared window's tokens in flight, as leases on the state."""

from __future__ import annotations

import asyncio
import itertools
import math
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

from cabida.core.errors import AccessDenied
from cabida.core.money import NANOS_PER_USD
from cabida.fleet import billing
from cabida.fleet.candidate import Candidate
from cabida.fleet.routes import Key
from cabida.store.budgets import Budgets
from cabida.store.state import MemoryState, State

MINUTE = 60
QUEUE_POLL_SECONDS = 0.02

T = TypeVar("T")
_numbers = itertools.count()


class WindowFull(Exception):
    """Other requests fill a deployment's shared window."""


class Quotas:
    def __init__(self, state: State, budgets: Budgets, lease_seconds: float) -> None:
        self.state, self.budgets, self.lease_seconds = state, budgets, lease_seconds
        self._in_memory = isinstance(state, MemoryState)
        self._live: set[Lease] = set()
        self._releasing: set[asyncio.Task[None]] = set()
        self._heartbeat: asyncio.Task[None] | None = None

    async def count_request(self, key: Key | None, request_id: str) -> None:
        if key and (limit := key.settings.requests_per_minute):
            pool = f"requests:{key.name}"
            if wait := await self.state.acquire(pool, request_id, 1, limit, MINUTE):
                raise _over_rate(key, f"{limit} requests", wait)

    def keep_alive(self, lease: Lease) -> None:
        self._live.add(lease)
        if self._heartbeat is None:
            self._heartbeat = asyncio.create_task(self._renew_for_ever())

    def shield(self, lease: Lease, asking: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """A caller that leaves does not stop the question, or its release could overtake it."""
        if self._in_memory:
            return asking
        lease.asking = task = asyncio.create_task(asking)
        # If its caller has left, nobody else takes its error.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return asyncio.shield(task)

    async def release(self, lease: Lease) -> None:
        self._live.discard(lease)
        if self._in_memory:
            await lease.settle()  # It never waits, so nothing can interrupt it.
            return
        releasing = asyncio.create_task(lease.settle())
        self._releasing.add(releasing)
        releasing.add_done_callback(self._releasing.discard)
        await asyncio.shield(releasing)

    async def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()
        await asyncio.gather(*self._releasing)
        await self.budgets.close()

    async def _renew_for_ever(self) -> None:
        """Leases are short and renewed, so that those of a dead process run out."""
        while True:
            await asyncio.sleep(self.lease_seconds / 3)
            self.budgets.renew(self.lease_seconds)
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
    asking: asyncio.Task[Any] | None = None
    bill: billing.Bill | None = None
    """Set by its holder, once the attempt has been made."""

    def __init__(
        self,
        quotas: Quotas,
        request_id: str,
        key: Key | None,
        candidate: Candidate,
        wait_until: float | None,
    ) -> None:
        """Entering it raises `WindowFull`: at `wait_until`, or with none at once."""
        self.name = f"{request_id}.{next(_numbers)}"
        self.candidate = candidate
        self._request_id = request_id
        self._quotas = quotas
        self._key = key
        self._wait_until = wait_until

    async def __aenter__(self) -> Self:
        key, address = self._key, self.candidate.deployment.endpoint.identity
        try:
            if window := self.candidate.snapshot.shared_window:
                await self._take_window(self._window_pool(address), window)
            if key and key.settings.budget_usd is not None:
                await self._take_budget(key, key.settings.budget_usd)
            if key and key.settings.tokens_per_minute:
                await self._take_rate(key, key.settings.tokens_per_minute)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        if self.window or self.rate or self.budget:
            await self._quotas.release(self)

    async def settle(self) -> None:
        state, bill = self._quotas.state, self.bill
        if self.asking and not self.asking.done():
            await asyncio.wait([self.asking])
        if self.budget:
            cost = (bill and bill.cost_nanos) or 0
            await self._quotas.budgets.settle(self.budget, self.name, cost)
        if self.window:
            await state.release(self.window, self.name, 0)
        if self.rate:
            tokens = (bill.usage.input_tokens or 0) + (bill.usage.output_tokens or 0) if bill else 0
            await state.amend(self.rate, self.name, tokens)

    def _window_pool(self, address: str) -> str:
        """A router's models share an address, and each has a window of its own."""
        own = self.candidate.deployment.engine.self_hosted and self.candidate.snapshot.facts.model
        return f"window:{address}:{own}" if own else f"window:{address}"

    async def _take_window(self, pool: str, window: int) -> None:
        self.window, line = pool, self.candidate.deployment.queue
        if self._wait_until:
            with suppress(TimeoutError):
                until = None if self._wait_until == math.inf else self._wait_until
                async with asyncio.timeout_at(until), line:
                    while not await self._try_hold(pool, window):  # noqa: ASYNC110
                        await asyncio.sleep(QUEUE_POLL_SECONDS)
                    return
        elif not line.locked() and await self._try_hold(pool, window):
            return
        raise WindowFull(f"other requests filled its shared window of {window} until the deadline")

    async def _try_hold(self, pool: str, window: int) -> bool:
        """Take room for the prompt and the answer. A cap that was raised gives way to others."""
        quotas, candidate = self._quotas, self.candidate
        quotas.keep_alive(self)
        while True:
            tokens = min(window, _input(candidate) + _output(candidate))
            asking = quotas.state.hold(pool, self.name, tokens, window, quotas.lease_seconds)
            if await quotas.shield(self, asking) == "held":
                self.candidate = candidate
                return True
            cap, least = candidate.output_cap or 0, candidate.min_output_cap
            if least is None or cap <= least:
                return False
            candidate = candidate.with_output_cap(max(least, cap // 2))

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
        asking = self._quotas.state.acquire(self.rate, self.name, tokens, limit, MINUTE)
        if wait := await self._quotas.shield(self, asking):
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
        quotas, conversation = self._quotas, candidate.request.conversation
        self.budget = pool = quotas.budgets.pool(
            key.name, key.settings.budget_period, self._request_id
        )
        quotas.keep_alive(self)
        cap = candidate.output_cap
        engine = candidate.deployment.engine.name
        longest = envelope.output_room(_input(candidate)) if cap is None else cap
        # With no cap, an answer could be any length. If that is unaffordable, it is given one.
        options = [(longest, verdict.output_cap)] if longest is not None else []
        if cap is None and (reserve := max(1, verdict.reserved_output)) < (longest or math.inf):
            options.append((reserve, reserve))
        elif (least := candidate.min_output_cap) and least != cap:
            options.append((least, least))
        for output, new_cap in options:
            sizes = _input(candidate), output * conversation.choices
            nanos = billing.max_cost(candidate.snapshot, engine, candidate.request.body, *sizes)
            limit = round(usd * NANOS_PER_USD)
            asking = quotas.budgets.hold(
                pool, self.name, verdict.deployment, nanos, limit, quotas.lease_seconds
            )
            if await quotas.shield(self, asking):
                self.candidate = candidate.with_output_cap(new_cap)
                return
        period = {"total": "", "month": " a month", "day": " a day"}[key.settings.budget_period]
        raise AccessDenied(
            f"Key {key.name!r} has too little left of its budget of ${usd:g}{period} for a request "
            f"that could cost ${nanos / NANOS_PER_USD:.6f}.",
            status=429,
            code="insufficient_quota",
        )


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
