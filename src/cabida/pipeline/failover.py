"""Try the admitted candidates in turn, waiting only where waiting can help."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.errors import AccessDenied, CabidaError, ConfigError
from cabida.core.failure import Failure, Mend, UpstreamFailed
from cabida.core.refusal import PASSING, final_error, fixed_size, hopeless, rejection
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.engines.quirks.reasoning import no_signatures
from cabida.engines.quirks.transforms import edited
from cabida.pipeline.values import (
    FAULTS,
    Answer,
    Attempt,
    Candidate,
    Intake,
    Planned,
    Question,
    WindowFull,
)
from cabida.wire.translation import MOVED_SYSTEM, with_system_first

RETRIES = 2
"""Further rounds over the deployments whose failure may pass."""
BACKOFF_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 30


class Lease(Protocol):
    candidate: Candidate
    used_by: Attempt | None


class Stages(Struct, frozen=True):
    """The stages that failover repeats."""

    plan: Callable[[Intake, Question], Awaitable[Planned]]
    reserve: Callable[[Intake, Candidate, bool], AbstractAsyncContextManager[Lease]]
    send: Callable[[Candidate], Awaitable[Attempt]]


async def fail_over(intake: Intake, planned: Planned, stages: Stages) -> Answer:
    rounds, fault = _Rounds(intake, planned, stages), None
    try:
        await rounds.until_answered()
    except FAULTS as error:
        fault = error
    return Answer(planned, rounds.attempts, fault, rounds.corrected)


class _Rounds:
    def __init__(self, intake: Intake, planned: Planned, stages: Stages) -> None:
        self._intake, self._planned, self._stages = intake, planned, stages
        self.attempts: list[Attempt] = []
        self.corrected: Planned | None = None
        self._failures: list[tuple[str, Failure]] = []
        self._refusal: CabidaError | None = None
        self._passing: list[Candidate] = []
        self._mends: set[tuple[object, Mend]] = set()

    async def until_answered(self) -> None:
        if not (admitted := self._planned.admitted):
            raise _why_none(self._planned, self._intake)
        if await self._round(admitted):
            return
        if not self._intake.call.probing and (await self._replanned() or await self._retried()):
            return
        if self._refusal and not self._failures:
            raise self._refusal
        last = self.attempts[-1].candidate if self.attempts else admitted[0]
        raise final_error(self._failures, last.verdict)

    @property
    def _seconds_left(self) -> float:
        return self._intake.deadline - asyncio.get_running_loop().time()

    async def _round(self, candidates: list[Candidate]) -> bool:
        busy = []
        for candidate in candidates:
            if (
                (cooling := candidate.cooling)
                and cooling.binding
                and (left := cooling.seconds_left)
            ):
                failure = Failure(kind=cooling.kind, message=str(cooling), retry_after=left)
                self._failed(candidate, failure)
                continue
            try:
                if await self._try(candidate, queue=False):
                    return True
            except WindowFull:
                busy.append(candidate)
        for candidate in busy:
            try:
                if await self._try(candidate, queue=True):
                    return True
            except WindowFull as full:
                self._failed(candidate, Failure(kind="timeout", message=str(full)))
        return False

    async def _try(self, candidate: Candidate, *, queue: bool) -> bool:
        if self._failures and self._seconds_left <= 0:
            return False
        try:
            async with self._stages.reserve(self._intake, candidate, queue) as lease:
                attempt = lease.used_by = await self._stages.send(lease.candidate)
                self.attempts.append(attempt)
        except (AccessDenied, ConfigError) as error:
            if error.code == "rate_limit_exceeded":
                raise
            # A cheaper deployment may still be within the budget, and another may have its key.
            self._refusal = self._refusal or error
            return False
        if attempt.fault:
            raise attempt.fault
        cooling = None
        if not self._intake.call.probing:
            cooling = await candidate.deployment.observe(attempt.evidence)
        if attempt.failure is None:
            return True
        if not attempt.received.begun and (again := await self._mended(candidate, attempt.failure)):
            return await self._round(again)
        self._failed(replace(candidate, cooling=cooling), attempt.failure)
        if attempt.failure.callers_fault or attempt.received.begun:
            raise final_error(self._failures[-1:], attempt.candidate.verdict)
        return False

    async def _mended(self, refused: Candidate, failure: Failure) -> list[Candidate]:
        """The request with what was refused put right. Each thing is tried once a deployment."""
        question, deployment, target = self._planned.question, refused.deployment, refused.target
        if target is None or failure.mend is None or (deployment, failure.mend) in self._mends:
            return []
        self._mends.add((deployment, failure.mend))
        if failure.mend == "system" and (moved := with_system_first(question.request)):
            again = replace(question, request=moved, only=(deployment,), changes=(MOVED_SYSTEM,))
            return (await self._stages.plan(self._intake, again)).admitted
        # The other two only take something away, so the count still bounds what is sent.
        if failure.mend == "signatures":
            target = replace(target, signatures={})
            edits = (no_signatures, *deployment.engine.edits(target))
            request, changes = edited(refused.request, target, edits)
            if request.body != refused.request.body:
                merged = tuple(dict.fromkeys((*refused.changes, *changes)))
                return [replace(refused, request=request, changes=merged)]
        may_lower = self._intake.route.settings.lower_output_cap != "never"
        if (
            failure.mend == "cap"
            and may_lower
            and 0 < (failure.limit or 0) < _footprint(refused)[1]
        ):
            return [replace(refused, verdict=replace(refused.verdict, output_cap=failure.limit))]
        return []

    def _failed(self, candidate: Candidate, failure: Failure) -> None:
        self._failures.append((candidate.deployment.name, failure))
        if failure.kind in PASSING:
            self._passing.append(candidate)

    async def _replanned(self) -> bool:
        """With some deployments out and others' limits corrected, a lower cap or remedy may fit."""
        first, failed = self._planned, dict(self._failures)
        overflowed = {name for name, failure in failed.items() if failure.kind == "overflow"}
        open_to = tuple(
            each.deployment
            for each in first.candidates
            if each.deployment.name in overflowed or (each.count and not each.verdict.admitted)
        )
        if not open_to or self._seconds_left <= 0:
            return False
        try:
            planned = await self._stages.plan(self._intake, replace(first.question, only=open_to))
        except CabidaError:
            return False
        before = {each.deployment: each for each in first.admitted}
        if smaller := [c for c in planned.admitted if _is_smaller(c, before.get(c.deployment))]:
            return await self._round(smaller)
        nearest = planned.candidates[0].verdict
        if overflowed == set(failed) and nearest.deployment in overflowed and nearest.excess:
            self.corrected = planned
            raise _rejection(planned, self._intake)
        return False

    async def _retried(self) -> bool:
        for round_number in range(RETRIES):
            candidates, self._passing = self._passing, []
            waits = [
                each.cooling.seconds_left
                if each.cooling and each.cooling.binding
                else BACKOFF_SECONDS * 2**round_number
                for each in candidates
            ]
            if not waits or min(waits) > min(self._seconds_left, LONGEST_WAIT_SECONDS):
                return False
            # A little over, since the loop's clock and the wall's may differ.
            await asyncio.sleep(min(waits) + 0.005)
            if await self._round(candidates):
                return True
        return False


