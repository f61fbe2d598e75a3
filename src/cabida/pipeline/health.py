"""Cool a failing deployment down, and bring it back when the time is up."""

from __future__ import annotations

import time
from collections.abc import Sequence

from msgspec import Struct, msgpack

from cabida.core.failure import Failure, FailureKind
from cabida.pipeline.deployment import Deployment
from cabida.store.state import State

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


async def cooling(state: State, deployments: Sequence[Deployment]) -> list[Cooling | None]:
    notes = await state.notes([f"cooling:{each.setup}" for each in deployments])
    return [msgpack.decode(note, type=Cooling) if note else None for note in notes]


async def cool(state: State, deployment: Deployment, failure: Failure) -> Cooling | None:
    if failure.kind in _ABOUT_THE_REQUEST:
        return None
    deployment.failures_in_a_row += 1
    backoff = FIRST_SECONDS * 2 ** min(deployment.failures_in_a_row - 1, 10)
    seconds: float = LONGEST_SECONDS if failure.kind in _LASTING else min(backoff, LONGEST_SECONDS)
    if failure.retry_after is not None:
        seconds = min(max(failure.retry_after, 0.001), LONGEST_RETRY_AFTER)
    note = Cooling(failure.kind, time.time() + seconds, failure.retry_after is not None)
    await state.note(f"cooling:{deployment.setup}", msgpack.encode(note), seconds)
    return note


async def recover(state: State, deployment: Deployment, cooled: Cooling | None) -> None:
    deployment.failures_in_a_row = 0
    if cooled and not cooled.binding:
        await state.note(f"cooling:{deployment.setup}", b"", 0.001)
