"""Decide whether each input of an embeddings request fits one deployment."""

from collections.abc import Sequence

from msgspec import Struct

from cabida.core.admission import Envelope, build_verdict
from cabida.core.count import COMPONENTS, Count, Method
from cabida.core.verdict import Cause, Item, Verdict

MAX_NAMED = 10


class InputSizes(Struct, frozen=True):
    per_input: Sequence[tuple[int, int]]
    """The likely tokens of each input, and the most that there can be."""
    method: Method

    def count(self) -> Count:
        total, bound = (sum(column) for column in zip(*self.per_input, strict=True))
        return Count(
            total=total,
            upper_bound=bound,
            exact=total == bound and self.method != "estimate",
            method=self.method,
            components=dict.fromkeys(COMPONENTS, 0) | {"instruction": total},
            messages=(),
            tools=(),
        )


def admit_inputs(sizes: InputSizes, envelope: Envelope) -> Verdict:
    """Admit each input on its own.

    A rejection's figures are those of the longest input, and an admission's are the sums.
    """
    limit, binding = envelope.embedding_limit()
    bounds = [bound for _, bound in sizes.per_input]
    index = bounds.index(max(bounds))
    item = Item(f"input[{index}]", "input", None, sizes.per_input[index][0])
    excess = 0 if limit is None else max(0, bounds[index] - limit)
    judged = InputSizes([sizes.per_input[index]], sizes.method) if excess else sizes
    count, rate = judged.count(), envelope.tokens_per_minute
    cause: Cause | None = None
    reason = remedy = None
    if excess and limit is not None:
        cause, reason = binding, f"{item.path} is over its limit of {limit} tokens for one input"
        over = [f"input[{at}]" for at, bound in enumerate(bounds) if bound > limit]
        more = f" and {len(over) - MAX_NAMED} more" if len(over) > MAX_NAMED else ""
        remedy = f"Split or shorten {', '.join(over[:MAX_NAMED])}{more}."
    elif rate and count.upper_bound > rate:
        cause, remedy = "tokens_per_minute", "Send fewer inputs at a time."
        reason = f"{count.upper_bound} tokens are over its rate of {rate} a minute"
    return build_verdict(
        count,
        envelope,
        expected_output=0,
        cause=cause,
        reason=reason,
        remedy=remedy,
        input_limit=limit and limit * len(judged.per_input),
        excess=excess,
        largest_item=item,
    )
