"""Edits that the three protocols share. None changes its argument."""

from __future__ import annotations

from collections.abc import Mapping, Set
from itertools import takewhile
from typing import Any

from cabida.core.conversation import Json

THINKING = ("thinking", "redacted_thinking")


def addressed(body: Json, model: str, stream: bool) -> Json:
    outgoing = {**body, "model": model}
    if stream or "stream" in body:
        outgoing["stream"] = stream
    if not stream:
        outgoing.pop("stream_options", None)
    return outgoing


def without(items: list[Any], positions: Set[int]) -> list[Any]:
    return [item for index, item in enumerate(items) if index not in positions]


def changed(items: list[Json], position: int, **fields: object) -> list[Json]:
    return [*items[:position], {**items[position], **fields}, *items[position + 1 :]]


def extended(content: str | list[Json] | None, text: str) -> str | list[Json]:
    """Add a paragraph to a prompt that is a string or a list of blocks."""
    if isinstance(content, list):
        return [*content, {"type": "text", "text": text}]
    return f"{content}\n\n{text}" if content else text


def prefaced(
    content: str | list[Json] | None, text: str, marker: Mapping[str, Any] = {}
) -> str | list[Json]:
    """Put a paragraph first, though after any thinking, which must open its turn."""
    if not (marker or isinstance(content, list)):
        return f"{text}\n\n{content}" if content else text
    blocks = (
        content
        if isinstance(content, list)
        else [{"type": "text", "text": content}]
        if content
        else []
    )
    at = sum(1 for _ in takewhile(lambda block: block.get("type") in THINKING, blocks))
    return [*blocks[:at], {"type": "text", "text": text, **marker}, *blocks[at:]]


def follow_up_messages(body: Json, answer: str, text: str) -> Json:
    said = [{"role": "assistant", "content": answer}] if answer.strip() else []
    return {**body, "messages": [*body["messages"], *said, {"role": "user", "content": text}]}


def sole(items: list[Json], kind: str, **fields: object) -> list[Json]:
    """Keep one item of a type, with these fields: the first, or else a new one at the end."""
    positions = [index for index, item in enumerate(items) if item.get("type") == kind]
    if not positions:
        return [*items, {"type": kind, **fields}]
    return without(changed(items, positions[0], **fields), set(positions[1:]))
