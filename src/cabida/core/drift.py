"""What reported usage teaches about our counts."""

from __future__ import annotations

import math
from collections import deque

from msgspec import Struct
from msgspec.structs import astuple, replace

from cabida.core.count import Count, apportion

SAMPLES = 100
SMALL_PROMPT = 256
"""Below this, an overshoot is taken for fixed framing; from here on, for a share of the text."""
MOST_FRAMING = 1024
"""A wild report must not widen the bound so far that no request is left to correct it."""


class Sample(Struct, frozen=True):
    counted: int
    bound: int
    reported: int


class Drift:
    """Works out how much wider a deployment's bound must be to cover what was recently reported."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self.widening: Widening | None = None

    def add(self, sample: Sample) -> None:
        self._samples.append(sample)
        if self.widening is None and not _missed(sample):
            return
        small = [s.reported - s.bound for s in self._samples if s.bound < SMALL_PROMPT]
        offset = min(int(_high(small)), MOST_FRAMING)
        large = [s for s in self._samples if s.bound >= SMALL_PROMPT]
        share = _high([(s.reported - s.bound - offset) / s.bound for s in large])
        self.widening = Widening(offset, share) if any(map(_missed, self._samples)) else None


class Widening(Struct, frozen=True):
    offset: int
    share: float

    def of(self, bound: int) -> int:
        return self.offset + math.ceil(bound * self.share)

    def widen(self, count: Count) -> Count:
        extra = self.of(count.upper_bound)
        note = f"Reported usage has differed from our count, so the bound is wider by {extra}."
        return replace(
            count,
            exact=False,
            upper_bound=count.upper_bound + extra,
            warnings=(*count.warnings, note) if extra else count.warnings,
        )


def _missed(sample: Sample) -> bool:
    claimed_exact = sample.counted == sample.bound
    return sample.reported > sample.bound or (claimed_exact and sample.reported != sample.counted)


def _high(values: list[float] | list[int]) -> float:
    """The largest value, ignoring one in fifty so that a freak report soon stops counting."""
    return max(0, sorted(values)[-1 - len(values) // 50]) if values else 0


def falls_short(counted: int, reported: int) -> bool:
    """Is the reported prompt so much smaller than ours that part of it may have been cut?"""
    return counted - reported > max(64, 0.15 * counted)


def anchor(count: Count, previous: Sample) -> Count:
    """Start from the usage reported for the previous turn, and estimate only what is new."""
    new, new_bound = count.total - previous.counted, count.upper_bound - previous.bound
    if new < 0:
        return count
    if previous.counted >= 4 * SMALL_PROMPT:
        new = round(new * previous.reported / previous.counted)
    total = previous.reported + new
    return replace(
        count,
        total=total,
        upper_bound=previous.reported + max(new, new_bound),
        method="anchored",
        components=apportion(count.components, total),
    )


def anchor_without(count: Count, previous: Sample, share: float) -> Count:
    """As `anchor`, where this share of the previous prompt has gone. The bound takes no credit."""
    counted, bound, reported = (math.floor(each * (1 - share)) for each in astuple(previous))
    rest = anchor(count, Sample(min(counted, count.total), bound, reported))
    most = rest.upper_bound + previous.reported - reported
    return replace(rest, upper_bound=most) if most < count.upper_bound else count
