"""`cabida why`.

`--json` adds `growth` and `advice` to the record, which for a conversation is its latest. `growth`
has these fields:

- `turns`: Each has its `kind`, `history_tokens`, `input_tokens`, `reported_cached` and `fit`. Its
  `change` is in the history. `retry` marks a repeat, and `cache_break` has `why`, `tokens`,
  `cost_usd` and `reported`.
- `cause`, `jump`: The headline, and its turn's number. `jump` is null where no turn stands out.
- `prompt`: The map, largest first: each part's `name`, `component`, `tokens`, `path`, `tool` and
  `turn`.
- `system_changes`: The system prompt changes on every turn.
- `fit_steps`: The turns at which the cut moved.
- `fitted_cache_hits`: The share of the fitted turns' tokens that the upstream read from its cache.
  Null if it did not say.
- `carries_on`: `fit` will keep it going, so `turns_left` is null.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from cabida.cli.common import ConfigOption, JsonOption, open_config, out, print_json, say
from cabida.cli.display import COLOURS, dollars, draw_suggestions, draw_verdict, number, table
from cabida.core.errors import InvalidRequest
from cabida.core.money import usd

if TYPE_CHECKING:
    from cabida.config.schema import Config
    from cabida.insights.advice import Advice
    from cabida.insights.growth import Growth
    from cabida.insights.turns import ConversationTurn
    from cabida.store.ledger import Ledger
    from cabida.store.records import Fit, Record

app = typer.Typer()
BAR_WIDTH = 20
MAX_LISTED = 8


@app.command()
def why(
    name: Annotated[
        str,
        typer.Argument(metavar="ID", help="A request's id, `last`, or a conversation's name."),
    ] = "last",
    conversation: Annotated[
        bool, typer.Option("--conversation", help="Show the whole conversation that ID is in.")
    ] = False,
    turns: Annotated[int, typer.Option(min=1, max=10_000, help="How many turns to list.")] = 12,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain one request, or a conversation's growth, and say what would save tokens."""
    from msgspec import to_builtins

    from cabida.client.async_client import open_ledger
    from cabida.insights.advice import read_advice
    from cabida.insights.phrases import get_verdict

    loaded = open_config(config)
    ledger = open_ledger(loaded)
    record, growth = _look_up(ledger, loaded, name, conversation, turns)
    records = growth.records if growth else [record] if record else []
    advice = read_advice(ledger, loaded, records)
    if as_json:
        explained = record or (growth.turns[-1].record if growth else None)
        assert explained is not None
        more = {"growth": growth and growth.to_json(), "advice": to_builtins(advice)}
        print_json(explained.to_json() | more)
        return
    if record:
        _draw_request(record, growth)
    if growth and (record is None or len(growth.turns) > 1):
        _draw_growth(growth, turns, apart=record is not None)
    if growth and record is None and (verdict := get_verdict(growth.latest)):
        draw_suggestions(verdict)
    _draw_advice(advice)


def _look_up(
    ledger: Ledger, config: Config, name: str, all_turns: bool, turns: int
) -> tuple[Record | None, Growth | None]:
    """Find a request and the turns that led to it, or else a conversation by that name."""
    from cabida.insights.growth import TURNS, read_growth
    from cabida.store.records import label

    turns = max(turns, TURNS)
    if all_turns and (growth := read_growth(ledger, name, config, turns=turns)):
        return None, growth
    try:
        record = ledger.get(label(name.strip()))
    except InvalidRequest as error:
        if growth := read_growth(ledger, name, config, turns=turns):
            return None, growth
        if name == "last":
            raise
        raise InvalidRequest(f"{error.message} No conversation has that name either.") from None
    if record.conversation is None:
        return record, None
    through = None if all_turns else record.id
    growth = read_growth(ledger, record.conversation, config, through=through, turns=turns)
    return None if all_turns and growth else record, growth


def _heading(text: str) -> None:
    out.print()
    say(text, style="bold underline")


def _draw_request(record: Record, growth: Growth | None) -> None:
    from cabida.insights.explanation import explain

    explanation, details = explain(record, growth), record.details
    say(explanation.headline, style="bold green" if record.status == "answered" else "bold red")
    say(f"{record.id} at {record.time:%Y-%m-%d %H:%M:%S} UTC")
    for note in explanation.notes:
        say(note, style="yellow")
    if explanation.verdict:
        out.print()
        draw_verdict(explanation.verdict)
    _heading("Facts")
    for name, value in explanation.facts:
        say(f"{name}: {value}")
    if details.fit:
        _draw_fit(record, details.fit)
    if len(details.candidates) > 1:
        _heading("Candidates")
        rows = [
            (
                verdict.deployment,
                explanation.standings[verdict.deployment],
                number(verdict.input_tokens),
                number(verdict.input_limit),
                verdict.reason or "",
            )
            for verdict in details.candidates
        ]
        out.print(table(("Deployment", "Verdict", ">Tokens", ">Limit", "Reason"), rows))
    for part in explanation.tables:
        _heading(part.title)
        out.print(table(part.columns, part.rows))


