"""Measure a request for every candidate, make it fit where its route allows, and rank them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from msgspec.structs import replace

from cabida.core.admission import admit_lowered, is_blanket
from cabida.core.conversation import Request
from cabida.core.routing import OVERFLOW_CAUSES, Standing, rank
from cabida.fitting.remedies import trimmings
from cabida.fleet.deployment import Deployment
from cabida.pipeline.values import Candidate, Intake, Planned, Question

Measure: TypeAlias = Callable[[Intake, Deployment, Request, dict[Any, Any]], Awaitable[Candidate]]
Judge: TypeAlias = Callable[[Request], Awaitable[list[Candidate]]]


async def make_plan(intake: Intake, question: Question, measure: Measure) -> Planned:
    """Raises the cause where no candidate could so much as count the request."""
    deployments, settings = question.only or intake.route.deployments, intake.route.settings
    candidates = await _judged(intake, deployments, question.request, measure)
    causes, trimmed = {each.verdict.cause for each in candidates}, None
    if None not in causes:
        if len(errors := [each.error for each in candidates if each.error]) == len(candidates):
            # An outage outranks a refusal, since the deployment that is down might have served.
            raise max(errors, key=lambda error: error.status)
        if not (intake.call.counting or causes.isdisjoint(OVERFLOW_CAUSES)):
            floor = settings.remedies.lower_output_to
            trimmed = await _remedied(
                intake, question, lambda each: _judged(intake, deployments, each, measure, floor)
            )
    wholes, candidates = candidates, trimmed or candidates
    if question.changes:
        candidates = [replace(c, changes=(*c.changes, *question.changes)) for c in candidates]
    if not intake.call.offline:
        coolings = await intake.fleet.coolings(deployments)
        if any(coolings):
            candidates = [replace(c, cooling=k) for c, k in zip(candidates, coolings, strict=True)]
    passed_over = False
    if len(candidates) > 1:
        stay_on = question.stay_on
        standings = [
            Standing(c.deployment.settings.priority, _handicap(c), c.deployment.name == stay_on)
            for c in candidates
        ]
        order, passed_over = rank([c.verdict for c in candidates], standings, settings.strategy)
        candidates = [replace(candidates[index], verdict=verdict) for index, verdict in order]
    whole = wholes[deployments.index(candidates[0].deployment)]
    return Planned(question, candidates, passed_over, whole, time.monotonic())


async def _judged(
    intake: Intake,
    deployments: tuple[Deployment, ...],
    request: Request,
    measure: Measure,
    floor: int | None = None,
) -> list[Candidate]:
    """Each deployment's verdict, with the output cap lowered where the route allows that."""
    counted: dict[Any, Any] = {}
    if intake.route.counts_remotely:
        found = await asyncio.gather(*(measure(intake, d, request, counted) for d in deployments))
    else:
        found = [await measure(intake, each, request, counted) for each in deployments]
    policy, cap = intake.route.settings.lower_output_cap, request.conversation.output_cap
    honoured = None in [each.verdict.cause for each in found]
    if floor or (cap and (policy == "first" or (policy == "last" and not honoured))):
        return [_lowered(each, cap, floor) for each in found]
    return found


def _lowered(candidate: Candidate, cap: int | None, floor: int | None) -> Candidate:
    if candidate.count is None or candidate.verdict.cause in (None, "tools", "images"):
        return candidate
    envelope = candidate.snapshot.envelope
    lowered = admit_lowered(candidate.request, candidate.count, envelope, floor)
    helps = lowered.admitted or is_blanket(cap, envelope)
    return replace(candidate, verdict=lowered) if helps else candidate


async def _remedied(intake: Intake, question: Question, judge: Judge) -> list[Candidate] | None:
    """The verdicts on the least-trimmed request that fits, found by halving."""
    remedies, request = intake.route.settings.remedies, question.request

    async def fitting(trimmed: Request) -> list[Candidate] | None:
        candidates = await judge(trimmed)
        return candidates if any(each.verdict.admitted for each in candidates) else None

    found, changes = await fitting(request) if remedies.lower_output_to else None, []
    for build in trimmings(remedies.shorten_results_to_chars, remedies.drop_oldest_turns):
        if found:
            break
        steps, apply = await asyncio.to_thread(build, request, question.appended)
        if not steps:
            continue
        request, change = await asyncio.to_thread(apply, steps)
        found, too_few = await fitting(request), 0
        while found and steps - too_few > 1:
            middle = (too_few + steps) // 2
            trimmed, described = await asyncio.to_thread(apply, middle)
            if fits := await fitting(trimmed):
                found, change, steps = fits, described, middle
            else:
                too_few = middle
        changes.append(change)
    if found and remedies.lower_output_to and any(each.verdict.output_cap for each in found):
        changes.insert(0, "lowered the output cap")
    return found and [
        replace(each, changes=(*changes, *each.changes), trimmed=True) for each in found
    ]


def _handicap(candidate: Candidate) -> str | None:
    if candidate.cooling:
        return str(candidate.cooling)
    count = candidate.count
    dropped = count and candidate.request.conversation.tools and not count.components["tools"]
    return "its template drops the tools" if dropped else None
