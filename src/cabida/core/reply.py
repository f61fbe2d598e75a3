"""A model's answer in no protocol's terms."""

from __future__ import annotations

from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.core.conversation import Native, Opaque, Reasoning, Text, ToolCall

StopReason: TypeAlias = Literal["stop", "length", "tool_calls", "refusal", "other"]
OTHER_CHOICE = "choice"
"""The kind of the opaque part that stands for a reply's further choices, which are not read."""


class ModelRun(Struct, frozen=True):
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
    tool_usd: float = 0
    """For images and containers, which no reply's usage holds."""
    steps: tuple[ModelRun, ...] | None = None
    """What is billed in place of the totals, which leave some runs out."""
    context: Usage | None = None
    """The last run on the conversation itself, where the totals sum several."""
    stated_usd: float | None = None
    """The upstream's own figure."""


NO_CHARGES = Charges()


class Usage(Struct, frozen=True):
    """The tokens that an upstream reported for one call."""

    input_tokens: int | None = None
    """The whole prompt, cached tokens included, however the provider splits it."""
    output_tokens: int | None = None
    """Reasoning included."""
    cached_tokens: int = 0
    """Input that was read from the prompt cache."""
    cache_write_tokens: int = 0
    """Input that was written to it."""
    reasoning_tokens: int = 0
    """Output that was spent on reasoning."""
    charges: Charges = NO_CHARGES
    tells_of_cache: bool = True
    """Otherwise `cached_tokens` is 0 for want of a figure."""


ReplyPart: TypeAlias = Text | Reasoning | ToolCall | Opaque


class Reply(Struct, frozen=True, kw_only=True):
    id: str = ""
    model: str = ""
    parts: tuple[ReplyPart, ...] = ()
    stop_reason: StopReason | None = None
    usage: Usage | None = None
    native: Native | None = None

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def output_bytes(self) -> int:
        return sum([byte_length(written_text(part)) for part in self.parts])


def infer_stop_reason(usage: Usage | None, output_cap: int | None, *, called: bool) -> StopReason:
    """Say why a finished reply stopped, where its upstream does not."""
    if output_cap and usage and (usage.output_tokens or 0) >= output_cap:
        return "length"
    return "tool_calls" if called else "stop"


def written_text(part: ReplyPart) -> str:
    """What the model wrote in a part: its text, or a call's arguments."""
    if isinstance(part, ToolCall):
        return part.arguments
    return "" if isinstance(part, Opaque) else part.text


def byte_length(text: str) -> int:
    """Bytes follow tokens from one script to another better than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
