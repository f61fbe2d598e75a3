"""A model's answer in no protocol's terms, whole or as stream events."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.core.conversation import Opaque, Reasoning, Text, ToolCall
from cabida.core.failure import Failure

StopReason: TypeAlias = Literal["stop", "length", "tool_calls", "refusal", "other"]


class Step(Struct, frozen=True):
    """One run of a model, of the several that a provider may make for one request."""

    model: str | None
    usage: Usage


class Charges(Struct, frozen=True, kw_only=True):
    """What else changes the price. Its tokens are part of those of its `Usage`."""

    terms: tuple[tuple[str, str], ...] = ()
    """How it was served, where not in the standard way: `("speed", "fast")`."""
    hour_write_tokens: int = 0
    audio_input_tokens: int = 0
    audio_output_tokens: int = 0
    web_searches: int = 0
    file_searches: int = 0
    steps: tuple[Step, ...] | None = None
    """What is billed in place of the totals, which leave some runs out."""
    context: Usage | None = None
    """The last run on the conversation itself, where the totals sum several."""
    stated_usd: float | None = None
    """The upstream's own figure."""


NO_CHARGES = Charges()


class Usage(Struct, frozen=True):
    input_tokens: int | None = None
    """The whole prompt, cached tokens included, however the provider splits it."""
    output_tokens: int | None = None
    """Reasoning included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    charges: Charges = NO_CHARGES
    tells_of_cache: bool = True
    """Otherwise `cached_tokens` is 0 for want of a figure."""


class Reply(Struct, frozen=True, kw_only=True):
    id: str = ""
    model: str = ""
    parts: tuple[Text | Reasoning | ToolCall | Opaque, ...] = ()
    stop_reason: StopReason | None = None
    usage: Usage | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def written(self) -> int:
        """Its `weight`, reasoning and arguments included."""
        parts = self.parts
        return sum([weight(getattr(p, "text", "") or getattr(p, "arguments", "")) for p in parts])


def weight(text: str) -> int:
    """Bytes follow tokens from one script to another better than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


class Started(Struct, frozen=True):
    id: str
    model: str
    input_tokens: int | None = None
    """Our count, for a protocol that states the prompt's size before the upstream has."""


class TextDelta(Struct, frozen=True):
    text: str


class ReasoningDelta(Struct, frozen=True):
    text: str


class CallStarted(Struct, frozen=True):
    index: int
    """Counts tool calls only, from 0."""
    id: str
    name: str
    signature: str | None = None


class ArgumentsDelta(Struct, frozen=True):
    index: int
    text: str


class OpaqueDelta(Struct, frozen=True):
    """Content that only its own protocol understands."""

    kind: str


class UsageReported(Struct, frozen=True):
    usage: Usage
    """Everything reported so far."""


class Finished(Struct, frozen=True):
    reason: StopReason


class Ended(Struct, frozen=True):
    """The protocol's last event: `[DONE]`, `message_stop`, `response.completed`."""


class Failed(Struct, frozen=True):
    failure: Failure


Content: TypeAlias = TextDelta | ReasoningDelta | CallStarted | ArgumentsDelta | OpaqueDelta
Event: TypeAlias = Started | Content | UsageReported | Finished | Ended | Failed
