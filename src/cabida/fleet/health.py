"""How long a failing deployment is left to cool down."""

import time

from msgspec import Struct

from cabida.core.failure import Failure, FailureKind

FIRST_SECONDS = 2
LONGEST_SECONDS = 60
LONGEST_RETRY_AFTER = 24 * 3600
_LASTING: tuple[FailureKind, ...] = ("quota", "authentication", "not_found")
_ABOUT_THE_REQUEST: tuple[FailureKind, ...] = ("overflow", "too_large_for_rate", "caller")


class Cooling(Struct, frozen=True):
    kind: FailureKind
    until: float
    binding: bool
    """The upstream asked for this wait. Otherwise it may still be tried, as a last resort."""

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.until - time.time())

    def __str__(self) -> str:
        return f"it is cooling down for {self.seconds_left:.0f} s ({self.kind.replace('_', ' ')})"


def cooling_after(failure: Failure, earlier_failures: int) -> Cooling | None:
    if failure.kind in _ABOUT_THE_REQUEST:
        return None
    backoff = FIRST_SECONDS * 2 ** min(earlier_failures, 10)
    seconds: float = LONGEST_SECONDS if failure.kind in _LASTING else min(backoff, LONGEST_SECONDS)
    if failure.retry_after is not None:
        seconds = min(max(failure.retry_after, 0.001), LONGEST_RETRY_AFTER)
    return Cooling(failure.kind, time.time() + seconds, failure.retry_after is not None)
