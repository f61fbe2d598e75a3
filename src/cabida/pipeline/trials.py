"""Plan changed copies of a rejected request, within a bounded amount of work."""

from collections.abc import Callable
from functools import cache, partial

from msgspec.structs import replace

from cabida import jsonio
from cabida.background import run_in_thread
from cabida.core.conversation import Request
from cabida.core.errors import CabidaError
from cabida.counting.hosted.text import TextMeasure
from cabida.pipeline.job import Job, Progress, Ranking, Round
from cabida.pipeline.plan import Planner
from cabida.wire.reduction import Reduction, reduce

MAX_TRIALS = 20
MAX_BYTES = 16 * 2**20
"""Over all the trials of one request."""
FIT_WEIGHT = 4
"""A plan with `fit` counts its request several times."""
SAMPLED_LINES = 400
LINE_CHARS = 120


class Trials:
    def __init__(self, job: Job, ranking: Ranking, planner: Planner) -> None:
        self._job = job
        self._planner = planner
        self._nearest = ranking.candidates[0]
        self._trials_left = MAX_TRIALS
        self._bytes_left = MAX_BYTES
        self.measure: TextMeasure | None = None
        """Where counts are estimates: what gives a text's estimate and its bound."""

    async def reduced(self, reduction: Reduction) -> Ranking | None:
        """Plan the request, so reduced, for the deployment that came nearest to taking it."""
        if self._trials_left <= 0:
            return None
        job, nearest = self._job, self._nearest
        try:
            request, raw = await run_in_thread(self._write, reduction)
        except (CabidaError, RecursionError):
            return None
        placement = job.placement
        if placement and not self.keeps_anchor(reduction):
            placement = replace(placement, anchor=None)
        # The stand-in is the worst text for the estimate's bound, and not for a closer count.
        recounts = self.measure is None
        trial = replace(job, request=request, raw=raw, placement=placement, recounts=recounts)
        # Only an upstream that has counted the whole is shown a part of it.
        asks = nearest.verdict.method in ("engine", "provider")
        round = Round(request, (nearest.deployment,))
        return await self.plan(trial, round, self._planner, asks=asks)

    def keeps_anchor(self, reduction: Reduction) -> bool:
        """Would the usage reported for the turn before still say something of its size?"""
        placement = self._job.placement
        if not (placement and placement.anchor):
            return True
        changed = (*reduction.shares, *reduction.removed[:1], *reduction.media)
        return not reduction.tools and all(at >= placement.anchor.messages for at in changed)

    async def plan(
        self, job: Job, round: Round, planner: Planner, *, asks: bool = False
    ) -> Ranking | None:
        """None if it cannot be planned, or if that would be too much work."""
        cost = len(job.raw) * (FIT_WEIGHT if job.route.settings.fit else 1)
        self._trials_left -= 1
        if self._trials_left < 0 or cost > self._bytes_left:
            return None
        self._bytes_left -= cost
        call = replace(job.call, offline=job.call.offline or not asks)
        progress = Progress(want_order=set(job.progress.want_order))
        try:
            return await planner(replace(job, call=call, progress=progress), round)
        except CabidaError:
            return None

    def _write(self, reduction: Reduction) -> tuple[Request, bytes]:
        shorten: Callable[[str, float], str] = _keep_start
        if self.measure:
            shorten = partial(_keep_least_certain, self.measure)
        request = reduce(self._job.request, reduction, shorten)
        return request, jsonio.dumps(request.body)


def _keep_start(text: str, share: float) -> str:
    return text[: max(1, int(len(text) * share))]


def _keep_least_certain(measure: TextMeasure, text: str, share: float) -> str:
    """Stand in for the worst that a person could keep: what has the widest bound for its size."""
    lines = []
    for at in range(0, len(text), max(LINE_CHARS // 8, len(text) // SAMPLED_LINES)):
        start = text.rfind("\n", max(0, at - LINE_CHARS), at) + 1 or at
        end = text.find("\n", start, start + LINE_CHARS) + 1
        lines.append(text[start : end or start + LINE_CHARS])

    @cache
    def certainty(line: str) -> float:
        # A short text's bound is wider for its shortness alone.
        tokens, bound = measure(line * (2 * LINE_CHARS // len(line)))
        return tokens / max(1, bound)

    # A share of the tokens may lie in a far smaller share of the lines.
    worst = "".join(sorted(lines, key=certainty)[: 1 + int(len(lines) * share / 4)])
    length = max(1, int(len(text) * share))
    return (worst * (length // len(worst) + 1))[:length]
