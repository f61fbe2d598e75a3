"""Read request files and plan them, for `count` and `route`."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from cabida.cli.common import (
    ConfigOption,
    JsonOption,
    ModelOption,
    OfflineOption,
    UpstreamOption,
    load_pipeline,
    note,
    print_json,
    read_input,
)
from cabida.cli.output_files import strip_fence
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.files import MIB, decode

if TYPE_CHECKING:
    from cabida.core.verdict import Plan

MAX_REQUESTS_BYTES = 256 * MIB
Place = tuple[str, int]
"""("line", 3) or ("item", 3)."""


class ApiName(StrEnum):
    chat = "chat"
    messages = "messages"
    responses = "responses"


FileArgument = Annotated[
    str,
    typer.Argument(help="JSON: one request, a list of them or one a line. - is standard input."),
]
ApiOption = Annotated[
    ApiName | None, typer.Option(help="The request's protocol. Else recognised from the body.")
]


def _split(file: str, content: bytes) -> list[tuple[Place | None, bytes]]:
    """Split a file into requests: one, a list, or one a line. Content outweighs the suffix."""
    content = content.removeprefix(codecs.BOM_UTF8)
    name = "Standard input" if file == "-" else file
    if not content.strip():
        raise InvalidRequest(f"{name} is empty.")
    if b"\0" in content[:4]:
        raise InvalidRequest(f"{name} is not UTF-8 text. Save it as UTF-8.")
    if content.lstrip().startswith(b"```"):
        content = strip_fence(decode(content, name)).encode().rstrip() or content
    if listed := _split_list(content):
        return [(("item", number), item) for number, item in enumerate(listed, 1)]
    lines = [(("line", n), line) for n, line in enumerate(content.splitlines(), 1) if line.strip()]
    first = lines[0][1]
    if len(lines) > 1 and (first.strip() in (b"{", b"[") or _is_json(content)):
        return [(None, content)]
    if file.lower().endswith((".jsonl", ".ndjson")) or (len(lines) > 1 and _is_json(first)):
        return [*lines]
    return [(None, content)]


def _is_json(content: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(msgspec.json.decode(content, type=msgspec.Raw))
    return False


def _split_list(content: bytes) -> list[bytes]:
    """Split a JSON list of requests. A list of messages is one request, and gives nothing."""
    with suppress(ValueError, RecursionError):
        items = msgspec.json.decode(content, type=list[msgspec.Raw])
        for item in items:
            match msgspec.json.decode(item):
                case {"role": _} | {"type": _}:
                    break
                case {"messages": _} | {"input": _} | [dict(), *_]:
                    return [bytes(request) for request in items]
    return []


def _report_error(error: CabidaError, place: Place, as_json: bool) -> None:
    if as_json:
        fault = {"verdict": "invalid", "error": error.message, "code": error.code}
        print_json(fault | dict([place]))
    else:
        note(f"{_format_place(place)}: invalid. {error.message}")


def _format_place(place: Place) -> str:
    return f"{place[0]} {place[1]}"


def planning_command(
    summary: str, show: Callable[[Plan, str | None, bool], None], *, counting: bool = False
) -> typer.Typer:
    """Build `count` or `route`, which take the same options and differ in what they show."""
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

        requests = _split(file, read_input(file, MAX_REQUESTS_BYTES))

        async def run() -> int:
            pipeline = await load_pipeline(config, upstream)
            worst = 0
            async with pipeline:
                for place, body in requests:
                    call = Call(
                        body=body,
                        model=model,
                        api=api.value if api else None,
                        offline=offline,
                    )
                    try:
                        plan = await (pipeline.count if counting else pipeline.plan)(call)
                    except CabidaError as error:
                        if place is None:
                            raise
                        _report_error(error, place, as_json)
                        worst = max(worst, error.exit_status)
                    else:
                        show(plan, place and _format_place(place), as_json)
                        worst = max(worst, int(plan.chosen is None))
            return worst

        raise typer.Exit(asyncio.run(run()))

    return app
