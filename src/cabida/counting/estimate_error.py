"""Whether a closer count than an estimate could change a verdict."""

from cabida.core.admission import Envelope
from cabida.core.conversation import Request
from cabida.core.count import Count

MAX_OVERSHOOT = 4
"""Times the truth, which an estimate nears only on text such as one character repeated."""


def least_size(count: Count) -> int:
    """Of an anchored count, only the new text is in doubt."""
    known = count.total - 3 * (count.upper_bound - count.total) if count.method == "anchored" else 0
    return max(known, count.total // MAX_OVERSHOOT)


def could_fit_after_all(request: Request, count: Count, envelope: Envelope) -> bool:
    """Is the bound over a limit that the truth may be under, if only with a lower output cap?"""
    reserved = request.conversation.output_cap or envelope.own_reserve(count.total)
    limit, rate = envelope.input_limit(reserved)[0], envelope.tokens_per_minute
    if limit is not None and count.upper_bound > limit:
        return least_size(count) <= (envelope.input_limit(0)[0] or 0)
    asked = count.upper_bound + reserved * envelope.rate_counts_output
    return rate is not None and asked > rate >= least_size(count)


def could_change_verdict(request: Request, count: Count, envelope: Envelope) -> bool:
    """Is a limit so near that the provider's own count could fall on its other side?"""
    reserved = envelope.own_reserve(count.total)
    # The bound is not a certainty, so the range reaches a little past it.
    spread = (count.upper_bound - count.total) * 5 // 4
    reserves = (reserved, request.conversation.output_cap or reserved)
    limits = (envelope.input_limit(reserve)[0] for reserve in reserves)
    return any(limit is not None and abs(limit - count.total) <= spread for limit in limits)
