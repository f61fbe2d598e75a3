"""Rank the candidates that can take a request."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.money import usd
from cabida.core.verdict import Verdict

Strategy: TypeAlias = Literal["cheapest", "largest", "priority"]
OVERFLOW_CAUSES = ("window", "input_cap")


class Standing(Struct, frozen=True):
    """What is known of a candidate apart from this request's fit."""

    priority: int | None = None
    handicap: str | None = None
    """Why it should be tried only after the others: it is cooling down, say."""
    holds_conversation: bool = False


def rank(
    verdicts: Sequence[Verdict], standings: Sequence[Standing], strategy: Strategy
) -> tuple[list[tuple[int, Verdict]], bool]:
    """Order candidates by position, best first. Each admitted loser is told why it lost.

    Also says whether the route would have preferred one that cannot take the request now.
    """
    merits = [
        (
            bool(standing.handicap),
            not standing.holds_conversation,
            _score(verdict, strategy),
            _or_last(standing.priority),
            index,
        )
        for index, (verdict, standing) in enumerate(zip(verdicts, standings, strict=True))
    ]

    def nearness(index: int) -> tuple[float, ...]:
        verdict = verdicts[index]
        return verdict.cause not in OVERFLOW_CAUSES, not verdict.components, verdict.excess

    admitted = sorted(
        (i for i, verdict in enumerate(verdicts) if verdict.admitted), key=merits.__getitem__
    )
    ruled_out = sorted((i for i in range(len(verdicts)) if i not in admitted), key=nearness)
    ranked = [(index, verdicts[index]) for index in admitted[:1]]
    for index in admitted[1:]:
        pairs = zip(merits[index], merits[admitted[0]], strict=True)
        decider = next(step for step, (own, best) in enumerate(pairs) if own != best)
        reason = (
            standings[index].handicap,
            f"the conversation stays on {ranked[0][1].deployment}, for its prompt cache",
            _explain_score(verdicts[index], ranked[0][1], strategy),
            f"{ranked[0][1].deployment} comes before it by priority",
            "it ties, and is listed later",
        )[decider]
        ranked.append((index, replace(verdicts[index], reason=reason)))
    blocked = ruled_out + [index for index in admitted if standings[index].handicap]
    # The route's own preference leaves out the first two merits, which are about this moment.
    passed_over = bool(admitted) and any(merits[i][2:] < merits[admitted[0]][2:] for i in blocked)
    return ranked + [(index, verdicts[index]) for index in ruled_out], passed_over


def _score(verdict: Verdict, strategy: Strategy) -> float:
    if strategy == "cheapest":
        return _or_last(verdict.expected_nanos)
    return -(verdict.input_limit or 0) if strategy == "largest" else 0


def _or_last(value: int | None) -> float:
    return math.inf if value is None else value


def _explain_score(loser: Verdict, winner: Verdict, strategy: Strategy) -> str:
    if strategy == "largest":
        return f"its input limit is {loser.input_limit}, against {winner.input_limit}"
    if loser.expected_nanos is None or winner.expected_nanos is None:
        return "its price is unknown"
    own, best = usd(loser.expected_nanos), usd(winner.expected_nanos)
    return f"it would cost ${own:.6f}, against ${best:.6f}"
