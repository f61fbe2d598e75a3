"""What an edit to a request's body is, and the edits that the three protocols share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.core.rewrite import Rewrite

THINKING = ("thinking", "redacted_thinking")
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_TEXT = ("text", "input_text", "output_text", "refusal", "search_result")
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")

Positions: TypeAlias = Sequence[Sequence[int]]
"""For each entry of a new history, what it was made from. None of them, for one that was added."""


class Edit(Struct, frozen=True):
    """A changed copy of a body, and what the caller is told of that."""

    body: Json
    change: Change
    positions: Positions | None = None
    """Needed only where entries of the history were added, removed or joined."""


def without(node: Json, keys: Iterable[str]) -> Json:
    unwanted = set(keys)
    return {key: value for key, value in node.items() if key not in unwanted}


def map_entries(
    body: Json, edit_entry: Callable[[Json], Json | None], change: Change
) -> Edit | None:
    """Edit every message or input item. Returning None for one takes it out."""
    key = "messages" if "messages" in body else "input"
    if not isinstance(entries := body.get(key), list):
        return None
    edited = list(map(edit_entry, entries))
    if edited == entries:
        return None
    if None not in edited:
        return Edit(body | {key: edited}, change)
    kept = [index for index, entry in enumerate(edited) if entry is not None]
    return Edit(body | {key: [edited[index] for index in kept]}, change, [(i,) for i in kept])


def content_blocks(entry: Json) -> list[Json]:
    content = entry.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content if isinstance(content, list) else []


def set_model(body: Json, model: str, stream: bool) -> Json:
    outgoing = {**body, "model": model}
    if stream or "stream" in body:
        outgoing["stream"] = stream
    if not stream:
        outgoing.pop("stream_options", None)
    return outgoing


def append_text(content: str | list[Json] | None, text: str) -> str | list[Json]:
    """Add a paragraph to a prompt that is a string or a list of blocks."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}" if content else text


def prepend_text(
    content: str | list[Json] | None, text: str, kind: str = "text"
) -> str | list[Json]:
    return join_content(text, content, kind)


def join_content(
    first: str | list[Json] | None, second: str | list[Json] | None, kind: str = "text"
) -> str | list[Json]:
    """Make one content of two, each of which is a string or a list of blocks."""
    if not (isinstance(first, list) or isinstance(second, list)):
        return "\n\n".join(filter(None, (first, second)))
    blocks: list[Json] = []
    for content in filter(None, (first, second)):
        blocks += content if isinstance(content, list) else [{"type": kind, "text": content}]
    return blocks


def find_marker(nodes: Any) -> Json:
    """Find the first cache marker in some entries or blocks, ready to be put on another block."""
    for node in nodes if type(nodes) is list else ():
        if type(node) is dict:
            own = {key: node[key] for key in CACHE_MARKS if node.get(key)}
            if marker := own or find_marker(node.get("content")):
                return marker
    return {}


def rewrite_content(content: Any, rewrite: Rewrite, kind: str = "text") -> Any:
    """Replace a message's text and media. Other blocks stay, and so does any cache marker."""
    content = _replace_text(content, rewrite, kind)
    if not rewrite.note:
        return content
    marked = [{"type": kind, "text": rewrite.note, **rewrite.marker}]
    return join_content(content, marked if rewrite.marker else rewrite.note, kind)


def _replace_text(content: Any, rewrite: Rewrite, kind: str) -> Any:
    if rewrite.text is None or not isinstance(content, list):
        return content if rewrite.text is None else rewrite.text
    media = [block for block in content if _is_media(block)]
    staying = [id(block) for block in media[max(0, len(media) - rewrite.media) :]]
    going = [b for b in content if b.get("type") in _TEXT + _MEDIA and id(b) not in staying]
    gone = set(map(id, going))
    at = next((index for index, block in enumerate(content) if id(block) in gone), len(content))
    text = {"type": kind, "text": rewrite.text, **find_marker(going)}
    return [*content[:at], text, *(block for block in content[at:] if id(block) not in gone)]


def _is_media(block: Json) -> bool:
    source = block.get("source")
    is_text_file = type(source) is dict and source.get("type") == "text"
    return block.get("type") in _MEDIA and not is_text_file
