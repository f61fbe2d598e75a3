"""A route's remedies, each as a number of steps of which the first so many can be taken."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from cabida.core.conversation import Request
from cabida.fitting.trimming import droppable_turns, old_results, shortened
from cabida.wire.codecs import CODECS, parse_request

Steps: TypeAlias = tuple[int, Callable[[int], tuple[Request, str]]]
"""How many steps there are, and a function that takes some and says what changed."""


def trimmings(shorten_to: int | None, drop: bool) -> Iterator[Callable[[Request, int], Steps]]:
    if shorten_to:
        yield partial(_shortening, keep=shorten_to)
    if drop:
        yield partial(_dropping, alternate=True)
        yield partial(_dropping, alternate=False)


def _shortening(request: Request, appended: int, keep: int) -> Steps:
    messages, codec = request.conversation.messages, CODECS[request.api]
    edits = [
        (messages[index].sources[0], result.call_id, short)
        for index, result, text in old_results(request.conversation, appended)
        if len(text) > keep and len(short := shortened(text, keep)) < len(text)
    ]

    def apply(steps: int) -> tuple[Request, str]:
        body = request.body
        for source, call_id, text in edits[:steps]:
            body = codec.replace_result(body, source, call_id, text)
        where = _positions([source for source, _, _ in edits[:steps]])
        return parse_request(request.api, body), f"shortened the tool results at {where}"

    return len(edits), apply


def _dropping(request: Request, appended: int, alternate: bool) -> Steps:
    messages = request.conversation.messages
    turns = droppable_turns(request.conversation, appended, alternate=alternate)

    def apply(steps: int) -> tuple[Request, str]:
        sources = {at for turn in turns[:steps] for index in turn for at in messages[index].sources}
        body = CODECS[request.api].drop(request.body, sources)
        which = "messages" if alternate else "remaining messages"
        return parse_request(request.api, body), f"dropped the {which} at {_positions(sources)}"

    return len(turns), apply


def _positions(sources: list[int] | set[int]) -> str:
    first, last, number = min(sources), max(sources), len(set(sources))
    if number == 1:
        return f"position {first}"
    if number == last - first + 1:
        return f"positions {first} to {last}"
    return f"{number} of the positions {first} to {last}"
