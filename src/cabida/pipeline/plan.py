"""Measure a request for every deployment, fit it where its route allows, and rank them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from cabida.core.admission import admit_lowered, is_blanket
from cabida.core.conversation import Request
from cabida.core.failure import UpstreamFailed
from cabida.core.routing import OVERFLOW_CAUSES, Load, Standing, find_replicas, rank
from cabida.fleet.candidate import Candidate
from cabida.fleet.deployment import Deployment, read_cooldowns
from cabida.fleet.replicas import measure_loads, refresh_loads
from cabida.pipeline.job import Job, Ranking, Round
from cabida.pipeline.measure import Counted, measure
from cabida.pipeline.output_room import raise_output_cap

Planner: TypeAlias = Callable[[Job, Round], Awaitable[Ranking]]
Measure: TypeAlias = Callable[[Deployment, bool], Awaitable[Candidate]]
"""Measures for one deployment. Its second argument lets that upstream see the prompt."""


async def plan_round(job: Job, round: Round) -> Ranking:
    judge = partial(judge_candidates, job, round)
    unfitted = candidates = await judge(round.request)
    causes = {candidate.verdict.cause for candidate in unfitted}
    overflows = None not in causes and not causes.isdisjoint(OVERFLOW_CAUSES)
    if (settings := job.route.settings.fit) and (overflows or settings.target_tokens):
        from cabida.pipeline.fit import fit_history

        candidates = await fit_history(job, round.request, unfitted, judge, settings.target_tokens)
    candidates = [raise_output_cap(job, round, candidate) for candidate in candidates]
    return rank_candidates(job, round, candidates, unfitted)


async def count_round(job: Job, round: Round) -> Ranking:
    """Count a request as it stands, as closely as can be done."""
    candidates = await judge_candidates(job, round, round.request, closest=True)
    return rank_candidates(job, round, candidates, candidates)


async def judge_candidates(
    job: Job, round: Round, request: Request, closest: bool = False
) -> list[Candidate]:
    """Get each deployment's verdict, with the output cap lowered where the route allows that."""
    counted: Counted = {}
    policy, cap = job.route.settings.lower_output_cap, request.conversation.output_cap

    async def measure_for(deployment: Deployment, asks: bool) -> Candidate:
        candidate = await measure(
            job, deployment, request, counted, closest, asks, round.constraint
        )
        return _lower_output_cap(job, candidate, cap) if cap and policy == "first" else candidate

    candidates = await measure_all(job, round, measure_for)
    if cap and policy == "last" and None not in [c.verdict.cause for c in candidates]:
        return [_lower_output_cap(job, candidate, cap) for candidate in candidates]
    return candidates


async def measure_all(job: Job, round: Round, measure_for: Measure) -> list[Candidate]:
    """Measure here for every deployment. Ask upstreams in order, until one would take the request.

    So a prompt is shown only to an upstream that would be sent it, if it fitted.
    """
    deployments = round.deployments
    measures = (measure_for(deployment, len(deployments) == 1) for deployment in deployments)
    if job.route.counts_remotely:
        candidates = await asyncio.gather(*measures)
    else:
        candidates = [await measuring for measuring in measures]
    cooldowns = [] if job.call.offline else await read_cooldowns(deployments, job.call.key_name)
    if any(cooldowns):
        candidates = [replace(c, cooldown=k) for c, k in zip(candidates, cooldowns, strict=True)]
    if len(candidates) > 1 and not job.call.offline:
        await refresh_loads(candidates, round.stay_on)
    while any(map(_may_fit, candidates)):
        hopes = [replace(c.verdict, cause=None) if _may_fit(c) else c.verdict for c in candidates]
        standings = _find_standings(candidates, round)
        (index, _), *_ = rank(hopes, standings, job.route.settings.strategy)[0]
        if not _may_fit(candidates[index]):
            break
        confirmed = await measure_for(deployments[index], True)
        candidates[index] = replace(confirmed, cooldown=candidates[index].cooldown)
    return candidates


def rank_candidates(
    job: Job, round: Round, candidates: list[Candidate], unfitted: list[Candidate]
) -> Ranking:
    """Raises the cause where no deployment could so much as count the request."""
    if len(errors := [c.error for c in unfitted if c.error]) == len(unfitted):
        for candidate in unfitted:
            if isinstance(error := candidate.error, UpstreamFailed) and error.failure.loading:
                job.progress.waiting = "loading", candidate.deployment.name
                raise error
        # An outage outranks a refusal, since the deployment that is down might have served.
        raise max(errors, key=lambda error: error.status)
    passed_over = False
    replicas: set[str] = set()
    if len(candidates) > 1:
        standings, strategy = _find_standings(candidates, round), job.route.settings.strategy
        verdicts = [candidate.verdict for candidate in candidates]
        order, passed_over = rank(verdicts, standings, strategy)
        groups = find_replicas(verdicts, standings, strategy)
        replicas = {v.deployment for i, v in order[1:] if groups[i] == groups[order[0][0]]}
        candidates = [replace(candidates[index], verdict=verdict) for index, verdict in order]
    choice = round.deployments.index(candidates[0].deployment)
    return Ranking(candidates, passed_over, unfitted[choice], time.monotonic(), frozenset(replicas))


def _may_fit(candidate: Candidate) -> bool:
    """Could its upstream's own count admit it?"""
    by_size = candidate.verdict.cause in (None, "tokens_per_minute", *OVERFLOW_CAUSES)
    return candidate.unconfirmed and by_size


def _lower_output_cap(job: Job, candidate: Candidate, cap: int) -> Candidate:
    """Judge it by the reserve, if its cap does not fit or the route makes the reserve a floor."""
    cause, settings = candidate.verdict.cause, job.route.settings
    to_floor = settings.raise_output_cap and settings.lower_output_cap == "first"
    if candidate.count is None or cause in ("tools", "images") or not (cause or to_floor):
        return candidate
    envelope = candidate.snapshot.envelope
    lowered = admit_lowered(candidate.request, candidate.count, envelope)
    # An agent compacts to the limit that a rejection states, so that must be the real one.
    helps = lowered.admitted or to_floor or job.caller.agent or is_blanket(cap, envelope)
    return replace(candidate, verdict=lowered) if helps else candidate


def _find_standings(candidates: list[Candidate], round: Round) -> list[Standing]:
    loads = zip(candidates, measure_loads(candidates), strict=True)
    return [_find_standing(candidate, round, load) for candidate, load in loads]


def _find_standing(candidate: Candidate, round: Round, load: Load | None) -> Standing:
    deployment = candidate.deployment
    stays = deployment.name == round.stay_on
    handicap = None
    if candidate.cooldown:
        handicap = str(candidate.cooldown)
    elif not (stays and round.purpose == "repair"):
        handicap = _find_tool_handicap(candidate)
    return Standing(deployment.settings.priority, handicap, stays, load)


def _find_tool_handicap(candidate: Candidate) -> str | None:
    choice = (candidate.request.original or candidate.request).conversation.tool_choice
    forced = choice and choice.mode in ("required", "named")
    if forced and (candidate.tools_in_prompt or candidate.deployment.engine.tool_choices == "auto"):
        return "it cannot be made to call a tool"
    if candidate.tools_in_prompt:
        stated = candidate.deployment.settings.tools == "prompt"
        return None if stated else "it has no tools of its own, so they would go in the prompt"
    count, asked = candidate.count, candidate.request.conversation
    offers = asked.tools and not (asked.tool_choice and asked.tool_choice.mode == "none")
    dropped = count and offers and not count.components["tools"]
    return "its template drops the tools" if dropped else None
