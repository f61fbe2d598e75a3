"""`cabida log`.

A record has these fields in JSON:

- Identity: `id` (also in the `x-cabida-request-id` reply header), `time`, `purpose`, `api`,
  `route`, `key_name`, `team`, `user`, `tags`, `conversation`, `parent_id`.
- Agent: `agent`, `kind`.
- Outcome: `verdict`, `status`, `cause`, `message`, `rerouted`, `deployment`, `served_model`,
  `changes`, `fit`.
- Size: `input_tokens`, `exact`, `upper_bound`, `method`, `components`, `input_limit`,
  `reserved_output`, `margin`, `output_cap`, `excess`.
- Usage: `reported_input`, `reported_output`, `reported_cached`, `truncated`, `cost_usd`.
- Time: `planning_us`, `first_content_ms`, `duration_ms`.
- Detail: `candidates` (each one's verdict), `attempts`, `contract`, `contract_version`, `findings`.

A request that waited also has `queued_ms` and `queued_for`.

`status` is `answered`, `rejected`, `failed`, `cancelled`, `invalid`, `denied`, `output_invalid` or
`output_stopped`. For an overflow, `cause` is the largest component. Otherwise it is a code, such as
`caller` (the provider refused the request), `authentication`, `repetition` or `interrupted`.
`reported_cached` is null where the upstream said nothing of its cache.

`agent` is `Claude Code`, `Codex`, `opencode`, `pi`, `Qwen Code`, `Cline` or null. `kind` is `main`,
`subagent`, `title`, `compaction` or `side`, and is always `main` for other callers.

`fit` is null unless `fit` cut the request. The record's own sizes are then those of what was sent
or, for a rejection, of the shortest form that was tried.

- `history_tokens`, `components`: The request as it came.
- `step`: Which step was sent.
- `dropped`, `shortened`: Messages that were left out whole, and older ones that were shortened.
- `clipped`: Messages of the latest exchange that kept only their ends, and large files among the
  opening ones.
- `stubbed_tools`, `dropped_tools`: Tools that were cut to a name and a sentence, and those left out
  of a request for a summary.

JSONL has every field, and is the form for programs. CSV is for spreadsheets: it has one row a
request, and text that would be read as a formula, a number or a date begins with an apostrophe. Its
last columns are `agent`, `kind`, `fit` (what was cut), `tokens_before_fit`, the numbers of tool
calls that were `recovered`, `mended` and `repaired`, and `team`, `user` and `tags`.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from cabida.cli.common import ConfigOption, JsonOption, open_config, out, print_json, say
from cabida.cli.display import dollars, number, table
from cabida.core.money import usd

if TYPE_CHECKING:
    from cabida.store.records import Record

app = typer.Typer()
SHOWN = 20
WIDE = 100


def _filter_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Filters")


@app.command()
def log(
    context: typer.Context,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, help=f"How many. Else {SHOWN}, or all for --export."),
    ] = None,
    status: Annotated[str | None, _filter_option("answered, rejected, failed, ...")] = None,
    cause: Annotated[
        str | None, _filter_option("A code or its words: timeout, 'too long'.")
    ] = None,
    deployment: Annotated[
        str | None, _filter_option("A deployment that took it, or was tried.")
    ] = None,
    route: Annotated[str | None, _filter_option("A route's name.")] = None,
    key: Annotated[str | None, _filter_option("A key's name.")] = None,
    team: Annotated[str | None, _filter_option("A team's name.")] = None,
    user: Annotated[str | None, _filter_option("The request's `user`.")] = None,
    conversation: Annotated[str | None, _filter_option("A conversation's name.")] = None,
    purpose: Annotated[
        str | None, _filter_option("request, draft, probe, reverify, replay or doctor.")
    ] = None,
    since: Annotated[
        str | None, _filter_option("An age such as 12h, or a UTC date or time.")
    ] = None,
    until: Annotated[str | None, _filter_option("As --since. That moment is left out.")] = None,
    rerouted: Annotated[
        bool, typer.Option("--rerouted", help="Only those rerouted.", rich_help_panel="Filters")
    ] = False,
    near: Annotated[
        bool, typer.Option("--near", help="Only above 80% of the limit.", rich_help_panel="Filters")
    ] = False,
    export: Annotated[Path | None, typer.Option(help="Write a .jsonl or .csv file.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List or export the requests in the ledger, newest first."""
    from cabida.cli import log_export
    from cabida.client.async_client import open_ledger
    from cabida.insights.search import Filters, find_all, hint
    from cabida.store.api_keys import KeyStore

    filters = Filters.parse(context.params)
    loaded = open_config(config)
    ledger = open_ledger(loaded)
    records = find_all(ledger, filters, limit or (None if export else SHOWN))
    if export:
        written = log_export.export(records, export)
        if as_json:
            print_json({"file": str(export), "requests": written})
        else:
            say(f"Wrote {written:,} request{'' if written == 1 else 's'} to {export}.")
    elif as_json:
        log_export.write_jsonl(records, sys.stdout)
        sys.stdout.flush()
    elif listed := list(records):
        out.print(_request_table(listed))
    else:
        ending = "yet" if filters == Filters() else "that match"
        say(f"The ledger {ledger.database.name} has no requests {ending}.")
        if unknown := hint(filters, loaded, KeyStore(ledger.database).read()):
            say(unknown)


def _describe_outcome(record: Record) -> str:
    from cabida.insights.phrases import (
        describe_cause,
        describe_fixes,
        kind_label,
        setbacks,
        status_name,
    )
    from cabida.insights.turns import applied_fit

    cause = describe_cause(record) or "rerouted" * record.rerouted
    ending = ": ".join(filter(None, (status_name(record.status), cause)))
    fitted = "fitted" if applied_fit(record) else ""
    summary = ", ".join(filter(None, (ending, kind_label(record), fitted)))
    return "; ".join(filter(None, (summary, describe_fixes(record), *setbacks(record))))


def _request_table(records: list[Record]) -> Table:
    from cabida.insights.growth import used_share

    columns = ("id", "time, UTC", "outcome", "deployment", ">tokens", ">used", ">limit", ">cost")
    shown = len(columns) if out.width >= WIDE else -2
    rows = [
        (
            record.id,
            f"{record.time:%m-%d %H:%M}",
            _describe_outcome(record),
            record.deployment or "",
            number(record.input_tokens),
            "-" if (share := used_share(record)) is None else f"{share:.0%}",
            number(record.input_limit),
            dollars(usd(record.cost_nanos)),
        )[:shown]
        for record in records
    ]
    drawn = table(columns[:shown], rows)
    # An id is for copying, so names fold and it does not.
    for column in drawn.columns:
        column.no_wrap = column.header not in ("outcome", "deployment")
    drawn.columns[0].min_width = len(records[0].id)
    return drawn
