"""What the answers so far say about a model's curve of accuracy against length.

Accuracy is taken to fall logistically with log2(length). A grid holds the probability of every
combination of four unknowns: the real window, the slope, the accuracy on short input, and how
far the answers to one prompt stand or fall together.
"""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

KEPT_SHARE = 0.85
"""The real window keeps this much of the accuracy on short input."""

Floats = NDArray[np.float32]
_CELLS_PER_DOUBLING = 10
_DOUBLINGS_PAST_CEILING = 3
_SLOPES = np.array([0.5, 0.8, 1.2, 1.8, 2.7, 4.5, 9, 30])
"""Logits per doubling. Published curves have 0.3 to 2.2, and the last is a cliff."""
_BASELINES = np.array(
    [0.1, 0.4, 0.6, 0.72, 0.78, 0.82, 0.85, 0.88, 0.91, 0.94, 0.965, 0.985, 0.998]
)
_CORRELATIONS = np.array([0.02, 0.2, 0.55, 0.97])
_LUCK = 0.01


class Grid:
    """The unknowns' values, and the chance of each score under each combination of them."""

    def __init__(self, short: int, ceiling: int, questions: int) -> None:
        self.short = short
        self.questions = questions
        top = math.log2(ceiling / short)
        self.windows = np.arange(0.1, top + _DOUBLINGS_PAST_CEILING, 1 / _CELLS_PER_DOUBLING)
        """In doublings above `short`."""
        self.correlations = _CORRELATIONS if questions > 1 else _CORRELATIONS[:1]
        self.shape = (len(self.windows), len(_SLOPES), len(_BASELINES), len(self.correlations))
        # Just how far past the ceiling a window lies is not worth a token.
        self.of_interest = np.minimum(self.windows, top + 0.5).astype(np.float32)
        self.chances = cache(self._compute_chances)

    def accuracy(self, length: float) -> NDArray[np.float64]:
        """The accuracy at this length, by window, slope and baseline."""
        window = self.windows[:, None, None]
        slope = np.maximum(_SLOPES[None, :, None], 0.25 / window)
        # The odds against at the window, such that accuracy there is KEPT_SHARE of that at `short`.
        odds = (1 - KEPT_SHARE) / (KEPT_SHARE - np.exp(-slope * window))
        past = math.log2(length / self.short) - window
        kept = (1 + odds * np.exp(-slope * window)) / (1 + odds * np.exp(slope * past))
        return np.asarray(np.clip(_BASELINES * kept, _LUCK, _BASELINES[-1]))

    def _compute_chances(self, length: int) -> Floats:
        """The beta-binomial chance of each score, by window, score and the other unknowns."""
        right = self.accuracy(length)[..., None]
        spread = self.correlations / (1 - self.correlations)
        scale = math.prod(1 + n * spread for n in range(self.questions))
        by_score = [
            math.comb(self.questions, score)
            * math.prod(right + n * spread for n in range(score))
            * math.prod(1 - right + n * spread for n in range(self.questions - score))
            / scale
            for score in range(self.questions + 1)
        ]
        table = np.stack(by_score, axis=1).reshape(len(self.windows), self.questions + 1, -1)
        return table.astype(np.float32)


_grid = lru_cache(maxsize=2)(Grid)


class Posterior:
    def __init__(self, short: int, ceiling: int, questions: int) -> None:
        self._grid = _grid(short, ceiling, questions)
        self._log = np.zeros((self._grid.shape[0], math.prod(self._grid.shape[1:])), np.float32)
        self._unweighed: Counter[tuple[int, int]] = Counter()
        self._weigh()

    def observe(self, length: int, score: int) -> None:
        self._unweighed[length, score] += 1

    def _weigh(self) -> None:
        for (length, score), times in self._unweighed.items():
            self._log += times * np.log(self._grid.chances(length)[:, score])
        self._unweighed.clear()
        # The floor keeps clear of subnormal numbers, which are very slow.
        weights = np.exp(np.maximum(self._log - self._log.max(), -40))
        self._cells: Floats = weights / weights.sum()

    @property
    def _weights(self) -> Floats:
        if self._unweighed:
            self._weigh()
        return self._cells

    def window(self, *quantiles: float) -> list[float]:
        mass = np.cumsum(self._weights.sum(axis=1))
        edges = self._grid.windows + 0.5 / _CELLS_PER_DOUBLING
        return [self._grid.short * 2 ** float(edge) for edge in np.interp(quantiles, mass, edges)]

    def baseline_below(self, accuracy: float) -> float:
        """The probability that the accuracy on short input is under this."""
        mass = self._weights.sum(axis=0).reshape(self._grid.shape[1:])
        return float(mass[:, accuracy > _BASELINES].sum())

    def accuracies(self, lengths: Iterable[int]) -> list[float]:
        weights = self._weights.reshape(self._grid.shape).sum(axis=3)
        return [float((weights * self._grid.accuracy(length)).sum()) for length in lengths]

    def gain(self, length: int) -> float:
        """How much one more prompt of this length is expected to cut the window's variance."""
        joint = (self._grid.chances(length) @ self._weights[:, :, None])[:, :, 0]
        values = self._grid.of_interest
        deviations = values - values @ joint.sum(axis=1)
        return float(((deviations @ joint) ** 2 / joint.sum(axis=0)).sum())
