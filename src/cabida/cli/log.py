from __future__ import annotations

from typing import Annotated

import typer

from cabida.cli.drawing import dollars, number, say, table
from cabida.cli.shared import ConfigOption, JsonOption, out, print_json

app = typer.Typer()


@app.command()
def log(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="How many requests.")] = 20,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest requests, newest first."""
    from cabida.app import open_ledger
    from cabida.config.loading import load_config
    from cabida.core.money import usd

    ledger = open_ledger(load_config(config))
    records = ledger.newest(limit=limit)
    if as_json:
        for record in records:
            print_json(record.to_json())
    elif not records:
        say(f"The ledger {ledger.database.name} has no requests yet.")
    else:
        rows = [
            (
                each.id,
                each.status,
                each.cause or "",
                each.deployment or "",
                number(each.input_tokens),
                number(each.input_limit),
                dollars(usd(each.cost_nanos)),
            )
            for each in records
        ]
        out.print(
            table(("id", "status", "cause", "deployment", ">tokens", ">limit", ">cost"), rows)
        )
