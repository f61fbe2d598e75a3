"""`cabida doctor`.

`--live` runs a short tool loop on each deployment alone (two requests), and then moves one between
each pair on a route (three requests). It first says the most that this can cost, and asks unless
every deployment is free. With no terminal and no `--yes`, it sends nothing to a model. `--json` has
the estimate and what was spent under `live`. Each result is one of these:

- `ok`: The loop finished. Whatever was changed in a request is listed under it.
- `warning`: The model did not call the tool, or has no tools or too little room. Its pairs are not
  tried.
- `error`: A provider refused or failed, and its words follow. The exit status is 3.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from cabida.cli.common import (
    ConfigOption,
    JsonOption,
    UpstreamOption,
    YesOption,
    ask_before_spending,
    load_pipeline,
    note,
    print_json,
    say,
)
from cabida.cli.display import dollars

if TYPE_CHECKING:
    from cabida.cli.doctor_checks import Check
    from cabida.cli.smoke_tests import CostEstimate

app = typer.Typer()
_STYLES = {"ok": "green", "warning": "yellow", "error": "bold red"}
_LIVE_HELP = "Also run a short tool loop on each deployment, and between those of each route."


@app.command()
def doctor(
    live: Annotated[bool, typer.Option("--live", help=_LIVE_HELP)] = False,
    yes: YesOption = False,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the set-up and name each fix. No tokens are generated without --live.

    Exit status: 0 ready, 2 the configuration needs mending, 3 an upstream is failing.
    """
    from cabida.cli.doctor_checks import run_checks
    from cabida.cli.smoke_tests import SmokeTest

    checks: list[Check] = []

    async def gather(coming: AsyncIterator[Check]) -> None:
        async for check in coming:
            checks.append(check)
            if not as_json:
                _show(check)

    async def run() -> dict[str, object]:
        async with await load_pipeline(config, upstream) as pipeline:
            await gather(run_checks(pipeline))
            if not live:
                return {}
            smoke_test = SmokeTest(pipeline)
            estimate = await smoke_test.estimate()
            _announce(estimate)
            if not (yes or estimate.free):
                ask_before_spending("The live check")
            await gather(smoke_test.run())
            if smoke_test.spent_usd:
                note(f"Spent {dollars(smoke_test.spent_usd)}.")
            return {"live": asdict(estimate) | {"spent_usd": smoke_test.spent_usd}}

    spending = asyncio.run(run())
    statuses = [check.exit_status for check in checks if check.exit_status]
    if as_json:
        print_json({"ok": not statuses, "checks": [asdict(check) for check in checks]} | spending)
    raise typer.Exit(min(statuses, default=0))


def _announce(estimate: CostEstimate) -> None:
    most = dollars(estimate.most_usd)
    unknown = f", plus an unknown price on {', '.join(estimate.unpriced)}" * bool(estimate.unpriced)
    note(f"The live check makes up to {estimate.requests} requests, for at most {most}{unknown}.")


def _show(check: Check) -> None:
    say((f"{check.status:8}", _STYLES[check.status]), f"{check.subject}: {check.message}")
    for change in check.changes:
        say(f"{'':8}Changed for {change}")
    if check.fix:
        say(f"{'':8}Fix: {check.fix}", style="bold")
