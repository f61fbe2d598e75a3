"""A deployment's capacity and a key's rates and budget, as leases on the state."""

from __future__ import annotations

import asyncio
import itertools
import math
import time
from collections.abc import Awaitable, Coroutine
from typing import Any, Self, TypeVar

from cabida.core.admission import DEFAULT_RESERVE
from cabida.core.budget import Budget
from cabida.core.errors import AccessDenied
from cabida.core.failure import Failure
from cabida.fleet import billing
from cabida.fleet.candidate import Candidate
from cabida.fleet.cooldown import cooldown_after
from cabida.fleet.exchange import Exchange
from cabida.fleet.routes import Key
from cabida.store.budgets import Budgets
from cabida.store.records import Reserve, label
from cabida.store.state import MemoryState, State

MINUTE = 60
UPSTREAM_MINUTE = 60.5
"""A request reaches its upstream a little after it is counted here."""

T = TypeVar("T")
_numbers = itertools.count()


class NoRoom(Exception):
    """Other requests fill a deployment."""

    def __init__(self, what: str, retry_after: float | None = None, least_wait: float = 0) -> None:
        """`retry_after` is for a rate. `failure` is what it comes to if the deadline passes."""
        self.failure = Failure(
            kind="timeout" if retry_after is None else "rate_limit",
            message=f"other requests {what}",
            retry_after=retry_after,
            own_limit=True,
        )
        self.least_wait = least_wait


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
                for pool in (*lease.held, *self.budgets.pools(lease.budgets, lease.name)):
                    await self.state.renew(pool, lease.name, self.lease_seconds)


