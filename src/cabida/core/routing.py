"""Rank the candidates that can take a request, and word the refusal when none can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.errors import RequestRejected
from cabida.core.money import usd
from cabida.core.verdict import Plan, Verdict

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
) -> list[tuple[int, Verdict]]:
    """Order candidates by position, best first. Each admitted loser is told why it lost."""
    if len(verdicts) == 1:
        return [(0, verdicts[0])]

    def merits(index: int) -> tuple[float, ...]:
        verdict, standing = verdicts[index], standings[index]
        score = {
            "cheapest": _or_last(verdict.expected_nanos),
            "largest": -(verdict.input_limit or 0),
            "priority": 0,
        }[strategy]
        return (
            bool(standing.handicap),
            not standing.holds_conversation,
            score,
            _or_last(standing.priority),
            index,
        )

    def nearness(index: int) -> tuple[float, ...]:
        verdict = verdicts[index]
        return verdict.cause not in OVERFLOW_CAUSES, not verdict.components, verdict.excess

    admitted = sorted((i for i, verdict in enumerate(verdicts) if verdict.admitted), key=merits)
    ruled_out = sorted((i for i in range(len(verdicts)) if i not in admitted), key=nearness)
    ranked = [(index, verdicts[index]) for index in admitted[:1]]
    for index in admitted[1:]:
        pairs = zip(merits(index), merits(admitted[0]), strict=True)
        decider = next(step for step, (own, best) in enumerate(pairs) if own != best)
        reason = (
            standings[index].handicap,
            f"the conversation stays on {ranked[0][1].deployment}, for its prompt cache",
            _lost_on_score(verdicts[index], ranked[0][1], strategy),
            "its priority is lower",
            "it ties, and is listed later",
        )[decider]
        ranked.append((index, replace(verdicts[index], reason=reason)))
    return ranked + [(index, verdicts[index]) for index in ruled_out]


def _or_last(value: int | None) -> float:
    return math.inf if value is None else value


def _lost_on_score(loser: Verdict, winner: Verdict, strategy: Strategy) -> str:
    if strategy == "largest":
        return f"its input limit is {loser.input_limit}, against {winner.input_limit}"
    if loser.expected_nanos is None or winner.expected_nanos is None:
        return "its price is unknown"
    own, best = usd(loser.expected_nanos), usd(winner.expected_nanos)
    return f"it would cost ${own:.6f}, against ${best:.6f}"


def rejection(plan: Plan) -> RequestRejected:
    """Word a refusal so that agents recognise an overflow and compact by themselves."""
    nearest = plan.candidates[0]
    details = nearest.to_json()
    reasons = "; ".join(f"{each.deployment}: {each.reason}" for each in plan.candidates)
    reasons = reasons.rstrip(".")
    if len(plan.candidates) > 1:
        details["candidates"] = [verdict.to_json() for verdict in plan.candidates]
    if nearest.cause not in OVERFLOW_CAUSES:
        message = f"No deployment can take this request. {reasons}. {nearest.remedy or ''}"
        return RequestRejected(message.strip(), code="no_capable_deployment", details=details)
    sentences = [
        overflow_wording(nearest.upper_bound, max(0, nearest.input_limit or 0))
        + f" by {nearest.excess} tokens ({reasons})."
    ]
    if not nearest.exact:
        sentences.append(f"That size is the upper bound of an estimate of {nearest.input_tokens}.")
    if len(plan.candidates) > 1:
        widest = max(plan.candidates, key=lambda verdict: verdict.window or 0)
        sentences.append(
            f"The largest real capacity on offer is {widest.window} tokens, on {widest.deployment}."
        )
    if component := nearest.largest_component:
        sentences.append(
            f"The largest component is {component} ({nearest.components[component]} tokens)."
        )
    if item := nearest.largest_item:
        sentences.append(f"The largest item is {item} ({item.tokens} tokens).")
    return RequestRejected(" ".join([*sentences, nearest.remedy or ""]).strip(), details=details)


def overflow_wording(size: int | None, limit: int | None) -> str:
    figures = f": {size} tokens > {limit} maximum" if size and limit is not None else ""
    return f"prompt is too long{figures}. The request exceeds the context window"
