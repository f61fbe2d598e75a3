"""Plan a request and try its admitted candidates in turn, waiting only where waiting can help."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from cabida.core.errors import AccessDenied, CabidaError, ConfigError
from cabida.core.failure import Failure, RefusedPart, UpstreamFailed
from cabida.core.refusal import PASSING, final_error
from cabida.engines.quirks.reasoning import drop_signatures
from cabida.engines.quirks.transforms import apply_transforms
from cabida.fleet.candidate import Candidate
from cabida.fleet.leases import WindowFull
from cabida.fleet.loading import wait_while_loading
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.job import Attempt, Job, Ranking, Round
from cabida.pipeline.plan import plan_round
from cabida.pipeline.rejection import explain_rejection
from cabida.pipeline.send import send_once
from cabida.wire.translation import move_system_first

MAX_RETRIES = 2
"""Further passes over the deployments whose failure may pass."""
BACKOFF_SECONDS = 0.25
MAX_WAIT_SECONDS = 30

T = TypeVar("T")
Planner: TypeAlias = Callable[[Job, Round], Awaitable[Ranking]]


async def with_failover(
    job: Job, round: Round, delivery: Delivery, planner: Planner = plan_round
) -> Attempt:
    """Return the attempt that was answered, or raise the error that the caller should get."""
    failover = _Failover(job, round, delivery, planner)
    await wait_for_models(job, round, failover.run)
    return round.attempts[-1]


async def wait_for_models(job: Job, round: Round, ask: Callable[[], Awaitable[T]]) -> T:
    """Ask again for as long as the only hope is a model that is loading."""
    left = job.deadline - asyncio.get_running_loop().time()
    seconds = min(left, max([deployment.load_seconds for deployment in round.deployments]))
    return await wait_while_loading(ask, lambda: (job.progress.waiting or ("", "It"))[1], seconds)


class _Failover:
    def __init__(self, job: Job, round: Round, delivery: Delivery, planner: Planner) -> None:
        self._job = job
        self._round = round
        self._delivery = delivery
        self._planner = planner
        self._failures: list[tuple[str, Failure]] = []
        self._denial: CabidaError | None = None
        self._retriable: list[Candidate] = []
        self._amended: set[tuple[object, RefusedPart]] = set()
        self._loading = round.loading

    async def run(self) -> None:
        """After an error that says "loading" it may be run again, for those that were."""
        round, awaited = self._round, tuple(self._loading)
        ranking = await self._plan(replace(round, deployments=awaited) if awaited else round)
        self._loading.clear()
        if not round.rankings:
            self._job.progress.rounds.append(round)
        round.rankings[:] = [ranking]
        for candidate in ranking.candidates:
            if isinstance(error := candidate.error, UpstreamFailed) and error.failure.loading:
                self._loading[candidate.deployment] = error.failure
        if not (admitted := ranking.admitted):
            self._raise_if_loading()
            raise explain_rejection(self._job, ranking)
        if await self._try_all(admitted):
            return
        if self._job.scope.kind != "probe" and (await self._replan() or await self._retry()):
            return
        self._raise_if_loading()
        if self._denial and not self._failures:
            raise self._denial
        attempts = self._round.attempts
        raise final_error(
            self._failures, (attempts[-1].candidate if attempts else admitted[0]).verdict
        )

    def _raise_if_loading(self) -> None:
        for deployment, failure in self._loading.items():
            self._job.progress.waiting = "loading", deployment.name
            raise final_error([(deployment.name, failure)])

    async def _plan(self, round: Round) -> Ranking:
        deadline = self._job.deadline
        try:
            async with asyncio.timeout_at(None if deadline == math.inf else deadline):
                return await self._planner(self._job, round)
        except TimeoutError:
            late = Failure(kind="timeout", message="the deadline passed while counting")
            raise final_error([(self._job.route.name, late)]) from None

    @property
    def _seconds_left(self) -> float:
        return self._job.deadline - asyncio.get_running_loop().time()

    async def _try_all(self, candidates: list[Candidate]) -> bool:
        """Those whose shared window is full are waited for only after the others have failed."""
        busy = []
        for candidate in candidates:
            cooldown = candidate.cooldown
            if cooldown and cooldown.binding and (left := cooldown.seconds_left):
                failure = Failure(kind=cooldown.kind, message=str(cooldown), retry_after=left)
                self._note_failure(candidate, failure)
                continue
            if candidate.unconfirmed:
                if await self._try_all(await self._confirm(candidate)):
                    return True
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
                self._note_failure(candidate, Failure(kind="timeout", message=str(full)))
        return False

    async def _confirm(self, candidate: Candidate) -> list[Candidate]:
        """Have a stand-in's upstream count the request, now that its turn has come."""
        try:
            ranking = await self._plan(replace(self._round, deployments=(candidate.deployment,)))
            if not ranking.admitted:
                raise explain_rejection(self._job, ranking)
        except CabidaError as error:
            if isinstance(error, UpstreamFailed) and error.failure.loading:
                self._loading[candidate.deployment] = error.failure
            else:
                self._denial = self._denial or error
            return []
        return ranking.admitted

    async def _try(self, candidate: Candidate, *, queue: bool) -> bool:
        if self._failures and self._seconds_left <= 0:
            return False
        try:
            attempt = await send_once(self._job, self._round, candidate, self._delivery, queue)
        except (AccessDenied, ConfigError) as error:
            if error.code == "rate_limit_exceeded":
                raise
            # A cheaper deployment may still be within the budget, and another may have its key.
            self._denial = self._denial or error
            return False
        if attempt.fault:
            raise attempt.fault
        cooldown = await candidate.deployment.observe(attempt.evidence)
        if attempt.failure is None:
            return True
        if attempt.failure.kind == "bad_call":
            # The model answered, if badly. That is for the check to mend, and no reason to move.
            if self._job.checks.for_attempt(self._job.request, candidate, attempt.changes).calls:
                return True
            raise final_error([(candidate.deployment.name, attempt.failure)])
        begun = attempt.exchange.received.begun_at is not None
        if attempt.failure.loading and not begun:
            self._note_loading(attempt, attempt.failure)
            return False
        if not begun and (amended := await self._amend(candidate, attempt.failure)):
            return await self._try_all(amended)
        failure = replace(attempt.failure, loading=False) if begun else attempt.failure
        self._note_failure(replace(candidate, cooldown=cooldown), failure)
        if attempt.failure.callers_fault or begun:
            raise final_error(self._failures[-1:], attempt.candidate.verdict)
        return False

    async def _amend(self, refused: Candidate, failure: Failure) -> list[Candidate]:
        """Put right what was refused. Each thing is tried once for each deployment."""
        deployment, target, request = refused.deployment, refused.target, self._round.request
        if refused.constrained and failure.kind == "caller":
            self._round.constraint = None
            return (await self._plan(replace(self._round, deployments=(deployment,)))).admitted
        if (
            target is None
            or failure.refused_part is None
            or (deployment, failure.refused_part) in self._amended
        ):
            return []
        self._amended.add((deployment, failure.refused_part))
        if (
            failure.refused_part == "system"
            and (moved := move_system_first(request)) is not request
        ):
            return (await self._plan(Round(moved, (deployment,)))).admitted
        # The other two only take something away, so the count still bounds what is sent.
        if failure.refused_part == "signatures":
            target = replace(target, signatures={})
            transforms = (drop_signatures, *deployment.engine.transforms(target))
            unsigned = apply_transforms(refused.request, target, transforms)
            if unsigned.body != refused.request.body:
                return [replace(refused, request=unsigned)]
        lower = 0 < (failure.limit or 0) < (refused.output_cap or 0)
        if (
            failure.refused_part == "cap"
            and lower
            and self._job.route.settings.lower_output_cap != "never"
        ):
            return [refused.with_output_cap(failure.limit)]
        return []

    def _note_loading(self, attempt: Attempt, failure: Failure) -> None:
        """The record keeps one such refusal, however long the wait."""
        deployment, attempts = attempt.candidate.deployment, self._round.attempts
        self._loading[deployment] = failure
        earlier = [a for a in attempts[:-1] if a.candidate.deployment is deployment]
        if attempt.bill is None and any(a.failure and a.failure.loading for a in earlier):
            attempts.pop()

    def _note_failure(self, candidate: Candidate, failure: Failure) -> None:
        self._failures.append((candidate.deployment.name, failure))
        if failure.kind in PASSING:
            self._retriable.append(candidate)

    async def _replan(self) -> bool:
        """With some deployments out and others' limits corrected, a lower cap or `fit` may do."""
        first, failed = self._round.rankings[0], dict(self._failures)
        overflowed = {name for name, failure in failed.items() if failure.kind == "overflow"}
        open_to = tuple(
            c.deployment
            for c in first.candidates
            if c.deployment.name in overflowed or (c.count and not c.verdict.admitted)
        )
        if not open_to or self._seconds_left <= 0:
            return False
        try:
            ranking = await self._plan(replace(self._round, deployments=open_to))
        except CabidaError:
            return False
        tried = {candidate.deployment: candidate for candidate in first.admitted}
        if smaller := [c for c in ranking.admitted if _is_smaller(c, tried.get(c.deployment))]:
            return await self._try_all(smaller)
        nearest = ranking.candidates[0].verdict
        if overflowed == set(failed) and nearest.deployment in overflowed and nearest.excess:
            self._raise_if_loading()
            self._round.rankings.append(ranking)
            raise explain_rejection(self._job, ranking)
        return False

    async def _retry(self) -> bool:
        for retry in range(MAX_RETRIES):
            candidates, self._retriable = self._retriable, []
            backoff = BACKOFF_SECONDS * 2**retry
            waits = [
                c.cooldown.seconds_left if c.cooldown and c.cooldown.binding else backoff
                for c in candidates
            ]
            if not waits or min(waits) > min(self._seconds_left, MAX_WAIT_SECONDS):
                return False
            # A little over, since the loop's clock and the wall's may differ.
            await asyncio.sleep(min(waits) + 0.005)
            if await self._try_all(candidates):
                return True
        return False


def _is_smaller(candidate: Candidate, tried: Candidate | None) -> bool:
    """Only a shorter prompt or a lower cap can succeed where an overflow failed."""
    if tried is None or candidate.basis is None or tried.basis is None:
        return True
    shorter = candidate.basis.total < tried.basis.total
    return shorter or (candidate.output_cap or 0) < (tried.output_cap or 0)
