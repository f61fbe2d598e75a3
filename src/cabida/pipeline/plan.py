"""Measure a request for every candidate, make it fit where its route allows, and rank them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeAlias

from msgspec.structs import replace

from cabida.core.admission import admit_lowered, is_blanket
from cabida.core.conversation import Request
from cabida.core.routing import OVERFLOW_CAUSES, Standing, rank
from cabida.counting.estimate_error import Bid, cost_in_doubt
from cabida.fitting.search import Search, Trial
from cabida.fleet.deployment import Deployment
from cabida.pipeline.values import Candidate, Intake, Planned, Question
from cabida.store.records import Fit

Measure: TypeAlias = Callable[[Intake, Deployment, Request, dict[Any, Any]], Awaitable[Candidate]]
Judge: TypeAlias = Callable[[Request], Awaitable[list[Candidate]]]
Found: TypeAlias = tuple[Trial, list[Candidate]]


async def make_plan(intake: Intake, question: Question, measure: Measure) -> Planned:
    """Raises the cause where no candidate could so much as count the request."""
    deployments, settings = question.only or intake.route.deployments, intake.route.settings
    judge = partial(_judged, intake, deployments, measure)
    wholes = candidates = await judge(question.request)
    causes = {each.verdict.cause for each in wholes}
    if None not in causes and len(errors := [c.error for c in wholes if c.error]) == len(wholes):
        # An outage outranks a refusal, since the deployment that is down might have served.
        raise max(errors, key=lambda error: error.status)
    overflows = None not in causes and not causes.isdisjoint(OVERFLOW_CAUSES)
    may_trim = not (intake.call.counting or intake.call.embeds)
    if settings.fit and may_trim and (overflows or settings.fit.target_tokens):
        candidates = await _fitted(question, wholes, judge, settings.fit.target_tokens)
    if question.changes:
        candidates = [replace(c, changes=(*c.changes, *question.changes)) for c in candidates]
    if not intake.call.offline and any(
        coolings := await intake.fleet.coolings(deployments, intake.call.owner)
    ):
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
    measure: Measure,
    request: Request,
) -> list[Candidate]:
    """Each deployment's verdict, with the output cap lowered where the route allows that."""
    counted: dict[Any, Any] = {}
    if intake.route.counts_remotely:
        found = await asyncio.gather(*(measure(intake, d, request, counted) for d in deployments))
    else:
        found = [await measure(intake, each, request, counted) for each in deployments]
    if len(found) > 1 and any(each.reconstruction for each in deployments):
        found = await _told_apart(intake, found, measure, request, counted)
    policy, cap = intake.route.settings.lower_output_cap, request.conversation.output_cap
    honoured = None in [each.verdict.cause for each in found]
    if cap and (policy == "first" or (policy == "last" and not honoured)):
        return [_lowered(each, cap) for each in found]
    return found


async def _told_apart(
    intake: Intake,
    found: list[Candidate],
    measure: Measure,
    request: Request,
    counted: dict[Any, Any],
) -> list[Candidate]:
    """Count more closely those whose estimates leave it open which is the cheapest."""
    admitted = [each for each in found if each.verdict.cause is None]
    stay_on = intake.thread and intake.thread.stay_on
    if intake.route.settings.strategy != "cheapest" or any(
        each.deployment.name == stay_on for each in admitted
    ):
        return found
    doubtful = cost_in_doubt([_bid(each) for each in admitted])
    if not doubtful:
        return found
    closely = replace(intake, call=replace(intake.call, counting=True))
    return [
        await measure(closely, c.deployment, request, counted)
        if c.deployment.name in doubtful
        else c
        for c in found
    ]


def _bid(candidate: Candidate) -> Bid:
    count, closer = candidate.count, candidate.deployment.reconstruction
    assert count is not None
    estimated = closer.version if closer and count.method in ("estimate", "anchored") else None
    return Bid(candidate.verdict, count, candidate.snapshot.envelope, estimated)


def _lowered(candidate: Candidate, cap: int | None) -> Candidate:
    if candidate.count is None or candidate.verdict.cause in (None, "tools", "images"):
        return candidate
    envelope = candidate.snapshot.envelope
    lowered = admit_lowered(candidate.request, candidate.count, envelope)
    helps = lowered.admitted or is_blanket(cap, envelope)
    return replace(candidate, verdict=lowered) if helps else candidate


async def _fitted(
    question: Question, wholes: list[Candidate], judge: Judge, target: int | None
) -> list[Candidate]:
    """Where even the shortest form is too long, its verdicts are given, for the true cause."""
    from cabida.fitting.cuts import Space, fit

    able = [c for c in wholes if c.basis and c.verdict.cause in (None, *OVERFLOW_CAUSES)]
    if _within(wholes, target) or not able:
        return wholes
    widest = max(able, key=_usable)
    count, usable = widest.basis, _usable(widest)
    assert count is not None
    fixed = count.components["system"] + count.components["tools"]
    loose = count.method == "estimate" and not widest.deployment.reconstruction
    estimated = loose and not (target and target < usable / 2)
    space = Space(min(usable, target or usable), fixed, count.total, estimated)
    found = await _searched(fit(question.request, question.appended, space), judge, target)
    if target and not (found and _within(found[1], target)):
        # A target that cannot be met is no reason to refuse what the window has room for.
        return await _fitted(question, wholes, judge, 2 * target if 2 * target < usable else None)
    if found is None:
        return wholes
    return [
        # One that could not read the whole may be able to read what is left.
        _as_fitted(each, whole if whole.count else widest, found[0])
        for each, whole in zip(found[1], wholes, strict=True)
    ]


def _usable(candidate: Candidate) -> int:
    return candidate.snapshot.envelope.usable_input() or 2**30


def _as_fitted(candidate: Candidate, whole: Candidate, trial: Trial) -> Candidate:
    before, after = whole.verdict.input_tokens, candidate.verdict.input_tokens
    if before is None or after is None or not (trial.dropped or trial.shortened or trial.clipped):
        return candidate
    what = {
        "left out": trial.dropped,
        "shortened": trial.shortened,
        "cut the middle of": trial.clipped,
    }
    done = ", ".join(
        f"{verb} {number} message{'s' * (number > 1)}" for verb, number in what.items() if number
    )
    fit = Fit(
        history_tokens=before,
        components=whole.verdict.components,
        step=trial.step,
        dropped=trial.dropped,
        shortened=trial.shortened,
        clipped=trial.clipped,
    )
    change = f"fitted the history from {before} to {after} tokens ({done})"
    return replace(candidate, changes=(change, *candidate.changes), fit=fit)


async def _searched(search: Search, judge: Judge, target: int | None) -> Found | None:
    """The last trial that fits or, with none, the last of all. Trials are made off the loop."""

    def following(fitted: bool | None) -> Trial | None:
        try:
            return next(search) if fitted is None else search.send(fitted)
        except StopIteration:
            return None

    best = last = fits = None
    while trial := await asyncio.to_thread(following, fits):
        last = trial, await judge(trial.request)
        if fits := _within(last[1], target):
            best = last
    return best or last


def _within(candidates: list[Candidate], target: int | None) -> bool:
    sizes = (each.verdict.input_tokens or 0 for each in candidates if each.verdict.admitted)
    return any(size <= (target or size) for size in sizes)


def _handicap(candidate: Candidate) -> str | None:
    if candidate.cooling:
        return str(candidate.cooling)
    count = candidate.count
    dropped = count and candidate.request.conversation.tools and not count.components["tools"]
    return "its template drops the tools" if dropped else None