def _draw_fit(record: Record, fit: Fit) -> None:
    _heading("Fit")
    sizes = [(name, tokens, record.components[name]) for name, tokens in fit.components.items()]
    rows = [
        (name, number(before), number(after))
        for name, before, after in (*sizes, ("total", fit.history_tokens, record.input_tokens))
        if before or after
    ]
    after_fit = ">the model got" if record.details.attempts else ">fit left"
    out.print(table(("component", ">the agent sent", after_fit), rows))


def _draw_growth(growth: Growth, turns: int, *, apart: bool) -> None:
    if apart:
        out.print()
    say(f"Conversation {growth.name}", style="bold underline")
    shown = growth.turns[-turns:]
    sizes = (max(t.record.input_tokens or 0, t.record.input_limit or 0) for t in shown)
    scale = BAR_WIDTH / max(1, *sizes)
    if any(turn.record.details.fit for turn in shown):
        columns = (">turn", ">history", ">change", ">sent", ">cache hits", "what changed")
        out.print(table(columns, map(_fitted_row, shown)))
    else:
        rows = [
            (
                f"{turn.number:,}",
                number(turn.record.input_tokens),
                _format_change(turn),
                _bar(turn.record, scale),
                _describe_turn(turn),
            )
            for turn in shown
        ]
        out.print(table((">turn", ">tokens", ">change", "against the limit", "what changed"), rows))
    say(" ".join(filter(None, (growth.cause, *growth.notes))), style="bold")
    if growth.latest.details.outline:
        _draw_prompt(growth)
    if summary := growth.cache_summary:
        _heading("Where the prompt cache broke")
        say(summary)
    for turn in growth.breaks[-MAX_LISTED:]:
        if broke := turn.broke:
            cost = f", {dollars(usd(broke.nanos))}" if broke.nanos else ""
            say(f"  Turn {turn.number:,}: {broke.why} ({broke.loss}{cost}).")
    if summary := growth.fit_summary:
        _heading("Steps of fit")
        say(summary)
    for turn in growth.steps:
        say(f"  Turn {turn.number:,}: {turn.fit_note}.")


def _draw_prompt(growth: Growth) -> None:
    _heading("The history as it came" if growth.latest.details.fit else "The prompt now")
    total = sum(piece.tokens for piece in growth.pieces)
    rows = [
        (
            piece.name.removeprefix("the "),
            piece.item.path if piece.item else "",
            number(piece.turn, ""),
            number(piece.tokens),
            f"{piece.tokens / total:.0%}",
        )
        for piece in growth.pieces[:MAX_LISTED]
    ]
    if rest := sum(piece.tokens for piece in growth.pieces[MAX_LISTED:]):
        rows.append(("all the rest", "", "", number(rest), f"{rest / total:.0%}"))
    out.print(table(("part", "where", ">turn", ">tokens", ">share"), rows))


def _fitted_row(turn: ConversationTurn) -> tuple[str, ...]:
    from cabida.insights.phrases import cache_hits
    from cabida.insights.turns import history_size

    record = turn.record
    return (
        f"{turn.number:,}",
        number(history_size(record)),
        _format_change(turn),
        number(record.input_tokens if record.details.attempts else None),
        cache_hits(record) or "-",
        _describe_turn(turn),
    )


def _format_change(turn: ConversationTurn) -> str:
    return "" if turn.change is None else f"{turn.change:+,}"


def _describe_turn(turn: ConversationTurn) -> str:
    from cabida.insights.phrases import status_name

    record = turn.record
    rerouted = f"rerouted to {record.deployment}" if record.rerouted else ""
    notes = (turn.label, record.purpose, status_name(record.status), rerouted)
    unusual = ", ".join(note for note in notes if note not in ("", "request", "answered"))
    return "; ".join(filter(None, (unusual, turn.source.removeprefix("the "), *turn.notes)))


def _bar(record: Record, scale: float) -> Text:
    block, rule = ("#", "|") if out.options.ascii_only else ("█", "│")
    bar = Text(no_wrap=True)
    reached = 0
    for name, tokens in record.components.items():
        reached += tokens
        bar.append(block * (round(reached * scale) - len(bar)), COLOURS[name])
    if record.input_limit is None:
        return bar
    edge = round(max(0, record.input_limit) * scale)
    bar.pad_right(max(0, edge - len(bar)))
    return bar[:edge] + Text(rule, "bold") + Text(bar.plain[edge:], "red")


def _draw_advice(advice: Sequence[Advice]) -> None:
    if advice:
        _heading("Advice")
    for tip in advice:
        say(f"{tip.title}. {tip.saving}.", style="bold")
        say(f"  {tip.detail}")
        for line in (tip.setting or "").splitlines():
            say(line, style="cyan")
