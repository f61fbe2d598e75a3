"""Make a request smaller in the ways that its caller could, to see whether it would then fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from glob import escape
from typing import Any

from msgspec import Struct

from cabida import jsonio
from cabida.core.conversation import Message, Reasoning, Request, Text, ToolCall, joined_text
from cabida.core.errors import CabidaError
from cabida.core.rewrite import Rewrite
from cabida.wire.codecs import CODECS, list_entries
from cabida.wire.derivation import derive
from cabida.wire.history_edits import shorten_history
from cabida.wire.route_settings import set_portable
from cabida.wire.tools import filter_tools

MIN_SHORTENED = 16
_SYSTEM_FIELDS = ("system", "instructions")


class Reduction(Struct, frozen=True, kw_only=True):
    """Messages go by their index in the request's conversation."""

    shares: Mapping[int, float] = {}
    """How much of each of these messages stays."""
    removed: range = range(0)
    tools: tuple[str, ...] = ()
    media: tuple[int, ...] = ()
    output_cap: int | None = None


def reduce(request: Request, reduction: Reduction, shorten: Callable[[str, float], str]) -> Request:
    """`shorten` chooses a share of a text."""
    messages = request.conversation.messages
    if reduction.shares:
        request = _shorten_messages(request, reduction.shares, shorten)
    if reduction.removed or reduction.media:
        kept: dict[int, Rewrite | None] = dict.fromkeys(
            index for index in range(len(messages)) if index not in reduction.removed
        )
        for index in reduction.media:
            kept[index] = Rewrite(text=joined_text(messages[index].content) or "-")
        request = shorten_history(request, kept, ())
    if reduction.tools:
        request = filter_tools(request, None, [escape(name) for name in reduction.tools])
    if reduction.output_cap:
        request = set_portable(request, {}, {"max_tokens": reduction.output_cap})
    return request


def list_texts(message: Message) -> Iterator[str]:
    """The texts of a message that its caller is free to shorten."""
    for part in message.content:
        if isinstance(part, Text) or (isinstance(part, Reasoning) and not part.signature):
            yield part.text
        elif isinstance(part, ToolCall):
            yield part.arguments


def _shorten_messages(
    request: Request, shares: Mapping[int, float], shorten: Callable[[str, float], str]
) -> Request:
    body, entries = dict(request.body), list(list_entries(request))
    for index, share in shares.items():
        message = request.conversation.messages[index]
        edit = _Shortener(message, share, shorten).edit
        for source in message.sources:
            entries[source] = edit(entries[source])
        if not message.sources:
            body |= {field: edit(body[field]) for field in _SYSTEM_FIELDS if field in body}
    return derive(request, body | {CODECS[request.api].list_key: entries}, ())


class _Shortener:
    """Finds a message's texts by their value, wherever its protocol keeps them."""

    def __init__(
        self, message: Message, share: float, shorten: Callable[[str, float], str]
    ) -> None:
        self._share = share
        self._shorten = shorten
        self._texts = Counter(list_texts(message))
        self._arguments = {part.arguments for part in message.parts if isinstance(part, ToolCall)}

    def edit(self, value: Any, every: bool = False) -> Any:
        if isinstance(value, list):
            return [self.edit(item, every) for item in value]
        if isinstance(value, dict):
            is_call = value.get("type") == "tool_use"
            return {
                key: self.edit(item, every or (is_call and key == "input"))
                for key, item in value.items()
            }
        if not isinstance(value, str) or len(value) < MIN_SHORTENED:
            return value
        if not every:
            if self._texts[value] <= 0:
                return value
            self._texts[value] -= 1
            if value in self._arguments:
                with suppress(ValueError, CabidaError):
                    return jsonio.dumps(self.edit(jsonio.loads(value), True)).decode()
        return self._shorten(value, self._share)
