"""Requests that wait for room on any of their deployments."""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from cabida.core.errors import AccessDenied, CabidaError, UpstreamError
from cabida.core.failure import Failure
from cabida.fairness import CURRENT_KEY, Ticket
from cabida.fleet.cooldown import Cooldown
from cabida.fleet.deployment import Deployment, read_cooldowns
from cabida.fleet.leases import Lease, NoRoom
from cabida.fleet.pace import MAX_PAUSE_SECONDS

POLL_SECONDS = 0.02
"""Room that this process frees is taken at once. Another process's is found by asking."""
RETRY_AFTER_SECONDS = 2


class Waiter:
    """One request, in the line of each deployment that could take it."""

    def __init__(self, began: float, deadline: float, longest_pause: float) -> None:
        """`began` is on the wall's clock, and `deadline` on the event loop's."""
        self.given_up: dict[Deployment, Failure] = {}
        self.key = CURRENT_KEY.get()
        self.refusal: CabidaError | None = None
        self.wake = asyncio.Event()
        self._began = began
        self._deadline = deadline
        self._longest_pause = longest_pause
        self._tickets: dict[Lease, Ticket] = {}

    @property
    def is_waiting(self) -> bool:
        return bool(self._tickets)

    def join(self, lease: Lease) -> None:
        if any(joined.traffic is lease.traffic for joined in self._tickets):
            return
        if self._may_wait(lease, lease.candidate.cooldown):
            self._tickets[lease] = lease.traffic.line.enter(1, partial(self._become_first, lease))

    def turn_away(self, refusal: CabidaError) -> None:
        self.refusal = refusal
        self.wake.set()

    def leave_all(self) -> None:
        for lease in list(self._tickets):
            self._leave(lease)

    async def take_turn(self, until: float) -> Lease | None:
        loop = asyncio.get_running_loop()
        until = min(until, self._deadline)
        while self._tickets and not self.refusal and loop.time() < until:
            self.wake.clear()
            first = [wanted for wanted, ticket in self._tickets.items() if ticket.start is None]
            if first and (lease := await self._try_all(first)):
                return lease
            if self._tickets:
                wake_at = min(until, loop.time() + (POLL_SECONDS if first else MAX_PAUSE_SECONDS))
                timer = loop.call_at(wake_at, self.wake.set)
                try:
                    await self.wake.wait()
                finally:
                    timer.cancel()
        if loop.time() >= self._deadline:
            for lease in list(self._tickets):
                lack = lease.traffic.lack
                message = f"{lack.message}, and the request was queued until its deadline (timeout)"
                self._give_up(lease, replace(lack, message=message))
        return None

    async def _try_all(self, first: list[Lease]) -> Lease | None:
        deployments = [lease.candidate.deployment for lease in self._tickets]
        found = await read_cooldowns(deployments, self.key)
        cooldowns = dict(zip(self._tickets, found, strict=True))
        for lease in first:
            cooldown = cooldowns[lease]
            if cooldown and not (cooldown.binding or all(found)):
                continue  # It has just failed, so another is the better hope.
            if await self._try(lease, cooldown):
                return lease
        return None

    async def _try(self, lease: Lease, cooldown: Cooldown | None) -> bool:
        traffic = lease.traffic
        if not self._may_wait(lease, cooldown):
            return False
        if cooldown and cooldown.binding and cooldown.seconds_left:
            traffic.lack = cooldown.to_failure()
            return False
        try:
            await lease.take_room(first=True)
        except NoRoom as full:
            traffic.lack = full.failure
            if full.least_wait > self._find_seconds_left():
                self._give_up(lease, full.failure)
            await traffic.refresh()
            return False
        return True

    def _may_wait(self, lease: Lease, cooldown: Cooldown | None) -> bool:
        """Give up on a pause that is too long, or that is one of several with nothing between."""
        if not (cooldown and cooldown.binding):
            return True
        too_long = cooldown.seconds_left > min(self._find_seconds_left(), self._longest_pause)
        if cooldown.is_pause and not (too_long or lease.traffic.pace.is_hopeless(self._began)):
            return True
        self._give_up(lease, cooldown.to_failure())
        return False

    def _find_seconds_left(self) -> float:
        return self._deadline - asyncio.get_running_loop().time()

    def _become_first(self, lease: Lease) -> None:
        lease.traffic.wake = self.wake
        lease.traffic.own.waiting_since = time.time()
        self.wake.set()

    def _give_up(self, lease: Lease, failure: Failure) -> None:
        self.given_up[lease.candidate.deployment] = failure
        if lease in self._tickets:
            self._leave(lease)

    def _leave(self, lease: Lease) -> None:
        traffic, ticket = lease.traffic, self._tickets.pop(lease)
        if ticket.start is None:
            traffic.wake = None
            traffic.own.waiting_since = math.inf
        traffic.line.release(ticket)


class Queue:
    """All that wait in this process. When it is full, the key with the most of it loses a place."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._waiters: dict[str, dict[Waiter, None]] = {}

    async def wait(self, waiter: Waiter, leases: Sequence[Lease], seconds: float) -> Lease | None:
        """Give the first of `leases` to have room. None after `seconds`, or with no hope left.

        The waiter keeps its places until `leave`, so it may wait again, for more deployments.
        """
        own = self._waiters.setdefault(waiter.key, {})
        for wanted in leases:
            waiter.join(wanted)
        if waiter.is_waiting and waiter not in own and not waiter.refusal:
            self._add(waiter, own)
        lease = await waiter.take_turn(asyncio.get_running_loop().time() + seconds)
        if lease is None and waiter.refusal:
            raise waiter.refusal
        return lease

    def leave(self, waiter: Waiter) -> None:
        self._waiters[waiter.key].pop(waiter, None)
        waiter.leave_all()

    def turn_away(self, key: str) -> None:
        """Refuse what a revoked key has waiting, which could otherwise spend for hours."""
        for waiter in self._waiters.get(key, ()):
            waiter.turn_away(AccessDenied(f"Key {key!r} was revoked while the request waited."))

    def _add(self, waiter: Waiter, own: dict[Waiter, None]) -> None:
        if sum(map(len, self._waiters.values())) >= self.length:
            longest = max(self._waiters.values(), key=len)
            if len(longest) <= len(own) + 1:
                raise self._refuse()
            newest, _ = longest.popitem()
            newest.turn_away(self._refuse())
        own[waiter] = None

    def _refuse(self) -> UpstreamError:
        return UpstreamError(
            f"Every deployment that could take this request is full, and so is the queue of "
            f"{self.length} (limits.queue). Try again shortly.",
            status=429,
            code="queue_full",
            retry_after=RETRY_AFTER_SECONDS,
        )
