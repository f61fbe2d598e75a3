"""A key's rates and budget, and a shared window's tokens in flight, as leases on the state."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from cabida.config.schema import KeySettings
from cabida.core.errors import AccessDenied, ConfigError
from cabida.core.money import NANOS_PER_USD, Price
from cabida.core.reply import Usage
from cabida.pipeline.planning import Candidate
from cabida.store.ledger import Ledger
from cabida.store.state import State

MINUTE = 60
RESEED_SECONDS = 60

logger = logging.getLogger("cabida.quotas")


@dataclass(frozen=True)
class Key:
    name: str
    settings: KeySettings

    def allows(self, route: str) -> bool:
        return self.settings.routes is None or route in self.settings.routes

    def check_route(self, route: str) -> None:
        if not self.allows(route):
            allowed = ", ".join(self.settings.routes or ()) or "nothing"
            raise AccessDenied(
                f"Key {self.name!r} may not use {route!r}. It may use {allowed}.",
                status=403,
                code="route_not_allowed",
            )


@dataclass(slots=True)
class Hold:
    """What one attempt has reserved."""

    lease: str
    window: str | None = None
    rate: str | None = None
    budget: str | None = None
    renewed: list[str] = field(default_factory=list)


class Quotas:
    def __init__(self, state: State, ledger: Ledger, lease_seconds: float) -> None:
        self._state = state
        self._ledger = ledger
        self.lease_seconds = lease_seconds
        self._live: dict[str, Hold] = {}
        self._heartbeat: asyncio.Task[None] | None = None
        self._seeded: dict[str, tuple[float, bool, asyncio.Task[None]]] = {}

    async def count_request(self, key: Key, request_id: str) -> None:
        if limit := key.settings.requests_per_minute:
            pool = f"requests:{key.name}"
            if wait := await self._state.acquire(pool, request_id, 1, limit, MINUTE):
                raise _over_rate(key, f"{limit} requests", wait)

    async def take_window(self, hold: Hold, candidate: Candidate, window: int) -> bool:
        """Take room in a window that concurrent requests share, if there is room now."""
        pool = f"window:{candidate.deployment.endpoint.address}"
        tokens = min(window, _input(candidate) + _output(candidate))
        if await self._state.acquire(pool, hold.lease, tokens, window, self.lease_seconds):
            return False
        hold.window = pool
        self._keep_alive(hold, pool)
        return True

    async def charge(self, hold: Hold, key: Key, candidate: Candidate) -> None:
        """Reserve the most that this attempt can use. The budget may lower its output cap."""
        if key.settings.budget_usd is not None:
            await self._reserve_budget(hold, key, candidate, key.settings.budget_usd)
        if limit := key.settings.tokens_per_minute:
            pool, needed = f"tokens:{key.name}", _input(candidate)
            if needed > limit:
                raise AccessDenied(
                    f"This request's {needed} tokens exceed the rate limit of key {key.name!r}, "
                    f"{limit} tokens per minute. Waiting will not help.",
                    status=429,
                    code="request_too_large_for_rate",
                )
            expected = min(_output(candidate), candidate.verdict.reserved_output)
            tokens = min(limit, needed + expected)
            if wait := await self._state.acquire(pool, hold.lease, tokens, limit, MINUTE):
                raise _over_rate(key, f"{limit} tokens", wait)
            hold.rate = pool

    async def settle(self, hold: Hold, tokens: int, nanos: int) -> None:
        self._live.pop(hold.lease, None)
        if hold.budget:
            await self._state.release(hold.budget, hold.lease, nanos)
        if hold.window:
            await self._state.release(hold.window, hold.lease, 0)
        if hold.rate:
            await self._state.amend(hold.rate, hold.lease, tokens)

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.cancel()

    async def _reserve_budget(self, hold: Hold, key: Key, candidate: Candidate, usd: float) -> None:
        deployment, verdict = candidate.deployment, candidate.verdict
        price = deployment.envelope.price
        if price is None:
            raise AccessDenied(
                f"Key {key.name!r} has a budget, and the price of {deployment.name} is unknown. "
                "State its price in the configuration.",
                status=403,
                code="price_unknown",
            )
        pool = await self._budget_pool(key)
        cap = verdict.output_cap or candidate.request.conversation.output_cap
        longest = cap or deployment.envelope.output_room(_input(candidate))
        # With no cap, an answer could be any length. If that is unaffordable, it is given one.
        options = [(longest, verdict.output_cap)] if longest else []
        if not cap and (reserve := max(1, verdict.reserved_output)) < (longest or math.inf):
            options.append((reserve, reserve))
        limit = round(usd * NANOS_PER_USD)
        for output, new_cap in options:
            nanos = _most(price, _input(candidate), output * candidate.request.conversation.choices)
            if not await self._state.acquire(pool, hold.lease, nanos, limit, self.lease_seconds):
                candidate.verdict = replace(verdict, output_cap=new_cap)
                hold.budget = pool
                self._keep_alive(hold, pool)
                return
        period = {"total": "", "month": " a month", "day": " a day"}[key.settings.budget_period]
        raise AccessDenied(
            f"Key {key.name!r} has too little left of its budget of ${usd:g}{period} for a request "
            f"that could cost ${nanos / NANOS_PER_USD:.6f}.",
            status=429,
            code="insufficient_quota",
        )

    async def _budget_pool(self, key: Key) -> str:
        """The ledger is the lasting account: the state is topped up from it now and then."""
        since = period_start(key.settings)
        pool, down = f"budget:{key.name}:{since}", bool(self._state.problem)
        at, was_down, task = self._seeded.get(pool) or (0.0, down, None)
        if task is None or down != was_down or time.monotonic() - at > RESEED_SECONDS:
            task = asyncio.create_task(self._seed(pool, key.name, since))
            self._seeded[pool] = time.monotonic(), down, task
        if not task.done():
            await asyncio.wait([task], timeout=2)
        return pool

    async def _seed(self, pool: str, key_name: str, since: int) -> None:
        try:
            spent = await asyncio.to_thread(self._ledger.spent, key_name, since)
        except ConfigError as error:
            logger.warning("The past spending of key %r is unknown. %s", key_name, error)
        else:
            await self._state.spent_at_least(pool, spent)

    def _keep_alive(self, hold: Hold, pool: str) -> None:
        hold.renewed.append(pool)
        self._live[hold.lease] = hold
        if self._heartbeat is None:
            self._heartbeat = asyncio.create_task(self._renew_for_ever())

    async def _renew_for_ever(self) -> None:
        """Leases are short and renewed, so that those of a dead process run out."""
        while True:
            await asyncio.sleep(self.lease_seconds / 3)
            for hold in list(self._live.values()):
                for pool in hold.renewed:
                    await self._state.renew(pool, hold.lease, self.lease_seconds)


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


def _most(price: Price, prompt: int, output: int) -> int:
    """Writing to a prompt cache can cost more than plain input."""
    written = Usage(prompt, output, cache_write_tokens=prompt)
    return max(price.cost(Usage(prompt, output)), price.cost(written))


def _over_rate(key: Key, rate: str, wait: float) -> AccessDenied:
    return AccessDenied(
        f"Key {key.name!r} is over its rate limit of {rate} per minute. "
        f"Try again in {math.ceil(wait)} s.",
        status=429,
        code="rate_limit_exceeded",
        retry_after=wait,
    )
