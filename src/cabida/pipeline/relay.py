"""A stream in the caller's protocol. It is held until its first content, and so is its ending."""

from __future__ import annotations

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiohttp import ClientResponse

from cabida.core.conversation import Request, ToolCall
from cabida.core.errors import CabidaError, UpstreamError
from cabida.core.failure import UpstreamFailed, unreachable
from cabida.core.reply import (
    ArgumentsDelta,
    CallStarted,
    Ended,
    Event,
    Failed,
    Finished,
    OpaqueDelta,
    ReasoningDelta,
    Reply,
    Started,
    StopReason,
    TextDelta,
    Usage,
    UsageReported,
    weight,
)
from cabida.pipeline.call import Result, Sink
from cabida.pipeline.values import Arrival, Candidate, Received
from cabida.upstream.endpoint import NETWORK_ERRORS
from cabida.wire.chat.normaliser import Tidier
from cabida.wire.codecs import CODECS, replay
from cabida.wire.sse import STREAM_HEADERS, Frame, FrameSplitter

RAPID_SECONDS = 0.008
GATHER_SECONDS = 0.033
GATHER_BYTES = 32 * 1024
_WRITING = (TextDelta, ReasoningDelta, ArgumentsDelta)


class Relay:
    """The caller's side of a stream, which lasts through every attempt."""

    def __init__(self, arrival: Arrival, request: Request, sink: Sink) -> None:
        self.request, self.limits, self._sink = request, arrival.fleet.config.limits, sink
        self.began, self.opened = arrival.began, False
        self.first_content_ms: int | None = None
        self._headers: Callable[[], dict[str, str]] = lambda: {"x-cabida-request-id": arrival.id}
        self._id, self.passage = arrival.id, Passage(self, Started("", ""))
        self._wrote = False
        self._timer: asyncio.TimerHandle | None = None
        self._pinging: asyncio.Task[None] | None = None
        self._wait_to_ping()

    def expect(self, candidate: Candidate, headers: Callable[[], dict[str, str]]) -> None:
        """Begin an attempt, and say what the stream is to open with, should it open now."""
        self._headers, translated = headers, candidate.request.api != self.request.api
        own_id = CODECS[self.request.api].id_prefix + self._id if translated else ""
        self.passage = Passage(self, Started(own_id, "", candidate.verdict.input_tokens))

    async def write(self, data: bytes) -> None:
        if not self.opened:
            self.opened = True
            await self._sink.start(self._headers() | STREAM_HEADERS)
        if data:
            self._wrote = True
            await self._sink.write(data)

    async def finish(self, headers: dict[str, str], whole: Result | None) -> None:
        """Release the ending, or all of a reply that was fetched whole."""
        self._headers = lambda: headers
        if whole:
            self.passage.take(replay(whole._reply), None)
        await self.passage.flush(len(self.passage.held))

    def ending(self, error: CabidaError) -> bytes:
        return self.passage.writer.fail(error)

    def close(self) -> None:
        for waiting in (self._timer, self._pinging):
            if waiting:
                waiting.cancel()

    def _wait_to_ping(self) -> None:
        if seconds := self._sink.keep_alive:
            self._wrote = False
            self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _tick(self) -> None:
        if not self._wrote:
            self._pinging = asyncio.create_task(self._ping())
        self._wait_to_ping()

    async def _ping(self) -> None:
        with suppress(ConnectionError):
            await self.write(self.passage.writer.keep_alive())
        self._wrote = False


