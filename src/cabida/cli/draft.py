"""`cabida draft`: generate under a contract, from images or a prompt."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cabida.cli._findings import print_outcome, say
from cabida.cli.requests import pipeline_for
from cabida.cli.shared import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    ModelOption,
    UpstreamOption,
    err,
    note,
    plain,
    print_json,
    resolve_contract,
)
from cabida.contracts.overview import fields
from cabida.core.errors import CabidaError, InvalidRequest

if TYPE_CHECKING:
    from cabida.contracts import Contract
    from cabida.drafts.pieces import Piece
    from cabida.pipeline.runner import Pipeline

app = typer.Typer()

# Artwork that cannot be read is taken too, so that it gets a message and is not passed over.
_READABLE = {".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".pdf", ".ai"}
_ARTWORK = _READABLE | {".psd", ".psb", ".heic", ".heif", ".avif", ".gif", ".bmp", ".eps", ".svg"}


@app.command()
def draft(
    contract_name: ContractArgument,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[IMAGE|FOLDER]...", help="TIFF, PNG, JPEG, WebP or PDF."),
    ] = None,
    prompt: Annotated[
        str, typer.Option("--prompt", "-p", help="What to write. With images, notes on them.")
    ] = "",
    model: ModelOption = None,
    export_to: Annotated[
        Path | None, typer.Option("--export", help="Also write a new .csv or .json file.")
    ] = None,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Generate under a contract, from images or a prompt. Nothing is published."""
    from cabida.drafts.export import FORMATS, export
    from cabida.drafts.images import require_decoders
    from cabida.drafts.writing import route_for

    contract = resolve_contract(contract_name, config)
    if not (paths or prompt.strip()):
        raise InvalidRequest("Give images or a folder to draft from, or --prompt TEXT.")
    if paths:
        require_decoders()
    files: list[Path | None] = [file for path in paths or () for file in _artwork(Path(path))]
    kind = export_to.suffix.lower()[1:] if export_to else ""
    if export_to and kind not in FORMATS:
        raise InvalidRequest(f"--export takes a .csv or .json file, not {export_to}.")
    if export_to and (export_to.exists() or not export_to.parent.is_dir()):
        problem = "already exists" if export_to.exists() else "is in a folder that does not exist"
        raise InvalidRequest(f"{export_to} {problem}. Give --export another name.")
    pieces: list[Piece] = []
    notes = prompt.encode(errors="replace").decode()

    async def run() -> int:
        worst = 0
        async with await pipeline_for(config, upstream) as pipeline:
            await route_for(pipeline, model, images=bool(files))
            with _progress() as progress:
                bar = progress.add_task("", total=len(files) or 1)
                for file in files or [None]:
                    progress.update(bar, description=plain(file.name if file else "Drafting"))
                    piece, status = await _piece(pipeline, contract, file, notes, model)
                    pieces.append(piece)
                    worst = max(worst, status)
                    progress.advance(bar)
                    progress.stop()
                    _print(piece, contract, as_json)
                    progress.start()
        return worst

    try:
        raise typer.Exit(asyncio.run(run()))
    finally:
        # What was drafted before an interruption is kept too.
        if export_to and pieces:
            _save(export_to, export(kind, contract, pieces), pieces)


def _artwork(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [
        each
        for each in path.rglob("*")
        if each.suffix.lower() in _ARTWORK
        and not any(part.startswith(".") for part in each.relative_to(path).parts)
        and not each.is_dir()
    ]
    if not found:
        raise InvalidRequest(f"{path} holds no TIFF, PNG, JPEG, WebP or PDF file.")
    return sorted(found, key=lambda each: str(each).casefold())


def _progress() -> Progress:
    name = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), name)
    return Progress(
        *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    )


async def _piece(
    pipeline: Pipeline, contract: Contract, file: Path | None, notes: str, model: str | None
) -> tuple[Piece, int]:
    """One result, and the exit status that it calls for."""
    from cabida.drafts.images import reduce_path
    from cabida.drafts.pieces import Piece
    from cabida.drafts.writing import write

    name = str(file) if file else None
    try:
        jpeg = (await reduce_path(file, pipeline.config.drafts)).jpeg if file else None
    except CabidaError as error:
        return Piece(file=name, status="failed", problem=error.message), error.exit_status
    written = await write(pipeline, contract, jpeg, notes, model)
    result, usage = written.result, written.usage
    if isinstance(result, CabidaError):
        failed = Piece(file=name, status="failed", problem=result.message, usage=usage)
        return failed, result.exit_status
    piece = Piece(file=name, status=result.status, outcome=result, usage=usage)
    return piece, int(result.status != "valid")


def _print(piece: Piece, contract: Contract, as_json: bool) -> None:
    from cabida.drafts.fields import to_text

    if as_json:
        print_json(piece.to_json())
        return
    label, outcome = piece.file or "draft", piece.outcome
    if outcome is None:
        say((label, "bold"), ": ", ("failed", "red"), f": {piece.problem}")
    else:
        print_outcome(outcome, label)
        for field in fields(contract) if outcome.output else ():
            text = to_text(field, outcome.output.get(field.name)).replace("\n", "\n    ")
            say((f"  {field.name}: ", "cyan"), text)
        if outcome.status == "invalid" or outcome.stale:
            say((f"  {outcome.message}", "yellow"))
    if spent := piece.spending:
        say((f"  {spent}", "dim"))
    say()


def _save(path: Path, content: bytes, pieces: list[Piece]) -> None:
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    valid = sum(piece.status == "valid" for piece in pieces)
    note(f"Wrote {path}: {valid} of {len(pieces)} valid.")
