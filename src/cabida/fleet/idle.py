"""End an attempt that makes no progress."""

from __future__ import annotations

import asyncio
import math
import time
from itertools import takewhile
from typing import Self

from cabida.core.events import PromptProgress

MAX_BYTES_PER_TOKEN = 5


class IdleTimer:
    """Raises `TimeoutError` from its block. It also keeps what the attempt's progress has been."""

    reading: PromptProgress | None = None
    writing_since: float | None = None
    written = 0
    """An estimate in tokens. Engines send an event for each, and providers may send several."""
    paused = False
    """The caller is slow to read, which is no fault of the upstream's."""
    behind_until = 0.0
    """The limit of another process's earlier attempt, which it may be queued behind."""
    _handle: asyncio.TimerHandle | None = None

    def __init__(self, limits: tuple[float, float], line: dict[IdleTimer, None]) -> None:
        """`limits` hold before the first progress and after it. `line` has its engine's others."""
        self._first_limit, self._limit = limits
        self._line = line
        self.began = self.moved_at = time.monotonic()
        self._timeout = asyncio.timeout(None)

    @property
    def has_begun(self) -> bool:
        return bool(self.reading or self.written)

    @property
    def limit(self) -> float:
        return self._limit if self.has_begun else self._first_limit

    @property
    def expired(self) -> bool:
        return self._timeout.expired()

    @property
    def ahead(self) -> list[IdleTimer]:
        """The earlier attempts on its engine, which it may be queued behind until it begins."""
        return [] if self.has_begun else [*takewhile(lambda other: other is not self, self._line)]

    def note_reading(self, report: PromptProgress) -> None:
        earlier, self.reading = self.reading, report
        if earlier is None or report.processed != earlier.processed:
            # An engine's slots take turns at reading, so the others may stand still meanwhile.
            for timer in self._line:
                if timer.reading and not timer.written:
                    timer.moved_at = time.monotonic()
            self.moved_at = time.monotonic()

    def note_output(self, total_bytes: int) -> None:
        self.moved_at = time.monotonic()
        self.writing_since = self.writing_since or self.moved_at
        self.written = max(self.written + 1, total_bytes // MAX_BYTES_PER_TOKEN)

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._line[self] = None
        self._check()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._handle:
            self._handle.cancel()
        if not self.expired:
            # The turn of those behind it may only now have come.
            now = time.monotonic()
            for later in takewhile(lambda other: other is not self, reversed(self._line)):
                later.moved_at = later.moved_at if later.has_begun else now
        del self._line[self]
        await self._timeout.__aexit__(kind, None, None)

    def find_seconds_left(self) -> float:
        return self.limit if self.paused else self.moved_at + self.limit - time.monotonic()

    def _check(self) -> None:
        """Progress only notes the time, so that a token costs no timer."""
        left = self.find_seconds_left()
        if left <= 0:
            elsewhere = 0 if self.has_begun else self.behind_until - time.monotonic()
            left = max([elsewhere, *(timer.find_seconds_left() for timer in self.ahead)])
        if left <= 0:
            self._timeout.reschedule(0)
        elif self._limit < math.inf:
            self._handle = asyncio.get_running_loop().call_later(
                min(left, self._limit), self._check
            )
