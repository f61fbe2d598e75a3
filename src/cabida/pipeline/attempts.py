"""One call to one deployment: send it, reconcile the count, and settle what it cost."""

from __future__ import annotations

import asyncio
import time

from cabida.core.admission import DEFAULT_RESERVE
from cabida.core.conversation import Json, ToolCall
from cabida.core.failure import Failure
from cabida.core.reply import Usage
from cabida.pipeline import learning
from cabida.pipeline.call import offload
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.planning import Candidate
from cabida.pipeline.quotas import Hold, Quotas
from cabida.pipeline.receivers import Receiver
from cabida.store.records import Attempt, label
from cabida.upstream.endpoint import UpstreamFailed
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS

CHARACTERS_PER_TOKEN = 3
MAX_REPORTED_TOKENS = 2**31


async def attempt(
    exchange: Exchange, candidate: Candidate, receiver: Receiver, quotas: Quotas, hold: Hold
) -> None:
    """Fill `receiver`, or raise `UpstreamFailed`. Either way `hold` is settled."""
    deployment, record = candidate.deployment, exchange.record
    entry = Attempt(deployment=deployment.name, outcome="cancelled", repair=exchange.repairing)
    began, sent, billable = time.monotonic(), False, False
    try:
        if exchange.call.key:
            await quotas.charge(hold, exchange.call.key, candidate)
        exchange.note_candidate(candidate)
        body = _outgoing(candidate, exchange.request.body, receiver.streams)
        payload = await offload(exchange.size, jsonio.dumps, body)
        record.details.attempts.append(entry)
        sent = billable = True
        await _send(exchange, candidate, payload, receiver)
        entry.outcome = "answered"
        _reconcile(exchange, candidate, receiver)
    except UpstreamFailed as error:
        failure = error.failure
        billable = entry.outcome == "answered" or receiver.begun or failure.kind == "timeout"
        entry.outcome = "truncated" if failure.code == "truncated" else failure.kind
        entry.status, entry.code = failure.status, failure.code and label(failure.code, 80)
        own_words = failure.status is None and entry.outcome in (
            "timeout",
            "unreachable",
            "truncated",
        )
        entry.message = label(failure.message, 500) if own_words or exchange.captures else None
        raise
    finally:
        entry.duration_ms = int((time.monotonic() - began) * 1000)
        if sent and billable:
            _bill(exchange, candidate, receiver, entry)
        if hold.window or hold.rate or hold.budget:
            tokens = (entry.input_tokens or 0) + (entry.output_tokens or 0)
            await quotas.settle(hold, tokens, entry.cost_nanos or 0)


async def _send(
    exchange: Exchange, candidate: Candidate, payload: bytes, receiver: Receiver
) -> None:
    deployment, now = candidate.deployment, asyncio.get_running_loop().time()
    endpoint, seconds = (
        deployment.endpoint,
        min(deployment.settings.timeout, exchange.deadline - now),
    )
    try:
        async with asyncio.timeout(seconds):
            headers = endpoint.passed_on(exchange.call.headers)
            if receiver.streams and deployment.settings.engine == "llama.cpp":
                # It closes the connection after a stream without saying so.
                headers["connection"] = "close"
            response = await endpoint.open(CODECS[candidate.request.api].path, payload, headers)
            try:
                await receiver.receive(endpoint, candidate.request.api, response)
            finally:
                # With the body unread this closes the connection, which stops the generation.
                response.release()
    except TimeoutError:
        message = f"no whole answer came within {max(seconds, 0):.3g} seconds"
        raise UpstreamFailed(Failure(kind="timeout", message=message)) from None


def _outgoing(candidate: Candidate, own: Json, stream: bool) -> Json:
    """`own` is the body as the caller wrote it."""
    deployment, verdict, request = candidate.deployment, candidate.verdict, candidate.request
    cap = verdict.output_cap
    if request.api == "messages" and not (cap or request.conversation.output_cap):
        # This protocol requires a cap, and a provider refuses one above the model's own.
        envelope = deployment.envelope
        room = (
            envelope.output_room(verdict.upper_bound or 0) if envelope.max_output_tokens else None
        )
        cap = room if room and room > 0 else verdict.reserved_output or DEFAULT_RESERVE
    cap_field, settings = deployment.cap_field, deployment.settings
    if settings.engine == "generic" and not settings.output_cap_field:
        # Nothing says which spelling this server reads, so the caller's stands.
        cap_field = "max_completion_tokens" if "max_completion_tokens" in own else cap_field
    body = CODECS[request.api].retarget(
        request.body,
        model=deployment.model,
        output_cap=cap,
        cap_field=cap_field,
        stream=stream,
    )
    if deployment.settings.engine == "openrouter" and "plugins" not in body:
        # It cuts the middle out of a prompt for small models unless told not to.
        return body | {"plugins": [{"id": "context-compression", "enabled": False}]}
    return body


def _reported(receiver: Receiver) -> Usage | None:
    usage = receiver.reply.usage
    if usage is None:
        return None
    figures = (
        usage.input_tokens,
        usage.output_tokens,
        usage.cached_tokens,
        usage.cache_write_tokens,
    )
    return usage if all(0 <= (each or 0) < MAX_REPORTED_TOKENS for each in figures) else None


def _reconcile(exchange: Exchange, candidate: Candidate, receiver: Receiver) -> None:
    record, reply, usage = exchange.record, receiver.reply, _reported(receiver)
    record.served_model = label(reply.model) or None
    record.details.stop_reason = reply.stop_reason
    if candidate.request.api == "responses":
        record.response_id = label(reply.id) or None
    if calls := [part for part in reply.parts if isinstance(part, ToolCall)]:
        exchange.note_calls(calls)
    if usage and not exchange.repairing:
        record.reported_input, record.reported_output = usage.input_tokens, usage.output_tokens
        record.reported_cached = usage.cached_tokens
    if not usage or not usage.input_tokens or exchange.call.probing:
        return
    if failure := learning.truncation(candidate, usage.input_tokens):
        record.truncated = True
        raise UpstreamFailed(failure)
    if learning.is_fair_sample(candidate) and not exchange.repairing:
        record.calibrates = True
        learning.calibrate(candidate, usage.input_tokens)


def _bill(exchange: Exchange, candidate: Candidate, receiver: Receiver, entry: Attempt) -> None:
    """Where an upstream reports no usage, our own count stands in, so that nothing is free."""
    usage = _reported(receiver) or Usage()
    entry.input_tokens = usage.input_tokens or candidate.verdict.input_tokens
    # An interrupted stream has reported at most its first token.
    estimated = -(-receiver.written // CHARACTERS_PER_TOKEN)
    whole = entry.outcome == "answered" and usage.output_tokens is not None
    entry.output_tokens = usage.output_tokens if whole else max(usage.output_tokens or 0, estimated)
    if price := candidate.deployment.envelope.price:
        entry.cost_nanos = price.cost(
            Usage(
                entry.input_tokens,
                entry.output_tokens,
                usage.cached_tokens,
                usage.cache_write_tokens,
            )
        )
        exchange.record.cost_nanos = (exchange.record.cost_nanos or 0) + entry.cost_nanos
