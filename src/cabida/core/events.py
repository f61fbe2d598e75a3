"""A streamed answer in no protocol's terms.

Each part has a start, any number of deltas and an end, under an index that counts from 0. Parts
may overlap. The end carries the finished part, so nothing is lost between a reader and a writer.
"""

from typing import TypeAlias

from msgspec import Struct

from cabida.core.conversation import Native, ToolCall
from cabida.core.failure import Failure
from cabida.core.reply import Reply, ReplyPart, StopReason, Usage, written_text


class Started(Struct, frozen=True):
    id: str
    model: str
    input_tokens: int | None = None
    """Our count, for a protocol that states the prompt's size before the upstream has."""
    native: Native | None = None


class PartStarted(Struct, frozen=True):
    index: int
    part: ReplyPart
    """Its kind and, for a call, its id and name. Its text comes in deltas."""


class PartDelta(Struct, frozen=True):
    index: int
    text: str
    """Text, reasoning or arguments. Empty for what goes into the part's `native`."""


class PartEnded(Struct, frozen=True):
    index: int
    part: ReplyPart


class CallPending(Struct, frozen=True):
    """A piece of a call has come, though not enough for a start or a delta."""

    size: int = 0
    """In bytes, where no delta will give it unless the call ends."""


class CallsAmbiguous(Struct, frozen=True):
    """A client could read other calls from the upstream's frames than these events give."""


class PromptProgress(Struct, frozen=True):
    """An engine's report of how much of the prompt it has read, in tokens."""

    total: int
    cached: int
    processed: int
    """Those that were cached are among them."""
    milliseconds: float


class UsageReported(Struct, frozen=True):
    usage: Usage
    """Everything reported so far."""


class Finished(Struct, frozen=True):
    reason: StopReason
    native: Native | None = None
    """The reply's body, where it was fetched whole."""


class Ended(Struct, frozen=True):
    """The protocol's last event: `[DONE]`, `message_stop`, `response.completed`."""


class Failed(Struct, frozen=True):
    failure: Failure


PartEvent: TypeAlias = PartStarted | PartDelta | PartEnded
Event: TypeAlias = (
    Started
    | PromptProgress
    | PartEvent
    | CallPending
    | CallsAmbiguous
    | UsageReported
    | Finished
    | Ended
    | Failed
)


def is_call_event(event: Event) -> bool:
    if isinstance(event, PartStarted):
        return isinstance(event.part, ToolCall)
    return isinstance(event, CallPending | CallsAmbiguous)


def reply_events(reply: Reply, first_index: int = 0) -> list[Event]:
    """Turn a whole reply into a stream."""
    events: list[Event] = [Started(reply.id, reply.model, native=reply.native)]
    for index, part in enumerate(reply.parts, first_index):
        text = written_text(part) or ("{}" if isinstance(part, ToolCall) else "")
        events += (PartStarted(index, part), PartDelta(index, text), PartEnded(index, part))
    if reply.usage is not None:
        events.append(UsageReported(reply.usage))
    if reply.stop_reason is not None:
        events.append(Finished(reply.stop_reason, reply.native))
    return [*events, Ended()]
