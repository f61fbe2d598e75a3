"""A stream whose calls are checked. Text flows on, and from its first call all waits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile

from aiohttp import ClientResponse
from msgspec.structs import replace

from cabida.core.conversation import Text, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.core.failure import unreachable
from cabida.core.reply import ArgumentsDelta, CallStarted, Event, Started, TextDelta
from cabida.pipeline.call import Result
from cabida.pipeline.relay import Passage, Relay
from cabida.pipeline.values import Arrival, Candidate, Received
from cabida.store import repaired
from cabida.wire import jsonio
from cabida.wire.chat.holding import is_ambiguous, parted
from cabida.wire.holding import HOLDERS, events_in
from cabida.wire.sse import Frame


class HoldingRelay(Relay):
    def __init__(self, arrival: Arrival, plain: Relay) -> None:
        """It takes over from the relay that has kept the caller waiting until now."""
        plain.close()
        super().__init__(arrival, plain.request, plain._sink)
        self.opened, self._arrival = plain.opened, arrival
        self._sent: list[bytes] = []

    def expect(self, candidate: Candidate, headers: Callable[[], dict[str, str]]) -> None:
        super().expect(candidate, headers)
        self.passage = _HeldPassage(self, self.passage._opening)

    async def write(self, data: bytes) -> None:
        self._sent.append(data)
        await super().write(data)

    async def finish(self, headers: dict[str, str], whole: Result | None) -> None:
        """Release what was held or, given a whole reply, that reply's calls in its place."""
        if whole is None:
            await super().finish(headers, None)
            return
        passage, request, reply = self.passage, self.request, whole.body
        sent = held = b""
        if passage._begun:
            sent, write = b"".join(self._sent), passage.writer.write
            held = b"".join(x if isinstance(x, bytes) else write(x) for x in passage.held)
            if request.api == "responses" and passage._passes_through:
                state, owner = self._arrival.fleet.services.state, self._arrival.call.owner
                await repaired.keep(state, owner, passage._started.id, reply["id"])
        self._headers = lambda: headers
        ending = HOLDERS[request.api].ending
        await self.write(ending(events_in(sent), events_in(held), reply, request.body))


class _HeldPassage(Passage):
    def __init__(self, relay: Relay, opening: Started) -> None:
        super().__init__(relay, opening)
        self._holder, self._holding = HOLDERS[relay.request.api], False
        self._text: list[str] = []
        self._arguments: dict[int, list[str]] = {}
        self._whole_calls: list[ToolCall] = []
        self._ambiguous = False

    async def receive(self, candidate: Candidate, response: ClientResponse) -> None:
        await super().receive(candidate, response)
        calls = [
            replace(call, arguments="".join(self._arguments.get(index, ())))
            for index, call in enumerate(self._calls)
        ]
        if self._holding and self._passes_through:
            held = events_in(b"".join(x for x in self.held if isinstance(x, bytes)))
            self._ambiguous = self._relay.request.api == "chat" and is_ambiguous(held, calls)
            try:
                calls = self._holder.calls_in(held, calls)
            except InvalidRequest as error:
                raise unreachable(f"a tool call in the stream is malformed: {error}") from None
        self._whole_calls = calls

    def received(self) -> Received:
        received = super().received()
        parts = (Text("".join(self._text)), *self._whole_calls)
        reply = replace(received.reply, parts=parts)
        return replace(received, reply=reply, ambiguous=self._ambiguous)

    def take(self, events: Sequence[Event], frame: Frame | None) -> None:
        if not self._holding and self._begins_call(events, frame):
            # A Chat chunk may have both text, which goes on, and the start of a call.
            words = list(takewhile(lambda event: isinstance(event, Started | TextDelta), events))
            if any(isinstance(event, TextDelta) for event in words):
                first, frame = parted(frame) if frame and self._passes_through else (frame, frame)
                self._take(words, first)
                events = events[len(words) :]
            self._holding = True
        self._take(events, frame)

    def _begins_call(self, events: Sequence[Event], frame: Frame | None) -> bool:
        if any(isinstance(event, CallStarted) for event in events):
            return True
        # A reader announces a call only once it has a name and arguments, which is too late.
        data = frame.data if frame and self._passes_through else None
        if not (data and any(mark in data for mark in self._holder.CALL_MARKS)):
            return False
        return self._holder.begins_call(jsonio.loads(data))

    def _take(self, events: Sequence[Event], frame: Frame | None) -> None:
        ready = self._ready
        super().take(events, frame)
        for event in events:
            if isinstance(event, TextDelta):
                self._text.append(event.text)
            elif isinstance(event, ArgumentsDelta):
                self._arguments.setdefault(event.index, []).append(event.text)
        if self._holding:
            self._ready = ready
