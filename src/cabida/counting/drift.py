"""What reported usage teaches about our counts."""

from __future__ import annotations

import math
from collections import deque

from msgspec import Struct
from msgspec.structs import astuple, replace

from cabida.core.count import Count

SAMPLES = 100
SMALL_PROMPT = 256
"""Below this, an overshoot is taken for fixed framing; from here on, for a share of the text."""
MAX_FRAMING, MAX_SHARE = 1024, 1.0
"""Reports never widen the bound so far that no request is left to correct them."""
LONE_FRAMING, LONE_SHARE = 128, 0.15
"""How far one report moves it, until a second bears it out."""


class Sample(Struct, frozen=True):
    counted: int
    bound: int
    reported: int

    def is_plausible(self, guessed: int = 0) -> bool:
        """Near enough to our count to take its place. `guessed` is the part that is allowances."""
        # A count may be as far too high as its bound allows it to be too low.
        least = (self.counted - guessed) * self.counted // self.bound
        return least * 0.9 - 64 <= self.reported <= self.bound * (1 + MAX_SHARE) + MAX_FRAMING


class Drift:
    """Works out how much wider a bound must be to cover what was recently reported."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self.widening: Widening | None = None
        self.latest_miss = ""
        """The request's id."""

    def add(self, sample: Sample, request_id: str) -> None:
        self._samples.append(sample)
        if _is_miss(sample):
            self.latest_miss = request_id
        elif self.widening is None:
            return
        small = [s.reported - s.bound for s in self._samples if s.bound < SMALL_PROMPT]
        offset = int(_confirm_largest(small, LONE_FRAMING, MAX_FRAMING))
        large = [s for s in self._samples if s.bound >= SMALL_PROMPT]
        shares = [(s.reported - s.bound - offset) / s.bound for s in large]
        share = _confirm_largest(shares, LONE_SHARE, MAX_SHARE)
        self.widening = Widening(offset, share) if any(map(_is_miss, self._samples)) else None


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


def _is_miss(sample: Sample) -> bool:
    claimed_exact = sample.counted == sample.bound
    return sample.reported > sample.bound or (claimed_exact and sample.reported != sample.counted)


def _confirm_largest(values: list[float] | list[int], alone: float, most: float) -> float:
    """The largest value that a second bears out. One in fifty is ignored, so that freaks age."""
    *_, second, first = [0, 0, *sorted(values)[: len(values) - len(values) // 50]]
    return min(most, max(0, second, min(first, alone) if first <= most else 0))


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
        count.scale_to(total),
        upper_bound=previous.reported + max(new, new_bound),
        method="anchored",
    )


def anchor_without(count: Count, previous: Sample, share: float) -> Count:
    """As `anchor`, where this share of the previous prompt has gone. The bound takes no credit."""
    counted, bound, reported = (math.floor(figure * (1 - share)) for figure in astuple(previous))
    rest = anchor(count, Sample(min(counted, count.total), bound, reported))
    most = rest.upper_bound + previous.reported - reported
    return replace(rest, upper_bound=most) if most < count.upper_bound else count
