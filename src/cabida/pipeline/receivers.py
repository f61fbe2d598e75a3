"""Read an upstream's reply, whole or as a stream that is held until its first content."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Sequence

import aiohttp

from cabida.core.conversation import Api, Json, Request, ToolCall
from cabida.core.errors import UpstreamError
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
)
from cabida.pipeline.call import Sink, offload
from cabida.upstream.endpoint import (
    NETWORK_ERRORS,
    Endpoint,
    UpstreamFailed,
    json_object,
    unreachable,
)
from cabida.wire.codecs import CODECS, replay
from cabida.wire.failures import error_in
from cabida.wire.sse import Frame, FrameSplitter, encode_frame

# Most of a stream's cost is one write for each event. Where events come faster than anyone can
# read, those of one screen refresh are gathered into a single write. The first is never delayed.
RAPID_SECONDS = 0.008
GATHER_SECONDS = 0.016
GATHER_BYTES = 32 * 1024
_WRITING = (TextDelta, ReasoningDelta, ArgumentsDelta)


class Whole:
    streams = False
    begun = False

    def __init__(self) -> None:
        self.reply = Reply()
        self.content = b""
        self.body: Json = {}

    @property
    def written(self) -> int:
        """Characters of output seen, for an estimate where no usage is reported."""
        return sum(
            len(getattr(p, "text", "") or getattr(p, "arguments", "")) for p in self.reply.parts
        )

    async def receive(self, endpoint: Endpoint, api: Api, response: aiohttp.ClientResponse) -> None:
        self.reply = Reply()
        self.content = await endpoint.read(response)
        self.body = await offload(len(self.content), json_object, self.content)
        if failure := error_in(self.body):
            raise endpoint.failed(failure)
        try:
            self.reply = CODECS[api].parse_reply(self.body)
        except UpstreamError as error:
            raise unreachable(error.message) from None


class Relay:
    """Passes a stream on. Its end is kept back until the request is checked and recorded."""

    streams = True

    def __init__(
        self,
        caller: Request,
        sink: Sink,
        headers: Callable[[], dict[str, str]],
        limits: tuple[int, int],
    ) -> None:
        self._caller, self._sink, self._headers = caller, sink, headers
        self._event_bytes, self._reply_bytes = limits
        options = caller.body.get("stream_options")
        wants_usage = isinstance(options, dict) and options.get("include_usage")
        self._hides_usage = caller.api == "chat" and not wants_usage
        self.begun = False
        self.first_content_at: float | None = None
        self._reset(same_protocol=False)

    def _reset(self, *, same_protocol: bool) -> None:
        self._passes_through = same_protocol
        self.writer = CODECS[self._caller.api].writer(self._caller.body, int(time.time()))
        self._held: list[bytes | Event] = []
        self._ready = 0
        """How many of the held items end in content, and so may go out."""
        self._started = Started("", "")
        self._calls: list[ToolCall] = []
        self._stop_reason: StopReason | None = None
        self._usage: Usage | None = None
        self._ended = False
        self.written = 0

    @property
    def reply(self) -> Reply:
        """What the ledger needs. The text itself is not kept."""
        return Reply(
            id=self._started.id,
            model=self._started.model,
            parts=tuple(self._calls),
            stop_reason=self._stop_reason,
            usage=self._usage,
        )

    async def receive(self, endpoint: Endpoint, api: Api, response: aiohttp.ClientResponse) -> None:
        if response.content_type == "application/json":
            self._reset(same_protocol=False)
            whole = Whole()
            await whole.receive(endpoint, api, response)
            self.hold(whole.reply)
            return
        self._reset(same_protocol=api == self._caller.api)
        splitter, read = FrameSplitter(self._event_bytes), CODECS[api].reader().read
        size = 0
        while not self._ended:
            waiting_since = time.monotonic()
            try:
                chunk = await response.content.readany()
                frames = splitter.feed(chunk) if chunk else splitter.close()
            except NETWORK_ERRORS as error:
                if self._stop_reason:
                    break
                raise endpoint.lost(error) from None
            except UpstreamError as error:
                raise unreachable(error.message) from None
            if (size := size + len(chunk)) > self._reply_bytes:
                raise unreachable(
                    f"the reply is larger than the limit of {self._reply_bytes} bytes"
                )
            try:
                for frame in frames:
                    self._take(read(frame), frame)
            except UpstreamFailed as error:
                # Content that came with the fault goes out only if there is no going back.
                if self.begun:
                    await self._flush(self._ready)
                raise endpoint.failed(error.failure) from None
            if self._ready:
                await self._flush(self._ready)
                rapid = time.monotonic() - waiting_since < RAPID_SECONDS
                if rapid and len(chunk) < GATHER_BYTES and not response.content.is_eof():
                    await _let_events_gather(response)
            if not chunk:
                break
        if not self._ended:
            if self._stop_reason is None:
                raise unreachable(f"the stream from {endpoint.address} ended before the answer did")
            if not self._passes_through:
                self._held.append(Ended())
            elif api == "chat":
                self._held.append(encode_frame(b"[DONE]"))
            elif api == "messages":
                self._held.append(encode_frame(b'{"type":"message_stop"}', "message_stop"))

    def hold(self, reply: Reply) -> None:
        """Queue a whole reply, to go out as a stream at `finish`."""
        self._take(replay(reply), None)

    def _take(self, events: Sequence[Event], frame: Frame | None) -> None:
        content = False
        for event in events:
            if isinstance(event, _WRITING):
                self.written += len(event.text)
                content = content or bool(event.text)
            elif isinstance(event, CallStarted):
                self._calls.append(ToolCall(event.id, event.name, ""))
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
            self._held += events
        elif not (self._hides_usage and _is_only_usage(events)):
            self._held.append(frame.raw)
        # Once begun, comments and pings go straight on, to keep the caller's connection alive.
        if (content or (self.begun and not self._stop_reason)) and not self._ended:
            self._ready = len(self._held)

    async def _flush(self, count: int) -> None:
        items, self._held, self._ready = self._held[:count], self._held[count:], 0
        write = self.writer.write
        data = b"".join([each if isinstance(each, bytes) else write(each) for each in items])
        if not self.begun:
            self.begun, self.first_content_at = True, time.monotonic()
            await self._sink.start(self._headers())
        if data:
            await self._sink.write(data)

    async def finish(self) -> None:
        await self._flush(len(self._held))


async def _let_events_gather(response: aiohttp.ClientResponse) -> None:
    """Leave them in the socket's buffer, so that they cost one read as well as one write."""
    transport = response.connection.transport if response.connection else None
    if transport is None or not transport.is_reading():
        return
    transport.pause_reading()
    try:
        await asyncio.sleep(GATHER_SECONDS)
    finally:
        if not transport.is_closing():
            transport.resume_reading()


def _is_only_usage(events: Sequence[Event]) -> bool:
    """We ask for a usage chunk that the caller did not, and its empty `choices` could break it."""
    return len(events) == 1 and isinstance(events[0], UsageReported)


Receiver = Whole | Relay
