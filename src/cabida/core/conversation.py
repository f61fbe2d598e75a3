"""A request in no protocol's terms: what is counted, and what crosses between protocols.

These are msgspec structs because a long history builds hundreds of them on every request.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from cabida.core.change import Change

Json: TypeAlias = dict[str, Any]
Api: TypeAlias = Literal["chat", "messages", "responses"]
Role: TypeAlias = Literal["system", "developer", "user", "assistant", "tool"]


class Native(Struct, frozen=True):
    """A piece of a reply as its protocol wrote it, with all that the neutral form has no name for.

    A writer of the same protocol starts from it, and any other ignores it.
    """

    api: Api
    json: Json


class Text(Struct, frozen=True, tag=True, omit_defaults=True):
    text: str
    native: Native | None = None


class Image(Struct, frozen=True, tag=True):
    url: str
    """A `data:` URL, an address that we never fetch, or empty for a provider's file id."""
    detail: str | None = None


class Attachment(Struct, frozen=True, tag=True):
    kind: Literal["file", "audio"]
    url: str
    """As for an image."""
    filename: str | None = None


class Reasoning(Struct, frozen=True, tag=True, omit_defaults=True):
    text: str
    signature: str | None = None
    """Signed or encrypted state that only its own provider can read."""
    native: Native | None = None


class ToolCall(Struct, frozen=True, tag=True, omit_defaults=True):
    id: str
    name: str
    arguments: str
    """JSON text."""
    signature: str | None = None
    """What Gemini wants back with it."""
    native: Native | None = None


LOADING_TOOLS = ("tool_search_output", "additional_tools")
"""The kinds of opaque part that hold definitions of tools."""


class Opaque(Struct, frozen=True, tag=True, omit_defaults=True):
    """A block that only its own protocol understands."""

    kind: str
    json: str
    loads_tool: str | None = None
    """The deferred tool that this block makes available."""
    native: Native | None = None


class ToolResult(Struct, frozen=True, tag=True):
    call_id: str
    parts: tuple[Text | Image | Attachment | Opaque, ...]
    is_error: bool = False


Part: TypeAlias = Text | Image | Attachment | Reasoning | ToolCall | ToolResult | Opaque


class Message(Struct, frozen=True):
    """One turn. A `tool` message holds exactly one result, and results appear nowhere else."""

    role: Role
    parts: tuple[Part, ...]
    name: str | None = None
    sources: tuple[int, ...] = ()
    """Its entries in the body's list; none for a top-level system prompt."""

    @property
    def content(self) -> tuple[Part, ...]:
        """Its parts or, for a tool message, those of its result."""
        first = self.parts[0] if self.parts else None
        return first.parts if type(first) is ToolResult else self.parts


class Tool(Struct, frozen=True):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    native: Json | None = None
    """The whole definition, where this is not a plain function (a server-side tool, say)."""
    form: Literal["plain", "namespace", "custom", "deferred"] = "plain"
    """What it was, where another protocol can have it only as a plain function."""


class ToolChoice(Struct, frozen=True):
    mode: Literal["auto", "none", "required", "named"] = "auto"
    name: str | None = None
    parallel: bool | None = None


class OutputFormat(Struct, frozen=True):
    """JSON output: any object where `schema` is None."""

    schema: Json | None = None
    name: str | None = None
    description: str | None = None
    strict: bool | None = None


class Conversation(Struct, frozen=True, kw_only=True):
    model: str | None = None
    messages: tuple[Message, ...]
    list_key: str = "messages"
    """The field of the body that lists them."""
    system_key: str = "system"
    """The field of a system prompt that stands outside that list."""
    cap_key: str = "max_tokens"
    """The field in which the caller states its output cap."""
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    output_format: OutputFormat | None = None
    output_cap: int | None = None
    choices: int = 1
    stream: bool = False
    temperature: float | None = None
    top_p: float | None = None
    stop: tuple[str, ...] = ()
    reasoning_effort: str | None = None
    reasoning_budget: int | None = None
    previous_response_id: str | None = None
    held_history: bool = False
    """The provider holds part of the prompt: a previous response, a conversation, a stored item."""
    pins: tuple[str, ...] = ()
    """What cannot be carried to another protocol, each as a phrase: "a file id"."""
    signed: bool = False
    """It has reasoning that only its own provider can read, and that another does without."""

    @property
    def is_plain(self) -> bool:
        """Any protocol can carry it as it is."""
        return not (self.pins or self.signed) and all(tool.form == "plain" for tool in self.tools)


class Alias(Struct, frozen=True):
    """What the caller calls a tool that its provider knows by other names."""

    name: str
    arguments: dict[str, str] = {}
    """Those that differ, by the provider's name for each."""


class Request(Struct, frozen=True):
    """A body in one protocol, with its neutral reading. The body is never changed in place."""

    api: Api
    body: Json
    conversation: Conversation
    inputs: tuple[str | int, ...] = ()
    """For embeddings, which have no messages: each text, or how many token ids were given."""
    original: Request | None = None
    """The caller's own request, if this one was made from it."""
    origins: tuple[int, ...] = ()
    """Each message's index in `original`. Empty where the messages stand as they did."""
    changes: tuple[Change, ...] = ()
    """All that was done to `original`."""
    aliases: dict[str, Alias] = {}
    """The tools that were renamed, by their names in the body."""


def joined_text(parts: Iterable[Part]) -> str:
    return "\n\n".join(part.text for part in parts if isinstance(part, Text) and part.text)


def leading_system(conversation: Conversation) -> int:
    """Count the system and developer messages that open a conversation."""
    for index, message in enumerate(conversation.messages):
        if message.role not in ("system", "developer"):
            return index
    return len(conversation.messages)


def has_media(conversation: Conversation, kinds: tuple[type, ...] = (Image, Attachment)) -> bool:
    return any(
        isinstance(part, kinds) for message in conversation.messages for part in message.content
    )
