"""One attempt's stream, on its way to the caller. It works on events, in no protocol's terms."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol, TypeAlias

from aiohttp import ClientResponse
from msgspec.structs import replace

from cabida.core.conversation import Native, Opaque, Text, ToolCall
from cabida.core.events import (
    CallPending,
    CallsAmbiguous,
    Ended,
    Event,
    Failed,
    Finished,
    PartDelta,
    PartEnded,
    PartStarted,
    PromptProgress,
    Started,
    UsageReported,
    reply_events,
)
from cabida.core.failure import UpstreamFailed, too_large, unreachable
from cabida.core.reply import Reply, ReplyPart, StopReason, Usage, byte_length, infer_stop_reason
from cabida.fleet.candidate import Candidate
from cabida.fleet.exchange import Received
from cabida.fleet.idle import IdleTimer
from cabida.pipeline.job import Checks, Job
from cabida.toolcalls.loops import RepetitionWatch
from cabida.upstream.endpoint import NETWORK_ERRORS
from cabida.wire.codec import StreamReader, StreamWriter
from cabida.wire.codecs import CODECS
from cabida.wire.sse import Frame, FrameSplitter

RAPID_SECONDS = 0.008
GATHER_SECONDS = 0.033
GATHER_BYTES = 32 * 1024
_IDLE_EVENTS = frozenset((Started, UsageReported))
MAX_FRAMES_AT_ONCE = 250
"""One read may bring thousands, and other requests must not wait for them all."""

Piece: TypeAlias = tuple[Frame | None, Sequence[Event]]
"""Some events, and their frame if it can go on as it came."""


class Outlet(Protocol):
    """The caller's stream, which outlasts any one attempt."""

    writer: StreamWriter

    async def write_content(self, data: bytes) -> None: ...

    async def write_report(self, frame: Frame, report: PromptProgress) -> None:
        """Pass on an engine's progress, if the caller asked for it. That commits to nothing."""


