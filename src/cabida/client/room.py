"""How much room a request leaves on its route, and the most of a list that it can hold."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from cabida.client.arguments import Body
from cabida.core.errors import ConfigError, LimitExceeded, RequestRejected
from cabida.core.refusal import rejection
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.core.verdict import Plan, Verdict
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline

MAX_GROWTH = 8
"""From one try to the next, so that a wrong guess costs little."""

Chunk = TypeVar("Chunk")
Built = TypeVar("Built", bound=Body)


@dataclass(frozen=True)
class Packed(Generic[Built, Chunk]):
    """What `pack` gives."""

    request: Built
    """What `build` made of the chunks that were kept."""
    kept: list[Chunk]
    """Those chunks."""


@dataclass(frozen=True)
class Room:
    spare: int
    """Tokens, on the deployment that has most. Below 0 the request does not fit."""
    answer: int
    """What is kept free there for the answer."""
    plan: Plan
    looseness: float
    """How many times its estimate the upper bound of a count is there. 1 if it is exact."""

    def explain(self, what: str) -> RequestRejected:
        if not self.plan.chosen:
            return rejection(self.plan)
        verdict = self.plan.candidates[0]
        return RequestRejected(
            f"{verdict.deployment} has no room for {what} beside a prompt of {verdict.upper_bound} "
            f"tokens and an answer of {self.answer}. Shorten the prompt or lower max_tokens.",
            details=verdict.to_json(),
        )


async def measure_room(pipeline: Pipeline, call: Call) -> Room:
    """The output cap is kept whole, though a route would lower it to admit a longer prompt."""
    plan = await pipeline.count(call, advises=False)
    sized = [v for v in plan.candidates if v.cause in (None, "tokens_per_minute", *OVERFLOW_CAUSES)]
    if not sized:
        raise rejection(plan)
    rooms = [_find_room(verdict, plan) for verdict in sized if verdict.input_limit is not None]
    if not rooms:
        raise ConfigError(
            f"The window of {sized[0].deployment} is not known. State its served_context_window."
        )
    return max(rooms, key=lambda room: room.spare)


def _find_room(verdict: Verdict, plan: Plan) -> Room:
    cap = plan.output_cap
    size, answer = verdict.upper_bound or 0, cap or verdict.reserved_output
    free = (verdict.input_limit or 0) + verdict.reserved_output - size
    if cap and verdict.output_cap and verdict.output_cap < free:
        answer = verdict.output_cap  # The model writes no more, whatever the prompt.
    # A rate does not say by how much it is passed.
    is_over_rate = verdict.cause == "tokens_per_minute"
    spare = -size // MAX_GROWTH if is_over_rate else free - answer
    return Room(spare, answer, plan, size / (verdict.input_tokens or 1))


async def find_most(measure: Callable[[int], Awaitable[Room]], total: int, keep_free: int) -> int:
    """Find how many chunks fit. Each count shows a chunk's size, and so where to count next."""
    low = min(1, total)
    if (room := await measure(low)).spare < keep_free:
        if low and (room := await measure(0)).spare >= keep_free:
            return 0
        raise room.explain("any chunk")
    low_spare, high, slow_steps = room.spare - keep_free, total + 1, 0
    other, other_spare = low, low_spare
    while high - low > 1:
        each = (low_spare - other_spare) / (other - low) if other != low else 0
        guess = min(low * MAX_GROWTH, low + int(low_spare / each) if each > 0 else total)
        if slow_steps > 2:  # The chunks are too unlike for that.
            guess, slow_steps = min(low * MAX_GROWTH, (low + high) // 2), 2
        guess, before = max(low + 1, min(guess, high - 1)), (low, high)
        try:
            spare = (await measure(guess)).spare - keep_free
        except LimitExceeded:
            spare = -low_spare - 1
        if spare < 0:
            high, other, other_spare = guess, guess, spare
        else:
            if high > total:
                other, other_spare = low, low_spare
            low, low_spare = guess, spare
        slow_steps += low < 2 * before[0] and 2 * (high - low) > before[1] - before[0]
    return low
