"""Plan a request and try its admitted candidates in turn, waiting only where waiting can help."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from cabida.core.errors import AccessDenied, CabidaError, ConfigError, UpstreamError
from cabida.core.failure import Failure, RefusedPart, UpstreamFailed
from cabida.core.refusal import PASSING, final_error
from cabida.engines.quirks.history import clean_history
from cabida.engines.quirks.reasoning import drop_signatures
from cabida.engines.quirks.transforms import apply_transforms
from cabida.fleet.candidate import Candidate
from cabida.fleet.deployment import Deployment
from cabida.fleet.leases import Lease, NoRoom
from cabida.fleet.loading import wait_while_loading
from cabida.fleet.pace import MAX_PAUSE_SECONDS
from cabida.fleet.queue import Waiter
from cabida.pipeline.advice import add_advice
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.job import Attempt, Job, Ranking, Round
from cabida.pipeline.plan import Planner, plan_round
from cabida.pipeline.rejection import explain_rejection
from cabida.pipeline.send import send_once
from cabida.wire.translation import move_system_first

MAX_RETRIES = 2
"""Further passes over the deployments whose failure may pass."""
BACKOFF_SECONDS = 0.25
MAX_PAUSES = 10
"""How often one request may be told to wait by upstreams that are serving others."""
MIN_STAY_SECONDS = 2
MAX_STAY_SECONDS = 30
REREAD_TOKENS_PER_SECOND = 5000
"""A conversation waits for its own replica about as long as another would take to read it."""
_ASKED_TO_WAIT = "it had asked for a pause (Retry-After)"

T = TypeVar("T")


async def with_failover(
    job: Job, round: Round, delivery: Delivery, planner: Planner = plan_round
) -> Attempt:
    """Return the attempt that was answered, or raise the error that the caller should get."""
    failover = _Failover(job, round, delivery, planner)
    try:
        await wait_for_models(job, round, failover.run)
    finally:
        failover.leave_queue()
        failover.count_on(None)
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
        self._full: dict[Deployment, Candidate] = {}
        self._paused: dict[Deployment, Candidate] = {}
        """These two are queued for. The second have said when to come back."""
        self._pauses = 0
        self._began = time.time()
        self._waiter: Waiter | None = None
        self._counted: Candidate | None = None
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
            await add_advice(self._job, round, ranking, self._planner)
            raise explain_rejection(self._job, ranking)
        if await self._try_all(admitted, ranking) or await self._persist():
            return
        self._raise_if_loading()
        if self._denial and not self._failures:
            raise self._denial
        attempts = self._round.attempts
        raise final_error(
            self._failures, (attempts[-1].candidate if attempts else admitted[0]).verdict
        )

    def count_on(self, candidate: Candidate | None) -> None:
        """Count the request in this deployment's load, and no longer in another's."""
        for counted, sign in ((self._counted, -1), (candidate, 1)):
            if counted:
                counted.deployment.traffic.add(sign, sign * (counted.verdict.input_tokens or 0))
        self._counted = candidate

    def leave_queue(self) -> None:
        if self._waiter:
            self._job.queue.leave(self._waiter)
            self._waiter = None

    async def _persist(self) -> bool:
        """Go on, once no candidate has answered at once. What loses nothing is tried first."""
        if self._job.scope.kind == "probe":
            return bool(self._full) and await self._queue()
        replanned, retries, answered = False, 0, False
        while not answered:
            if self._full:
                answered = await self._queue()
            elif not replanned:
                replanned, answered = True, await self._replan()
            elif self._retriable and retries < MAX_RETRIES:
                answered = await self._retry(BACKOFF_SECONDS * 2**retries)
                retries += 1
            elif self._paused:
                answered = await self._queue()
            else:
                return False
        return True

    def _raise_if_loading(self) -> None:
        for deployment, failure in self._loading.items():
            self._job.progress.waiting = "loading", deployment.name
            raise final_error([(deployment.name, failure)])

    async def _plan(self, round: Round) -> Ranking:
        deadline = self._job.deadline
        if deadline == math.inf:
            return await self._planner(self._job, round)
        try:
            async with asyncio.timeout_at(deadline):
                return await self._planner(self._job, round)
        except TimeoutError:
            late = Failure(kind="timeout", message="the deadline passed while counting")
            raise final_error([(self._job.route.name, late)]) from None

    @property
    def _seconds_left(self) -> float:
        return self._job.deadline - asyncio.get_running_loop().time()

    @property
    def _longest_pause(self) -> float:
        """Of `Retry-After`. Drafts have a queue of their own, which shows the longer waits."""
        call = self._job.call
        # A deployment's own timeout is for one answer, and is no wish to wait for the next.
        is_bounded = (call.timeout or self._job.route.settings.timeout) and call.purpose != "draft"
        return max(0, self._seconds_left) if is_bounded else MAX_PAUSE_SECONDS

    async def _try_all(self, candidates: list[Candidate], ranking: Ranking | None = None) -> bool:
        """Try each that has room now. Given its `ranking`, a conversation waits for its replica."""
        for candidate in candidates:
            cooldown, deployment = candidate.cooldown, candidate.deployment
            left = cooldown.seconds_left if cooldown and cooldown.binding else 0
            # One that may be queued for must have been counted.
            if cooldown and left > (self._longest_pause if candidate.unconfirmed else 0):
                self._note_failure(candidate, cooldown.to_failure())
                continue
            if self._failures and self._seconds_left <= 0:
                return False
            self.count_on(candidate)
            if candidate.unconfirmed:
                if await self._try_all(await self._confirm(candidate)):
                    return True
                continue
            try:
                lease = self._make_lease(candidate)
                if cooldown and not cooldown.binding and self._full:
                    self._full[deployment] = candidate  # A last resort is not needed yet.
                    continue
                await lease.take_room()
            except ConfigError as error:
                self._denial = self._denial or error  # Another may have its key.
                continue
            except NoRoom as full:
                self._full[deployment] = candidate
                self._round.full.setdefault(deployment.name, full.failure.message)
                if ranking and ranking.replicas and deployment.name == self._round.stay_on:
                    tokens = candidate.verdict.input_tokens or 0
                    stay = MIN_STAY_SECONDS + tokens / REREAD_TOKENS_PER_SECOND
                    if await self._queue(min(stay, MAX_STAY_SECONDS, self._seconds_left / 2)):
                        return True
                continue
            if await self._try(lease):
                return True
        return False

    def _make_lease(self, candidate: Candidate) -> Lease:
        call = self._job.call
        return Lease(self._job.quotas, call.id, call.key, candidate)

    async def _queue(self, seconds: float = math.inf) -> bool:
        """Try whichever first has room. If `seconds` run out, it keeps its place in line."""
        job, waiting = self._job, self._full | self._paused
        leases = [self._make_lease(candidate) for candidate in waiting.values()]
        waiter = self._waiter or Waiter(self._began, job.deadline, self._longest_pause)
        self._waiter = waiter
        began = time.monotonic()
        self.count_on(leases[0].candidate)
        job.progress.waiting = "queued", ", ".join(deployment.name for deployment in waiting)
        try:
            lease = await job.queue.wait(waiter, leases, seconds)
        except UpstreamError:
            self.leave_queue()
            if seconds == math.inf:
                raise
            return False  # The queue is full, but another replica may not be.
        finally:
            job.progress.waiting = None
            job.progress.queued_seconds += time.monotonic() - began
        if not waiter.is_waiting:
            self.leave_queue()
        for deployment in list(waiter.given_up):
            failure = waiter.given_up.pop(deployment)
            self._full.pop(deployment, None)
            if not self._paused.pop(deployment, None):
                self._failures.append((deployment.name, failure))
        if lease is None:
            return False
        self._full.pop(lease.candidate.deployment, None)
        self._paused.pop(lease.candidate.deployment, None)
        self.count_on(lease.candidate)
        return await self._try(lease)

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

    async def _try(self, lease: Lease) -> bool:
        self.leave_queue()
        candidate = lease.candidate
        try:
            attempt = await send_once(self._job, self._round, lease, self._delivery)
        except (AccessDenied, ConfigError) as error:
            if error.code == "rate_limit_exceeded":
                raise
            # A cheaper deployment may still be within the budget.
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
        if failure.refused_part == "order":
            self._job.progress.want_order.add(deployment)
            ranking = await self._plan(replace(self._round, deployments=(deployment,)))
            return [c for c in ranking.admitted if c.request.body != refused.request.body]
        # The other two only take something away, so the count still bounds what is sent.
        if failure.refused_part == "signatures":
            target = replace(target, signatures={})
            transforms = (drop_signatures, clean_history, *deployment.engine.transforms(target))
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
        cooldown = candidate.cooldown
        if cooldown and cooldown.is_pause and self._job.scope.kind != "probe":
            self._pauses += 1
            if self._pauses <= MAX_PAUSES:
                self._paused[candidate.deployment] = candidate
                self._round.full.setdefault(candidate.deployment.name, _ASKED_TO_WAIT)
        elif failure.kind in PASSING:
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
            await add_advice(self._job, self._round, ranking, self._planner)
            raise explain_rejection(self._job, ranking)
        return False

    async def _retry(self, backoff: float) -> bool:
        candidates, self._retriable = self._retriable, []
        wait = min(
            c.cooldown.seconds_left if c.cooldown and c.cooldown.binding else backoff
            for c in candidates
        )
        if wait > min(self._seconds_left, self._longest_pause):
            return False
        # A little over, since the loop's clock and the wall's may differ.
        await asyncio.sleep(wait + 0.005)
        return await self._try_all(candidates)


def _is_smaller(candidate: Candidate, tried: Candidate | None) -> bool:
    """Only a shorter prompt or a lower cap can succeed where an overflow failed."""
    if tried is None or candidate.basis is None or tried.basis is None:
        return True
    shorter = candidate.basis.total < tried.basis.total
    return shorter or (candidate.output_cap or 0) < (tried.output_cap or 0)
