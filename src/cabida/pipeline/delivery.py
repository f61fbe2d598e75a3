"""How a reply travels to its caller. This is the plain way, whole; `streams.py` has the others."""

import time
from typing import Protocol

from aiohttp import ClientResponse
from msgspec.structs import replace

from cabida import jsonio
from cabida.background import offload
from cabida.core.change import Change
from cabida.core.errors import CabidaError
from cabida.core.failure import UpstreamFailed
from cabida.core.offer import RECALL
from cabida.core.reply import Reply
from cabida.fleet.candidate import Candidate
from cabida.fleet.exchange import Received
from cabida.fleet.idle import IdleTimer
from cabida.pipeline.job import Answer, Job
from cabida.pipeline.relay import Collector, read_whole_reply
from cabida.pipeline.result import output_error
from cabida.wire.codecs import CODECS, codec_for

LONG_PROMPT_TOKENS = 2048


class Receiver(Protocol):
    """Reads one attempt's reply."""

    streams: bool

    async def receive(self, response: ClientResponse, timer: IdleTimer) -> None: ...

    def received(self) -> Received: ...


class WholeReceiver:
    """A slow engine's reply is fetched as a stream and joined, since only that shows progress."""

    _received = Received(Reply())

    def __init__(self, job: Job, candidate: Candidate) -> None:
        self._job = job
        self._candidate = candidate
        self.streams = _is_worth_streaming(candidate)

    async def receive(self, response: ClientResponse, timer: IdleTimer) -> None:
        endpoint = self._candidate.deployment.endpoint
        try:
            if self.streams and response.content_type == "text/event-stream":
                content = await self._join_stream(response, timer)
            else:
                content = await endpoint.read(response, self._job.config.limits.reply_bytes)
            reply = await read_whole_reply(self._candidate, content)
        except UpstreamFailed as error:
            if error.failure.kind == "unreachable" and not self.streams:
                self._received = Received(Reply(), response.content.total_bytes)
            raise
        self._received = Received(reply, reply.output_bytes, content)
        await self._job.note_ids(self._candidate, [reply.native])

    def received(self) -> Received:
        return self._received

    async def _join_stream(self, response: ClientResponse, timer: IdleTimer) -> bytes:
        collector = Collector(self._job, self._candidate)
        try:
            await collector.receive(response, timer)
        finally:
            self._received = collector.received()
        assemble = codec_for(self._candidate.request).assemble
        assert assemble is not None
        return jsonio.dumps(await offload(response.content.total_bytes, assemble, collector.frames))


def _is_worth_streaming(candidate: Candidate) -> bool:
    deployment, request = candidate.deployment, candidate.request
    if not deployment.is_local or candidate.scope.kind != "generation":
        return False
    is_long = (candidate.verdict.input_tokens or 0) > LONG_PROMPT_TOKENS
    wanted = deployment.settings.idle_timeout or (is_long and deployment.engine.progress_fields)
    return bool(wanted and codec_for(request).assemble) and request.conversation.choices == 1


class Delivery:
    streams = False
    opened = False
    """Headers have gone out, so no status can be sent."""
    first_content_ms: int | None = None
    repaired_id: str | None = None
    """The id under which the provider has the answer, where the caller saw another."""

    def __init__(self, job: Job, *, returns_invalid: bool = True) -> None:
        """`returns_invalid` gives the caller an answer that failed its check, marked as such."""
        self._job = job
        self._codec = CODECS[job.request.api]
        self._returns_invalid = returns_invalid
        self.content = b""
        """What is still to be sent, once `prepare` has run."""

    async def begin_attempt(self, candidate: Candidate, changes: tuple[Change, ...]) -> Receiver:
        return WholeReceiver(self._job, candidate)

    async def prepare(self, answer: Answer) -> None:
        """Put the answer in the caller's protocol, or raise why the caller cannot have it."""
        self._refuse_invalid(answer)
        received, request = answer.attempt.exchange.received, self._job.request
        own_id = self._own_id(answer.attempt.candidate)
        echoes = answer.checks.recall and RECALL.encode() in received.content
        renamed = answer.attempt.candidate.request.aliases and self._codec.repeats_tools
        if answer.reply is received.reply and not (own_id or echoes or renamed):
            self.content = received.content
            return
        reply = replace(answer.reply, id=own_id or answer.reply.id)
        self.content = jsonio.dumps(self._codec.encode_reply(reply, int(time.time()), request.body))

    async def finish(self, headers: dict[str, str]) -> None:
        """Send what is left. The record has been committed by now."""

    def error_event(self, error: CabidaError) -> bytes | None:
        """Encode an error for the end of a stream."""
        return None

    def close(self) -> None:
        pass

    def _refuse_invalid(self, answer: Answer) -> None:
        if answer.outcome and answer.withheld and not self._returns_invalid:
            raise output_error(answer.outcome)

    def _own_id(self, candidate: Candidate) -> str:
        """Name a translated reply. Upstreams repeat ids, and Claude Code merges turns by them."""
        translated = candidate.request.api != self._codec.api
        return self._codec.id_prefix + self._job.call.id if translated else ""
