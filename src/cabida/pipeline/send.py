"""One attempt on one deployment: its reply or failure, what it cost, and what it shows."""

import asyncio
import time

from aiohttp import ClientResponse

from cabida.background import offload
from cabida.core.admission import DEFAULT_RESERVE
from cabida.core.conversation import Json
from cabida.core.failure import Failure, UpstreamFailed
from cabida.core.reply import Reply
from cabida.engines.quirks.claude import after_trimming
from cabida.fleet import billing
from cabida.fleet.evidence import Evidence, is_fair_test, truncation
from cabida.fleet.usage import LONGEST_OUTPUT, Asked, abandoned, billed, credible
from cabida.pipeline.values import FAULTS, Attempt, Candidate, Intake, Received, Receiver
from cabida.wire import embeddings, jsonio
from cabida.wire.codecs import CODECS
from cabida.wire.error_echo import blamed

UNBEGUN_SECONDS = 0.05
"""A caller that leaves sooner has left before any model could begin to write."""
_NOTHING = Received(Reply())


class Whole:
    streams = False
    _received = _NOTHING

    async def receive(self, candidate: Candidate, response: ClientResponse) -> None:
        request = candidate.request
        parse = embeddings.parse_reply if request.inputs else CODECS[request.api].parse_reply
        content, body, reply = await candidate.deployment.endpoint.read_reply(response, parse)
        self._received = Received(reply, reply.written, False, content, body)

    def received(self) -> Received:
        return self._received


async def send(intake: Intake, candidate: Candidate, receiver: Receiver) -> Attempt:
    deployment, began = candidate.deployment, time.monotonic()
    endpoint, engine = deployment.endpoint, deployment.engine
    body, headers = _outgoing(intake, candidate, receiver), endpoint.passed_on(intake.call.headers)
    request = candidate.request
    if candidate.fit and candidate.snapshot.profile.binds_thinking and request.conversation.signed:
        body, headers = after_trimming(body, headers)
    if not engine.takes_stream_options:
        body.pop("stream_options", None)
    path, body = (embeddings.PATH, body) if request.inputs else engine.addressed(request.api, body)
    payload = await offload(intake.size, jsonio.body_bytes, body)
    if receiver.streams:
        headers.update(engine.stream_headers)
    seconds = min(deployment.settings.timeout, intake.deadline - asyncio.get_running_loop().time())
    failure = fault = None
    try:
        async with asyncio.timeout(seconds):
            response = await endpoint.open(path, payload, headers)
            try:
                await receiver.receive(candidate, response)
            finally:
                # With the body unread this closes the connection, which stops the generation.
                response.release()
    except TimeoutError:
        message = f"no whole answer came within {max(seconds, 0):.3g} seconds"
        failure = Failure(kind="timeout", message=message)
    except UpstreamFailed as error:
        failure = engine.classify(error.failure)
    except FAULTS as error:
        fault = error
    if failure and (failure.grounds or failure.code or failure.status):
        sent = (payload, *(each.encode(errors="replace") for each in headers.values()))
        said, model = request.conversation, candidate.snapshot.model
        failure = await offload(len(payload), blamed, failure, sent, said, model)
    received, completed = receiver.received(), failure is None and fault is None
    usage, basis, verdict = credible(received.reply.usage), candidate.basis, candidate.verdict
    context = (usage.charges.context or usage) if usage and completed else None
    reported = context.input_tokens if context else None
    if failure and not failure.quoted:
        reported = failure.input_tokens
    if completed and reported and basis and not intake.call.probing:
        failure = truncation(verdict, reported, sure=basis.exact or engine.truncates)
    fair = basis is not None and is_fair_test(request.conversation, basis)
    tested = basis if fair and not (completed and failure) else None
    cap, ended = verdict.output_cap or request.conversation.output_cap, time.monotonic()
    charged = cost = None
    if completed or received.begun or failure is None or failure.kind == "timeout":
        asked = _asked(candidate, cap, len(payload), fair)
        charged = billed(usage, asked, received.written, completed)
        key, unreported = intake.call.key, not (completed or (received.reply.stop_reason and usage))
        if key and key.settings.budget_usd is not None and unreported:
            if received.begun:
                charged = abandoned(charged, asked, received.begun_at - began)
            elif ended - began > UNBEGUN_SECONDS:
                charged = abandoned(charged, asked, None)
        cost = billing.cost(candidate.snapshot, engine.name, charged)
    cooled = candidate.cooling is not None and not candidate.cooling.binding
    return Attempt(
        candidate=candidate,
        received=received,
        completed=completed,
        failure=failure,
        fault=fault,
        evidence=Evidence(
            intake.id,
            intake.call.owner,
            verdict,
            cap or 0,
            tested,
            reported or None,
            failure,
            cooled,
        ),
        reported=context,
        billed=charged,
        cost_nanos=cost,
        duration_ms=int((ended - began) * 1000),
    )


def _outgoing(intake: Intake, candidate: Candidate, receiver: Receiver) -> Json:
    verdict, request, envelope = candidate.verdict, candidate.request, candidate.snapshot.envelope
    if request.inputs:
        return request.body | {"model": candidate.snapshot.model}
    cap = verdict.output_cap
    if cap and request.api == "responses":
        cap = max(cap, candidate.deployment.engine.least_output)
    if request.api == "messages" and cap is None and request.conversation.output_cap is None:
        # This protocol requires a cap, and a provider refuses one above the model's own.
        room = envelope.max_output_tokens and envelope.output_room(verdict.upper_bound or 0)
        cap = room if room and room > 0 else verdict.reserved_output or DEFAULT_RESERVE
    newer = "max_completion_tokens"
    return CODECS[request.api].retarget(
        request.body,
        model=candidate.snapshot.model,
        output_cap=cap,
        cap_field=candidate.deployment.cap_field
        or (newer if newer in intake.request.body else "max_tokens"),
        stream=receiver.streams,
    )


def _asked(candidate: Candidate, cap: int | None, size: int, plain: bool) -> Asked:
    verdict, envelope, request = candidate.verdict, candidate.snapshot.envelope, candidate.request
    bound = verdict.upper_bound or 0
    output = 0 if request.inputs else cap or envelope.output_room(bound) or LONGEST_OUTPUT
    output = max(0, output) * request.conversation.choices
    return Asked(verdict.input_tokens or 0, bound, output, size, plain, envelope.window)
