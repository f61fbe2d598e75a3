"""Work out what to tell an agent from what its route can take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cabida.core.admission import Envelope

ASSUMED_WINDOW = 32_768
LARGEST_OUTPUT = 32_000
LARGEST_RESULT = 25_000
USUAL_HEADROOM = 6_000
SMALL_LIMIT = 60_000
"""Below this, an agent's full set of tools would take about a third of the room or more."""
LEAST_CONVERSATION = 2_000
"""Room for a task, a summary and one result. With less, an agent compacts on every turn."""


@dataclass(frozen=True, kw_only=True)
class Sizes:
    window: int
    input_limit: int
    output_cap: int

    @property
    def headroom(self) -> int:
        """For the turn that crosses the threshold, and then the request for a summary."""
        return max(min(USUAL_HEADROOM, self.input_limit // 4), self.input_limit // 10)

    @property
    def compact_at(self) -> int:
        return self.input_limit - self.headroom

    @property
    def largest_result(self) -> int:
        return min(self.headroom, LARGEST_RESULT)

    @property
    def small(self) -> bool:
        return self.input_limit < SMALL_LIMIT

    def hold(self, fixed_prompt: int) -> bool:
        return self.compact_at >= fixed_prompt + LEAST_CONVERSATION


def sizes_for(envelopes: Sequence[Envelope]) -> Sizes:
    """The limit is the roomiest deployment's, since a request moves up to one that fits it.

    The cap is the least, since a cap that crowds a small deployment would route around it.
    """
    known = [each if each.window else replace(each, window=ASSUMED_WINDOW) for each in envelopes]
    cap = min(map(_output_cap, known))
    limit, window = max((_input_limit(each, cap), each.window or 0) for each in known)
    return Sizes(window=window, input_limit=max(0, limit), output_cap=cap)


def window_needed(fixed_prompt: int) -> int:
    """The least window, in whole 1,024s, that holds it under the usual reserve and margin."""
    window = 1024
    while not sizes_for([Envelope(deployment="", window=window, margin=256)]).hold(fixed_prompt):
        window += 1024
    return window


def _output_cap(envelope: Envelope) -> int:
    wanted = envelope.own_reserve(envelope.usable_input() or 0)
    if envelope.reserve is None:
        wanted = max(wanted, (envelope.window or 0) // 8)
    return max(1, min(wanted, envelope.max_output_tokens or wanted, LARGEST_OUTPUT))


def _input_limit(envelope: Envelope, cap: int) -> int:
    limit = min(envelope.input_limit(cap)[0] or 0, envelope.usable_input() or 0)
    if rate := envelope.tokens_per_minute:
        return min(limit, rate - cap * envelope.rate_counts_output)
    return limit
