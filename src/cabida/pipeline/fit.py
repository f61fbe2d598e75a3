"""Shorten a history until a deployment admits it. `fitting` proposes cuts, and this counts them."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec.structs import replace

from cabida.background import run_in_thread
from cabida.core.change import Change
from cabida.core.conversation import Request
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.fitting.cuts import Space, fit
from cabida.fitting.search import Trial
from cabida.fleet.candidate import Candidate
from cabida.store.records import Fit
from cabida.wire.history_edits import shorten_history

Judge: TypeAlias = Callable[[Request], Awaitable[list[Candidate]]]
_FITTED = Change("fit", "fitted the history")
"""Its figures are added once the result has been counted."""


async def fit_history(
    request: Request, unfitted: list[Candidate], judge: Judge, target: int | None
) -> list[Candidate]:
    """Where even the shortest form is too long, its verdicts are given, for the true cause."""
    able = [c for c in unfitted if c.basis and c.verdict.cause in (None, *OVERFLOW_CAUSES)]
    if _any_within(unfitted, target) or not able:
        return unfitted
    widest = max(able, key=_usable_input)
    count, usable = widest.basis, _usable_input(widest)
    assert count is not None
    fixed = count.components["system"] + count.components["tools"]
    loose = count.method == "estimate" and not widest.deployment.ctok_counter
    estimated = loose and not (target and target < usable / 2)
    space = Space(min(usable, target or usable), fixed, count.total, estimated)
    found = await _search(request, space, judge, target)
    if target and not (found and _any_within(found[1], target)):
        # A target that cannot be met is no reason to refuse what the window has room for.
        return await fit_history(
            request, unfitted, judge, 2 * target if 2 * target < usable else None
        )
    if found is None:
        return unfitted
    return [
        # One that could not read the whole may be able to read what is left.
        _report_fit(after, before if before.count else widest, found[0])
        for after, before in zip(found[1], unfitted, strict=True)
    ]


async def _search(
    request: Request, space: Space, judge: Judge, target: int | None
) -> tuple[Trial, list[Candidate]] | None:
    """Give the last trial that fits or, with none, the last of all. Each is made off the loop."""
    search = fit(request, space)

    def make_next(fitted: bool | None) -> tuple[Trial, Request] | None:
        try:
            trial = next(search) if fitted is None else search.send(fitted)
        except StopIteration:
            return None
        cuts = trial.dropped or trial.shortened or trial.clipped
        return trial, shorten_history(request, trial.kept, _FITTED) if cuts else request

    best = last = fits = None
    while made := await run_in_thread(make_next, fits):
        last = made[0], await judge(made[1])
        if fits := _any_within(last[1], target):
            best = last
    return best or last


def _report_fit(candidate: Candidate, unfitted: Candidate, trial: Trial) -> Candidate:
    before, after = unfitted.verdict.input_tokens, candidate.verdict.input_tokens
    if before is None or after is None or _FITTED not in candidate.request.changes:
        return candidate
    numbers = {
        "left out": trial.dropped,
        "shortened": trial.shortened,
        "cut the middle of": trial.clipped,
    }
    done = ", ".join(f"{verb} {n} message{'s' * (n > 1)}" for verb, n in numbers.items() if n)
    change = Change("fit", f"fitted the history from {before} to {after} tokens ({done})")
    changes = (change, *(other for other in candidate.request.changes if other != _FITTED))
    figures = Fit(
        history_tokens=before,
        components=unfitted.verdict.components,
        step=trial.step,
        dropped=trial.dropped,
        shortened=trial.shortened,
        clipped=trial.clipped,
    )
    return replace(candidate, request=replace(candidate.request, changes=changes), fit=figures)


def _usable_input(candidate: Candidate) -> int:
    return candidate.snapshot.envelope.usable_input() or 2**30


def _any_within(candidates: list[Candidate], target: int | None) -> bool:
    sizes = (c.verdict.input_tokens or 0 for c in candidates if c.verdict.admitted)
    return any(size <= (target or size) for size in sizes)
