"""`cabida replay`.

It needs `capture_days`. A replay keeps the protocol, route, contract and conversation, and is
recorded with the purpose `replay`. It costs what any request costs, is charged to no key, and is
never streamed. Its exit status is 0 if answered, 1 if rejected or invalid, and 3 if the upstream
failed.
"""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cabida.cli import display
from cabida.cli.common import (
    ConfigOption,
    JsonOption,
    ModelOption,
    UpstreamOption,
    load_pipeline,
    out,
    print_json,
    say,
)
from cabida.core.errors import CabidaError, InvalidRequest

if TYPE_CHECKING:
    from cabida.config.schema import Config
    from cabida.pipeline.call import Call
    from cabida.pipeline.runner import Pipeline
    from cabida.store.records import Record

app = typer.Typer()


@app.command()
def replay(
    request_id: Annotated[str, typer.Argument(metavar="ID", help="A request's id, or `last`.")],
    plan: Annotated[
        bool, typer.Option("--plan", help="Judge it by today's configuration, without sending.")
    ] = False,
    body: Annotated[bool, typer.Option("--body", help="Print its body, without sending.")] = False,
    model: ModelOption = None,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send a captured request again, through the whole pipeline.

    Exit status: 0 answered, 1 rejected or invalid, 2 bad input, 3 upstream.
    """
    from cabida.pipeline.call import Call
    from cabida.store.records import label
    from cabida.wire.codecs import CODECS

    async def run() -> int:
        async with await load_pipeline(config, upstream) as pipeline:
            first = pipeline.ledger.get(label(request_id.strip()))
            captured = pipeline.ledger.captured(first.id)
            if captured is None:
                raise InvalidRequest(
                    _explain_missing_body(first, pipeline.config), code="not_captured"
                )
            if body:
                sys.stdout.buffer.write(captured)
                sys.stdout.flush()
                return 0
            call = Call(
                body=captured,
                api=next((api for api in CODECS if api == first.api), None),
                embeddings=first.api == "embeddings",
                model=model or first.route,
                contract=_contract_name(first, pipeline.config),
                conversation=first.conversation,
                purpose="replay",
            )
            return await (_plan if plan else _send)(pipeline, call, first, as_json)

    raise typer.Exit(asyncio.run(run()))


def _explain_missing_body(record: Record, config: Config) -> str:
    if config.capture_days:
        return (
            f"No body is kept for {record.id}: capture was off at the time, the body was refused "
            f"for its size, or it is older than capture_days ({config.capture_days})."
        )
    return (
        f"No body is kept for {record.id}, because capture is off. Add `capture_days: 7` to "
        f"{config.path or 'cabida.yaml'} to keep bodies, prompts included, from now on."
    )


def _contract_name(record: Record, config: Config) -> str | None:
    """Find a record's contract in the configuration. The ledger has only its file's name."""
    keys = (key for key, file in config.contracts.items() if Path(file).stem == record.contract)
    return next(keys, record.contract)


async def _plan(pipeline: Pipeline, call: Call, first: Record, as_json: bool) -> int:
    from cabida.insights.phrases import outcome

    planned = await pipeline.plan(call)
    if as_json:
        print_json(planned.to_json() | {"replay_of": first.id})
    else:
        say(f"Then: {outcome(first)}\nNow, with nothing sent:\n")
        display.draw_verdict(planned.candidates[0])
        if len(planned.candidates) > 1:
            out.print()
            display.draw_candidates(planned.candidates)
    return int(planned.chosen is None)


async def _send(pipeline: Pipeline, call: Call, first: Record, as_json: bool) -> int:
    from cabida.insights.phrases import outcome

    finished: list[Record] = []
    pipeline.observers.append(finished.append)
    try:
        result = await pipeline.run(call)
        reply = result.body
        said = result.text
        error = None
        status = int(finished[0].status != "answered")
    except CabidaError as failure:
        reply = None
        said = error = failure.message
        status = failure.exit_status
    (record,) = finished
    if as_json:
        print_json(record.to_json() | {"replay_of": first.id, "reply": reply, "error": error})
    else:
        say(f"Then: {outcome(first)}")
        say(f"Now:  {outcome(record)}", style="bold")
        say(f"\n{said}\n\nFor the details: cabida why {record.id}")
    return status
