"""What an attempt is charged, and the most that one could be.

A call that does not end with believable usage is charged as follows. The last three apply to keys
with a budget, and for other callers the ledger has the input and the output that was seen.

- Ends with no usage: Our count, and a token for every three bytes of the answer.
- Reports more than the request could have made: What was reserved, for that figure. The output is
  held to its cap, apart from reasoning that is reported as such. A prompt of plain text is held to
  its size in bytes plus 16,384, for what a provider may add.
- Is a `background` job whose usage we never see: All that was reserved.
- Gives a reply that is broken or too large: Our count, and what was seen. One that is too large is
  not asked for again.
- Times out, loses its connection, or its caller leaves, before any content: All that was reserved.
  Only the input, if that is within 50 ms of sending.
- Is under way when its process dies: All that was reserved, at once. After `limits.lease` a gateway
  records it as `failed`, with the cause `interrupted`.
- Is a stream that breaks off, or whose caller leaves: What was seen, plus 200 tokens for each
  second before its first content, which may have been spent reasoning.
"""

import math
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cabida.clock import today
from cabida.config import catalogue
from cabida.core.conversation import Json
from cabida.core.failure import NO_CONNECTION
from cabida.core.money import Price
from cabida.core.reply import Usage
from cabida.fleet.candidate import Candidate
from cabida.fleet.exchange import Exchange
from cabida.fleet.snapshot import Snapshot
from cabida.fleet.usage import MAX_OUTPUT, Allowance, billable_usage
from cabida.wire import charges

UNBEGUN_SECONDS = 0.05
"""A caller that leaves sooner has left before any model could begin to write."""
MIN_WORKING_SECONDS = 1
"""A connection that breaks sooner, with no reply, was a stale one that carried no request."""
SILENT_TOKENS_PER_SECOND = 200
"""Reasoning is often not streamed, so it is taken to go on until the first content."""
STATED_TIMES = 20
STATED_EXTRA_NANOS = 100_000_000
"""How far above our own figure an upstream's may be: its provider and its add-ons vary."""


class Bill(Struct, frozen=True):
    usage: Usage
    cost_nanos: int | None
    """None where the deployment has no price."""


def charge(exchange: Exchange, *, budgeted: bool) -> Bill | None:
    """Bill an attempt for whatever its provider may charge. None where that is nothing."""
    candidate, received, reported = exchange.candidate, exchange.received, exchange.usage
    if not _may_be_billed(exchange):
        return None
    allowance = _find_allowance(candidate, exchange.request_bytes)
    usage = billable_usage(reported, allowance, received.output_bytes, exchange.completed)
    body = candidate.request.body
    settled = reported and received.reply.stop_reason
    if charges.runs_detached(body) and not settled:
        # It goes on after we have left, and we never learn what it came to.
        usage = _dearest(candidate, allowance)
    elif budgeted and not (exchange.completed or settled):
        # No usage came, and a budget must not be escaped by hanging up.
        if received.first_output_at is not None:
            unseen = int((received.first_output_at - exchange.began) * SILENT_TOKENS_PER_SECOND)
            output = min(allowance.output, (usage.output_tokens or 0) + unseen)
            usage = replace(usage, output_tokens=output)
        elif exchange.ended - exchange.began > UNBEGUN_SECONDS:
            usage = replace(usage, output_tokens=allowance.output)
        if charges.count_lookups(body) and exchange.ended - exchange.began > UNBEGUN_SECONDS:
            usage = _dearest(candidate, replace(allowance, output=usage.output_tokens or 0))
    engine = candidate.deployment.engine.name
    return Bill(usage, cost(candidate.snapshot, engine, usage, received.reply.model))


def _may_be_billed(exchange: Exchange) -> bool:
    """A provider does not charge for a request that it refused, or never got."""
    failure, received = exchange.failure, exchange.received
    answered = received.output_bytes or received.begun_at or (received.content and exchange.usage)
    if failure is None or failure.kind == "timeout" or answered:
        return True
    broke = failure.kind == "unreachable" and not failure.status and failure.code != NO_CONNECTION
    return broke and (exchange.accepted or exchange.ended - exchange.began > MIN_WORKING_SECONDS)


def _dearest(candidate: Candidate, allowance: Allowance) -> Usage:
    price = partial(cost, candidate.snapshot, candidate.deployment.engine.name)
    usages = charges.dearest_usages(candidate.request.body, allowance.bound, allowance.output)
    return max(usages, key=lambda usage: price(usage) or 0)


def max_cost(snapshot: Snapshot, engine: str, body: Json, prompt: int, output: int) -> int:
    """Price the dearest usage that a request allows."""
    usages = charges.dearest_usages(body, prompt, output)
    return max([cost(snapshot, engine, usage) or 0 for usage in usages])


def price_caps(candidate: Candidate) -> list[tuple[Candidate, int]]:
    """List the output caps that a budget may send it under, best first, each with its most cost."""
    verdict, cap, request = candidate.verdict, candidate.output_cap, candidate.request
    prompt, engine = verdict.upper_bound or 0, candidate.deployment.engine.name
    longest = candidate.snapshot.envelope.output_room(prompt) if cap is None else cap
    # With no cap, an answer could be any length. If that is unaffordable, it is given one.
    options = [(longest, verdict.output_cap)] if longest is not None else []
    if cap is None and (reserve := max(1, verdict.reserved_output)) < (longest or math.inf):
        options.append((reserve, reserve))
    elif (least := candidate.min_output_cap) and least != cap:
        options.append((least, least))
    price = partial(max_cost, candidate.snapshot, engine, request.body, prompt)
    choices = request.conversation.choices
    return [(candidate.with_output_cap(new), price(output * choices)) for output, new in options]


def _find_allowance(candidate: Candidate, size: int) -> Allowance:
    verdict, envelope = candidate.verdict, candidate.snapshot.envelope
    bound = verdict.upper_bound or 0
    output = candidate.output_cap or envelope.output_room(bound) or MAX_OUTPUT
    output = (
        0 if candidate.request.inputs else max(0, output) * candidate.request.conversation.choices
    )
    counted = verdict.input_tokens or 0
    return Allowance(counted, bound, output, size, candidate.is_plain_text, envelope.window)


def cost(snapshot: Snapshot, engine: str, usage: Usage, answered_by: str = "") -> int | None:
    """In billionths of a dollar, or None where the deployment has no price."""
    price, charged = snapshot.envelope.price, usage.charges
    if price is None:
        return None
    if answered_by and answered_by != snapshot.model and price.is_listed:
        # An alias may stand for a dearer model than the one that it is listed as.
        price = _look_up_price(snapshot, engine, answered_by) or price
    price_of = partial(_look_up_price, snapshot, engine) if charged.steps else None
    nanos = price.cost(usage, price_of)
    if charged.stated_usd is None:
        return nanos
    ours = price.cost(replace(usage, charges=replace(charged, stated_usd=None)), price_of)
    return nanos if 0 <= nanos <= STATED_TIMES * ours + STATED_EXTRA_NANOS else ours


def _look_up_price(snapshot: Snapshot, engine: str, model: str) -> Price | None:
    other, own = (catalogue.lookup(name, engine, today()) for name in (model, snapshot.model))
    return other.price if other and not (own and own.name == other.name) else None
