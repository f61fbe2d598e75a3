"""Every job that differs by protocol. Edits return a new body and keep unknown fields."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

from cabida.core.conversation import Api, Conversation, Json, Message, OutputFormat, Request, Tool
from cabida.core.errors import CabidaError
from cabida.core.events import Event, Started
from cabida.core.offer import Offer
from cabida.core.reply import Reply
from cabida.core.rewrite import Rewrite
from cabida.jsonio import loads
from cabida.wire.body_edits import Edit, Positions
from cabida.wire.sse import Frame

Entries: TypeAlias = dict[float, Json]
"""A history's entries by position. A fraction is for one that goes between two others."""


class StreamReader(Protocol):
    def read(self, frame: Frame) -> Sequence[Event]:
        """Say what one upstream frame means. A malformed frame is a `Failed` event."""

    def close(self) -> Sequence[Event]:
        """End the parts that are still open, when the upstream has no more to say."""


class StreamWriter(Protocol):
    wants_progress: bool
    """The caller itself asked for its engine's reports."""

    def forward(self, frame: Frame, events: Sequence[Event]) -> bytes:
        """Pass on a frame of the same protocol, and note its events so that `write` can follow."""

    def write(self, event: Event) -> bytes:
        """Encode one event. `Ended` closes the stream in due form; `Failed` is never given."""

    def keep_alive(self, opening: Started | None, for_agent: bool) -> bytes:
        """Give an event that says nothing, for the clients that do not count comments.

        A stream that has not begun is opened as `opening`, and keeps that id. With none, only an
        agent gets the event, since an SDK's accumulator may refuse one before the stream's first.
        """

    def fail(self, error: CabidaError) -> bytes:
        """End the stream with an in-band error, whether or not this writer began it."""


@dataclass(frozen=True, kw_only=True)
class Codec:
    api: Api
    path: str
    """Below the base URL, such as `/chat/completions`."""
    list_key: str = "messages"
    text_block: str = "text"
    count_path: str | None = None
    count_fields: Json = field(default_factory=dict)
    """Where its clients ask for a count, and what the reply has beside `input_tokens`."""
    beta_header: str = "openai-beta"
    default_headers: Mapping[str, str] = field(default_factory=dict)
    """Sent upstream unless the caller has its own."""
    has_embeddings: bool = True
    """Its servers may have an embeddings route too."""

    # Requests
    parse: Callable[[Json], Conversation]
    """Read a request, or raise `InvalidRequest` naming the field."""
    encode: Callable[[Conversation], tuple[Json, Positions]]
    """Write a request, and say which messages went into each entry. May raise `Untranslatable`."""
    encode_tool: Callable[[Tool], Json]
    translated_fields: Mapping[str, tuple[str, ...]]
    """The fields that `parse` reads, each with those of its own that it reads, if only some."""
    offered_tools: Callable[[Request], Offer]
    needs_output_cap: bool = False
    ids_carry_signatures: bool = True
    """Otherwise a call's signature has a field of its own, which many clients do not return."""
    is_stored: Callable[[Json], bool] = lambda body: False
    """Will the provider keep the answer, for a later request to continue by its id?"""
    end_user: Callable[[Json], object] = lambda body: (
        body.get("user") or body.get("safety_identifier")
    )
    """Whom the caller says that it is asking for."""

    # Edits to a request
    retarget: Callable[[Json, str, int | None, str | None, bool], Json]
    """Set the model, the output cap unless it is None, the cap's Chat field, and streaming."""
    fit_reasoning: Callable[[Json, int], Edit | None] = lambda body, output_cap: None
    """Bring a thinking budget within a lower output cap."""
    instruct: Callable[[Json, str, OutputFormat | None], tuple[Json, Positions | None]]
    """Add to the system prompt, and ask for structured output if a format is given."""
    move_system_first: Callable[[Json], Edit | None] = lambda body: None
    continue_from: Callable[[Json, str], Json] = lambda body, response_id: body
    assistant_entry: Callable[[str], Json] = lambda text: {"role": "assistant", "content": text}
    result_entries: Callable[[Json, Sequence[tuple[str, str]]], list[Json]]
    """A reply's body as history, followed by a result for each call's id."""
    rewrite_message: Callable[[Entries, Message, Rewrite], None]
    no_tool_choice: Json | str = "none"
    calls_need_tools: bool = False
    """Some of its providers refuse a history with calls in a request that has no tools."""

    # Replies
    id_prefix: str
    load_reply: Callable[[bytes], object] = loads
    parse_reply: Callable[[Json], Reply]
    """Read a whole reply, or raise `UpstreamError` if it is not one."""
    encode_reply: Callable[[Reply, int, Json], Json]
    """Write a whole reply, made at a time. The request says what its tools are really called."""
    error_body: Callable[[CabidaError], Json]
    repeats_tools: bool = False
    """A reply lists the tools of its request."""
    calls_need_reasoning: bool = False
    """A call is refused later without the reasoning that came with it."""
    may_omit_stop_reason: bool = False
    """A whole reply has finished even if it does not say why, since it cannot be pending."""

    # Streams
    reader: Callable[[bool, int | None], StreamReader]
    """Takes whether a call's signature may come after its arguments, and the output cap."""
    writer: Callable[[Json, int], StreamWriter]
    """Takes the caller's request and the time."""
    keep_alive: bytes = b": keep-alive\n\n"
    """What a client ignores at any point, even before the first event."""
    renames_streams: bool = False
    """Its writer can forward an upstream's frames into a stream that it has opened itself."""
    assemble: Callable[[Sequence[Frame]], Json] | None = None
    """Make a whole reply of a stream."""
    last_frame: bytes = b""
    """What closes a stream whose upstream finished its answer and then fell silent."""
    overflow_is_event: bool = False
    """Its agents take a 400 for a malformed request, and compact only on an error event."""
