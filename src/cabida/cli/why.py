from __future__ import annotations

from typing import Annotated

import typer

from cabida.cli import drawing
from cabida.cli.shared import ConfigOption, JsonOption, print_json

app = typer.Typer()


@app.command()
def why(
    request_id: Annotated[str, typer.Argument(metavar="ID", help="A request's id, or `last`.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain one request."""
    from cabida.app import open_ledger
    from cabida.config.loading import load_config

    record = open_ledger(load_config(config)).get(request_id)
    if as_json:
        print_json(record.to_json())
    elif record.details.candidates:
        drawing.draw_verdict(record.details.candidates[0])
