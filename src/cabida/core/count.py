"""The size of a request, by component, and how far it can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Conversation, Request

Component: TypeAlias = Literal[
    "template", "system", "tools", "history", "tool_results", "images", "instruction"
]
COMPONENTS: tuple[Component, ...] = (
    "template",
    "system",
    "tools",
    "history",
    "tool_results",
    "images",
    "instruction",
)
Method: TypeAlias = Literal[
    "template", "engine", "provider", "tiktoken", "vocabulary", "ctok", "estimate", "anchored"
]


class Count(Struct, frozen=True, kw_only=True):
    total: int
    upper_bound: int
    exact: bool
    method: Method
    components: dict[Component, int]
    """All seven, never negative, summing to `total`."""
    messages: tuple[int, ...]
    """What each of the conversation's messages costs, with its images and without framing."""
    tools: tuple[int, ...]
    """What each tool definition costs."""
    warnings: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """The files that took an allowance only because nobody has read them yet."""
    at_least: bool = False
    """Counting stopped at a ceiling, so the request has `total` tokens or more."""
    drops_system: bool = False
    """The chat template leaves out a system message, so the model would not see it."""

    def scale_to(self, total: int) -> Count:
        """Take a total known from elsewhere, and keep every size in its unit."""
        own = max(1, self.total)
        return replace(
            self,
            total=total,
            components=apportion(self.components, total),
            messages=tuple([size * total // own for size in self.messages]),
            tools=tuple([size * total // own for size in self.tools]),
        )


class Counter(Protocol):
    """Counts for one deployment. Safe to call from several threads."""

    def count(self, request: Request, today: date, ceiling: int | None = None) -> Count:
        """It may stop once past `ceiling`, and then says `at_least`."""


def message_components(conversation: Conversation) -> list[Component]:
    """Name the component that each message's text belongs to."""
    names: list[Component] = []
    latest_user = None
    for index, message in enumerate(conversation.messages):
        role = message.role
        if role == "user":
            latest_user = index
        if role in ("user", "assistant"):
            names.append("history")
        else:
            names.append("tool_results" if role == "tool" else "system")
    if latest_user is not None:
        names[latest_user] = "instruction"
    return names


def divide_tokens(weights: Sequence[int], total: int) -> tuple[int, ...]:
    """Divide a total in proportion, in whole numbers that sum to it."""
    divisor = max(1, sum(weights))
    marks = [running * total // divisor for running in accumulate(weights, initial=0)]
    return tuple(end - start for start, end in pairwise(marks))


def apportion(components: dict[Component, int], total: int) -> dict[Component, int]:
    """Scale components to a total known from elsewhere, so that they sum to it."""
    known = sum(components.values())
    if known == 0:
        return {**components, "template": total}
    scaled = {name: tokens * total // known for name, tokens in components.items()}
    scaled[max(components, key=components.__getitem__)] += total - sum(scaled.values())
    return scaled
