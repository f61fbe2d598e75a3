"""One deployment's answer to "does this request fit?", with every number behind it."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct, to_builtins

from cabida.core.count import Component, Method
from cabida.core.money import usd

Cause: TypeAlias = Literal[
    "window",
    "input_cap",
    "output_cap",
    "tokens_per_minute",
    "tools",
    "images",
    "protocol",
    "template",
    "unavailable",
]


class Item(Struct, frozen=True):
    """One message or tool definition."""

    path: str
    """Where it is in the request, such as `messages[7]`."""
    kind: str
    name: str | None
    """The tool's name, for a definition or a result."""
    tokens: int

    def __str__(self) -> str:
        return f"{self.path}, {self.kind}" + (f" {self.name!r}" if self.name else "")


class Cut(Struct, frozen=True):
    """A message to shorten, with its size and the most of it that may stay."""

    path: str
    """Its place in your request, such as `messages[3]`."""
    tokens: int
    """Its size."""
    keep: int
    """The most tokens of it that may stay."""


class Suggestion(Struct, frozen=True, kw_only=True):
    """A change that by itself got a rejected request admitted, when it was tried."""

    kind: str
    """`shorten`, `remove_turns`, `remove_tools`, `remove_media`, `max_tokens`, `several`, `fit` or
    `deployment`.
    """
    text: str
    """What to do, in words."""
    tokens: int = 0
    """What it saves, in the unit of the verdict's `components`."""
    shorten: tuple[Cut, ...] = ()
    """The messages to shorten."""
    remove: tuple[str, ...] = ()
    """The paths of the first and the last of a run of messages."""
    remove_tools: tuple[str, ...] = ()
    """The names of the tools to leave out."""
    remove_media: tuple[str, ...] = ()
    """The paths of the messages whose images and files go."""
    max_tokens: int | None = None
    """The output cap to ask for."""
    model: str | None = None
    """The route to name instead."""
    setting: str | None = None
    """Lines to paste into the configuration."""

    def to_json(self) -> dict[str, Any]:
        """These fields as JSON values."""
        fields = to_builtins(self).items()
        return {name: list(value) if type(value) is tuple else value for name, value in fields}


class Verdict(Struct, frozen=True, kw_only=True):
    """Whether one deployment can take a request. If it could not be counted there, it has a
    `reason` and no figures.
    """

    deployment: str
    """The deployment's name."""
    cause: Cause | None = None
    """Why it was rejected: `window`, `input_cap`, `output_cap`, `tokens_per_minute`, `tools`,
    `images`, `protocol`, `template` or `unavailable`.
    """
    reason: str | None = None
    """The cause in words."""
    remedy: str | None = None
    """What to do about a rejection: the first suggestion's text. Only the nearest candidate's."""
    suggestions: tuple[Suggestion, ...] = ()
    """Changes that would each get it admitted. Only the candidate that came nearest has these, and
    a `remedy`.
    """
    input_tokens: int | None = None
    """The count."""
    exact: bool = False
    """The count is known to equal the engine's own."""
    upper_bound: int | None = None
    """The most that the count could be. Admission goes by this."""
    method: Method | None = None
    """How it was counted: `template`, `engine`, `tiktoken`, `vocabulary`, `ctok`, `estimate`,
    `anchored` or `provider`.
    """
    components: dict[Component, int] = {}
    """The count by part: `template` (role markers and the template's own text), `system`, `tools`,
    `history`, `tool_results`, `images` (with files and audio) and `instruction` (the latest user
    message). They sum to the total.
    """
    input_limit: int | None = None
    """None where no window is known."""
    reserved_output: int = 0
    """The room kept for the answer."""
    margin: int = 0
    """The room kept besides."""
    excess: int = 0
    """How many tokens too long the request is."""
    largest_item: Item | None = None
    """The largest message or tool, with its `path` in the request."""
    output_cap: int | None = None
    """The cap that will be sent, where it is not the request's own."""
    window: int | None = None
    """The window in force."""
    marketed_context_window: int | None = None
    """The window that the vendor states."""
    real_context_window: int | None = None
    """The window within which answers are still good, if it is known."""
    expected_nanos: int | None = None
    """The expected cost, in billionths of a US dollar."""
    warnings: tuple[str, ...] = ()
    """What may be wrong with the count or the request."""

    @property
    def admitted(self) -> bool:
        """Whether the deployment can take the request."""
        return self.cause is None

    @property
    def largest_component(self) -> Component | None:
        """The name of the largest of `components`."""
        return max(self.components, key=self.components.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        """These fields, with `verdict` (`admitted` or `rejected`) and `expected_cost_usd`. A
        command that cannot read a request prints the verdict `invalid`, with an `error`.
        """
        item, marketed = self.largest_item, self.marketed_context_window
        return {
            "verdict": "admitted" if self.admitted else "rejected",
            "deployment": self.deployment,
            "input_tokens": self.input_tokens,
            "exact": self.exact,
            "upper_bound": self.upper_bound,
            "input_limit": self.input_limit,
            "reserved_output": self.reserved_output,
            "margin": self.margin,
            "excess": self.excess,
            "components": self.components,
            "method": self.method,
            "cause": self.cause,
            "reason": self.reason,
            "remedy": self.remedy,
            "suggestions": [suggestion.to_json() for suggestion in self.suggestions],
            "largest_component": self.largest_component,
            "largest_item": item
            and {"path": item.path, "kind": item.kind, "name": item.name, "tokens": item.tokens},
            "output_cap": self.output_cap,
            "window": self.window,
            "marketed_context_window": marketed,
            "real_context_window": self.real_context_window,
            "usable_share": round(self.window / marketed, 4) if self.window and marketed else None,
            "expected_cost_usd": usd(self.expected_nanos),
            "warnings": list(self.warnings),
        }


class Plan(Struct, frozen=True, kw_only=True):
    """Every candidate's verdict: the choice first, then its stand-ins, then those ruled out."""

    candidates: tuple[Verdict, ...]
    """The verdicts, in that order."""
    changes: tuple[str, ...] = ()
    """What would be changed in the request for the first candidate."""
    output_cap: int | None = None
    """The request's own, or its route's, before any deployment lowers it."""

    @property
    def chosen(self) -> str | None:
        """The name of the deployment that would be tried first, if any can take the request."""
        first = self.candidates[0]
        return first.deployment if first.admitted else None

    def to_json(self) -> dict[str, Any]:
        """The plan as `cabida route --json` prints it."""
        return {
            "chosen": self.chosen,
            "candidates": [verdict.to_json() for verdict in self.candidates],
            "changes": list(self.changes),
            "suggestions": [each.to_json() for each in self.candidates[0].suggestions],
        }
