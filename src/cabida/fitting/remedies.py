"""A route's remedies: each is taken no further than the request needs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from cabida.core.conversation import Request
from cabida.fitting.search import Search, Trial, least_by_size
from cabida.fitting.trimming import droppable_turns, old_results, shortened
from cabida.wire.history_edits import Rewrite, rewritten

Steps: TypeAlias = tuple[int, Callable[[int], tuple[Request, str]]]
"""How many steps there are, and a function that takes some and says what changed."""


def remedy(request: Request, appended: int, shorten_to: int | None, drop: bool) -> Search:
    so_far = Trial(request=request)
    for build in _remedies(shorten_to, drop):
        steps, take = build(so_far.request, appended)
        trial = partial(_trial, so_far, take)
        if steps and (yield from least_by_size(steps, trial)):
            return True
        so_far = trial(steps - 1) if steps else so_far
    return False


def _trial(so_far: Trial, take: Callable[[int], tuple[Request, str]], last: int) -> Trial:
    request, change = take(last + 1)
    return replace(so_far, request=request, changes=(*so_far.changes, change))


def _remedies(shorten_to: int | None, drop: bool) -> Iterator[Callable[[Request, int], Steps]]:
    if shorten_to:
        yield partial(_shortening, keep=shorten_to)
    if drop:
        yield partial(_dropping, alternate=True)
        yield partial(_dropping, alternate=False)


def _shortening(request: Request, appended: int, keep: int) -> Steps:
    messages = request.conversation.messages
    edits = [
        (index, Rewrite(text=short))
        for index, text in old_results(request.conversation, appended)
        if len(text) > keep and len(short := shortened(text, keep)) < len(text)
    ]

    def take(steps: int) -> tuple[Request, str]:
        changes = dict(edits[:steps])
        left = rewritten(request, [(each, changes.get(at)) for at, each in enumerate(messages)])
        where = _positions({messages[at].sources[0] for at in changes})
        return left, f"shortened the tool results at {where}"

    return len(edits), take


def _dropping(request: Request, appended: int, alternate: bool) -> Steps:
    messages = request.conversation.messages
    turns = droppable_turns(request.conversation, appended, alternate=alternate)

    def take(steps: int) -> tuple[Request, str]:
        gone = {index for turn in turns[:steps] for index in turn}
        left = rewritten(request, [(m, None) for at, m in enumerate(messages) if at not in gone])
        where = _positions({source for index in gone for source in messages[index].sources})
        which = "messages" if alternate else "remaining messages"
        return left, f"dropped the {which} at {where}"

    return len(turns), take


def _positions(sources: set[int]) -> str:
    first, last, number = min(sources), max(sources), len(sources)
    if number == 1:
        return f"position {first}"
    if number == last - first + 1:
        return f"positions {first} to {last}"
    return f"{number} of the positions {first} to {last}"