class Relay:
    """Nothing goes out before the first content, so that failover is possible until then."""

    streams = True
    _timer: IdleTimer | None = None

    def __init__(
        self, job: Job, candidate: Candidate, checks: Checks, own_id: str, outlet: Outlet | None
    ) -> None:
        """`own_id` replaces the upstream's id, and is given only for a translated reply."""
        self._codec = CODECS[job.request.api]
        self.passes_through = not own_id
        self._job = job
        self._candidate = candidate
        self._limits = job.config.limits
        self._own_id = own_id
        self._outlet = outlet
        self._pending: list[Piece] = []
        self._ready = 0
        """How many of the pending pieces end in content, and so may go out."""
        self._natives: list[Native | None] = []
        """What has come since its ids were last noted."""
        self._started = Started("", "")
        self._parts: dict[int, ReplyPart] = {}
        self._stop_reason: StopReason | None = None
        self._usage: Usage | None = None
        self._output_bytes = 0
        self._first_output_at: float | None = None
        self._begun_at: float | None = None
        self._opened = self._ended = self._repeats = False
        self._watches: dict[int, RepetitionWatch] | None = {} if checks.repetition else None

    def received(self) -> Received:
        reply = Reply(
            id=self._started.id,
            model=self._started.model,
            parts=tuple([part for _, part in sorted(self._parts.items())]),
            stop_reason=self._stop_reason,
            usage=self._usage,
        )
        return Received(reply, self._output_bytes, b"", self._begun_at, self._first_output_at)

    async def receive(self, response: ClientResponse, timer: IdleTimer) -> None:
        self._timer = timer
        endpoint, limits = self._candidate.deployment.endpoint, self._limits
        codec = CODECS[self._candidate.request.api]
        if response.content_type == "application/json":
            content = await endpoint.read(response, limits.reply_bytes)
            self.take(None, reply_events(await read_whole_reply(self._candidate, content)))
            await self._note_ids()
            return
        reader = codec.reader(
            self._candidate.snapshot.profile.signs_calls, self._candidate.output_cap
        )
        try:
            await self._read_stream(response, reader)
            await self._note_ids()
        finally:
            # The model wrote what the reader still holds, so that too is paid for.
            deltas = (event for event in reader.close() if type(event) is PartDelta)
            self._output_bytes += sum(byte_length(delta.text) for delta in deltas)

    async def _read_stream(self, response: ClientResponse, reader: StreamReader) -> None:
        endpoint, limits = self._candidate.deployment.endpoint, self._limits
        splitter, size, pause = FrameSplitter(limits.event_bytes), 0, 0.0
        while not self._ended:
            waiting_since, pause = time.monotonic() + pause, 0.0
            try:
                chunk = await response.content.readany()
                frames = splitter.feed(chunk) if chunk else splitter.close()
            except NETWORK_ERRORS as error:
                if self._stop_reason:
                    break
                raise endpoint.lost(error) from None
            if (size := size + len(chunk)) > limits.reply_bytes:
                raise too_large("the reply", limits.reply_bytes)
            try:
                for number, frame in enumerate(frames, 1):
                    if not number % MAX_FRAMES_AT_ONCE:
                        await asyncio.sleep(0)
                    events = reader.read(frame)
                    if len(events) == 1 and type(report := events[0]) is PromptProgress:
                        await self._take_report(frame, report)
                        continue
                    self.take(frame if self.passes_through else None, events)
                    if self._repeats and not self._stop_reason:
                        self.take(None, (*reader.close(), Finished("length"), Ended()))
                        break
            except UpstreamFailed as error:
                if error.failure.kind == "bad_call":
                    # The answer goes on from here, so its parts are ended as they stand.
                    self.take(None, (CallsAmbiguous(), *reader.close()))
                # Content that came with the fault goes out only if there is no going back.
                if self._begun_at is not None:
                    await self._flush()
                raise endpoint.failed(error.failure) from None
            if self._ready:
                await self._flush()
                pause = let_events_gather(response, time.monotonic() - waiting_since, len(chunk))
            if not chunk:
                break
        if self._stop_reason is None:
            raise unreachable(f"the stream from {endpoint.address} ended before the answer did")
        if not self._ended:
            last = Frame(self._codec.last_frame, None, None) if self.passes_through else None
            self.take(last, (*reader.close(), Ended()))

    async def _take_report(self, frame: Frame, report: PromptProgress) -> None:
        if self._timer:
            self._timer.note_reading(report)
        if self._outlet and self.passes_through:
            await self._outlet.write_report(frame, report)

    def take(self, frame: Frame | None, events: Sequence[Event]) -> None:
        has_content = False
        for event in events:
            if type(event) is PartDelta:
                self._output_bytes += byte_length(event.text)
                has_content = has_content or bool(event.text)
            elif type(event) is PartStarted:
                has_content = has_content or isinstance(event.part, ToolCall | Opaque)
                self._natives.append(event.part.native)
                if self._watches is not None:
                    self._watches[event.index] = RepetitionWatch(event.part)
            elif type(event) is PartEnded:
                self._parts[event.index] = event.part
                self._natives.append(event.part.native)
            elif type(event) is Started:
                self._started = event
                self._natives.append(event.native)
            elif type(event) is UsageReported:
                self._usage = event.usage
            elif type(event) is Finished:
                self._stop_reason = event.reason
            elif type(event) is Ended:
                self._ended = True
            elif type(event) is CallPending:
                self._output_bytes += event.size
            elif type(event) is Failed:
                raise UpstreamFailed(event.failure)
        # An opening, a ping and a running total of usage can all come from a model that is stuck.
        if self._timer and (has_content or not _IDLE_EVENTS.issuperset(map(type, events))):
            self._timer.note_output(self._output_bytes)
        if self._first_output_at is None and (has_content or self._output_bytes):
            self._first_output_at = time.monotonic()
        self._queue((frame, events), has_content)
        # Only now is it known whether these events began a call in the text.
        for event in events:
            if self._watches and type(event) is PartDelta:
                in_call = self._holds_call(event.index)
                self._repeats |= self._watches[event.index].feed(event.text, in_call=in_call)

    def is_answer(self, reply: Reply) -> bool:
        """Is this the reply that was streamed, such that no client could read it otherwise?"""
        return self._ended and reply == self.received().reply

    def encode_rest(self) -> bytes:
        return self._encode(self._pending)

    def _holds_call(self, index: int) -> bool:
        """Say whether a call has begun in the text of this part."""
        return False

    def _queue(self, piece: Piece, has_content: bool) -> None:
        self._pending.append(piece)
        # Once begun, comments and pings go straight on, to keep the caller's connection alive.
        flowing = self._begun_at is not None and not self._stop_reason
        if (has_content or flowing) and not self._ended:
            self._ready = len(self._pending)

    async def _flush(self) -> None:
        ready, self._pending = self._pending[: self._ready], self._pending[self._ready :]
        self._ready = 0
        self._begun_at = self._begun_at or time.monotonic()
        if self._natives:
            await self._note_ids()
        assert self._outlet is not None and self._timer is not None
        self._timer.paused, began = True, time.monotonic()
        await self._outlet.write_content(self._encode(ready))
        self._timer.paused = False
        self._timer.moved_at += time.monotonic() - began

    async def _note_ids(self) -> None:
        natives, self._natives = self._natives, []
        await self._job.note_ids(self._candidate, natives)

    def _encode(self, pieces: list[Piece]) -> bytes:
        assert self._outlet is not None
        writer, out = self._outlet.writer, []
        if not self._opened and pieces[0][0] is None:
            name, count = self._own_id or self._started.id, self._candidate.verdict.input_tokens
            out.append(writer.write(replace(self._started, id=name, input_tokens=count)))
        self._opened = True
        for frame, events in pieces:
            if frame:
                out.append(writer.forward(frame, events))
            else:
                out += map(writer.write, events)
        return b"".join(out)


