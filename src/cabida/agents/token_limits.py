"""Work out what to tell an agent from what its route can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from cabida.core.admission import Envelope

ASSUMED_WINDOW = 32_768
MAX_OUTPUT = 32_000
MAX_RESULT = 25_000
USUAL_RESULT = 6_000
SMALL_LIMIT = 60_000
"""Below this, an agent's full set of tools would take about a third of the room or more."""
MIN_CONVERSATION = 2_000
"""Room for a task, a summary and one result. With less, an agent compacts on every turn."""


@dataclass(frozen=True, kw_only=True)
class TokenLimits:
    window: int
    input_limit: int
    output_cap: int
    """The room that is always kept for an answer."""
    answer_cap: int
    """The cap that the agent is to send, which the gateway lowers to the room that is free."""
    looseness: float = 1
    """How many times its likely size admission takes new text to be. 1 where counts are exact."""

    @property
    def largest_result(self) -> int:
        usual = min(USUAL_RESULT, self.input_limit // 4)
        return min(max(usual, self.input_limit // 10), MAX_RESULT)

    @property
    def headroom(self) -> int:
        """Tokens kept for the turn that triggers compaction, and for the summary request."""
        result = min(round(self.largest_result * self.looseness), self.input_limit * 2 // 5)
        return max(result, self.input_limit // 10)

    @property
    def compact_at(self) -> int:
        return self.input_limit - self.headroom

    @property
    def small(self) -> bool:
        return self.input_limit < SMALL_LIMIT

    def hold(self, fixed_prompt: int) -> bool:
        least = fixed_prompt + min(fixed_prompt, MIN_CONVERSATION)
        return least <= self.compact_at and least * self.looseness <= self.input_limit


def compute_limits(
    envelopes: Sequence[Envelope], looseness: Sequence[float], *, lowers_cap: bool = False
) -> TokenLimits:
    """Compute the token limits to tell an agent.

    The input limit is the roomiest deployment's, since a request moves up to one that fits it.
    The output cap is the least, since a cap that crowds a small deployment would route around it.
    `lowers_cap` says that the gateway will lower any larger cap to what a deployment can take.
    """
    known = [
        envelope if envelope.window else replace(envelope, window=ASSUMED_WINDOW)
        for envelope in envelopes
    ]
    cap = min(map(_choose_output_cap, known))
    candidates = (
        TokenLimits(
            window=envelope.window or 0,
            input_limit=_compute_input_limit(envelope, cap),
            output_cap=cap,
            answer_cap=MAX_OUTPUT if lowers_cap else cap,
            looseness=by,
        )
        for envelope, by in zip(known, looseness, strict=True)
    )
    return max(candidates, key=lambda sizes: sizes.compact_at)


def find_min_window(fixed_prompt: int, looseness: float) -> int:
    """Find the smallest multiple of 1,024 that holds the prompt, with the usual reserve."""
    envelopes = (Envelope(deployment="", window=window, margin=256) for window in count(1024, 1024))
    sizes = (compute_limits([envelope], [looseness]) for envelope in envelopes)
    return next(limits.window for limits in sizes if limits.hold(fixed_prompt))


def _choose_output_cap(envelope: Envelope) -> int:
    wanted = envelope.own_reserve(envelope.usable_input() or 0)
    if envelope.reserve is None:
        wanted = max(wanted, (envelope.window or 0) // 8)
    return max(1, min(wanted, envelope.max_output_tokens or wanted, MAX_OUTPUT))


def _compute_input_limit(envelope: Envelope, cap: int) -> int:
    limit = min(envelope.input_limit(cap)[0] or 0, envelope.usable_input() or 0)
    if rate := envelope.tokens_per_minute:
        limit = min(limit, rate - cap * envelope.rate_counts_output)
    return max(0, limit)
