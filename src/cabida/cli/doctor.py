import asyncio
from dataclasses import asdict

import typer

from cabida.cli._findings import say
from cabida.cli.shared import ConfigOption, JsonOption, UpstreamOption, print_json

app = typer.Typer()
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}


@app.command()
def doctor(
    upstream: UpstreamOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Check the set-up and name each fix. No tokens are generated.

    Exit status: 0 ready, 2 the configuration needs mending, 3 an upstream is failing.
    """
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
        say((f"{check.status:8}", _STYLES[check.status]), f"{check.subject}: {check.message}")
        if check.fix:
            say((f"{'':8}Fix: {check.fix}", "bold"))
    raise typer.Exit(min(statuses, default=0))
