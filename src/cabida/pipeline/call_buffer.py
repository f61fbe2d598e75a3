"""A stream whose calls are checked: prose flows on, and whatever may be a call is held."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from cabida.core.conversation import Opaque, Reasoning, Text
from cabida.core.events import (
    CallsAmbiguous,
    Ended,
    Event,
    Finished,
    PartDelta,
    PartEnded,
    PartEvent,
    PartStarted,
    Started,
    is_call_event,
    reply_events,
)
from cabida.core.reply import Reply
from cabida.fleet.candidate import Candidate
from cabida.fleet.exchange import Received
from cabida.pipeline.job import Answer, Checks, Job
from cabida.pipeline.relay import Outlet, Piece, Relay
from cabida.toolcalls.gate import TextGate
from cabida.wire.tools import BUILT_IN_CALLS

MAX_HELD_PIECES = 2000
"""Past this the frames are let go, and what they held is written anew, in one piece."""
MAX_DELAYED_CHARS = 16
MAX_DELAYING_PIECES = 24
"""How much prose may wait, and for how long, so that its frame can go on as it came."""


class CallBuffer(Relay):
    """Frames pass as they came for as long as they can. After that, it writes the text itself."""

    def __init__(
        self,
        job: Job,
        candidate: Candidate,
        checks: Checks,
        own_id: str,
        outlet: Outlet,
        gate: TextGate | None,
    ) -> None:
        super().__init__(job, candidate, checks, own_id, outlet)
        self._gate = gate
        self._held: deque[tuple[Piece, bool]] = deque()
        """Each with whether it has content."""
        self._early: set[int] = set()
        """The parts that started before any call. The caller gets them whatever the check finds."""
        self._texts: set[int] = set()
        self._calling = self._ending = self._rewrites = False
        self._free = self._free_thought = ""
        """What the gate has let through, and is not yet on its way."""
        self._said: list[str] = []
        self._thought_size = 0
        self._open: PartStarted | None = None
        """The text, or the thoughts found in it, that the caller is being sent."""
        self._open_pieces: list[str] = []
        self._own_indices = count(-1, -1)

    def received(self) -> Received:
        received = super().received()
        if self._begun_at is None and self._calling and self._ended and self._free:
            # Its text came in one frame with a call, so this model must finish the answer.
            return replace(received, begun_at=time.monotonic())
        return received

    def is_answer(self, reply: Reply) -> bool:
        return not self._rewrites and super().is_answer(reply)

    def encode_rest(self) -> bytes:
        return self._encode([*self._pending, *(piece for piece, _ in self._held)])

    def encode_with(self, answer: Answer) -> bytes:
        """Finish what came before the calls, and then write the rest of this answer."""
        first, reply, said = answer.first, answer.reply, "".join(self._said)
        streamed = [part for _, part in sorted(self._parts.items())]
        found = [p for p in first.reply.parts if type(p) is Reasoning and p not in streamed]
        text = said + self._free
        if (answer is first or not first.edits.fault) and first.reply.text.startswith(
            text.rstrip()
        ):
            text = max(said, first.reply.text, key=len)
        if answer is not first and not (answer.is_repair and reply.calls and text.strip()):
            text += "\n\n" * bool(text and reply.text) + reply.text
        events = self._keep_early(event for (_, held), _ in self._held for event in held)
        thought = "".join(part.text for part in found)[self._thought_size :]
        events += self._write_own(thought, text[len(said) :])
        events += self._end_own()
        sent = [*found, *(self._parts.get(index) for index in self._early)]
        parts = [p for p in reply.parts if type(p) is not Text and not any(p is s for s in sent)]
        if not self._codec.calls_need_reasoning:
            # A turn has the thoughts of one run of the model, and the caller has the first's.
            parts = [part for part in parts if not isinstance(part, Reasoning)]
        events += reply_events(replace(reply, parts=tuple(parts)), first_index=len(self._parts))
        return self._encode([*self._pending, (None, events)])

    def _holds_call(self, index: int) -> bool:
        return index in self._texts and self._gate is not None and self._gate.holds_call

    def _queue(self, piece: Piece, has_content: bool) -> None:
        self._read(piece[1])
        if self._calling or self._ending:
            self._rewrites |= len(self._held) > MAX_HELD_PIECES
            if not self._rewrites:
                self._held.append((piece, has_content))
            elif events := self._keep_early(piece[1]):
                self._held.append(((None, events), has_content))
            return
        self._held.append((piece, has_content))
        if not self._rewrites:
            self._rewrites = bool(self._gate and self._gate.edited) or self._release_frames()
        if self._rewrites:
            events = self._keep_early(event for (_, held), _ in self._held for event in held)
            self._held.clear()
            if PartStarted in map(type, events):
                events = self._end_own() + events
            if events := events + self._write_own(self._free_thought, self._free):
                super()._queue((None, events), PartDelta in map(type, events))

    def _read(self, events: Sequence[Event]) -> None:
        """Note where the calls begin, and put the text before them through the gate."""
        for event in events:
            if type(event) is PartDelta:
                if event.index in self._texts and not self._calling:
                    thought, text = self._gate.feed(event.text) if self._gate else ("", event.text)
                    self._free_thought += thought
                    self._free += text
            elif is_call_event(event) or _starts_built_in_call(event):
                self._calling = True
                self._rewrites |= type(event) is CallsAmbiguous
            elif type(event) is PartStarted and not self._calling:
                (self._texts if type(event.part) is Text else self._early).add(event.index)
            elif type(event) is Finished or type(event) is Ended:
                self._ending = True

    def _release_frames(self) -> bool:
        """Send on each frame whose text the gate has let through. True if the rest cannot wait."""
        while self._held:
            piece, has_content = self._held[0]
            own = [e for e in piece[1] if isinstance(e, PartEvent) and e.index in self._texts]
            text = "".join([event.text for event in own if type(event) is PartDelta])
            if len(text) > len(self._free) or (
                own and type(own[0]) is PartStarted and not self._free
            ):
                break
            self._held.popleft()
            self._free = self._free[len(text) :]
            for event in own:
                if type(event) is PartDelta:
                    self._said.append(event.text)
                    self._open_pieces.append(event.text)
                else:
                    self._open = event if type(event) is PartStarted else None
                    self._open_pieces = []
            super()._queue(piece, has_content)
        if not self._held:
            return False
        behind = any(type(e) is PartDelta and e.index in self._early for e in self._held[-1][0][1])
        delayed = len(self._free.strip())
        slow = delayed > MAX_DELAYED_CHARS or (delayed and len(self._held) > MAX_DELAYING_PIECES)
        return bool(slow) or behind or len(self._held) > MAX_HELD_PIECES

    def _keep_early(self, events: Iterable[Event]) -> list[Event]:
        """Keep the events that go out whatever the check finds, but for the text's."""
        return [
            event
            for event in events
            if type(event) is Started
            or (isinstance(event, PartEvent) and event.index in self._early)
        ]

    def _write_own(self, thought: str, text: str) -> list[Event]:
        events: list[Event] = []
        for kind, more in ((Reasoning, thought), (Text, text)):
            if not more:
                continue
            if self._open is None or type(self._open.part) is not kind:
                events += self._end_own()
                self._open = PartStarted(next(self._own_indices), kind(""))
                events.append(self._open)
            self._open_pieces.append(more)
            events.append(PartDelta(self._open.index, more))
        self._thought_size += len(thought)
        self._said += [text] if text else []
        self._free = self._free_thought = ""
        return events

    def _end_own(self) -> list[Event]:
        opened, text = self._open, "".join(self._open_pieces)
        self._open, self._open_pieces = None, []
        if opened is None:
            return []
        return [
            PartEnded(opened.index, replace(self._parts.get(opened.index, opened.part), text=text))
        ]


def _starts_built_in_call(event: Event) -> bool:
    part = event.part if type(event) is PartStarted else None
    return type(part) is Opaque and part.kind in BUILT_IN_CALLS