class Lease:
    """The most that one attempt can use. A budget may lower the output cap of `candidate`.

    Each pool is noted before it is asked, since a caller may leave while it answers.
    """

    rate: str | None = None
    budgets: tuple[Budget, ...] = ()
    asking: asyncio.Task[Any] | None = None
    bill: billing.Bill | None = None
    exchange: Exchange | None = None
    """These two are set by its holder, once the attempt has been made."""

    def __init__(
        self, quotas: Quotas, request_id: str, key: Key | None, candidate: Candidate
    ) -> None:
        """`take_room` takes the deployment's share, and entering it then takes the key's."""
        self.name = f"{request_id}.{next(_numbers)}"
        self.candidate = candidate
        self.traffic = candidate.deployment.traffic
        self.held: list[str] = []
        self._address = candidate.deployment.endpoint.identity
        self._request_id = request_id
        self._quotas = quotas
        self._key = key
        self._upstream_requests: str | None = None
        self._upstream_tokens: str | None = None
        self._beside = 0
        self._entered = False

    async def take_room(self, *, first: bool = False) -> None:
        """Take all of it, or raise `NoRoom`. Only the `first` in line may pass those that wait."""
        candidate, traffic = self.candidate, self.traffic
        settings, window = candidate.deployment.settings, candidate.snapshot.shared_window
        if traffic.line.is_busy and not first:
            raise NoRoom("were waiting for it")
        if len(traffic.sent) >= traffic.pace.find_limit(time.time()):
            raise NoRoom("were as many as it would take", retry_after=1)
        if traffic.must_give_way():
            raise NoRoom("were waiting for it")
        try:
            if settings.max_concurrent:
                await self._take_slot(settings.max_concurrent)
            if window:
                await self._take_window(window)
            if settings.requests_per_minute:
                await self._take_upstream_request(settings.requests_per_minute)
            if settings.tokens_per_minute:
                await self._take_upstream_tokens(settings.tokens_per_minute)
        except BaseException:
            self.candidate = candidate
            await self._release()
            raise
        self._beside = len(traffic.sent)
        traffic.sent[self] = time.time()

    async def __aenter__(self) -> Self:
        key = self._key
        try:
            if key and key.budgets:
                await self._take_budgets(key)
            if key and key.settings.tokens_per_minute:
                await self._take_rate(key, key.settings.tokens_per_minute)
        except BaseException:
            await self.__aexit__()
            raise
        self._entered = True
        return self

    async def __aexit__(self, *error: object) -> None:
        sent_at = self.traffic.sent.pop(self)
        if self.exchange and self.candidate.scope.kind != "probe":
            self._note_outcome(self.exchange, sent_at)
        await self._release()
        if self.traffic.wake:
            self.traffic.wake.set()

    def _note_outcome(self, exchange: Exchange, sent_at: float) -> None:
        traffic, pace, failure = self.traffic, self.traffic.pace, exchange.failure
        if not (failure and failure.kind == "timeout"):
            traffic.own.ended_at = time.time()
        if exchange.completed:
            traffic.note_answer(_input(self.candidate))
            pace.note_work()
        elif failure and (
            cooldown := cooldown_after(failure, 0, self._key.name if self._key else "")
        ):
            if not cooldown.is_pause:
                return
            traffic.share()
            if sent_at > pace.refused_at and traffic.has_worked_since(pace.refused_at):
                pace.note_work()
            pace.note_refusal(sent_at, self._beside, cooldown.seconds_left, time.time())

    async def _release(self) -> None:
        upstream = self.held or self._upstream_requests or self._upstream_tokens
        if upstream or self.rate or self.budgets:
            await self._quotas.release(self)

    async def settle(self) -> None:
        state, bill = self._quotas.state, self.bill
        if self.asking and not self.asking.done():
            await asyncio.wait([self.asking])
        if self.budgets:
            cost = (bill and bill.cost_nanos) or 0
            await self._quotas.budgets.settle(self.budgets, self.name, cost)
        while self.held:
            await state.release(self.held.pop(), self.name, 0)
        tokens = (bill.usage.input_tokens or 0) + (bill.usage.output_tokens or 0) if bill else 0
        for pool in filter(None, (self.rate, self._upstream_tokens)):
            await state.amend(pool, self.name, tokens)
        if self._upstream_requests and not self._entered:
            await state.release(self._upstream_requests, self.name, 0)
        self._upstream_requests = self._upstream_tokens = None

    async def _hold(self, pool: str, amount: int, limit: int) -> bool:
        quotas = self._quotas
        self.traffic.share()
        self.held.append(pool)
        asking = quotas.state.hold(pool, self.name, amount, limit, quotas.lease_seconds)
        if await quotas.shield(self, asking) == "held":
            quotas.keep_alive(self)
            return True
        self.held.pop()
        return False

    async def _acquire(self, pool: str, amount: int, limit: int) -> float:
        self.traffic.share()
        asking = self._quotas.state.acquire(pool, self.name, amount, limit, UPSTREAM_MINUTE)
        return await self._quotas.shield(self, asking)

    async def _take_slot(self, limit: int) -> None:
        if not await self._hold(f"slots:{self.candidate.deployment.setup}", 1, limit):
            raise NoRoom(f"took all {limit} of its places (max_concurrent)")

    async def _take_window(self, window: int) -> None:
        """Take room for the prompt and the answer. A cap that was raised gives way to others."""
        candidate = self.candidate
        # A router's models share an address, and each has a window of its own.
        own = candidate.deployment.engine.self_hosted and candidate.snapshot.facts.model
        pool = f"window:{self._address}:{own}" if own else f"window:{self._address}"
        while not await self._hold(pool, min(window, _find_share(candidate)), window):
            cap, least = candidate.output_cap or 0, candidate.min_output_cap
            if least is None or cap <= least:
                raise NoRoom(f"filled its shared window of {window}")
            candidate = candidate.with_output_cap(max(least, cap // 2))
        self.candidate = candidate

    async def _take_upstream_request(self, limit: int) -> None:
        self._upstream_requests = pool = f"upstream-requests:{self.candidate.deployment.setup}"
        if wait := await self._acquire(pool, 1, limit):
            raise NoRoom(f"used its {limit} requests a minute (requests_per_minute)", wait, wait)

    async def _take_upstream_tokens(self, limit: int) -> None:
        """The whole cap is held until usage is known, but only so much of it need be free.

        Otherwise a cap near the limit would let one request through each minute.
        """
        candidate = self.candidate
        self._upstream_tokens = pool = f"upstream-tokens:{candidate.deployment.setup}"
        tokens = _input(candidate) + _output(candidate)
        needed = min(limit, _input(candidate) + min(_output(candidate), limit // 4))
        if wait := await self._acquire(pool, tokens, limit + tokens - needed):
            raise NoRoom(f"used its {limit} tokens a minute (tokens_per_minute)", wait)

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

    async def _take_budgets(self, key: Key) -> None:
        candidate = self.candidate
        verdict, envelope = candidate.verdict, candidate.snapshot.envelope
        if envelope.price is None:
            raise AccessDenied(
                f"{key.budgets[0].holder} has a budget, and the price of {verdict.deployment} is "
                "unknown. State its price in the configuration.",
                status=403,
                code="price_unknown",
            )
        quotas = self._quotas
        self.budgets = key.budgets
        quotas.keep_alive(self)
        for capped, nanos in billing.price_caps(candidate):
            names = key.name, label(verdict.deployment), self.name
            wanted = Reserve(self._request_id, *names, nanos, 0, key.settings.team)
            asking = quotas.budgets.hold(key.budgets, wanted, quotas.lease_seconds)
            if (balance := await quotas.shield(self, asking)) is None:
                self.candidate = capped
                return
        assert balance is not None
        raise quotas.budgets.refuse(balance, nanos)


def _input(candidate: Candidate) -> int:
    return candidate.verdict.upper_bound or 0


def _output(candidate: Candidate) -> int:
    verdict, conversation = candidate.verdict, candidate.request.conversation
    return (verdict.output_cap or verdict.reserved_output) * conversation.choices


def _find_share(candidate: Candidate) -> int:
    """Of a shared window. A large cap of the caller's own is sent by habit, and is like none."""
    conversation, prompt = candidate.request.conversation, _input(candidate)
    if (
        candidate.min_output_cap is not None
        or 0 < (conversation.output_cap or 0) <= DEFAULT_RESERVE
    ):
        return prompt + _output(candidate)
    reserve = candidate.snapshot.envelope.own_reserve(prompt) * conversation.choices
    return prompt + min(_output(candidate), reserve)


def _over_rate(key: Key, rate: str, wait: float) -> AccessDenied:
    return AccessDenied(
        f"Key {key.name!r} is over its rate limit of {rate} per minute. "
        f"Try again in {math.ceil(wait)} s.",
        status=429,
        code="rate_limit_exceeded",
        retry_after=wait,
    )