class Passage:
    """One attempt's events, on their way to the caller."""

    streams = True

    def __init__(self, relay: Relay, opening: Started) -> None:
        """`opening` has our count and, for a translated reply, its id: upstreams repeat theirs."""
        self._relay, self._opening, caller = relay, opening, relay.request
        self.writer = CODECS[caller.api].writer(caller.body, int(time.time()))
        options = caller.body.get("stream_options")
        wants_usage = isinstance(options, dict) and options.get("include_usage")
        self._hides_usage = caller.api == "chat" and not wants_usage
        self._tidier = Tidier() if caller.api == "chat" else None
        self._passes_through = self._begun = self._ended = False
        self.held: list[bytes | Event] = []
        self._ready = 0
        """How many of the held items end in content, and so may go out."""
        self._started = Started("", "")
        self._calls: list[ToolCall] = []
        self._stop_reason: StopReason | None = None
        self._usage: Usage | None = None
        self._written, self._begun_at = 0, 0.0

    def received(self) -> Received:
        """What the ledger needs. The text itself is not kept."""
        reply = Reply(
            id=self._started.id,
            model=self._started.model,
            parts=tuple(self._calls),
            stop_reason=self._stop_reason,
            usage=self._usage,
        )
        return Received(reply, self._written, self._begun, begun_at=self._begun_at)

    async def receive(self, candidate: Candidate, response: ClientResponse) -> None:
        endpoint, codec = candidate.deployment.endpoint, CODECS[candidate.request.api]
        if response.content_type == "application/json":
            self.take(replay((await endpoint.read_reply(response, codec.parse_reply))[2]), None)
            return
        self._passes_through, limits = codec.api == self._relay.request.api, self._relay.limits
        read = codec.reader(candidate.snapshot.profile.signs_calls).read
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
            except UpstreamError as error:
                raise unreachable(error.message) from None
            if (size := size + len(chunk)) > limits.reply_bytes:
                raise unreachable(
                    f"the reply is larger than the limit of {limits.reply_bytes} bytes"
                )
            try:
                for frame in frames:
                    self.take(read(frame), frame)
            except UpstreamFailed as error:
                # Content that came with the fault goes out only if there is no going back.
                if self._begun:
                    await self.flush(self._ready)
                raise endpoint.failed(error.failure) from None
            if self._ready:
                await self.flush(self._ready)
                pause = let_events_gather(response, time.monotonic() - waiting_since, len(chunk))
            if not chunk:
                break
        if self._stop_reason is None:
            raise unreachable(f"the stream from {endpoint.address} ended before the answer did")
        if not self._ended:
            self.held.append(codec.last_frame if self._passes_through else Ended())

    def take(self, events: Sequence[Event], frame: Frame | None) -> None:
        content = False
        for event in events:
            if isinstance(event, _WRITING):
                self._written += weight(text := event.text)
                content = content or bool(text)
            elif isinstance(event, CallStarted):
                self._calls.append(ToolCall(event.id, event.name, "", event.signature))
                content = True
            elif isinstance(event, OpaqueDelta):
                content = True
            elif isinstance(event, Failed):
                raise UpstreamFailed(event.failure)
            elif isinstance(event, Started):
                self._started = event
            elif isinstance(event, UsageReported):
                self._usage = event.usage
            elif isinstance(event, Finished):
                self._stop_reason = event.reason
            else:
                self._ended = True
        if frame is None or not self._passes_through:
            self.held += events
        # We ask for a usage chunk that the caller did not, and its empty `choices` could break it.
        elif not (self._hides_usage and len(events) == 1 and type(events[0]) is UsageReported):
            self.held.append(self._tidier.tidied(frame) if self._tidier else frame.raw)
        # Once begun, comments and pings go straight on, to keep the caller's connection alive.
        if (content or (self._begun and not self._stop_reason)) and not self._ended:
            self._ready = len(self.held)

    async def flush(self, count: int) -> None:
        items, self.held, self._ready = self.held[:count], self.held[count:], 0
        if not self._begun:
            self._begun, self._begun_at = True, time.monotonic()
            if not self._passes_through:
                ours, theirs = self._opening, self._started
                items.insert(0, Started(ours.id or theirs.id, theirs.model, ours.input_tokens))
            self._relay.first_content_ms = int((self._begun_at - self._relay.began) * 1000)
        write = self.writer.write
        await self._relay.write(b"".join([x if isinstance(x, bytes) else write(x) for x in items]))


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
