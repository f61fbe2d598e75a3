"""Read request files and plan them, for `count` and `route`."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cabida.cli.shared import (
    ConfigOption,
    JsonOption,
    ModelOption,
    UpstreamOption,
    note,
    print_json,
    read_input,
)
from cabida.core.errors import CabidaError, InvalidRequest

if TYPE_CHECKING:
    from cabida.core.verdict import Plan
    from cabida.pipeline.runner import Pipeline


class ApiName(StrEnum):
    chat = "chat"
    messages = "messages"
    responses = "responses"


FileArgument = Annotated[
    str,
    typer.Argument(help="A request body: JSON, .jsonl for one a line, or - for standard input."),
]
ApiOption = Annotated[
    ApiName | None, typer.Option(help="The request's protocol. Else recognised from the body.")
]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Ask no engine or provider.")]


async def pipeline_for(config: Path | None, upstream: str | None) -> Pipeline:
    from cabida.app import discover, open_pipeline, with_deployments
    from cabida.config.loading import load_config

    loaded = load_config(config)
    return open_pipeline(with_deployments(loaded, await discover(upstream)) if upstream else loaded)


def _split(file: str, content: bytes) -> list[tuple[int | None, bytes]]:
    content = content.removeprefix(codecs.BOM_UTF8)
    name = "Standard input" if file == "-" else file
    if not content.strip():
        raise InvalidRequest(f"{name} is empty.")
    if b"\0" in content[:4]:
        raise InvalidRequest(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if not file.lower().endswith((".jsonl", ".ndjson")):
        return [(None, content)]
    return [(number, line) for number, line in enumerate(content.splitlines(), 1) if line.strip()]


def _report(error: CabidaError, line: int, as_json: bool) -> None:
    if as_json:
        print_json({"verdict": "invalid", "error": error.message, "code": error.code, "line": line})
    else:
        note(f"line {line}: invalid. {error.message}")


def planning_command(
    summary: str, show: Callable[[Plan, int | None, bool], None], *, whole: bool = False
) -> typer.Typer:
    """`count` and `route` take the same options, and differ in what they show."""
    app = typer.Typer()

    @app.command(help=f"{summary}\n\nExit status: 0 admitted, 1 rejected, 2 bad input, 3 upstream.")
    def command(
        file: FileArgument,
        model: ModelOption = None,
        api: ApiOption = None,
        offline: OfflineOption = False,
        upstream: UpstreamOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        from cabida.pipeline.call import Call

        requests = _split(file, read_input(file))

        async def run() -> int:
            pipeline, worst = await pipeline_for(config, upstream), 0
            async with pipeline:
                for line, body in requests:
                    call = Call(
                        body=body,
                        model=model,
                        api=api.value if api else None,
                        offline=offline,
                        counting=whole,
                    )
                    try:
                        plan = await pipeline.plan(call)
                    except CabidaError as error:
                        if line is None:
                            raise
                        _report(error, line, as_json)
                        worst = max(worst, error.exit_status)
                    else:
                        show(plan, line, as_json)
                        worst = max(worst, int(plan.chosen is None))
            return worst

        raise typer.Exit(asyncio.run(run()))

    return app
