"""How long a failing deployment is left to cool down."""

import time

from msgspec import Struct, msgpack

from cabida.core.failure import NO_CONNECTION, Failure, FailureKind

FIRST_SECONDS = 2
MAX_SECONDS = 60
MAX_RETRY_AFTER = 24 * 3600
MAX_UNTRIED = 300
"""However long a wait was asked for, one request then goes to see if it still holds."""
_NO_REQUESTS_DOING = (401, 429, 502, 503, 529)
_LASTING: tuple[FailureKind, ...] = ("quota", "authentication", "not_found")
_ABOUT_THE_REQUEST: tuple[FailureKind, ...] = (
    "overflow",
    "too_large_for_rate",
    "caller",
    "bad_call",
)


class Cooldown(Struct, frozen=True):
    kind: FailureKind
    until: float
    binding: bool
    """The upstream asked for this wait. Otherwise it may still be tried, as a last resort."""
    only_for: str | None = None
    """The one key that met the failure, where its request may have been the cause."""

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.until - time.time())

    @property
    def is_pause(self) -> bool:
        """The upstream is busy, and has asked everyone to wait."""
        return self.binding and self.only_for is None and self.kind in ("rate_limit", "overload")

    def to_failure(self) -> Failure:
        return Failure(kind=self.kind, message=str(self), retry_after=self.seconds_left)

    def __str__(self) -> str:
        cause = self.kind.replace("_", " ") + (
            f", for key {self.only_for}" if self.only_for else ""
        )
        return f"it is cooling down for {self.seconds_left:.0f} s ({cause})"


decode_cooldown = msgpack.Decoder(Cooldown).decode


def cooldown_after(failure: Failure, earlier_failures: int, owner: str) -> Cooldown | None:
    if failure.kind in _ABOUT_THE_REQUEST or failure.callers_fault or failure.loading:
        return None
    backoff = FIRST_SECONDS * 2 ** min(earlier_failures, 10)
    seconds: float = MAX_SECONDS if failure.kind in _LASTING else min(backoff, MAX_SECONDS)
    if failure.retry_after is not None:
        seconds = min(max(failure.retry_after, 0.001), MAX_RETRY_AFTER)
    general = failure.status in _NO_REQUESTS_DOING or failure.code == NO_CONNECTION
    only_for = None if general and not failure.quoted else owner or None
    return Cooldown(failure.kind, time.time() + seconds, failure.retry_after is not None, only_for)
