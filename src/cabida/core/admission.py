"""Decide whether a counted request fits one deployment.

input_limit = min(window - reserved_output, max_input_tokens) - margin
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from msgspec import Struct

from cabida.core.conversation import Request
from cabida.core.count import Count
from cabida.core.items import largest_item
from cabida.core.money import Price
from cabida.core.reply import Usage
from cabida.core.verdict import Cause, Verdict

DEFAULT_RESERVE = 4096
MIN_USEFUL_OUTPUT = 16
NEAR_LIMIT = 0.8
"""The share of the input limit above which a request is worth a warning."""


class Envelope(Struct, frozen=True, kw_only=True):
    """What one deployment can take."""

    deployment: str
    window: int | None = None
    marketed: int | None = None
    real: int | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    tokens_per_minute: int | None = None
    rate_counts_output: bool = False
    output_shares_window: bool = True
    stops_at_window: bool = True
    """The server ends a reply at `window` by itself."""
    reserve: int | Fraction | None = None
    """Tokens, or a share of the input."""
    margin: int = 0
    price: Price | None = None
    warnings: tuple[str, ...] = ()

    def own_reserve(self, input_tokens: int) -> int:
        """The output kept free for a request that names no cap."""
        if isinstance(self.reserve, Fraction):
            return math.ceil(input_tokens * self.reserve)
        if self.reserve is not None:
            return self.reserve
        quarter = self.window // 4 if self.window else DEFAULT_RESERVE
        return min(DEFAULT_RESERVE, quarter, self.max_output_tokens or DEFAULT_RESERVE)

    def input_limit(self, reserved: int) -> tuple[int | None, Cause]:
        """The most input that leaves `reserved` free, and which limit sets it."""
        limits: list[tuple[int, Cause]] = []
        if self.window:
            limits.append((self.window - reserved * self.output_shares_window, "window"))
        if self.max_input_tokens:
            limits.append((self.max_input_tokens, "input_cap"))
        if not limits:
            return None, "window"
        limit, cause = min(limits)
        return limit - self.margin, cause

    def embedding_limit(self) -> tuple[int | None, Cause]:
        """The longest text to embed. Nothing is written, so there is no reserve or margin."""
        limit, cause = self.input_limit(0)
        return None if limit is None else limit + self.margin, cause

    def usable_input(self) -> int | None:
        """The largest request with no cap of its own that is admitted."""
        if not isinstance(self.reserve, Fraction) or not self.window:
            return self.input_limit(self.own_reserve(0))[0]
        largest = math.floor((self.window - self.margin) / (1 + self.reserve))
        return self.input_limit(self.own_reserve(largest))[0]

    def output_room(self, input_tokens: int) -> int | None:
        """The longest answer that this input leaves room for."""
        room = [self.max_output_tokens] if self.max_output_tokens else []
        if self.window and self.output_shares_window:
            room.append(self.window - self.margin - input_tokens)
        if self.tokens_per_minute and self.rate_counts_output:
            room.append(self.tokens_per_minute - input_tokens)
        return min(room, default=None)


def admit(request: Request, count: Count, envelope: Envelope) -> Verdict:
    """Judge a request as it stands, reserving its own output cap if it has one."""
    cap = request.conversation.output_cap
    if cap is not None:
        return _judge(request, count, envelope, cap, None)
    room = envelope.output_room(count.upper_bound)
    could_outrun = not envelope.stops_at_window and room != envelope.max_output_tokens
    reserved = envelope.own_reserve(count.total)
    return _judge(request, count, envelope, reserved, room if could_outrun else None)


def admit_lowered(request: Request, count: Count, envelope: Envelope) -> Verdict:
    """Judge a request with its cap lowered to fit, as far as the deployment's reserve."""
    cap = request.conversation.output_cap
    reserved = max(1, envelope.own_reserve(count.total))
    reserved = min(reserved, cap or reserved, envelope.max_output_tokens or reserved)
    room = envelope.output_room(count.upper_bound)
    lowered = room if room is not None and (cap is None or room < cap) else None
    return _judge(request, count, envelope, reserved, lowered)


def is_blanket(cap: int | None, envelope: Envelope) -> bool:
    """Is this a cap that an agent sends by habit, which is not worth compacting for?"""
    window = envelope.window or math.inf
    large = min(window / 2, max(window / 4, DEFAULT_RESERVE))
    return cap is not None and cap > min(large, envelope.max_output_tokens or math.inf)


def _judge(
    request: Request, count: Count, envelope: Envelope, reserved: int, output_cap: int | None
) -> Verdict:
    size, cap = count.upper_bound, request.conversation.output_cap
    limit, binding = envelope.input_limit(reserved)
    excess = 0 if limit is None else max(0, size - limit)
    per_minute = size + reserved * envelope.rate_counts_output
    cause: Cause | None = None
    reason = None
    item = largest_item(request, count)
    if excess:
        cause, reason = binding, _word_overflow(envelope, binding, size, excess, reserved, cap)
        reason = f"at least {reason}" if count.at_least else reason
    elif reserved == cap and cap > (envelope.max_output_tokens or cap):
        cause = "output_cap"
        reason = f"an output of {cap} tokens is over its cap of {envelope.max_output_tokens}"
    elif per_minute > (envelope.tokens_per_minute or per_minute):
        cause = "tokens_per_minute"
        reason = f"{per_minute} tokens are over its rate of {envelope.tokens_per_minute} a minute"
    return build_verdict(
        count,
        envelope,
        min(reserved, envelope.own_reserve(count.total)),
        cause=cause,
        reason=reason,
        input_limit=limit,
        reserved_output=reserved,
        margin=envelope.margin,
        excess=excess,
        largest_item=item,
        output_cap=None if cause or output_cap is None else max(1, output_cap),
    )


def build_verdict(count: Count, envelope: Envelope, expected_output: int, **judged: Any) -> Verdict:
    """What was `judged`, with the figures that the count and the deployment give."""
    price = envelope.price
    return Verdict(
        deployment=envelope.deployment,
        input_tokens=count.total,
        exact=count.exact,
        upper_bound=count.upper_bound,
        method=count.method,
        components=count.components,
        window=envelope.window,
        marketed_context_window=envelope.marketed,
        real_context_window=envelope.real,
        expected_nanos=price.cost(Usage(count.total, expected_output)) if price else None,
        warnings=count.warnings + envelope.warnings,
        **judged,
    )


def _word_overflow(
    envelope: Envelope, binding: Cause, size: int, excess: int, reserved: int, cap: int | None
) -> str:
    if binding == "input_cap":
        limit = f"its input cap of {envelope.max_input_tokens}, less a margin of {envelope.margin}"
    else:
        asked = f" (lowered from {cap})" if cap not in (None, reserved) else ""
        output = f"{reserved} for output{asked} and " if envelope.output_shares_window else ""
        limit = f"its window of {envelope.window}, less {output}a margin of {envelope.margin}"
    return f"{size} tokens are {excess} too many for {limit}"
