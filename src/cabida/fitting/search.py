"""Find the least change that makes a request fit, with the counting left to the caller.

A search is a generator. It yields a trial and is sent whether that fits. Its result is the last
trial that did.
"""

import math
from collections.abc import Callable, Generator
from typing import TypeAlias

from msgspec import Struct

from cabida.core.conversation import Request


class Trial(Struct, frozen=True, kw_only=True):
    request: Request
    changes: tuple[str, ...] = ()
    step: int = 0
    dropped: int = 0
    shortened: int = 0
    clipped: int = 0


class Judged(Struct, frozen=True):
    fits: bool
    spare: int
    """Tokens left under the limit or, where negative, too many."""

    def __bool__(self) -> bool:
        return self.fits


Search: TypeAlias = Generator[Trial, Judged, bool]


def least(steps: int, trial: Callable[[int], Trial], guess: int) -> Search:
    """The first that fits of `steps` ever smaller trials. A good guess is confirmed in two."""
    too_large, fitting, stride = -1, steps, 1
    at = min(max(guess, 0), steps - 1)
    while fitting - too_large > 1:
        if (yield trial(at)):
            fitting, at = at, max(at - stride, (too_large + at) // 2)
        else:
            too_large, at = at, min(at + stride, (at + fitting) // 2)
        stride *= 2
    return fitting < steps


def least_by_size(steps: int, trial: Callable[[int], Trial]) -> Search:
    """The same with no guess. Steps save about alike, so two sizes say where the limit lies."""
    if not (last := (yield trial(steps - 1))):
        return False
    if steps == 1 or (first := (yield trial(0))):
        return True
    too_large, over, fitting, spare, slow = 0, max(1, -first.spare), steps - 1, last.spare, 0
    while (width := fitting - too_large) > 1:
        share = over / (over + spare) if slow < 2 and spare >= 0 else 0.5
        at = min(max(too_large + math.ceil(width * share), too_large + 1), fitting - 1)
        if judged := (yield trial(at)):
            fitting, spare = at, judged.spare
        else:
            too_large, over = at, max(1, -judged.spare)
        # Where they do not save alike, every third trial halves the range.
        slow = slow + 1 if 2 * (fitting - too_large) > width + 1 else 0
    return True
