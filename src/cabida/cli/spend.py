"""`cabida spend`.

Requests with no such name share a row whose name is null, so the rows add up to the total. A
request with several tags is in the row of each. A user is the request's `user` or
`safety_identifier`, or Messages' `metadata.user_id`, of which 200 characters are kept. In a month a
key may have about 10,000 users and 1,000 tags, and further names are summed as `(other)`.
"""

from __future__ import annotations

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from cabida.cli.common import ConfigOption, JsonOption, open_config, out, print_json, say
from cabida.cli.display import dollars, number, table
from cabida.core.money import usd

if TYPE_CHECKING:
    from cabida.insights.spend import SpendReport, SpendRow

app = typer.Typer()


@app.command()
def spend(
    by: Annotated[str, typer.Option(help="key, team, user, tag or deployment.")] = "key",
    month: Annotated[str | None, typer.Option(help="As 2026-03, in UTC. Else this one.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    export: Annotated[Path | None, typer.Option(help="Write a .csv or .jsonl file.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a month's spend, with each budget's balance as it is now."""
    from cabida.cli.log_export import write_export
    from cabida.client.async_client import open_ledger
    from cabida.config.access import KeyLimits
    from cabida.fleet.routes import Key, collect_budgets
    from cabida.insights.spend import parse_grouping, parse_month, read_spend
    from cabida.store.api_keys import KeyStore

    grouping, period = parse_grouping(by), parse_month(month)
    loaded = open_config(config)
    ledger = open_ledger(loaded)
    with closing(ledger.database):
        stored = (key for key in KeyStore(ledger.database).read() if key.status == "active")
        limits = {key.name: KeyLimits.model_validate(key.settings) for key in stored} | loaded.keys
        keys = (Key.of(name, settings, loaded) for name, settings in limits.items())
        report = read_spend(ledger, grouping, period, collect_budgets(loaded, keys))

    def write_jsonl(file: TextIO) -> int:
        file.writelines(json.dumps(row) + "\n" for row in report.to_json())
        return len(report.rows)

    if export:
        written = write_export(export, report.write_csv, write_jsonl)
        if as_json:
            print_json({"file": str(export), "rows": written})
        else:
            say(f"Wrote {written:,} row{'' if written == 1 else 's'} to {export}.")
    elif as_json or as_csv:
        (write_jsonl if as_json else report.write_csv)(sys.stdout)
        sys.stdout.flush()
    elif report.rows:
        _draw(report)
    else:
        say(f"The ledger {ledger.database.name} has no requests in {report.month}.")


def _draw(report: SpendReport) -> None:
    def list_cells(row: SpendRow, name: str) -> list[str]:
        cells = [name, number(row.requests), number(row.input_tokens + row.output_tokens)]
        cells.append(dollars(usd(row.cost_nanos)))
        if balance := row.balance:
            resets = (balance.resets_at or "never")[:10]
            cells += [str(balance.budget), dollars(usd(balance.left)), resets]
        return cells

    columns = [report.by, ">requests", ">tokens", ">cost"]
    if any(row.balance for row in report.rows):
        columns += [">budget", ">left now", "resets"]
    rows = [list_cells(row, row.name or "(none)") for row in report.rows]
    out.print(table(columns, [*rows, list_cells(report.total, f"All of {report.month}")]))
