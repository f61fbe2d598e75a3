"""Trim an oversized request as little as its route allows, recounting at every step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from cabida.config.schema import RemedySettings
from cabida.core.conversation import Request
from cabida.core.trimming import droppable_turns, old_results, shortened
from cabida.wire.codecs import CODECS, parse_request

T = TypeVar("T")


@dataclass(frozen=True)
class _Stage:
    steps: int
    apply: Callable[[int], tuple[Request, str]]
    """Take the first so many steps, and say what changed."""


async def trim_to_fit(
    request: Request, remedies: RemedySettings, fitting: Callable[[Request], Awaitable[T | None]]
) -> tuple[T, list[str]] | None:
    """What `fitting` made of the least-trimmed request that fits, and the changes."""
    changes: list[str] = []
    for build in _stages(remedies):
        stage = build(request)
        if not stage.steps:
            continue
        request, change = stage.apply(stage.steps)
        found = await fitting(request)
        too_few, enough = 0, stage.steps
        while found is not None and enough - too_few > 1:
            middle = (too_few + enough) // 2
            trimmed, described = stage.apply(middle)
            if (fits := await fitting(trimmed)) is None:
                too_few = middle
            else:
                found, change, enough = fits, described, middle
        changes.append(change)
        if found is not None:
            return found, changes
    return None


def _stages(remedies: RemedySettings) -> Iterator[Callable[[Request], _Stage]]:
    if remedies.shorten_results_to_chars:
        yield partial(_shortening, keep=remedies.shorten_results_to_chars)
    if remedies.drop_oldest_turns:
        yield partial(_dropping, alternate=True)
        yield partial(_dropping, alternate=False)


def _shortening(request: Request, keep: int) -> _Stage:
    messages, codec = request.conversation.messages, CODECS[request.api]
    edits = [
        (messages[index].sources[0], result.call_id, short)
        for index, result, text in old_results(request.conversation)
        if len(text) > keep and len(short := shortened(text, keep)) < len(text)
    ]

    def apply(steps: int) -> tuple[Request, str]:
        body = request.body
        for source, call_id, text in edits[:steps]:
            body = codec.replace_result(body, source, call_id, text)
        where = _positions([source for source, _, _ in edits[:steps]])
        return parse_request(request.api, body), f"shortened the tool results at {where}"

    return _Stage(len(edits), apply)


def _dropping(request: Request, alternate: bool) -> _Stage:
    messages = request.conversation.messages
    turns = droppable_turns(request.conversation, alternate=alternate)

    def apply(steps: int) -> tuple[Request, str]:
        sources = {at for turn in turns[:steps] for index in turn for at in messages[index].sources}
        body = CODECS[request.api].drop(request.body, sources)
        which = "messages" if alternate else "remaining messages"
        return parse_request(request.api, body), f"dropped the {which} at {_positions(sources)}"

    return _Stage(len(turns), apply)


def _positions(sources: list[int] | set[int]) -> str:
    first, last, number = min(sources), max(sources), len(set(sources))
    if number == 1:
        return f"position {first}"
    if number == last - first + 1:
        return f"positions {first} to {last}"
    return f"{number} of the positions {first} to {last}"
