"""Whether a closer count than an estimate could change a verdict, or which candidate is chosen."""

from collections.abc import Sequence

from msgspec import Struct

from cabida.core.admission import Envelope
from cabida.core.conversation import Request
from cabida.core.count import Count
from cabida.core.reply import Usage
from cabida.core.verdict import Verdict

_MOST_OVERSHOOT = 4
"""Times the truth, which an estimate nears only on text such as one character repeated."""
_USUAL_OVERSHOOT = 1.4


def least_size(count: Count, overshoot: float = _MOST_OVERSHOOT) -> int:
    """Of an anchored count, only the new text is in doubt."""
    known = count.total - 3 * (count.upper_bound - count.total) if count.method == "anchored" else 0
    return max(known, int(count.total / overshoot))


def could_fit_after_all(request: Request, count: Count, envelope: Envelope) -> bool:
    """Is the bound over a limit that the truth may be under, if only with a lower output cap?"""
    reserved = request.conversation.output_cap or envelope.own_reserve(count.total)
    limit, rate = envelope.input_limit(reserved)[0], envelope.tokens_per_minute
    if limit is not None and count.upper_bound > limit:
        return least_size(count) <= (envelope.input_limit(0)[0] or 0)
    asked = count.upper_bound + reserved * envelope.rate_counts_output
    return rate is not None and asked > rate >= least_size(count)


class Bid(Struct, frozen=True):
    verdict: Verdict
    count: Count
    envelope: Envelope
    estimated: str | None
    """Where a closer count is to be had, its vocabulary. Estimates of one err together."""


def cost_in_doubt(bids: Sequence[Bid]) -> set[str]:
    """The deployments with an estimate on which it may turn who is the cheapest."""
    priced = [bid for bid in bids if bid.verdict.expected_nanos is not None]
    if len(priced) < 2:
        return set()
    best = min(priced, key=lambda bid: bid.verdict.expected_nanos or 0)
    best_least, best_most = _costs(best)
    doubtful = set()
    for rival in priced:
        least, most = _costs(rival)
        together = rival.estimated == best.estimated
        if (least < best_least or most < best_most) if together else least < best_most:
            doubtful |= {bid.verdict.deployment for bid in (best, rival) if bid.estimated}
    return doubtful


def _costs(bid: Bid) -> tuple[int, int]:
    verdict, count, envelope = bid.verdict, bid.count, bid.envelope
    if not (bid.estimated and envelope.price):
        return (verdict.expected_nanos or 0,) * 2
    output = min(verdict.reserved_output, envelope.own_reserve(count.total))
    least = envelope.price.cost(Usage(least_size(count, _USUAL_OVERSHOOT), output))
    return least, envelope.price.cost(Usage(count.upper_bound, output))
