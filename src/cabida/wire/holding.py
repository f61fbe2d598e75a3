"""What holding a stream's calls needs from a protocol. Events are given as their JSON."""

from collections.abc import Sequence
from typing import Protocol

import cabida.wire.chat.holding as chat
import cabida.wire.messages.holding as messages
import cabida.wire.responses.holding as responses
from cabida.core.conversation import Api, Json, ToolCall
from cabida.wire.jsonio import loads
from cabida.wire.sse import FrameSplitter


class Holder(Protocol):
    @property
    def CALL_MARKS(self) -> tuple[bytes, ...]:
        """An event with none of these need not be parsed, since it begins no call."""

    def begins_call(self, event: Json) -> bool: ...

    def calls_in(self, held: Sequence[Json], announced: Sequence[ToolCall]) -> list[ToolCall]:
        """Every call that the caller would find, given those that the stream's reader found."""

    def ending(
        self, sent: Sequence[Json], held: Sequence[Json], reply: Json, request: Json
    ) -> bytes:
        """The rest of a stream: what closes the parts that were sent, and then a whole reply.

        If the caller has had text already, it is not given the words beside the new calls too.
        """


HOLDERS: dict[Api, Holder] = {"chat": chat, "messages": messages, "responses": responses}


def events_in(stream: bytes) -> list[Json]:
    frames = FrameSplitter(len(stream) + 2).feed(stream + b"\n") if stream else ()
    given = (frame.data.strip() for frame in frames if frame.data)
    return [loads(data) for data in given if data.startswith(b"{")]
