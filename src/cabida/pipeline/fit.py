"""Shorten a request until a deployment admits it. `fitting` proposes cuts, and this counts them."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.background import run_in_thread
from cabida.core.change import Change
from cabida.core.conversation import Request, Tool
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.fitting.cuts import Space, fit
from cabida.fitting.recall import RECALL_TOOL
from cabida.fitting.search import Search, Trial
from cabida.fitting.tools import MAX_TOOLS_SHARE, choose_stubs, estimate_tool, find_used, make_stub
from cabida.fleet.candidate import Candidate
from cabida.pipeline.job import MAX_RECALLS, Job
from cabida.store.records import Fit
from cabida.wire.codecs import CODECS
from cabida.wire.history_edits import shorten_history
from cabida.wire.tools import drop_tools, may_add_tool, redefine_tools

Judge: TypeAlias = Callable[[Request], Awaitable[list[Candidate]]]
_FITTED = Change("fit", "fitted the history")
"""Its figures are added once the result has been counted."""
_OFFERED = Change("tools", f"offered the tool {RECALL_TOOL.name}")
_NOT_STRICT = Change("loosened_tools", "made the shortened tools not strict")


class ToolCut(Struct, frozen=True):
    """What is done to a request's tools."""

    request: Request
    """With those that stay."""
    stubs: dict[str, Tool] = {}
    dropped: int = 0
    offers_recall: bool = False

    @property
    def added(self) -> list[Tool]:
        return [RECALL_TOOL] * self.offers_recall

    def list_changes(self) -> list[Change]:
        strict = any(t.strict for t in self.request.conversation.tools if t.name in self.stubs)
        return [_FITTED, *[_OFFERED] * self.offers_recall, *[_NOT_STRICT] * strict]


async def fit_history(
    job: Job, request: Request, unfitted: list[Candidate], judge: Judge, target: int | None
) -> list[Candidate]:
    """Where even the shortest form is too long, its verdicts are given, for the true cause."""
    # A summary replaces the history, so it must read all that the window can hold.
    target = None if job.caller.kind == "compaction" else target
    able = [c for c in unfitted if c.basis and c.verdict.cause in (None, *OVERFLOW_CAUSES)]
    if _any_within(unfitted, target) or not able:
        return unfitted
    widest = max(able, key=_usable_input)
    usable = _usable_input(widest)
    tools = await run_in_thread(
        _cut_tools, job, request, able, widest, min(usable, target or usable)
    )
    trial, candidates = await _search(tools, able, judge, target)
    if target and not _any_within(candidates, target):
        # A target that cannot be met is no reason to refuse what the window has room for.
        wider = 2 * target if 2 * target < usable else None
        return await fit_history(job, request, unfitted, judge, wider)
    if tools.offers_recall and not _any_within(candidates, None):
        # Nor is a tool of our own.
        tools = replace(tools, offers_recall=False)
        trial, candidates = await _search(tools, able, judge, None)
    return [
        # One that could not read the whole may be able to read what is left.
        _report_fit(after, before if before.count else widest, trial, tools)
        for after, before in zip(candidates, unfitted, strict=True)
    ]


def _cut_tools(
    job: Job, request: Request, able: list[Candidate], widest: Candidate, limit: int
) -> ToolCut:
    tools, settings = request.conversation.tools, job.route.settings.fit
    if job.caller.kind == "compaction" and tools:
        needed = any(CODECS[candidate.request.api].calls_need_tools for candidate in able)
        used = find_used(request.conversation) if needed else set()
        fewer = drop_tools(request, used, _FITTED)
        left = fewer.conversation.tools
        stubs = {tool.name: make_stub(tool) for tool in left if not tool.native}
        return ToolCut(fewer, stubs, len(tools) - len(left))
    assert widest.basis is not None and settings is not None
    crowded = widest.basis.components["tools"] > MAX_TOOLS_SHARE * limit
    # The caller's own request decides, so that a follow-up begins as that did.
    offers = settings.recall and job.caller.kind != "compaction"
    offers = offers and job.progress.recalls <= MAX_RECALLS
    offers = offers and may_add_tool(job.request, RECALL_TOOL.name)
    return ToolCut(request, choose_stubs(request) if crowded else {}, 0, offers)


