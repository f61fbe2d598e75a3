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


class Load(Struct, frozen=True):
    model: str
    requests: int
    """In flight or waiting, from every process."""
    tokens: int
    """In flight, or recently cached."""
    places: int | None
    """How many requests it works on at once, where that is known."""


class Standing(Struct, frozen=True):
    """What is known of a candidate apart from this request's fit."""

    priority: int | None = None
    handicap: str | None = None
    """Why it should be tried only after the others: it is cooling down, say."""
    holds_conversation: bool = False
    load: Load | None = None
    """Only where another candidate has the same model."""


def find_replicas(
    verdicts: Sequence[Verdict], standings: Sequence[Standing], strategy: Strategy
) -> list[int]:
    """Give each candidate the position of the first that it shares work with, or else its own."""
    first: dict[object, int] = {}
    positions = []
    for index, (verdict, standing) in enumerate(zip(verdicts, standings, strict=True)):
        load, priority = standing.load, standing.priority
        if load and verdict.admitted and (strategy != "priority" or priority is not None):
            index = first.setdefault((load.model, _score(verdict, strategy), priority), index)
        positions.append(index)
    return positions


def rank(
    verdicts: Sequence[Verdict], standings: Sequence[Standing], strategy: Strategy
) -> tuple[list[tuple[int, Verdict]], bool]:
    """Order candidates by position, best first. Each admitted loser is told why it lost.

    Also says whether the route would have preferred one that cannot take the request now.
    """
    replicas = find_replicas(verdicts, standings, strategy)
    places = max([s.load.places or 1 for s in standings if s.load], default=1)
    merits = [
        (
            bool(standing.handicap),
            not standing.holds_conversation,
            _score(verdict, strategy),
            _or_last(standing.priority),
            replicas[index],
            standing.load.requests / (standing.load.places or places) if standing.load else 0,
            standing.load.tokens if standing.load else 0,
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
        winner = ranked[0][1]
        reasons = (
            standings[index].handicap,
            f"the conversation stays on {winner.deployment}, for its prompt cache",
            _explain_score(verdicts[index], winner, strategy),
            f"{winner.deployment} comes before it by priority",
            "it ties, and is listed later",
            *_explain_load(standings[index].load, standings[admitted[0]].load, winner.deployment),
        )
        ranked.append((index, replace(verdicts[index], reason=reasons[decider])))
    blocked = ruled_out + [index for index in admitted if standings[index].handicap]
    # The route's own preference leaves out the merits that are about this moment.
    passed_over = bool(admitted) and any(merits[i][2:5] < merits[admitted[0]][2:5] for i in blocked)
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


def _explain_load(loser: Load | None, best: Load | None, winner: str) -> tuple[str, ...]:
    """Give the reason for each of the last three merits."""
    if loser is None or best is None:
        return ()
    own, other = (f"{x.requests} of {x.places}" if x.places else x.requests for x in (loser, best))
    return (
        f"it shares the work and is busier: {own} in flight, against {other} on {winner}",
        f"it shares the work and has more tokens in flight or recently cached: {loser.tokens}, "
        f"against {best.tokens} on {winner}",
        f"it shares the work with {winner}, and no known load tells them apart",
    )
