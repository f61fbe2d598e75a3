"""Fit the figures of `counting/hosted/families.py` to recorded usage.

A count is linear in each figure, so raising one by a token shows how often a request pays it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from statistics import median
from typing import NamedTuple

import numpy as np

from cabida.core.count import Count
from cabida.counting.hosted.families import Family
from cabida.counting.hosted.text import Size
from cabida.counting.images import Patches
from tests.support.counting.counters import closest
from tests.support.counting.recorded_usage import TODAY, Recording
from tools.fitting.least_squares import solve

_ROUNDS = 20
_COST_OF_CHANGE = 0.002
"""Moving a figure by a token must remove this much relative error, summed over the rows."""


class Figure(NamedTuple):
    models: str
    """The group of recordings, and one of the models that share these figures."""
    name: str
    rows: int
    source: Size
    likely: int
    """With the other figures refitted too, the value with the least relative error."""
    needed: int
    """With the others as they are in the source, the least at which the bound always holds."""


def figures(recordings: Iterable[Recording]) -> Iterator[Figure]:
    alike = defaultdict(list)
    for row in recordings:
        alike[row.group, tuple(_sizes(_family(row)).items())].append(row)
    for (group, sizes), rows in sorted(alike.items()):
        yield from _fit(f"{group}: {min(row.model for row in rows)}", dict(sizes), rows)


def image_multipliers(recordings: Iterable[Recording]) -> dict[str, tuple[float, float]]:
    """By model, the tokens a patch in the source, and the median that the recordings show."""
    found = defaultdict(list)
    for row in recordings:
        family = _family(row)
        if isinstance(family.images, Patches):
            count = _count(row, replace(family, images=replace(family.images, multiplier=1)))
            if patches := count.components["images"]:
                share = 1 + (row.reported - count.total) / patches
                found[row.model, family.images.multiplier].append(share)
    return {model: (source, median(shares)) for (model, source), shares in sorted(found.items())}


def _family(row: Recording) -> Family:
    counter = closest(row.model, row.provider)
    return counter.get_family(counter.get_framing(row.request))


def _sizes(family: Family) -> dict[str, Size]:
    """The framing that the family has at all."""
    return {name: size for name, size in vars(family).items() if type(size) is tuple and any(size)}


def _count(row: Recording, family: Family) -> Count:
    counter = replace(closest(row.model, row.provider), get_family=lambda _: family)
    return counter.count(row.request, TODAY)


def _fit(models: str, sizes: dict[str, Size], rows: Sequence[Recording]) -> Iterator[Figure]:
    def counted(**changes: Size) -> np.ndarray:
        counts = (_count(row, replace(_family(row), **changes)) for row in rows)
        return np.array([(count.total, count.upper_bound) for count in counts]).T

    reported, now = np.array([row.reported for row in rows]), counted()
    paid = {name: counted(**{name: (a + 1, b + 1)}) - now for name, (a, b) in sizes.items()}
    paid = {name: times for name, times in paid.items() if times[0].any()}
    matrix = np.array([times for times, _ in paid.values()]).T
    source = np.array([sizes[name][0] for name in paid])
    steps = _steps(matrix, reported - now[0], reported, lowest=-source)
    likely = dict(zip(paid, (source + steps).round().astype(int).tolist(), strict=True))
    for name, (times, in_bound) in paid.items():
        short = ((reported - now[1])[in_bound > 0] / in_bound[in_bound > 0]).max()
        needed = max(0, sizes[name][1] + ceil(short))
        yield Figure(models, name, np.count_nonzero(times), sizes[name], likely[name], needed)


def _steps(
    matrix: np.ndarray, missing: np.ndarray, reported: np.ndarray, lowest: np.ndarray
) -> np.ndarray:
    """The changes with the least absolute error, which lets no odd recording pull far."""
    # A row more for each figure holds it where it is, unless the recordings say otherwise.
    steps = np.zeros(len(lowest))
    matrix, missing = np.vstack([matrix, np.eye(len(steps))]), np.append(missing, steps)
    cost = np.append(1 / reported, np.full(len(steps), _COST_OF_CHANGE))
    importance = cost
    for _ in range(_ROUNDS):
        steps = solve(matrix, missing, importance, steps, lowest)
        importance = cost / np.maximum(abs(missing - matrix @ steps), 0.1)
    return steps
