"""Simulated models whose curves are known, and how well the probe's search measures them."""

import math
import random
import statistics
from dataclasses import dataclass

from cabida.probe.posterior import KEPT_SHARE, Posterior
from cabida.probe.real_search import SHORT, RealSearch

CEILING = 131_072
QUESTIONS = 4
OVERHEAD = 100
CLIFF = math.inf
TARGETS = {200: 1.5, 500: 1.25}
"""The error allowed for a budget of so many times the window."""
COVERAGE = 0.85


@dataclass(frozen=True)
class Model:
    slope: float
    baseline: float
    correlation: float = 0.2
    floor: float = 0.0
    """The share of its accuracy that it keeps at any length, which the search does not assume."""

    def accuracy(self, length, window):
        if self.slope == CLIFF:
            return self.baseline * (length <= window)
        at_window = (KEPT_SHARE - self.floor) / (1 - self.floor)
        odds = (1 / at_window - 1) * math.exp(self.slope * math.log2(length / window))
        return self.baseline * (self.floor + (1 - self.floor) / (1 + odds))

    def truth(self, window):
        """The longest input that keeps its share of the accuracy at the short length."""
        wanted, low, high = KEPT_SHARE * self.accuracy(SHORT, window), SHORT, 8 * CEILING
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.accuracy(middle, window) >= wanted else (low, middle)
        return low

    def score(self, length, window, rng):
        # Each answer copies a shared draw this often, which gives any two the stated correlation.
        chance, copying = self.accuracy(length, window), math.sqrt(self.correlation)
        shared = rng.random()
        draws = (shared if rng.random() < copying else rng.random() for _ in range(QUESTIONS))
        return sum(draw < chance for draw in draws)


def adaptive(score, budget):
    search, spent = RealSearch(CEILING, QUESTIONS, OVERHEAD), 0
    while length := search.next_length(budget - spent):
        search.observe(length, score(length))
        spent += length + OVERHEAD
    return search.result(), spent


def fixed_grid(score, budget):
    """Its estimate comes from the same fit, and is taken however wide its interval."""
    fit, spent = Posterior(SHORT, CEILING, QUESTIONS), 0
    lengths = [SHORT * 2**n for n in range(round(math.log2(CEILING / SHORT)) + 1)]
    while budget - spent >= SHORT + OVERHEAD:
        for length in lengths:
            if spent + length + OVERHEAD <= budget:
                fit.observe(length, score(length))
                spent += length + OVERHEAD
    return fit.window(0.5)[0]


@dataclass(frozen=True)
class Summary:
    error: float
    coverage: float
    spent: float
    """The median, in windows."""
    grid_error: float


def simulate(model, multiple, runs):
    errors, grid_errors, covered, costs = [], [], [], []
    for run in range(runs):
        rng = random.Random(f"{model} {multiple} {run}")
        window = 2 ** rng.uniform(11, 15)
        truth = model.truth(window)

        def score(length, window=window, rng=rng):
            return model.score(length, window, rng)

        found, spent = adaptive(score, round(multiple * truth))
        assert spent <= multiple * truth
        errors.append(_error(found.estimate, truth))
        grid_errors.append(_error(fixed_grid(score, spent), truth))
        covered.append((found.low or math.inf) <= truth <= (found.high or math.inf))
        costs.append(spent / truth)
    ninetieth = math.ceil(0.9 * runs) - 1
    return Summary(
        sorted(errors)[ninetieth],
        statistics.mean(covered),
        statistics.median(costs),
        sorted(grid_errors)[ninetieth],
    )


def _error(estimate, truth):
    return max(estimate / truth, truth / estimate) if estimate else math.inf
