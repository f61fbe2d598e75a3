"""One attempt on one deployment: its reply or failure, what it cost, and what it shows."""

import asyncio
import time

from aiohttp import ClientResponse
from msgspec.structs import replace

from cabida.background import offload
from cabida.core.admission import DEFAULT_RESERVE
from cabida.core.conversation import Json
from cabida.core.failure import Failure, UpstreamFailed, blamed
from cabida.core.reply import Reply, Usage
from cabida.engines.habits.claude import after_trimming
from cabida.fleet import billing
from cabida.fleet.evidence import Evidence, credible, is_fair_test, truncation
from cabida.pipeline.values import FAULTS, Attempt, Candidate, Intake, Received, Receiver
from cabida.wire import embeddings, jsonio
from cabida.wire.codecs import CODECS

CHARACTERS_PER_TOKEN = 3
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
    if (
        candidate.trimmed
        and candidate.snapshot.profile.binds_thinking
        and request.conversation.signed
    ):
        body, headers = after_trimming(body, headers)
    if not engine.takes_stream_options:
        body.pop("stream_options", None)
    payload = await offload(intake.size, jsonio.dumps, body)
    if receiver.streams:
        headers.update(engine.stream_headers)
    seconds = min(deployment.settings.timeout, intake.deadline - asyncio.get_running_loop().time())
    path = embeddings.PATH if request.inputs else CODECS[request.api].path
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
        failure = blamed(failure, payload, request.conversation, candidate.snapshot.model)
    except FAULTS as error:
        fault = error
    received, completed = receiver.received(), failure is None and fault is None
    usage, basis, verdict = credible(received.reply.usage), candidate.basis, candidate.verdict
    context = (usage.charges.context or usage) if usage and completed else None
    reported = context.input_tokens if context else failure and failure.input_tokens
    if completed and reported and basis and not intake.call.probing:
        failure = truncation(verdict, reported, sure=basis.exact or engine.truncates)
    fair = basis and is_fair_test(candidate.request.conversation, basis)
    tested = basis if fair and not (completed and failure) else None
    billed = cost = None
    if completed or received.begun or failure is None or failure.kind == "timeout":
        billed = _billed(usage or Usage(), verdict.input_tokens, received.written, completed)
        cost = billing.cost(candidate.snapshot, engine.name, billed)
    cooled = candidate.cooling is not None and not candidate.cooling.binding
    return Attempt(
        candidate=candidate,
        received=received,
        completed=completed,
        failure=failure,
        fault=fault,
        evidence=Evidence(verdict, tested, reported or None, failure, cooled),
        reported=context,
        billed=billed,
        cost_nanos=cost,
        duration_ms=int((time.monotonic() - began) * 1000),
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


def _billed(usage: Usage, counted: int | None, characters: int, completed: bool) -> Usage:
    """Where an upstream reports no usage, our own count stands in, so that nothing is free."""
    written = usage.output_tokens
    if written is None or not completed:
        # An interrupted stream has reported at most its first token.
        written = max(written or 0, -(-characters // CHARACTERS_PER_TOKEN))
    return replace(usage, input_tokens=usage.input_tokens or counted, output_tokens=written)
