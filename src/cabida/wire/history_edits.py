"""Leave out or shorten messages in the caller's own JSON. Whatever is not named stays as it is."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Api, Json, Message, Request, ToolResult
from cabida.core.origins import path_of
from cabida.wire.body_edits import THINKING, prefaced
from cabida.wire.codecs import parse_request
from cabida.wire.jsonio import loads
from cabida.wire.parsers import CACHE_MARKS
from cabida.wire.responses.request import CALLS, RESULTS
from cabida.wire.responses.tools import custom_input

_TEXT = ("text", "input_text", "output_text", "refusal", "search_result")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")

Entries: TypeAlias = dict[float, Json]
"""By position in the body. A half is for an entry that goes between two others."""


class Rewrite(Struct, frozen=True, kw_only=True):
    text: str | None = None
    """In place of its text, or of a result's."""
    media: int = 0
    """How many of its images and files stay beside the new text, counted from the last."""
    arguments: tuple[str | None, ...] = ()
    """In place of each call's, in order."""
    reasoning: bool = True
    """False leaves it out."""
    preface: str = ""
    """Said before it, of messages that are gone."""
    marker: Json = {}
    """The cache marker that those messages had."""


def entries_of(request: Request) -> list[Json]:
    given = request.body.get("input" if request.api == "responses" else "messages")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


def rewritten(request: Request, kept: Iterable[tuple[Message, Rewrite | None]]) -> Request:
    """The request with only these messages. One with no entry, a top-level system prompt, stays."""
    entries, edit = entries_of(request), _EDITS[request.api]
    out: Entries = {}
    for message, change in kept:
        for source in message.sources:
            out.setdefault(source, entries[source])
        if change and message.sources:
            edit(out, message, change)
        if change and change.preface:
            at = message.sources[0]
            if message.role == "assistant" and request.api != "responses":
                said = prefaced(out[at].get("content"), change.preface, change.marker)
                out[at] = out[at] | {"content": said}
            else:
                marker = change.marker if request.api != "responses" else {}
                said = prefaced(None, change.preface, marker)
                out[at - 0.5] = {"role": message.role, "content": said}
    key = "input" if request.api == "responses" else "messages"
    positions = sorted(out)
    left = parse_request(request.api, request.body | {key: [out[each] for each in positions]})
    named = {
        source: path_of(request, index)
        for index, message in enumerate(request.conversation.messages)
        for source in message.sources
    }
    paths = (
        named.get(math.ceil(positions[each.sources[0]]), each.role) if each.sources else each.role
        for each in left.conversation.messages
    )
    return replace(left, paths=tuple(paths), origin=request)


def marker_in(value: Any) -> Json:
    """The first cache marker in some entries or blocks, ready to be put on another block."""
    for each in value if type(value) is list else ():
        if type(each) is dict:
            own = {key: each[key] for key in CACHE_MARKS if each.get(key)}
            if marker := own or marker_in(each.get("content")):
                return marker
    return {}


def _with_text(content: Any, change: Rewrite, kind: str = "text") -> Any:
    """Blocks that are neither text nor media stay, and so does a marker on any that goes."""
    if change.text is None or not isinstance(content, list):
        return content if change.text is None else change.text
    media = [block for block in content if _is_media(block)]
    staying = [id(block) for block in media[max(0, len(media) - change.media) :]]
    going = [b for b in content if b.get("type") in _TEXT + _MEDIA and id(b) not in staying]
    gone, block = set(map(id, going)), {"type": kind, "text": change.text, **marker_in(going)}
    at = next((index for index, each in enumerate(content) if id(each) in gone), len(content))
    return [*content[:at], block, *(each for each in content[at:] if id(each) not in gone)]


def _is_media(block: Json) -> bool:
    source = block.get("source")
    return block.get("type") in _MEDIA and not (
        type(source) is dict and source.get("type") == "text"
    )


def _chat(out: Entries, message: Message, change: Rewrite) -> None:
    entry = out[message.sources[0]] = dict(out[message.sources[0]])
    if change.text is not None:
        entry["content"] = _with_text(entry.get("content"), change)
    if not change.reasoning:
        entry.pop("reasoning_details", None)
        # DeepSeek wants the field on every turn that made a call.
        entry |= {key: " " for key in ("reasoning_content", "reasoning") if entry.get(key)}
        if isinstance(blocks := entry.get("content"), list):
            entry["content"] = [each for each in blocks if each.get("type") not in THINKING] or ""
    arguments = iter(change.arguments)

    def shortened(function: Json) -> Json:
        return function | {"arguments": text} if (text := next(arguments, None)) else function

    if entry.get("tool_calls"):
        entry["tool_calls"] = [
            call | {"function": shortened(call["function"])} if call.get("function") else call
            for call in entry["tool_calls"]
        ]
    if entry.get("function_call"):
        entry["function_call"] = shortened(entry["function_call"])


def _messages(out: Entries, message: Message, change: Rewrite) -> None:
    entry, first = out[message.sources[0]], message.parts[0] if message.parts else None
    content, arguments = entry["content"], iter(change.arguments)
    if isinstance(first, ToolResult):
        content = [
            block | {"content": _with_text(block.get("content"), change)}
            if block.get("tool_use_id") == first.call_id
            else block
            for block in content
        ]
    elif isinstance(content := _with_text(content, change), list):
        content = [
            block | {"input": loads(text)}
            if block["type"] == "tool_use" and (text := next(arguments, None))
            else block
            for block in content
            if change.reasoning or block["type"] not in THINKING
        ] or "[Left out.]"
    out[message.sources[0]] = entry | {"content": content}


def _responses(out: Entries, message: Message, change: Rewrite) -> None:
    arguments, spoken = iter(change.arguments), False
    for source in message.sources:
        item = out[source] = dict(out[source])
        kind = item.get("type") or ("message" if "role" in item else None)
        if not change.reasoning and (kind == "message" or kind in CALLS):
            # An item with an id is refused without the reasoning that came with it.
            item.pop("id", None)
        if kind in RESULTS:
            item["output"] = _with_text(item.get("output"), change, "input_text")
        elif kind in CALLS and (text := next(arguments, None)):
            item |= {"arguments": text} if kind == CALLS[0] else {"input": custom_input(text)}
        elif kind == "reasoning" and not change.reasoning:
            del out[source]
        elif kind == "message" and change.text is not None:
            block = "output_text" if message.role == "assistant" else "input_text"
            item["content"] = _with_text(item.get("content"), change, block)
            if spoken:
                del out[source]
            spoken = True


_EDITS: Mapping[Api, Callable[[Entries, Message, Rewrite], None]] = {
    "chat": _chat,
    "messages": _messages,
    "responses": _responses,
}
