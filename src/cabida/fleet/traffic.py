"""What every process has under way on one deployment, and the line of those that wait for it."""

import asyncio
import math
import time
from contextlib import suppress
from secrets import token_hex

from msgspec import DecodeError, Struct, msgpack

from cabida.core.failure import Failure
from cabida.fairness import FairQueue
from cabida.fleet.idle import IdleTimer
from cabida.fleet.pace import Pace
from cabida.store.state import MemoryState, State

HALF_LIFE_SECONDS = 60
SHARE_SECONDS = 0.25
LAG_SECONDS = 3 * SHARE_SECONDS
"""How old another's report may be, and how far two requests may swap places on their way."""
STALE_SECONDS = 3
"""A busy process that has not reported for this long is taken to have died."""
REMEMBER_SECONDS = 300
PATIENCE_SECONDS = 0.25
"""Once the first in one process's line has waited this long, later ones elsewhere give way."""


class Report(Struct):
    """One process's use of a deployment. Times are on the wall's clock."""

    at: float = 0
    requests: int = 0
    """Sent to it, or waiting for it."""
    tokens: int = 0
    cached: float = 0
    """The prompts that it has answered, fading since `answered_at`."""
    answered_at: float = 0
    working_since: float = math.inf
    due_at: float = 0
    """When its oldest attempt was sent, and when that times out unless it makes progress."""
    ended_at: float = 0
    """When an attempt last ended other than by timing out."""
    waiting_since: float = math.inf
    """When the first in its line became the first."""

    def count_cached(self, now: float) -> float:
        return self.cached * math.exp2(-max(0, now - self.answered_at) / HALF_LIFE_SECONDS)


_decode = msgpack.Decoder(Report).decode


class Traffic:
    def __init__(self, setup: str, state: State, timers: dict[IdleTimer, None]) -> None:
        self.own = Report()
        self.sent: dict[object, float] = {}
        """This process's attempts, oldest first."""
        self.pace = Pace()
        self.line = FairQueue(1)
        """Only the first in line asks for room, so keys take turns."""
        self.wake: asyncio.Event | None = None
        """Rouses the first in line."""
        self.lack = Failure(
            kind="timeout", message="other requests were ahead of it", own_limit=True
        )
        """What the first in line last lacked."""
        self._others: list[Report] = []
        self._state = state
        self._timers = timers
        self._board = f"traffic:{setup}"
        self._name = token_hex(8)
        self._shared = False
        self._changed = asyncio.Event()
        self._sharing: asyncio.Task[None] | None = None

    def add(self, requests: int, tokens: int) -> None:
        self.own.requests += requests
        self.own.tokens += tokens
        if self._shared:
            self._publish()

    def note_answer(self, tokens: int) -> None:
        now = time.time()
        self.own.cached = self.own.count_cached(now) + tokens
        self.own.answered_at = now

    def measure_load(self, now: float) -> tuple[int, int]:
        """Count the requests in flight, and the tokens in flight or recently cached."""
        living = [self.own, *self._find_living()]
        cached = sum(report.count_cached(now) for report in (self.own, *self._others))
        return sum(r.requests for r in living), sum(r.tokens for r in living) + round(cached)

    def has_worked_since(self, moment: float) -> bool:
        """Has it answered anyone since then, or kept a request that it had then?"""
        self.own.working_since = next(iter(self.sent.values()), math.inf)
        reports = (self.own, *self._find_living())
        return any(r.answered_at > moment or r.working_since < moment for r in reports)

    def must_give_way(self) -> bool:
        """Has the first in another process's line waited long, and longer than ours?"""
        if not self._others:
            return False
        since = min(self.own.waiting_since, time.time() - PATIENCE_SECONDS)
        return any(report.waiting_since < since for report in self._find_living())

    def share(self) -> bool:
        """Report to the other processes from now on, and say whether there may be any."""
        if not (self._shared or isinstance(self._state, MemoryState)):
            self._shared = True
            self._publish()
        return self._shared

    async def refresh(self) -> None:
        """Give the other processes our report, and read theirs."""
        if not self.share():
            return
        self.own.at = time.time()
        self.own.working_since = next(iter(self.sent.values()), math.inf)
        oldest = next(iter(self._timers), None)
        self.own.due_at = self.own.at + oldest.find_seconds_left() if oldest else 0
        own = msgpack.encode(self.own)
        others = await self._state.exchange(self._board, self._name, own, REMEMBER_SECONDS)
        with suppress(DecodeError):  # Another release's.
            self._others = [_decode(report) for report in others]
        self._extend_timers()

    def close(self) -> None:
        if self._sharing:
            self._sharing.cancel()

    def _extend_timers(self) -> None:
        """An engine may have queued our attempts behind other processes' earlier ones."""
        living, to_wall = self._find_living(), time.time() - time.monotonic()
        ended = max([report.ended_at for report in living], default=0) - to_wall
        for timer in self._timers:
            if timer.has_begun:
                continue
            if timer.behind_until:
                timer.moved_at = max(timer.moved_at, ended)  # Its turn may only then have come.
            sent_by = timer.began + to_wall + LAG_SECONDS
            dues = [r.due_at + LAG_SECONDS - to_wall for r in living if r.working_since < sent_by]
            timer.behind_until = max(dues, default=0)

    def _find_living(self) -> list[Report]:
        return [report for report in self._others if report.at > time.time() - STALE_SECONDS]

    def _publish(self) -> None:
        self._changed.set()
        if self._sharing is None or self._sharing.done():
            self._sharing = asyncio.create_task(self._share_while_busy())

    async def _share_while_busy(self) -> None:
        while self._changed.is_set() or self.own.requests:
            self._changed.clear()
            await self.refresh()
            with suppress(TimeoutError):
                async with asyncio.timeout(SHARE_SECONDS):
                    await self._changed.wait()
