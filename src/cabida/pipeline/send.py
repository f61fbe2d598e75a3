"""One attempt on one deployment, within a lease on its capacity and the key's budget."""

import asyncio
import math
import time
from contextlib import nullcontext

from msgspec.structs import replace

from cabida import jsonio
from cabida.background import offload
from cabida.core.failure import Failure, UpstreamFailed
from cabida.fleet import billing
from cabida.fleet.candidate import Candidate
from cabida.fleet.exchange import Exchange
from cabida.fleet.idle import IdleTimer
from cabida.fleet.job_budget import hold_budget
from cabida.fleet.leases import Lease
from cabida.fleet.timeouts import find_idle_limits
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.job import FAULTS, Attempt, Job, Round, Sending
from cabida.wire.codecs import codec_for
from cabida.wire.error_echo import assign_blame


async def send_once(job: Job, round: Round, lease: Lease, delivery: Delivery) -> Attempt:
    """Add an attempt to the round. It has whatever was paid for, even if the caller left."""
    async with lease, hold_budget(job.call.budget, lease.candidate) as hold:
        attempt = await _send(job, hold.candidate, delivery)
        lease.bill = hold.bill = attempt.bill
        lease.exchange = attempt.exchange
        round.attempts.append(attempt)
    return attempt


async def _send(job: Job, candidate: Candidate, delivery: Delivery) -> Attempt:
    began = time.monotonic()
    deployment, request, model = candidate.deployment, candidate.request, candidate.snapshot.model
    engine, codec = deployment.engine, codec_for(request)
    body, output_cap, changes = candidate.apply_output_cap()
    receiver = await delivery.begin_attempt(candidate, changes)
    body = codec.retarget(body, model, output_cap, deployment.cap_field, receiver.streams)
    if receiver.streams and request.api in engine.progress_fields:
        body = body | engine.progress_fields[request.api]
    path, body = engine.to_http(codec.path, body)
    payload = await offload(len(job.raw), jsonio.body_bytes, body)
    headers = deployment.upstream_headers(request, job.call.headers)
    if receiver.streams:
        headers.update(engine.stream_headers)
    left = job.deadline - asyncio.get_running_loop().time()
    seconds = min(deployment.settings.stated_timeout or math.inf, left)
    line = deployment.attempts if deployment.is_local else {}
    if deployment.is_local and deployment.settings.idle_timeout:
        deployment.traffic.share()
    timer = IdleTimer(find_idle_limits(candidate, receiver.streams), line)
    job.progress.waiting, job.progress.sending = None, Sending(candidate, receiver.streams, timer)
    failure = fault = response = None
    try:
        async with nullcontext() if seconds == math.inf else asyncio.timeout(seconds), timer:
            response = await deployment.endpoint.open(path, payload, headers)
            try:
                await receiver.receive(response, timer)
            finally:
                # With the body unread this closes the connection, which stops the generation.
                response.release()
    except TimeoutError:
        own = deployment.settings.stated_timeout
        stated = own if seconds == own else job.call.timeout or job.route.timeout
        message = f"no whole answer came within {stated:g} seconds (timeout)"
        if timer.expired:
            message = f"it made no progress for {round(timer.limit, 1):g} seconds (idle_timeout)"
        failure = Failure(kind="timeout", message=message)
    except UpstreamFailed as error:
        failure = _classify(job, candidate, error.failure)
    except FAULTS as error:
        fault = error
    job.progress.sending = None
    if failure and (failure.grounds or failure.code or failure.status):
        sent = (payload, *(value.encode(errors="replace") for value in headers.values()))
        failure = await offload(
            len(payload), assign_blame, failure, sent, request.conversation, model
        )
    exchange = Exchange(
        candidate=candidate,
        request_bytes=len(payload),
        received=receiver.received(),
        accepted=response is not None,
        completed=failure is None and fault is None,
        failure=failure,
        began=began,
        ended=time.monotonic(),
    )
    key = job.call.key
    bill = billing.charge(exchange, budgeted=bool(job.call.budget or (key and key.budgets)))
    return Attempt(exchange, changes, exchange.weigh(job.call.id), bill, fault)


def _classify(job: Job, candidate: Candidate, failure: Failure) -> Failure:
    """Correct what an error's words say by what is known of the engine and the request."""
    engine = candidate.deployment.engine
    failure = engine.classify(failure)
    if failure.loading:
        return replace(failure, loading=not engine.hosted)
    if candidate.constrained and failure.kind == "overload" and failure.status in (500, 501):
        # Engines have no one status or wording for a grammar that they cannot use.
        return replace(failure, kind="caller")
    if failure.kind == "bad_call" and failure.status != 400 and not job.request.conversation.tools:
        # There was no call to write badly, so it is the engine's own fault.
        return replace(failure, kind="overload")
    return failure
