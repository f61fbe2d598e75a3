"""How long a night's drafts wait: for a provider that is busy, and behind a call that hangs."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

from cabida.contracts import Contract
from cabida.core.errors import CabidaError
from cabida.core.failure import UpstreamFailed
from cabida.fleet.cooldown import MAX_RETRY_AFTER
from cabida.fleet.pace import MAX_PAUSE_SECONDS
from cabida.listings.store.rows import Draft, DraftRun
from cabida.listings.writer import write_draft
from cabida.pipeline.runner import Pipeline

MAX_WAITS = 12
MAX_WAIT_SECONDS = 12 * 3600
# For a rate limit that names no time.
_GUESSED_WAITS = (15, 30, 60, 120)
_HOSTED_PATIENCE = 60
_MIN_PATIENCE = 30

Written = tuple[DraftRun, CabidaError | None]
Write = Callable[[Contract, Draft, Sequence[bytes]], Awaitable[Written]]


def format_time(moment: float) -> str:
    """Give a time by this machine's clock, with its day if that is not today."""
    then = datetime.fromtimestamp(moment, UTC).astimezone()
    day = "" if then.date() == datetime.now(then.tzinfo).date() else " on %d %b"
    return then.strftime(f"%H:%M:%S %Z{day}")


def choose_wait(error: CabidaError | None, waits: int) -> float | None:
    """Choose the seconds to wait before a piece is sent again. None if it has failed."""
    if not isinstance(error, UpstreamFailed) or error.failure.callers_fault:
        return None
    failure = error.failure
    if failure.retry_after is not None and failure.kind in ("rate_limit", "overload", "quota"):
        seconds = min(max(failure.retry_after, 1), MAX_RETRY_AFTER)
        # The pipeline has already sat out several of the short ones.
        overnight = seconds > MAX_PAUSE_SECONDS and waits * seconds < MAX_WAIT_SECONDS
        return seconds if waits < MAX_WAITS or overnight else None
    if failure.kind == "rate_limit" and waits < len(_GUESSED_WAITS):
        return _GUESSED_WAITS[waits]
    return None


class Patience:
    """Learns how long a draft takes, to tell one that hangs from a model that is slow."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._durations: deque[float] = deque(maxlen=10)

    def observe(self, seconds: float) -> None:
        self._durations.append(seconds)

    @property
    def seconds(self) -> float | None:
        """How long the next draft waits behind one. None for as long as that takes."""
        if self._durations:
            return max(_MIN_PATIENCE, 3 * max(self._durations))
        deployments = self._pipeline.fleet.deployments.values()
        # A model on the seller's own machine may need minutes, and a second draft would slow it.
        return None if any(d.engine.self_hosted for d in deployments) else _HOSTED_PATIENCE


class PacedWriter:
    """Does for one command's drafts what the stored queue does for the page's."""

    def __init__(self, pipeline: Pipeline, model: str | None, say: Callable[[str], None]) -> None:
        self._pipeline = pipeline
        self._model = model
        self._say = say
        self._patience = Patience(pipeline)
        self._turns = asyncio.Semaphore(pipeline.config.drafts.concurrency)
        self._overdue = asyncio.Semaphore(pipeline.config.drafts.concurrency)
        self._not_before = 0.0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Write]:
        await self._turns.acquire()
        held = [self._turns]
        try:
            yield partial(self._write, held)
        finally:
            held[0].release()

    async def _write(
        self,
        held: list[asyncio.Semaphore],
        contract: Contract,
        draft: Draft,
        jpegs: Sequence[bytes],
    ) -> Written:
        waits = 0
        while True:
            await asyncio.sleep(max(0, self._not_before - time.time()))
            began = time.monotonic()
            giving_way = asyncio.create_task(self._give_way(held))
            try:
                run, failure = await write_draft(
                    self._pipeline, contract, draft, jpegs, self._model
                )
            finally:
                giving_way.cancel()
            if run.outcome:
                self._patience.observe(time.monotonic() - began)
            # Someone is at the terminal for a draft from the prompt alone.
            if not (jpegs and (seconds := choose_wait(failure, waits))):
                return run, failure
            waits += 1
            self._not_before = max(self._not_before, time.time() + seconds)
            self._say(f"The provider asks us to wait, until {format_time(self._not_before)}.")

    async def _give_way(self, held: list[asyncio.Semaphore]) -> None:
        """Once a draft is overdue, let the next have its turn."""
        if (seconds := self._patience.seconds) and held[0] is self._turns:
            await asyncio.sleep(seconds)
            await self._overdue.acquire()
            held[0] = self._overdue
            self._turns.release()
