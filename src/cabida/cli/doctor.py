from __future__ import annotations

import asyncio

import typer
from rich.text import Text

from cabida.cli.shared import ConfigOption, JsonOption, UpstreamOption, out, plain, print_json

app = typer.Typer()
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


@app.command()
def doctor(
    upstream: UpstreamOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Check the set-up and name each fix. No tokens are generated.

    Exit status: 0 ready, 2 the configuration needs mending, 3 an upstream is failing.
    """
    from dataclasses import asdict

    from cabida.cli.checkup import Check, examine
    from cabida.cli.requests import pipeline_for

    async def run() -> list[Check]:
        async with await pipeline_for(config, upstream) as pipeline:
            return [check async for check in examine(pipeline)]

    checks = asyncio.run(run())
    statuses = [check.exit_status for check in checks if check.exit_status]
    if as_json:
        print_json({"ok": not statuses, "checks": [asdict(check) for check in checks]})
    for check in () if as_json else checks:
        line = Text.assemble((f"{check.status:8}", _STYLES[check.status]))
        out.print(line.append(plain(f"{check.subject}: {check.message}")), soft_wrap=True)
        if check.fix:
            out.print(Text(plain(f"{'':8}Fix: {check.fix}"), "bold"), soft_wrap=True)
    raise typer.Exit(min(statuses, default=0))
