"""Try the admitted candidates in turn, waiting only where waiting can help."""

from __future__ import annotations

import asyncio
import itertools

from cabida.core.conversation import Request
from cabida.core.errors import AccessDenied, CabidaError, ConfigError
from cabida.core.failure import Failure
from cabida.core.routing import rejection
from cabida.pipeline import health, learning
from cabida.pipeline.attempts import attempt
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.failures import PASSING, final_error
from cabida.pipeline.planning import Candidate, Planned
from cabida.pipeline.quotas import Hold, Quotas
from cabida.pipeline.receivers import Receiver
from cabida.store.ledger import Ledger
from cabida.store.state import State
from cabida.upstream.endpoint import UpstreamFailed

RETRIES = 2
"""Further rounds over the deployments whose failure may pass."""
BACKOFF_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30
QUEUE_POLL_SECONDS = 0.02

_leases = itertools.count()


class Failover:
    """Gets one answer for one request, or raises the error that the caller should see."""

    def __init__(
        self, exchange: Exchange, receiver: Receiver, state: State, quotas: Quotas, ledger: Ledger
    ) -> None:
        self._exchange, self._receiver = exchange, receiver
        self._state, self._quotas, self._ledger = state, quotas, ledger
        self._failures: list[tuple[str, Failure]] = []
        self._refusal: CabidaError | None = None
        self._passing: list[Candidate] = []

    async def answer(self, request: Request) -> Candidate:
        exchange = self._exchange
        planned = await self._plan(request)
        if not exchange.repairing:
            exchange.note_plan(planned)
        if not planned.admitted:
            raise _why_none(planned)
        answered = await self._round(planned.admitted)
        if not answered and not exchange.call.probing:
            answered = await self._replanned(request, planned) or await self._retried()
        if answered is None:
            if self._refusal and not self._failures:
                raise self._refusal
            raise final_error(
                self._failures, exchange.candidate.verdict if exchange.candidate else None
            )
        if answered.deployment is not planned.candidates[0].deployment:
            exchange.record.rerouted = True
        return answered

    @property
    def _seconds_left(self) -> float:
        return self._exchange.deadline - asyncio.get_running_loop().time()

    async def _plan(self, request: Request, *only: Candidate) -> Planned:
        try:
            async with asyncio.timeout_at(self._exchange.deadline):
                return await self._exchange.planner.plan(request, [c.deployment for c in only])
        except TimeoutError:
            late = Failure(kind="timeout", message="the deadline passed while counting")
            raise final_error([(self._exchange.planner.route.name, late)]) from None

    async def _round(self, candidates: list[Candidate]) -> Candidate | None:
        busy = []
        for candidate in candidates:
            if (cooling := candidate.cooling) and cooling.binding and cooling.seconds_left:
                left = cooling.seconds_left
                self._failed(
                    candidate, Failure(kind=cooling.kind, message=str(cooling), retry_after=left)
                )
            elif (tried := await self._try(candidate, queue=False)) is None:
                busy.append(candidate)
            elif tried:
                return candidate
        for candidate in busy:
            if await self._try(candidate, queue=True):
                return candidate
        return None

    async def _try(self, candidate: Candidate, *, queue: bool) -> bool | None:
        """Whether it answered, or None if its shared window is full and we are not to wait."""
        exchange, deployment = self._exchange, candidate.deployment
        if self._seconds_left <= 0 and self._failures:
            return False
        hold = Hold(f"{exchange.record.id}.{next(_leases)}")
        try:
            deployment.endpoint  # noqa: B018 - a missing key or address shows here
            if window := deployment.shared_window:
                if queue:
                    await self._wait_for_room(hold, candidate, window)
                elif deployment.queue.locked() or not await self._quotas.take_window(
                    hold, candidate, window
                ):
                    return None
            await attempt(exchange, candidate, self._receiver, self._quotas, hold)
        except (AccessDenied, ConfigError) as error:
            if error.code == "rate_limit_exceeded":
                raise
            # A cheaper deployment may still be within the budget, and another may have its key.
            self._refusal = self._refusal or error
            return False
        except UpstreamFailed as error:
            failure = error.failure
            if not exchange.call.probing and failure.code != "window_full":
                learning.correct(self._ledger, candidate, failure)
                candidate.cooling = await health.cool(self._state, deployment, failure)
            self._failed(candidate, failure)
            if failure.kind == "caller" or self._receiver.begun:
                raise final_error(self._failures[-1:], candidate.verdict) from None
            return False
        await health.recover(self._state, deployment, candidate.cooling)
        return True

    async def _wait_for_room(self, hold: Hold, candidate: Candidate, window: int) -> None:
        try:
            async with asyncio.timeout_at(self._exchange.deadline), candidate.deployment.queue:
                while not await self._quotas.take_window(hold, candidate, window):  # noqa: ASYNC110
                    await asyncio.sleep(QUEUE_POLL_SECONDS)
        except TimeoutError:
            message = f"other requests filled its shared window of {window} until the deadline"
            raise UpstreamFailed(
                Failure(kind="timeout", code="window_full", message=message)
            ) from None

    def _failed(self, candidate: Candidate, failure: Failure) -> None:
        self._failures.append((candidate.deployment.name, failure))
        if failure.kind in PASSING:
            self._passing.append(candidate)

    async def _replanned(self, request: Request, first: Planned) -> Candidate | None:
        """With some deployments out and others' limits corrected, a lower cap or remedy may fit."""
        failed = dict(self._failures)
        overflowed = {name for name, failure in failed.items() if failure.kind == "overflow"}
        open_to = [
            each
            for each in first.candidates
            if each.deployment.name in overflowed or (each.count and not each.verdict.admitted)
        ]
        if not open_to or self._seconds_left <= 0:
            return None
        try:
            planned = await self._plan(request, *open_to)
        except CabidaError:
            return None
        before = {each.deployment.name: _footprint(each) for each in first.admitted}
        smaller = [
            each
            for each in planned.admitted
            if each.deployment.name not in before or _is_smaller(each, before[each.deployment.name])
        ]
        if smaller:
            self._exchange.record.details.changes = planned.changes
            return await self._round(smaller)
        nearest = planned.candidates[0].verdict
        if overflowed == set(failed) and nearest.deployment in overflowed and nearest.excess:
            if not self._exchange.repairing:
                self._exchange.record.details.candidates = planned.plan.candidates
            self._exchange.note_candidate(planned.candidates[0])
            raise rejection(planned.plan)
        return None

    async def _retried(self) -> Candidate | None:
        for round_number in range(RETRIES):
            candidates, self._passing = self._passing, []
            waits = [
                each.cooling.seconds_left
                if each.cooling and each.cooling.binding
                else BACKOFF_SECONDS * 2**round_number
                for each in candidates
            ]
            if not waits or min(waits) > min(self._seconds_left, LONGEST_WAIT_SECONDS):
                return None
            # A little over, since the loop's clock and the wall's may differ.
            await asyncio.sleep(min(waits) + 0.005)
            if answered := await self._round(candidates):
                return answered
        return None


def _footprint(candidate: Candidate) -> tuple[int, float]:
    cap = candidate.verdict.output_cap or candidate.request.conversation.output_cap
    return candidate.basis.total if candidate.basis else 0, cap or 0


def _is_smaller(candidate: Candidate, before: tuple[int, float]) -> bool:
    """Only a shorter prompt or a lower cap can succeed where an overflow failed."""
    prompt, cap = _footprint(candidate)
    return prompt < before[0] or cap < before[1]


def _why_none(planned: Planned) -> CabidaError:
    """Where a deployment is down, compacting for the others would be the wrong advice."""
    down = [each.error for each in planned.candidates if isinstance(each.error, UpstreamFailed)]
    if not down:
        return rejection(planned.plan)
    others = [each.verdict for each in planned.candidates if each.error is not down[0]]
    reasons = "; ".join(f"{each.deployment}: {each.cause}" for each in others)
    down[0].message += f" No other deployment can take the request ({reasons})."
    return down[0]
