"""What one call showed, and how our counts translate into the endpoint's own tokens."""

from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.counting.drift import falls_short
from cabida.probe.tasks import Variant

_NOISE = 12
"""Tokens by which our estimate of a prompt's fixed words and codes may vary."""

Phase: TypeAlias = Literal["served", "trial", "real"]


class Reading(Struct, frozen=True, kw_only=True, omit_defaults=True):
    phase: Phase
    target: int
    """The size that the search asked for."""
    counted: int
    """Our own count of the prompt."""
    exact: bool = False
    cap: int
    outcome: Literal["answered", "refused", "unanswered"]
    """A timeout or a limit on the rate is `unanswered`, and says nothing about the window."""
    reported: int | None = None
    """The endpoint's count of the prompt."""
    right: tuple[bool, ...] = ()
    """Each answer's grade, where the model had room to give them."""
    named_limit: int | None = None
    """The window that a refusal named."""
    why: str = ""
    variant: Variant | None = None
    """The form of the task. 0.1.0 wrote none, since it had only the one that was asked for."""


class Calibration:
    """A line from our counts to the reported ones, for untruncated prompts of one kind."""

    def __init__(self) -> None:
        self._points: list[tuple[int, int]] = []
        """The smallest and the largest."""
        self._exact = False

    def add(self, reading: Reading) -> None:
        if reading.reported:
            points = sorted([*self._points, (reading.counted, reading.reported)])
            self._points = [points[0], points[-1]]
            self._exact = reading.exact and abs(reading.reported - reading.counted) <= 2

    @property
    def _slope(self) -> float | None:
        if self._exact:
            return 1.0
        if not self._points or self._points[1][0] < 1.5 * self._points[0][0]:
            return None
        (small, small_reported), (large, large_reported) = self._points
        return (large_reported - small_reported) / (large - small)

    @property
    def follows_usage(self) -> bool:
        """Whether reported usage rises with our count. Some servers report none, or a constant."""
        return (self._slope or 0) > 0.1

    def size(self, counted: int) -> int:
        """Convert our count to the endpoint's tokens, where it reports them."""
        if not self._points or (self._slope is not None and not self.follows_usage):
            return counted
        known, reported = self._points[1]
        if self._slope is None:
            return round(counted * min(max(reported / known, 0.5), 2))
        return round(reported + (counted - known) * self._slope)

    def uncertainty(self, counted: int) -> int:
        """Bound the error of `size`, which grows beyond the largest prompt measured."""
        if self._exact or not self.follows_usage:
            return 0
        (small, _), (large, _) = self._points
        return _NOISE * max(0, counted - large) // (large - small)

    def falls_short(self, reading: Reading) -> bool:
        if not (reading.reported and self.follows_usage):
            return False
        return falls_short(
            self.size(reading.counted) - self.uncertainty(reading.counted), reading.reported
        )
