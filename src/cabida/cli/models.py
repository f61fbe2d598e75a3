"""`cabida models`.

`--json` gives each deployment's state as `health`, and a probe's lower bound as `real_at_least`.
"""

import asyncio
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from cabida.cli.common import (
    ConfigOption,
    JsonOption,
    OfflineOption,
    UpstreamOption,
    load_pipeline,
    note,
    out,
    print_json,
    say,
)
from cabida.cli.display import number, table
from cabida.core.errors import ConfigError

app = typer.Typer()
_FIGURES = (">marketed", ">served", ">real", ">usable", ">input limit", ">$/M in, out")


@app.command()
def models(
    names: Annotated[
        list[str] | None, typer.Argument(help="Routes, deployments or catalogue models. Else all.")
    ] = None,
    forget: Annotated[
        bool,
        typer.Option("--forget", help="Clear the limits, drift and cooldowns that were learned."),
    ] = False,
    offline: OfflineOption = False,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show each deployment's marketed, served and real windows and price, with their sources."""
    from cabida.fleet.overview import describe
    from cabida.insights.health import add_health

    async def run() -> list[dict[str, Any]]:
        async with await load_pipeline(config, upstream) as pipeline:
            fleet = pipeline.fleet
            routes = [fleet.resolve(name) for name in names or ()] or fleet.offered()
            deployments = dict.fromkeys(member for route in routes for member in route.deployments)
            for deployment in deployments if forget else ():
                await deployment.observations.forget()
            described = await describe(pipeline.fleet, list(deployments), offline=offline)
            try:
                return (await asyncio.to_thread(add_health, pipeline.ledger, described))[1]
            except ConfigError as error:
                note(f"Nothing is known of their health. {error.message}")
                return [facts | {"health": None} for facts in described]

    described = asyncio.run(run())
    if not described:
        raise ConfigError(
            "No deployments are configured. Run `cabida init`, or name a model such as gpt-4o."
        )
    if as_json:
        print_json([e | {"health": e["health"] and e["health"].to_json()} for e in described])
        return
    out.print(table(("deployment", *_FIGURES), map(_window_row, described)))
    out.print()
    out.print(table(("deployment", "figure", "source", "age"), _source_rows(described)))
    if health := list(_health_rows(described)):
        out.print()
        columns = ("deployment", "state", ">attempts, last hour", ">failed", "last error")
        out.print(table(columns, health))
    if learned := list(_learned_rows(described)):
        out.print()
        out.print(table(("deployment", "learned", "from", "until (UTC)"), learned))
        say("`cabida why ID` shows such a request, and `cabida models NAME --forget` clears these.")
    if forget:
        say("What was learned is cleared. A gateway on this ledger follows within a second or two.")
    for facts in described:
        for warning in facts["warnings"]:
            say(f"Warning: {warning}", style="yellow")


def _window_row(facts: dict[str, Any]) -> tuple[str, ...]:
    price = facts["price"]
    share = facts["usable_share"]
    least = facts["real_at_least"]
    paid = price and (price["input"] or price["output"])
    return (
        facts["deployment"],
        number(facts["marketed_context_window"]),
        number(facts["served_context_window"]),
        f"at least {least:,}" if least else number(facts["real_context_window"], "unmeasured"),
        f"{share:.0%}" if share else "-",
        number(facts["input_limit"]),
        f"{price['input']:.2f}, {price['output']:.2f}" if paid else "free" if price else "unknown",
    )


def _health_rows(described: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    for facts in described:
        if (health := facts["health"]) and health.state != "not called yet":
            figures = (number(health.attempts), number(health.failures))
            yield facts["deployment"], health.state, *figures, health.error or ""


def _learned_rows(described: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    for facts in described:
        for lesson in facts["learned"]:
            origin = f"{lesson['source']}, {lesson['request_id'] or lesson['time'][:10]}"
            until = lesson["until"][:16].replace("T", " ") if lesson["until"] else "usage agrees"
            yield facts["deployment"], lesson["summary"], origin, until


def _source_rows(described: list[dict[str, Any]]) -> Iterator[tuple[str, ...]]:
    from cabida.insights.health import describe_age

    for facts in described:
        for kind, figure in facts["sources"].items():
            yield facts["deployment"], kind, figure["source"], describe_age(figure)
        if facts["price"]:
            yield facts["deployment"], "price", facts["price"]["source"], ""
