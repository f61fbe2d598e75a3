"""One deployment's answer to "does this request fit?", with every number behind it."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct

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


class Verdict(Struct, frozen=True, kw_only=True):
    """A request that could not be counted for this deployment has a `reason` and no figures."""

    deployment: str
    cause: Cause | None = None
    reason: str | None = None
    remedy: str | None = None
    input_tokens: int | None = None
    exact: bool = False
    upper_bound: int | None = None
    method: Method | None = None
    components: dict[Component, int] = {}
    input_limit: int | None = None
    """None where no window is known."""
    reserved_output: int = 0
    margin: int = 0
    excess: int = 0
    largest_item: Item | None = None
    output_cap: int | None = None
    """The cap that will be sent, where it is not the request's own."""
    window: int | None = None
    marketed_context_window: int | None = None
    real_context_window: int | None = None
    expected_nanos: int | None = None
    """The expected cost, in billionths of a US dollar."""
    warnings: tuple[str, ...] = ()

    @property
    def admitted(self) -> bool:
        return self.cause is None

    @property
    def largest_component(self) -> Component | None:
        return max(self.components, key=self.components.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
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
    changes: tuple[str, ...] = ()
    """What would be changed in the request for the first candidate."""
    output_cap: int | None = None
    """The request's own, or its route's, before any deployment lowers it."""

    @property
    def chosen(self) -> str | None:
        first = self.candidates[0]
        return first.deployment if first.admitted else None

    def to_json(self) -> dict[str, Any]:
        return {
            "chosen": self.chosen,
            "candidates": [verdict.to_json() for verdict in self.candidates],
            "changes": list(self.changes),
        }
