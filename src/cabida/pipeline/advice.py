"""Say what would get a rejected request admitted. Each suggestion is tried before it is given."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from math import ceil
from typing import TypeAlias

from msgspec.structs import replace

from cabida.background import low_priority, run_in_thread
from cabida.config.snippets import place_in_route
from cabida.core.admission import MIN_USEFUL_OUTPUT
from cabida.core.conversation import Attachment, Image, Request, ToolCall, leading_system
from cabida.core.count import divide_tokens
from cabida.core.errors import CabidaError
from cabida.core.failure import UpstreamFailed
from cabida.core.origins import origin_of
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.core.verdict import Suggestion
from cabida.counting.estimate_error import least_size
from cabida.counting.hosted.counter import HostedCounter
from cabida.fleet.candidate import Candidate
from cabida.fleet.deployment import read_cooldowns
from cabida.fleet.overview import is_silent
from cabida.fleet.routes import Route
from cabida.pipeline.intake import reroute
from cabida.pipeline.job import Job, Ranking, Round
from cabida.pipeline.plan import Planner, plan_round
from cabida.pipeline.suggestions import describe_reduction
from cabida.pipeline.trials import Trials
from cabida.wire.reduction import Reduction, list_texts

MAX_SECONDS = 20
MAX_THOROUGH = 4
"""With more rejections than this under way, each gets only its first suggestion."""
MAX_SHORTENED = 24
MAX_NAMED = 128
MAX_GUESSES = 4
MAX_OTHER_ROUTES = 3
MIN_KEPT = 8
AIM = 0.96
"""Of the room, since a guess that just misses costs another trial."""
SAFETY = 0.04
"""Of what a trial kept of an estimated text, which a person's own cut may exceed."""
_NO_CUT = "No cut that was tried makes it fit, so use a deployment with more room."
_NO_ROOM = "No input fits. Lower the deployment's margin or reserve, or widen its window."
_Way: TypeAlias = Callable[[], Awaitable[Suggestion | None]]
_under_way: set[str] = set()


async def add_advice(job: Job, round: Round, ranking: Ranking, planner: Planner) -> None:
    """Put the suggestions that work on the nearest candidate's verdict."""
    is_down = any(isinstance(c.error, UpstreamFailed) for c in ranking.candidates)
    if round.request is not job.request or job.scope.kind != "generation":
        return
    if is_down and ranking.candidates[0].count is None:
        return
    found: list[Suggestion] = []
    _under_way.add(job.call.id)
    try:
        with low_priority(), suppress(TimeoutError, CabidaError):
            async with asyncio.timeout(MAX_SECONDS):
                adviser = await run_in_thread(_Adviser, job, ranking, planner)
                await adviser.advise(found)
    finally:
        _under_way.discard(job.call.id)
    nearest = ranking.candidates[0]
    remedy = found[0].text if found else None
    if not found and _find_excess(nearest):
        remedy = _NO_ROOM if (nearest.verdict.input_limit or 1) <= 0 else _NO_CUT
    verdict = replace(nearest.verdict, remedy=remedy, suggestions=tuple(found))
    ranking.candidates[0] = replace(nearest, verdict=verdict)


