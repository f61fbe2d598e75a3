"""Search for the real window: choose each length for what it tells per token. No I/O."""

import math
from collections import defaultdict
from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.probe.posterior import Posterior

SHORT = 512
MIN_LENGTH = 256
"""Where the model's own accuracy is taken; the second is for a model that fails at the first."""
USABLE_ACCURACY = 0.8
MIN_INTERVAL_FACTOR = 1.25
"""No interval is given tighter than this factor, since no curve is exactly logistic."""
MAX_INTERVAL_FACTOR = 2.5
_SETTLED = 1.12
_FIRST_PROMPTS = 6
_PATIENT_PROMPTS = 40
_TOO_DOUBTFUL = 0.9
_HOPELESS = 0.995
_RUNGS_PER_DOUBLING = 4
_FITTED_POINTS = 32

RealWindowStatus: TypeAlias = Literal["measured", "at_least", "inconclusive", "unable"]


class Point(Struct, frozen=True):
    tokens: int
    accuracy: float
    questions: int


class RealWindow(Struct, frozen=True, kw_only=True):
    status: RealWindowStatus
    low: int | None = None
    estimate: int | None = None
    high: int | None = None
    short_accuracy: float | None = None
    curve: tuple[Point, ...] = ()
    fitted: tuple[tuple[int, float], ...] = ()
    notes: tuple[str, ...] = ()


class RealSearch:
    """Call `next_length`, try a prompt of that length, and `observe` its score, until None."""

    def __init__(
        self, ceiling: int, questions: int, overhead: int, *, patient: bool = True
    ) -> None:
        """`ceiling` is the longest input to try, and `overhead` what an answer may cost.

        A search that has an easier task to turn to is not `patient`, and gives up sooner.
        """
        self._hopeless = _HOPELESS if patient else _TOO_DOUBTFUL
        self._ceiling = ceiling
        self._questions = questions
        self._overhead = overhead
        self._scores: dict[int, list[int]] = defaultdict(list)
        self._barred = math.inf
        self._begin(SHORT if ceiling >= 4 * SHORT else MIN_LENGTH)

    def _begin(self, short: int) -> None:
        self._short = short
        self._repeats = 0
        self._length = short
        self._posterior = Posterior(short, max(self._ceiling, short), self._questions)
        for length, scores in self._scores.items():
            for score in scores:
                self._posterior.observe(length, score)

    def prompts_at(self, length: int) -> int:
        return len(self._scores.get(length, ()))

    def observe(self, length: int, score: int) -> None:
        if length < self._short:
            self._begin(length)
        self._scores[length].append(score)
        self._posterior.observe(length, score)

    def bar(self, length: int) -> None:
        """Rule out this length and longer ones, which the endpoint did not take after all."""
        self._barred = min(self._barred, length)

    def next_length(self, tokens_left: int) -> int | None:
        longest = min(self._ceiling, self._barred - 1, tokens_left - self._overhead)
        if longest < self._short:
            return None
        if self.prompts_at(self._short) < _FIRST_PROMPTS:
            return self._short
        if self._repeats and self._length <= longest:
            self._repeats -= 1
            return self._length
        if self._is_unable():
            return MIN_LENGTH if self._short > MIN_LENGTH else None
        # Long prompts are wasted until the model has shown that it can do short ones.
        uncertainty = 0.5 if self.prompts_at(self._short) < _PATIENT_PROMPTS else _TOO_DOUBTFUL
        if self._posterior.baseline_below(USABLE_ACCURACY) > uncertainty:
            return self._short
        low, estimate, high = self._get_quantiles()
        if low >= self._ceiling or high / low <= _SETTLED**2:
            return None
        rungs = [rung for rung in self._list_rungs() if rung <= min(longest, 3 * estimate)]
        useful = [self._short, *(rung for rung in rungs if rung >= estimate / 2)]
        if len(useful) == 1:
            useful += rungs[-1:]
        self._length = max(useful, key=lambda n: self._posterior.gain(n) / (n + self._overhead))
        # Late in a search one answer changes little, so a choice stands for several prompts.
        self._repeats = sum(map(len, self._scores.values())) // 24
        return self._length

    def _list_rungs(self) -> list[int]:
        steps = math.ceil(math.log2(self._ceiling / self._short) * _RUNGS_PER_DOUBLING - 0.5)
        rungs = (round(self._short * 2 ** (n / _RUNGS_PER_DOUBLING)) for n in range(steps))
        return [*rungs, self._ceiling]

    def _get_quantiles(self) -> list[float]:
        return self._posterior.window(0.05, 0.5, 0.95)

    def _is_unable(self) -> bool:
        uncertainty = self._posterior.baseline_below(USABLE_ACCURACY)
        return uncertainty > self._hopeless and self.prompts_at(self._short) >= _FIRST_PROMPTS

    def _is_reportable(self) -> bool:
        uncertainty = self._posterior.baseline_below(USABLE_ACCURACY)
        return uncertainty <= _TOO_DOUBTFUL and self.prompts_at(self._short) >= _FIRST_PROMPTS

    def result(self) -> RealWindow:
        curve = tuple(
            Point(length, round(sum(scores) / asked, 3), asked)
            for length, scores in sorted(self._scores.items())
            for asked in [len(scores) * self._questions]
        )
        if not curve:
            return RealWindow(status="inconclusive")
        longest = curve[-1].tokens
        low, estimate, high = self._get_quantiles()
        low = min(low, estimate / MIN_INTERVAL_FACTOR)
        high = max(high, estimate * MIN_INTERVAL_FACTOR)
        status: RealWindowStatus = "inconclusive"
        bounds: tuple[int | None, ...] = (None, None, None)
        if self._is_unable():
            status = "unable"
        elif self._is_reportable():
            if (
                high <= self._ceiling * MIN_INTERVAL_FACTOR
                and estimate < longest
                and high / low <= MAX_INTERVAL_FACTOR**2
            ):
                status = "measured"
                bounds = (int(low), round(estimate), math.ceil(high))
            elif estimate > longest / 2 and min(low, longest) >= 1.5 * self._short:
                status = "at_least"
                bounds = (int(min(low, longest)), None, None)
        steps = range(_FITTED_POINTS + 1 if bounds[0] else 0)
        along = [
            round(self._short * (longest / self._short) ** (n / _FITTED_POINTS)) for n in steps
        ]
        return RealWindow(
            status=status,
            low=bounds[0],
            estimate=bounds[1],
            high=bounds[2],
            short_accuracy=curve[0].accuracy,
            curve=curve,
            fitted=tuple(zip(along, self._posterior.accuracies(along), strict=True)),
        )