def _footprint(candidate: Candidate) -> tuple[int, int]:
    cap = candidate.verdict.output_cap or candidate.request.conversation.output_cap
    return candidate.basis.total if candidate.basis else 0, cap or 0


def _is_smaller(candidate: Candidate, tried: Candidate | None) -> bool:
    """Only a shorter prompt or a lower cap can succeed where an overflow failed."""
    return tried is None or any(map(int.__lt__, _footprint(candidate), _footprint(tried)))


def _why_none(planned: Planned, intake: Intake) -> CabidaError:
    """Where a deployment is down, compacting for the others would be the wrong advice."""
    down = [each.error for each in planned.candidates if isinstance(each.error, UpstreamFailed)]
    if not down:
        return _rejection(planned, intake)
    others = [each.verdict for each in planned.candidates if each.error is not down[0]]
    reasons = "; ".join(f"{each.deployment}: {each.cause}" for each in others)
    down[0].message += f" No other deployment can take the request ({reasons})."
    return down[0]


def _rejection(planned: Planned, intake: Intake) -> CabidaError:
    """An agent answers an overflow by compacting, so it is told apart where that cannot help."""
    if intake.call.embeds:
        return rejection(planned.plan)
    lowers = intake.route.settings.lower_output_cap != "never"
    shortfalls = []
    for each in planned.candidates if intake.caller.agent else ():
        if each.verdict.cause in OVERFLOW_CAUSES:
            usable = each.snapshot.envelope.usable_input() if lowers else None
            limit = max(each.verdict.input_limit or 0, usable or 0)
            shortfalls.append((fixed_size(each.verdict) - limit, limit, each))
    if not (intake.caller.agent and shortfalls):
        return rejection(planned.plan)
    shortfall, limit, nearest = min(shortfalls, key=lambda each: each[0])
    if shortfall <= 0 or nearest.count is None:
        return rejection(planned.plan)
    names = (tool.name for tool in nearest.request.conversation.tools)
    tools = list(zip(nearest.count.tools, names, strict=True))
    return hopeless(intake.caller.agent, nearest.verdict, limit, tools)
