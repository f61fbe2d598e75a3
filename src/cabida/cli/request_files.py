"""Read request files and plan them, for `count` and `route`."""

from __future__ import annotations

import asyncio
import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from msgspec.structs import replace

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
    resolve_contract,
)
from cabida.cli.output_files import strip_fence
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.files import MIB, decode

if TYPE_CHECKING:
    from cabida.core.conversation import Api
    from cabida.core.verdict import Plan
    from cabida.pipeline.call import Call

MAX_REQUESTS_BYTES = 256 * MIB
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LIKE_JSON = re.compile(r"""[\s\[]*\{\s*(["'“}]|\w+\s*:)|\s*\[\s*\]\s*$""".encode())
Place = tuple[str, int]
"""("line", 3) or ("item", 3)."""


class _BatchLine(msgspec.Struct):
    custom_id: str | int
    url: str = ""
    body: msgspec.Raw = msgspec.Raw()
    params: msgspec.Raw = msgspec.Raw()


class ApiName(StrEnum):
    chat = "chat"
    messages = "messages"
    responses = "responses"


FileArgument = Annotated[
    str,
    typer.Argument(help="A text, or JSON: a request, a list or one a line. - is standard input."),
]
ContractOption = Annotated[
    str | None, typer.Option(help="Count it under this contract: a path or a name.")
]
ApiOption = Annotated[
    ApiName | None, typer.Option(help="The request's protocol. Else recognised from the body.")
]


def _split(file: str, content: bytes, api: Api | None) -> list[tuple[Place | None, bytes]]:
    """Split a file into requests: one, a list, or one a line. Content outweighs the suffix."""
    content = content.removeprefix(codecs.BOM_UTF8)
    name = "Standard input" if file == "-" else file
    if not content.strip():
        raise InvalidRequest(f"{name} is empty.")
    if b"\0" in content[:4]:
        raise InvalidRequest(f"{name} is not UTF-8 text. Save it as UTF-8.")
    whole = content
    if content.lstrip().startswith(b"```"):
        content = strip_fence(decode(content, name)).encode().rstrip() or content
    if not (file.lower().endswith(_JSON_SUFFIXES) or _LIKE_JSON.match(content)):
        return [(None, _write_message(name, whole, api))]
    if listed := _split_list(content):
        return [(("item", number), item) for number, item in enumerate(listed, 1)]
    lines = [(("line", n), line) for n, line in enumerate(content.splitlines(), 1) if line.strip()]
    first = lines[0][1]
    if len(lines) > 1 and (first.strip() in (b"{", b"[") or _is_json(content)):
        return [(None, content)]
    if file.lower().endswith((".jsonl", ".ndjson")) or (len(lines) > 1 and _is_json(first)):
        return [*lines]
    return [(None, content)]


def _write_message(name: str, content: bytes, api: Api | None) -> bytes:
    """Make a request of a text, a PDF or a picture."""
    from cabida.client.content import read_contents
    from cabida.wire.codecs import CODECS
    from cabida.wire.content import encode_content

    blocks = encode_content(CODECS[api or "chat"], [read_contents(content, Path(name))])
    return msgspec.json.encode([{"role": "user", "content": blocks}])


def _read_batch_line(call: Call, line: bytes) -> Call:
    """Take the request out of a line of OpenAI's or Anthropic's batch, and leave any other."""
    from cabida.wire.codecs import codec_at
    from cabida.wire.embeddings import EMBEDDINGS

    try:
        wrapped = msgspec.json.decode(line, type=_BatchLine)
    except (ValueError, RecursionError):
        return call
    path = wrapped.url.removeprefix("/v1") if wrapped.body else "/messages"
    body, api = bytes(wrapped.body or wrapped.params), call.api or codec_at(path).api
    return replace(call, body=body, api=api, embeddings=path == EMBEDDINGS.path) if body else call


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
                case {"messages": _} | {"input": _} | {"custom_id": _} | [dict(), *_]:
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
        contract: ContractOption = None,
        offline: OfflineOption = False,
        upstream: UpstreamOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        from cabida.pipeline.call import Call

        protocol: Api | None = api.value if api else None
        requests = _split(file, read_input(file, MAX_REQUESTS_BYTES), protocol)
        rules = resolve_contract(contract, config) if contract else None

        async def run() -> int:
            pipeline = await load_pipeline(config, upstream)
            worst = 0
            async with pipeline:
                for place, body in requests:
                    call = Call(
                        body=body,
                        model=model,
                        api=protocol,
                        contract=rules,
                        offline=offline,
                    )
                    call = _read_batch_line(call, body)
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