class Collector(Relay):
    """Keeps a stream's frames, for a reply that is wanted whole."""

    def __init__(self, job: Job, candidate: Candidate) -> None:
        super().__init__(job, candidate, Checks(), "", None)
        self.frames: list[Frame] = []

    def _queue(self, piece: Piece, has_content: bool) -> None:
        if piece[0]:
            self.frames.append(piece[0])


class Previewer(Relay):
    """Shows the text as it comes. That commits to nothing, so failover stays possible."""

    def __init__(self, job: Job, candidate: Candidate) -> None:
        super().__init__(job, candidate, Checks(), "", None)
        assert job.call.on_text is not None
        self._show = job.call.on_text
        self._texts: set[int] = set()
        self._show(None)

    def _queue(self, piece: Piece, has_content: bool) -> None:
        for event in piece[1]:
            if type(event) is PartStarted and type(event.part) is Text:
                self._texts.add(event.index)
            elif type(event) is PartDelta and event.index in self._texts:
                self._show(event.text)


async def read_whole_reply(candidate: Candidate, content: bytes) -> Reply:
    codec = CODECS[candidate.request.api]
    reply = await candidate.deployment.endpoint.parse_reply(content, codec)
    if reply.stop_reason or not codec.may_omit_stop_reason:
        return reply
    reason = infer_stop_reason(reply.usage, candidate.output_cap, called=bool(reply.calls))
    return replace(reply, stop_reason=reason)


def let_events_gather(response: ClientResponse, waited: float, size: int) -> float:
    """Where events come faster than anyone can read, leave a video frame's worth unread.

    Most of a stream's cost is one read and one write for each event. The kernel is told not to
    wake us for a little data, so the next few share both. Returns the length of that pause.
    """
    transport = response.connection.transport if response.connection else None
    if waited >= RAPID_SECONDS or size >= GATHER_BYTES or transport is None:
        return 0
    connection = transport.get_extra_info("socket")
    # The reader goes on waiting: were it asleep when the connection broke, the rest would be lost.
    _wake_at(connection, GATHER_BYTES)
    asyncio.get_running_loop().call_later(GATHER_SECONDS, _wake_at, connection, 1)
    return GATHER_SECONDS


def _wake_at(connection: socket.socket, size: int) -> None:
    # It may have closed meanwhile, which uvloop calls a ValueError, and Windows lacks the option.
    with suppress(OSError, ValueError, AttributeError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)