def _measure_space(tools: ToolCut, widest: Candidate, target: int | None) -> Space:
    count, usable = widest.basis, _usable_input(widest)
    assert count is not None
    defined = count.components["tools"]
    if tools.stubs or tools.dropped:
        stay = tools.request.conversation.tools
        defined = sum(estimate_tool(tools.stubs.get(tool.name, tool)) for tool in stay)
    defined += sum(map(estimate_tool, tools.added))
    loose = count.method == "estimate" and not widest.deployment.ctok_counter
    return Space(
        limit=min(usable, target or usable),
        fixed=count.components["system"] + defined,
        whole=count.total - count.components["tools"] + defined,
        estimated=loose and not (target and target < usable / 2),
    )


async def _search(
    tools: ToolCut, able: list[Candidate], judge: Judge, target: int | None
) -> tuple[Trial, list[Candidate]]:
    """Give the last trial that fits or, with none, the last of all. Each is made off the loop."""
    request = tools.request
    changes = tools.list_changes()
    fields = redefine_tools(request, tools.stubs, tools.added)
    frees = bool(tools.stubs or tools.dropped)
    space = _measure_space(tools, max(able, key=_usable_input), target)
    search: Search = fit(request, space, offers_recall=tools.offers_recall, tries_whole=frees)

    # Many templates refuse two users' messages in a row. Only where we render it can we tell.
    joins = any(not c.basis or c.basis.method not in ("template", "engine") for c in able)

    def write(trial: Trial) -> Request:
        if not (frees or trial.dropped or trial.shortened or trial.clipped):
            return request
        return shorten_history(request, trial.kept, changes, trial.notes, joins, fields)

    def make_next(fitted: bool | None) -> tuple[Trial, Request] | None:
        try:
            trial = next(search) if fitted is None else search.send(fitted)
        except StopIteration:
            return None
        return trial, write(trial)

    best = last = fits = None
    while made := await run_in_thread(make_next, fits):
        last = made[0], await judge(made[1])
        if not joins and any(candidate.verdict.cause == "template" for candidate in last[1]):
            joins = True
            last = made[0], await judge(await run_in_thread(write, made[0]))
        if fits := _any_within(last[1], target):
            best = last
    assert last is not None
    return best or last


def _report_fit(
    candidate: Candidate, unfitted: Candidate, trial: Trial, tools: ToolCut
) -> Candidate:
    before, after = unfitted.verdict.input_tokens, candidate.verdict.input_tokens
    if before is None or after is None or _FITTED not in candidate.request.changes:
        return candidate
    figures = Fit(
        history_tokens=before,
        components=unfitted.verdict.components,
        step=trial.step,
        dropped=trial.dropped,
        shortened=trial.shortened,
        clipped=trial.clipped,
        stubbed_tools=len(tools.stubs),
        dropped_tools=tools.dropped,
    )
    change = Change(
        "fit", f"fitted the history from {before} to {after} tokens ({figures.summary})"
    )
    changes = (change, *(other for other in candidate.request.changes if other != _FITTED))
    request = replace(candidate.request, changes=changes)
    return replace(candidate, request=request, fit=figures, offers_recall=tools.offers_recall)


def _usable_input(candidate: Candidate) -> int:
    return candidate.snapshot.envelope.usable_input() or 2**30


def _any_within(candidates: list[Candidate], target: int | None) -> bool:
    sizes = (c.verdict.input_tokens or 0 for c in candidates if c.verdict.admitted)
    return any(size <= (target or size) for size in sizes)
