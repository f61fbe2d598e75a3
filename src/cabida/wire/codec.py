"""What the pipeline needs from a protocol. Edits return a new body and keep unknown fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from cabida.core.conversation import Api, Conversation, Json, OutputFormat
from cabida.core.errors import CabidaError
from cabida.core.reply import Event, Reply
from cabida.wire.sse import Frame


class StreamReader(Protocol):
    def read(self, frame: Frame) -> Sequence[Event]:
        """Say what one upstream frame means. A malformed frame is a `Failed` event."""


class StreamWriter(Protocol):
    def write(self, event: Event) -> bytes:
        """Encode one event. `Ended` closes the stream in due form; `Failed` is never given."""

    def fail(self, error: CabidaError) -> bytes:
        """End the stream with an in-band error, whether or not this writer began it."""

    def keep_alive(self) -> bytes:
        """Bytes that a client ignores, valid at any point, even before the first event."""


class Codec(Protocol):
    api: Api
    path: str
    """Below the base URL, such as `/chat/completions`."""
    id_prefix: str
    """What its replies' ids begin with."""
    last_frame: bytes
    """What closes a stream whose upstream finished its answer and then fell silent."""

    def parse(self, body: Json) -> Conversation:
        """Read a request, or raise `InvalidRequest` naming the field."""

    def encode(self, conversation: Conversation) -> Json:
        """Write a request, or raise `Untranslatable`. The caller has checked `pins`."""

    def retarget(
        self, body: Json, *, model: str, output_cap: int | None, cap_field: str, stream: bool
    ) -> Json:
        """Set the model, streaming (asking for usage) and, unless it is None, the output cap.

        `cap_field` is the Chat field that this upstream reads; the other protocols have one.
        """

    def instruct(self, body: Json, text: str, output_format: OutputFormat | None) -> Json:
        """Add to the system prompt, and ask for structured output if a format is given."""

    def follow_up(self, body: Json, answer: str, text: str) -> Json:
        """Append an assistant turn (unless `answer` is blank) and a user turn."""

    def parse_reply(self, body: Json) -> Reply:
        """Read a whole reply, or raise `UpstreamError` if it is not one."""

    def encode_reply(self, reply: Reply, created: int, request_body: Json | None = None) -> Json:
        """Write a whole reply. The request says what its tools are really called."""

    def replace_text(self, reply_body: Json, text: str) -> Json:
        """Put checked output in place of a reply's text."""

    def reader(self, holds_calls: bool = False) -> StreamReader:
        """`holds_calls` matters where a call's signature may come after its arguments."""

    def writer(self, request_body: Json, created: int) -> StreamWriter: ...

    def error_body(self, error: CabidaError) -> Json: ...