class _Adviser:
    """Arithmetic chooses what is worth a trial, and only a trial decides."""

    def __init__(self, job: Job, ranking: Ranking, planner: Planner) -> None:
        self._job = job
        self._request = job.request
        self._nearest = nearest = ranking.candidates[0]
        self._whole = ranking.unfitted
        self._trials = Trials(job, ranking, planner)
        self._excess = _find_excess(nearest)
        self._needed = ceil(self._excess / _find_spread(nearest))
        """The excess is of the bound. This is about as much, in the unit of the components."""
        self._sizes = _find_sizes(job.request, self._whole)
        self._sent = _find_sizes(job.request, nearest) if nearest.fit else self._sizes
        messages = job.request.conversation.messages
        self._with_media = {
            index
            for index, message in enumerate(messages)
            if any(isinstance(part, Image | Attachment) for part in message.content)
        }
        self._largest = sorted(range(len(messages)), key=lambda index: -self._sent[index])
        self._tools = _rank_tools(job.request, nearest)
        # A history may be cut only where a turn begins, or between whole exchanges of a loop.
        lead = leading_system(job.request.conversation)
        users = [
            i
            for i, m in enumerate(messages)
            if m.role == "user" and not _is_joined(self._request, i)
        ]
        self._runs = [range(lead, end) for end in users if end > lead]
        after = users[-1] + 1 if users else lead
        steps = [i for i in range(after + 1, len(messages)) if messages[i].role == "assistant"]
        self._steps = [range(after, end) for end in steps if messages[end - 1].role == "tool"]

    async def advise(self, found: list[Suggestion]) -> None:
        nearest, verdict = self._nearest, self._nearest.verdict
        if verdict.method in ("estimate", "anchored"):
            counter = await nearest.deployment.counter(nearest.snapshot, offline=True)
            self._trials.measure = counter.measure if isinstance(counter, HostedCounter) else None
        ways: list[_Way] = [
            self._shorten,
            self._remove_turns,
            self._remove_tools,
            self._remove_media,
        ]
        suited: dict[str | None, _Way] = {"tools": self._remove_tools, "images": self._remove_media}
        first = suited.get(verdict.cause) or suited.get(verdict.largest_component)
        if self._find_shortenable(1, self._needed) == [] and not first:
            first = self._remove_turns
        ways.sort(key=lambda way: way != first)
        cap_leads = verdict.reserved_output > (verdict.input_tokens or 0)
        ways.insert(0 if cap_leads else len(ways), self._lower_cap)
        if nearest.count is None:
            ways = []

        async def combine() -> Suggestion | None:
            return None if found or nearest.count is None else await self._combine()

        for way in (*ways, combine, self._turn_fit_on, self._change_model):
            if found and len(_under_way) > MAX_THOROUGH:
                return
            if suggestion := await way():
                found.append(suggestion)

    async def _lower_cap(self) -> Suggestion | None:
        verdict = self._nearest.verdict
        room = self._nearest.snapshot.envelope.output_room(verdict.upper_bound or 0) or 0
        if not MIN_USEFUL_OUTPUT <= room < verdict.reserved_output or self._is_cap_fixed():
            return None
        return await self._try_each([Reduction(output_cap=room)])

    async def _remove_turns(self) -> Suggestion | None:
        before = [0, *accumulate(self._sizes)]
        framing = self._nearest.verdict.components["template"] // max(1, len(self._sizes))
        for runs in (self._runs, self._steps) if self._excess and not self._nearest.fit else ():
            savings = [before[run.stop] - before[run.start] + framing * len(run) for run in runs]
            if found := await self._try_each(
                [Reduction(removed=runs[at]) for at in self._guess(savings)]
            ):
                return found
        return None

    async def _remove_tools(self) -> Suggestion | None:
        names, sizes = tuple(self._tools), [*accumulate(self._tools.values())]
        lacks = self._nearest.verdict.cause == "tools"
        counts = [len(names)] if lacks else [at + 1 for at in self._guess(sizes)]
        return await self._try_each(
            [Reduction(tools=names[:n]) for n in counts if n <= MAX_NAMED or n == len(names)]
        )

    async def _remove_media(self) -> Suggestion | None:
        oldest = sorted(self._with_media)
        sizes = [*accumulate(self._sent[index] for index in oldest)]
        lacks = self._nearest.verdict.cause == "images"
        counts = [len(oldest)] if lacks else [at + 1 for at in self._guess(sizes)]
        return await self._try_each(
            [Reduction(media=tuple(oldest[:n])) for n in counts if 0 < n <= MAX_NAMED]
        )

    def _guess(self, savings: Sequence[int]) -> list[int]:
        """Choose among ever larger removals: the least that may do, then some that must."""
        if not (self._excess and savings) or savings[-1] < self._needed / 2:
            return []
        last = len(savings) - 1
        if (count := self._nearest.count) and count.at_least:
            return [last]
        room = (self._nearest.verdict.input_tokens or 0) - self._needed
        aims = (self._needed + room * share for share in (0, 0.1, 0.4))
        return sorted({last, *(min(last, bisect_left(savings, aim)) for aim in aims)})

    async def _try_each(self, reductions: Sequence[Reduction]) -> Suggestion | None:
        for reduction in reductions:
            trial = await self._trials.reduced(reduction)
            if trial and trial.admitted:
                return self._describe(reduction, self._find_saving(trial))
        return None

    async def _shorten(self) -> Suggestion | None:
        return await self._shorten_beside(Reduction(), self._nearest)

    async def _combine(self) -> Suggestion | None:
        """No one kind of change is enough, so make more and more of them."""
        verdict, envelope = self._nearest.verdict, self._nearest.snapshot.envelope
        reserve = max(MIN_USEFUL_OUTPUT, envelope.own_reserve(0))
        lowers = reserve < verdict.reserved_output and not self._is_cap_fixed()
        removed = max([range(0), *self._runs[-1:], *self._steps[-1:]], key=self._sum_sizes)
        media = tuple(index for index in sorted(self._with_media) if index not in removed)
        further = (
            {"output_cap": reserve if lowers else None},
            {"removed": removed},
            {"media": media if len(media) <= MAX_NAMED else ()},
            {"tools": tuple(self._tools)},
        )
        reduction = Reduction()
        for fields in (fields for fields in further if any(fields.values())):
            reduction = replace(reduction, **fields)
            if (trial := await self._trials.reduced(reduction)) is None:
                continue
            if trial.admitted:
                return self._describe(reduction, self._find_saving(trial))
            if found := await self._shorten_beside(reduction, trial.candidates[0]):
                return found
        return None

    async def _shorten_beside(self, base: Reduction, measured: Candidate) -> Suggestion | None:
        """Shorten as few messages as will do. `measured` is the request under `base` alone."""
        needed = ceil(_find_excess(measured) / _find_spread(measured))
        numbers = range(1, MAX_SHORTENED + 1) if needed else ()
        choices = (self._find_shortenable(number, needed, base) for number in numbers)
        for chosen in list(dict.fromkeys(map(tuple, filter(None, choices))))[:2]:
            if found := await self._find_share(base, measured, chosen, needed):
                return found
        return None

    def _find_shortenable(
        self, number: int, needed: int, base: Reduction | None = None
    ) -> list[int]:
        """The largest messages, if so many can give up what is needed."""
        gone = {*base.removed, *base.media} if base else set()
        chosen = [index for index in self._largest[: number + len(gone)] if index not in gone]
        chosen = chosen[:number]
        spare = sum(self._sent[index] - MIN_KEPT for index in chosen)
        is_worth_it = chosen and self._sent[chosen[-1]] > 4 * MIN_KEPT
        if 1 < len(chosen) == number < MAX_SHORTENED and needed > 0.75 * spare:
            # Rather than gut these, share the cut with the next, if that is much their size.
            following = next((i for i in self._largest if i not in gone and i not in chosen), None)
            is_worth_it = is_worth_it and (
                following is None or 2 * self._sent[following] < self._sent[chosen[-1]]
            )
        return chosen if spare >= needed and is_worth_it else []

    async def _find_share(
        self, base: Reduction, measured: Candidate, chosen: Sequence[int], needed: int
    ) -> Suggestion | None:
        size, is_exact = self._sum_sizes(chosen), _find_spread(measured) == 1
        share = AIM * (sum(self._sent[index] for index in chosen) - needed) / size
        at_least = bool(self._whole.count and self._whole.count.at_least)
        if at_least:
            texts = (list_texts(self._request.conversation.messages[index]) for index in chosen)
            characters = sum(len(text) for each in texts for text in each)
            share = min(1, 3 * (measured.verdict.input_limit or 0) / max(1, characters))
        best = None
        for _ in range(MAX_GUESSES):
            reduction = replace(base, shares=dict.fromkeys(chosen, share))
            if share <= 0 or (trial := await self._trials.reduced(reduction)) is None:
                break
            tried = trial.candidates[0]
            sizes = await run_in_thread(_find_sizes, self._request, trial.unfitted)
            kept = [sizes[index] for index in chosen]
            spare = (tried.verdict.input_limit or 0) - (tried.verdict.upper_bound or 0)
            bound = max(1, sum(kept)) * _find_spread(tried)
            if trial.admitted:
                best = reduction, trial, kept
                if (is_exact and not at_least) or tried.fit or spare < (1 - AIM) * 3 * bound:
                    break
            elif best:
                break
            room = bound + (spare if trial.admitted else -_find_excess(tried))
            share = min(1, share * room / bound * (AIM if trial.admitted else AIM**2))
        if best is None:
            return None
        reduction, trial, kept = best
        others = self._find_saving_between(self._whole, measured) if base != Reduction() else 0
        stays = sum(kept) if at_least else max(0, size + others - self._find_saving(trial))
        if _find_spread(trial.unfitted) > 1 or trial.candidates[0].fit:
            stays = int(stays * (1 - SAFETY))
        loses_anchor = measured.verdict.method == "anchored" and not self._trials.keeps_anchor(
            reduction
        )
        same_terms = not (loses_anchor or measured.fit or at_least)
        # No cut lowers the bound by less than it lowers the count, so the excess always does.
        if same_terms and (left := size - _find_excess(measured)) > (0 if is_exact else stays):
            stays, kept = left, [self._sizes[index] for index in chosen]
        keeps = divide_tokens(kept, stays)
        if not all(0 < keep < self._sizes[at] for at, keep in zip(chosen, keeps, strict=True)):
            return None
        return self._describe(
            reduction, size + others - stays, dict(zip(chosen, keeps, strict=True))
        )

    async def _turn_fit_on(self) -> Suggestion | None:
        job, route = self._job, self._job.route
        place = place_in_route(job.config, route.name, route.names, "fit: true")
        if route.settings.fit or self._nearest.verdict.cause not in OVERFLOW_CAUSES or not place:
            return None
        fitting = type(route.settings).model_validate({"deployments": route.names, "fit": True})
        settings = route.settings.model_copy(update={"fit": fitting.fit})
        job = replace(job, route=Route(route.name, route.deployments, settings))
        round = Round(job.request, (self._nearest.deployment,))
        trial = await self._trials.plan(job, round, plan_round)
        if not (trial and trial.admitted and trial.candidates[0].fit):
            return None
        saved = self._find_saving_between(self._whole, trial.candidates[0])
        text = (
            f"To save {saved} tokens, have cabida shorten the history: turn fit on in {place[0]}."
        )
        return Suggestion(kind="fit", text=text, tokens=saved, setting=place[1])

    async def _change_model(self) -> Suggestion | None:
        """Nothing is asked of another deployment, so it is judged by our own count for it."""
        job = self._job
        for route in self._list_other_routes()[:MAX_OTHER_ROUTES]:
            with suppress(CabidaError):
                other = await run_in_thread(
                    reroute, job, job.fleet.resolve(route.name, job.call.key)
                )
                trial = await self._trials.plan(other, other.first_round(), plan_round)
                for candidate in trial.admitted if trial else ():
                    if await self._would_serve(candidate):
                        name = candidate.deployment.name
                        text = f"Let {name} take it: set the request's model to {route.name!r}."
                        return Suggestion(kind="deployment", text=text, model=route.name)
        return None

    def _list_other_routes(self) -> list[Route]:
        """Those that the key may use and that may have room, the smallest that should do first."""
        job, count = self._job, self._whole.count
        if job.call.route and job.route.deployments[0] not in job.fleet.deployments.values():
            return []  # A client's own upstream is not ours to exchange.
        rooms = {}
        for name, route in job.fleet.routes.items():
            with suppress(CabidaError):
                job.fleet.resolve(name, job.call.key)
                others = (d for d in route.deployments if d not in job.route.deployments)
                room = max((d.snapshot.envelope.usable_input() or 0 for d in others), default=0)
                if room > (least_size(count) if count else 0):
                    rooms[route] = (0, room) if count and room >= count.upper_bound else (1, -room)
        return sorted(rooms, key=rooms.__getitem__)

    async def _would_serve(self, candidate: Candidate) -> bool:
        call, deployment, verdict = self._job.call, candidate.deployment, candidate.verdict
        unpriced = call.key and call.key.budgets and verdict.expected_nanos is None
        if candidate.fit or unpriced or verdict.input_limit is None or candidate.snapshot.embeds:
            return False
        _ = deployment.endpoint  # It raises where the provider's key is missing.
        (cooldown,) = await read_cooldowns([deployment], call.key_name)
        return not (cooldown or is_silent(deployment))

    def _is_cap_fixed(self) -> bool:
        return "max_tokens" in self._job.route.settings.overrides

    def _sum_sizes(self, indices: Sequence[int]) -> int:
        return sum(self._sizes[index] for index in indices)

    def _find_saving(self, trial: Ranking) -> int:
        return self._find_saving_between(self._whole, trial.unfitted)

    @staticmethod
    def _find_saving_between(before: Candidate, after: Candidate) -> int:
        """In the unit of `before`, though `after` may have been counted in another way."""
        if not (before.count and before.basis and after.count and after.basis):
            return 0
        if before.count.method == after.count.method:
            return before.count.total - after.count.total
        left = after.basis.total / max(1, before.basis.total)
        return ceil(before.count.total * (1 - left))

    def _describe(
        self, reduction: Reduction, saved: int, keeps: dict[int, int] | None = None
    ) -> Suggestion:
        if reduction.output_cap and not saved:
            saved = self._nearest.verdict.reserved_output - reduction.output_cap
        cuts = {index: (self._sizes[index], keep) for index, keep in (keeps or {}).items()}
        at_least = bool(self._whole.count and self._whole.count.at_least)
        return describe_reduction(self._request, reduction, saved, cuts, at_least=at_least)


