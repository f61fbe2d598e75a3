"""End an attempt that makes no progress."""

from __future__ import annotations

import asyncio
import math
import time
from itertools import takewhile
from typing import TYPE_CHECKING, Self

from cabida.core.events import PromptProgress

if TYPE_CHECKING:
    from cabida.fleet.candidate import Candidate

HOSTED_IDLE_SECONDS = 600
LOCAL_IDLE_SECONDS = 900
TOKENS_PER_IDLE_TIMEOUT = 1000
MAX_SECONDS_PER_TOKEN = 0.5
"""Work that an engine does in silence is given time by its size, at the faster of these rates."""


class IdleTimer:
    """Raises `TimeoutError` from its block. It also keeps what the attempt's progress has been."""

    reading: PromptProgress | None = None
    writing_since: float | None = None
    written = 0
    """Events of output. Engines send one for each token."""
    paused = False
    """The caller is slow to read, which is no fault of the upstream's."""
    _handle: asyncio.TimerHandle | None = None

    def __init__(self, candidate: Candidate, streams: bool) -> None:
        self.candidate, self.streams = candidate, streams
        self._first_limit, self._limit = _find_limits(candidate, streams)
        self._line = candidate.deployment.attempts if candidate.deployment.is_local else {}
        self.moved_at = time.monotonic()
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
            self.moved_at = time.monotonic()

    def note_output(self) -> None:
        self.moved_at = time.monotonic()
        self.writing_since = self.writing_since or self.moved_at
        self.written += 1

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

    def _find_seconds_left(self) -> float:
        return self.limit if self.paused else self.moved_at + self.limit - time.monotonic()

    def _check(self) -> None:
        """Progress only notes the time, so that a token costs no timer."""
        left = self._find_seconds_left()
        if left <= 0:
            left = max([timer._find_seconds_left() for timer in self.ahead], default=0)
        if left <= 0:
            self._timeout.reschedule(0)
        elif self._limit < math.inf:
            self._handle = asyncio.get_running_loop().call_later(
                min(left, self._limit), self._check
            )


def _find_limits(candidate: Candidate, streams: bool) -> tuple[float, float]:
    """Give the longest silence before the first progress, and after it."""
    deployment, verdict = candidate.deployment, candidate.verdict
    stated = deployment.settings.idle_timeout
    reports = candidate.request.api in deployment.engine.progress_fields
    if deployment.settings.timeout and not stated:
        return math.inf, math.inf
    if not deployment.is_local:
        return stated or HOSTED_IDLE_SECONDS, stated or HOSTED_IDLE_SECONDS
    idle, prompt = stated or LOCAL_IDLE_SECONDS, verdict.input_tokens or 0
    per_token = min(idle / TOKENS_PER_IDLE_TIMEOUT, MAX_SECONDS_PER_TOKEN)
    if stated and reports and streams:
        return idle, idle
    # Some engines show nothing of a tool call until it is whole.
    if not stated and (not streams or (candidate.request.conversation.tools and not reports)):
        room = candidate.output_cap or candidate.snapshot.envelope.output_room(prompt)
        idle += max(room or 0, verdict.reserved_output) * per_token
    return idle + prompt * per_token, idle
