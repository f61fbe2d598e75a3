"""The deliveries that stream, and the choice among them all."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cabida.core.change import Change
from cabida.core.errors import CabidaError
from cabida.core.events import PromptProgress, Started, reply_events
from cabida.fleet.candidate import Candidate
from cabida.pipeline.call import Sink
from cabida.pipeline.call_buffer import CallBuffer
from cabida.pipeline.delivery import Delivery, Receiver, WholeReceiver
from cabida.pipeline.headers import build_headers
from cabida.pipeline.job import Answer, Checks, Job
from cabida.pipeline.recovery import find_context
from cabida.pipeline.relay import Previewer, Relay
from cabida.pipeline.result import output_error
from cabida.toolcalls.gate import TextGate
from cabida.wire.sse import STREAM_HEADERS, Frame


def choose_delivery(job: Job, sink: Sink | None) -> Delivery:
    """With no `sink` the caller is a program of ours, which looks at the outcome itself."""
    if job.call.on_text:
        return Preview(job)
    returns_invalid = sink is None or job.route.settings.on_invalid == "return"
    if sink is None or not (job.call.stream or job.request.conversation.stream):
        return Delivery(job, returns_invalid=returns_invalid)
    # What is checked of calls and of a caller's schema depends on the deployment that answers.
    conversation, checks = job.request.conversation, job.checks
    checked = conversation.tools or conversation.output_format or checks.check_tools or checks.text
    return (CheckedStream if checked else Stream)(job, sink, returns_invalid)


class Preview(Delivery):
    """A whole answer that is fetched as a stream, for a caller that watches it being written."""

    async def begin_attempt(self, candidate: Candidate, changes: tuple[Change, ...]) -> Receiver:
        return Previewer(self._job, candidate)


class Stream(Delivery):
    """Events go on as they come, from the first content. The ending waits for the record."""

    streams = True

    def __init__(self, job: Job, sink: Sink, returns_invalid: bool) -> None:
        super().__init__(job, returns_invalid=returns_invalid)
        self._sink = sink
        self.writer = self._codec.writer(job.request.body, int(time.time()))
        self._opening = Started(self._codec.id_prefix + job.call.id, job.route.name)
        self._relay: Relay | None = None
        self._headers: Callable[[], dict[str, str]] = partial(build_headers, job.call.id)
        self._wrote = False
        self._timer: asyncio.TimerHandle | None = None
        self._pinging: asyncio.Task[None] | None = None
        self._schedule_ping()

    async def begin_attempt(self, candidate: Candidate, changes: tuple[Change, ...]) -> Receiver:
        model, size = candidate.snapshot.model, candidate.verdict.input_tokens
        self._opening = Started(self._opening.id, model, size)
        details = [change.detail for change in changes]
        self._headers = partial(build_headers, self._job.call.id, candidate.verdict, details)
        checks = self._job.checks.for_attempt(self._job.request, candidate, changes)
        self._relay = await self._new_relay(candidate, checks)
        return self._relay

    async def prepare(self, answer: Answer) -> None:
        assert self._relay is not None
        self.content = self._relay.encode_rest()

    async def finish(self, headers: dict[str, str]) -> None:
        self._headers = lambda: headers
        await self._write(self.content)

    def error_event(self, error: CabidaError) -> bytes:
        return self.writer.fail(error)

    def close(self) -> None:
        for waiting in (self._timer, self._pinging):
            if waiting:
                waiting.cancel()

    async def _new_relay(self, candidate: Candidate, checks: Checks) -> Relay:
        return Relay(self._job, candidate, checks, self._own_id(candidate), self)

    async def write_content(self, data: bytes) -> None:
        if self.first_content_ms is None:
            self.first_content_ms = int((time.monotonic() - self._job.call.began) * 1000)
        await self._write(data)

    async def write_report(self, frame: Frame, report: PromptProgress) -> None:
        if self.writer.wants_progress:
            await self._write(self._encode_keep_alive() + self.writer.forward(frame, [report]))

    async def _write(self, data: bytes) -> None:
        # An upstream's comments keep no agent waiting.
        self._wrote = self._wrote or b"data:" in data
        if self._pinging and not self._pinging.done():
            await asyncio.wait([self._pinging])  # It may hold the stream's opening.
        await self._send(data)

    async def _send(self, data: bytes) -> None:
        if not self.opened:
            self.opened = True
            await self._sink.start(self._headers() | STREAM_HEADERS)
        if data:
            await self._sink.write(data)

    def _schedule_ping(self) -> None:
        if seconds := self._sink.keep_alive:
            self._wrote = False
            self._timer = asyncio.get_running_loop().call_later(seconds, self._ping_if_idle)

    def _ping_if_idle(self) -> None:
        if not self._wrote and (self._pinging is None or self._pinging.done()):
            # Once the ending is encoded, the writer is ahead of what the caller has had.
            event = b"" if self.content else self._encode_keep_alive()
            self._pinging = asyncio.create_task(self._ping(self._codec.keep_alive + event))
        self._schedule_ping()

    async def _ping(self, data: bytes) -> None:
        with suppress(ConnectionError):
            await self._send(data)

    def _encode_keep_alive(self) -> bytes:
        """Open the stream under an id of ours, unless the caller may need a provider's own."""
        job, request = self._job, self._job.request
        native = [d for d in job.route.deployments if d.api_for(request) == request.api]
        is_local = any(deployment.is_local for deployment in job.route.deployments)
        opening = None
        if not native or (is_local and self._codec.renames_streams):
            opening = self._opening
        return self.writer.keep_alive(opening, for_agent=job.caller.agent is not None)


class CheckedStream(Stream):
    """What is checked is held back: the calls, or under a contract the whole answer."""

    async def begin_attempt(self, candidate: Candidate, changes: tuple[Change, ...]) -> Receiver:
        relay = await super().begin_attempt(candidate, changes)
        return WholeReceiver(self._job, candidate) if self._job.checks.text else relay

    async def prepare(self, answer: Answer) -> None:
        self._refuse_invalid(answer)
        if answer.outcome and answer.withheld and answer.outcome.of_calls:
            # The headers may have gone, and then only an error can say that calls were withheld.
            raise output_error(answer.outcome)
        buffer, reply = self._relay, answer.reply
        assert buffer is not None
        if buffer.is_answer(reply):
            self.content = buffer.encode_rest()
        elif buffer.received().begun_at is None or not isinstance(buffer, CallBuffer):
            fresh = await super()._new_relay(answer.attempt.candidate, Checks())
            fresh.take(None, reply_events(reply))
            self.content = fresh.encode_rest()
        else:
            self.content = buffer.encode_with(answer)
            stored = self._codec.is_stored(self._job.request.body) and buffer.passes_through
            if stored and reply.id != buffer.received().reply.id:
                self.repaired_id = reply.id

    async def _new_relay(self, candidate: Candidate, checks: Checks) -> Relay:
        edits = checks.calls or checks.recovers or checks.fitted or candidate.request.aliases
        if checks.text or not edits:
            return await super()._new_relay(candidate, checks)
        gate = TextGate(await find_context(self._job, candidate)) if checks.recovers else None
        own_id = self._own_id(candidate)
        return CallBuffer(self._job, candidate, checks, own_id, self, gate)
