"""Draws verdicts, outcomes and the tables that several commands share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from cabida.cli.common import out, sanitise, say
from cabida.core.money import usd

if TYPE_CHECKING:
    from cabida.contracts import Outcome
    from cabida.core.count import Component
    from cabida.core.verdict import Verdict

COLOURS: dict[Component, str] = {
    "template": "bright_black",
    "system": "blue",
    "tools": "magenta",
    "history": "cyan",
    "tool_results": "yellow",
    "images": "green",
    "instruction": "bright_blue",
}
_STYLES = {"valid": "green", "invalid": "red", "stopped": "red", "error": "red"}


def number(value: int | None, unknown: str = "-") -> str:
    return unknown if value is None else f"{value:,}"


def dollars(value: float | None) -> str:
    return "-" if value is None else "$0" if not value else f"${value:,.{2 if value >= 1 else 6}f}"


def table(columns: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Build a table. A column whose name begins with `>` is aligned to the right."""
    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        figures = name.startswith(">")
        drawn.add_column(name.lstrip(">"), justify="right" if figures else "left", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(sanitise(cell)) if isinstance(cell, str) else cell for cell in row))
    return drawn


def draw_changes(changes: Iterable[str]) -> None:
    for change in changes:
        say(f"The route {change}.", style="yellow")


def headline(verdict: Verdict) -> Text:
    line = Text.assemble(
        ("admitted", "bold green") if verdict.admitted else ("rejected", "bold red")
    )
    line.append(f" by {sanitise(verdict.deployment)}")
    if verdict.input_tokens is not None:
        bound = "exact" if verdict.exact else f"an estimate, at most {number(verdict.upper_bound)}"
        limit = number(verdict.input_limit, "unknown")
        line.append(f": {verdict.input_tokens:,} tokens ({bound}), limit {limit}")
    if verdict.excess:
        line.append(f", {verdict.excess:,} too many", "red")
    return line


def draw_verdict(verdict: Verdict) -> None:
    out.print(headline(verdict), soft_wrap=True)
    if verdict.input_tokens is not None:
        out.print()
        out.print(_component_table(verdict.components, verdict.input_tokens, verdict.input_limit))
        out.print()
    if verdict.window:
        say(
            f"Window {verdict.window:,}, output reserve {verdict.reserved_output:,}, "
            f"margin {verdict.margin:,}."
        )
    if verdict.output_cap:
        say(f"The output would be capped at {verdict.output_cap:,} tokens.")
    if item := verdict.largest_item:
        say(f"Largest item: {item} ({item.tokens:,} tokens).")
    if not verdict.admitted:
        say(f"Cause: {(verdict.reason or '').rstrip('.')}.")
    draw_suggestions(verdict)
    for warning in verdict.warnings:
        say(f"Warning: {warning}", style="yellow")


def draw_suggestions(verdict: Verdict) -> None:
    if verdict.remedy and not verdict.suggestions:
        say(f"Remedy: {verdict.remedy}", style="bold")
    for position, suggestion in enumerate(verdict.suggestions):
        say(f"{'Or' if position else 'Remedy'}: {suggestion.text}", style="bold")
        for line in (suggestion.setting or "").splitlines():
            say(line, style="cyan")


def _component_table(components: Mapping[Component, int], total: int, limit: int | None) -> Table:
    """Draw each component as a bar that begins where the last one ended."""
    width = max(10, min(50, out.width - 32))
    scale = width / max(total, limit or 0, 1)
    edge = None if limit is None else round(max(0, limit) * scale)
    block, rule = ("#", "|") if out.options.ascii_only else ("█", "│")

    def bar(start: int, tokens: int, colour: str) -> Text:
        first = min(round(start * scale), width - 1)
        last = max(first + bool(tokens), round((start + tokens) * scale))
        cells = Text()
        for cell in range(width + 1):
            if cell == edge:
                cells.append(rule, "bold")
            over = edge is not None and cell >= edge
            cells.append(block if first <= cell < last else " ", "red" if over else colour)
        cells.rstrip()
        return cells

    rows: list[tuple[str | Text, ...]] = []
    start = 0
    for name, tokens in components.items():
        share = f"{tokens / total:.0%}" if total else ""
        rows.append((name, f"{tokens:,}", share, bar(start, tokens, COLOURS[name])))
        start += tokens
    rows.append(("total", f"{total:,}", "", bar(0, total, "default")))
    mark = "" if edge is None else f"{'limit':>{max(edge + 1, 5)}}"
    return table(("component", ">tokens", ">share", mark), rows)


def draw_candidates(candidates: Sequence[Verdict]) -> None:
    def outcome(position: int, verdict: Verdict) -> Text:
        if not verdict.admitted:
            return Text("ruled out", "red")
        return Text("stand-in") if position else Text("chosen", "bold green")

    rows = [
        (
            verdict.deployment,
            outcome(position, verdict),
            number(verdict.input_tokens) + ("" if verdict.exact or not verdict.components else "~"),
            number(verdict.input_limit),
            number(verdict.window),
            dollars(usd(verdict.expected_nanos)),
        )
        for position, verdict in enumerate(candidates)
    ]
    out.print(table(("deployment", "verdict", ">tokens", ">limit", ">window", ">cost"), rows))
    reasons = [verdict for verdict in candidates if verdict.reason]
    if reasons:
        out.print()
    for verdict in reasons:
        say(f"{verdict.deployment}: {(verdict.reason or '').rstrip('.')}.")


def draw_outcome(outcome: Outcome, label: str) -> None:
    reason = f": {outcome.stop_reason}" if outcome.stop_reason else ""
    say((label, "bold"), ": ", (outcome.status, _STYLES[outcome.status]), reason)
    for finding in (*outcome.errors, *outcome.warnings):
        say(
            (f"  {finding.severity:<8}", _STYLES.get(finding.severity, "yellow")),
            (finding.path, "bold"),
            f"  {finding.message} ",
            (f"[{finding.rule}]", "dim"),
        )
