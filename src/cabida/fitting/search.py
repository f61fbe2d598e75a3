"""Find the least change that makes a request fit, with the counting left to the caller.

A search is a generator. It yields a trial and is sent whether that fits. Its result is the last
trial that did.
"""

from collections.abc import Callable, Generator
from itertools import chain, count
from typing import TypeAlias

from msgspec import Struct

from cabida.core.rewrite import Rewrite


class Trial(Struct, frozen=True, kw_only=True):
    kept: dict[int, Rewrite | None]
    """The messages that stay, by index, and how each is shortened."""
    notes: dict[int, str] = {}
    """What stands in for each run of the others, by the index of its first."""
    step: int = 0
    dropped: int = 0
    shortened: int = 0
    clipped: int = 0


Search: TypeAlias = Generator[Trial, bool, bool]


def find_least(steps: int, trial: Callable[[int], Trial], guess: int) -> Search:
    """The first that fits of `steps` ever smaller trials. A good guess is confirmed in two."""
    too_large, fitting = -1, steps
    strides = chain([1], (2**power for power in count()))
    at = min(max(guess, 0), steps - 1)
    while fitting - too_large > 1:
        stride = next(strides)
        if (yield trial(at)):
            fitting, at = at, max(at - stride, (too_large + at) // 2)
        else:
            too_large, at = at, min(at + stride, (at + fitting) // 2)
    return fitting < steps