def _find_excess(candidate: Candidate) -> int:
    """By how much its bound is over the window, or over the rate."""
    verdict, envelope = candidate.verdict, candidate.snapshot.envelope
    asked = (verdict.upper_bound or 0) + verdict.reserved_output * envelope.rate_counts_output
    return max(verdict.excess, asked - (envelope.tokens_per_minute or asked))


def _find_spread(candidate: Candidate) -> float:
    return (candidate.verdict.upper_bound or 1) / (candidate.verdict.input_tokens or 1)


def _is_joined(request: Request, index: int) -> bool:
    """Does this message share its entry with the results before it?"""
    messages = request.conversation.messages
    return index > 0 and messages[index].sources == messages[index - 1].sources


def _find_sizes(request: Request, candidate: Candidate) -> list[int]:
    """The size of each of `request`'s messages, in what the candidate would be sent."""
    places = {origin_of(request, at): at for at in range(len(request.conversation.messages))}
    sizes = [0] * len(request.conversation.messages)
    sent, count = candidate.request, candidate.count
    if count is None:
        return sizes
    counted: Sequence[int] = count.messages
    if count.at_least or not any(counted):
        lengths = [sum(map(len, list_texts(message))) for message in sent.conversation.messages]
        fixed = 0 if count.at_least else count.components["tools"] + count.components["template"]
        counted = divide_tokens(lengths, count.total - fixed)
    for index, size in enumerate(counted):
        if (place := places.get(origin_of(sent, index))) is not None:
            sizes[place] += size
    return sizes


def _rank_tools(request: Request, candidate: Candidate) -> dict[str, int]:
    """Each tool's size: first those that the history never called, and the largest first."""
    said, count = request.conversation, candidate.count
    parts = (part for message in said.messages for part in message.parts)
    called = {part.name for part in parts if isinstance(part, ToolCall)}
    names = (tool.name for tool in candidate.request.conversation.tools)
    known = dict(zip(names, count.tools, strict=False)) if count and any(count.tools) else {}
    mean = count.components["tools"] // max(1, len(said.tools)) if count else 0
    forced = said.tool_choice and said.tool_choice.name
    sizes = {tool.name: known.get(tool.name, mean) for tool in said.tools if tool.name != forced}
    return dict(sorted(sizes.items(), key=lambda tool: (tool[0] in called, -tool[1])))
