"""`cabida draft`: generate under a contract, from images or a prompt."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cabida.cli.common import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    ModelOption,
    UpstreamOption,
    err,
    load_pipeline,
    note,
    print_json,
    read_input,
    resolve_contract,
    say,
    warn,
)
from cabida.cli.display import draw_outcome
from cabida.contracts.overview import list_fields
from cabida.core.errors import InvalidRequest

if TYPE_CHECKING:
    from cabida.contracts import Contract
    from cabida.listings.bulk import BulkTemplate
    from cabida.listings.folder import FolderEntry, FolderJob
    from cabida.listings.pieces import Piece

app = typer.Typer()

FACTS_FILE = "facts.csv"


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
    resume: Annotated[
        bool, typer.Option("--resume", help="Print what is already drafted, at no cost.")
    ] = False,
    facts: Annotated[
        Path | None, typer.Option(help=f"A CSV with a row a piece. Else the folder's {FACTS_FILE}.")
    ] = None,
    hold_rights: Annotated[
        list[Path] | None,
        typer.Option(metavar="IMAGE", help="Declare that you hold the rights to this one piece."),
    ] = None,
    model: ModelOption = None,
    export_to: Annotated[
        Path | None, typer.Option("--export", help="Also write a new .csv, .xlsx or .json file.")
    ] = None,
    template: Annotated[
        Path | None, typer.Option(help="Export in the columns of a bulk tool's CSV template.")
    ] = None,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="Draft nothing, and export the pieces ticked.")
    ] = False,
    upstream: UpstreamOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Generate under a contract, from images or a prompt. Nothing is published."""
    from cabida.listings.commands.export import (
        read_template_file,
        refuse_unusable_export,
        save_export,
    )
    from cabida.listings.contract_copies import find_stored_name
    from cabida.listings.folder import FolderJob
    from cabida.listings.images import require_decoders
    from cabida.listings.pieces import describe_repeats
    from cabida.listings.writer import choose_route

    contract = resolve_contract(contract_name, config)
    if not (paths or prompt.strip()):
        raise InvalidRequest("Give images or a folder to draft from, or --prompt TEXT.")
    if paths:
        require_decoders()
    entries = _collect_entries(
        contract, [Path(path) for path in paths or ()], facts, hold_rights or []
    )
    refuse_unusable_export(export_to, template, reviewed, resume)
    results: dict[int, tuple[Piece, int]] = {}
    columns: BulkTemplate | None = None
    show = partial(_print_piece, contract=contract, as_json=as_json)

    async def run() -> None:
        nonlocal columns
        async with await load_pipeline(config, upstream) as pipeline:
            name, shown = find_stored_name(pipeline.config, contract, contract_name)
            columns = read_template_file(pipeline, contract, name, template) if template else None
            job = FolderJob(
                pipeline, contract, name, prompt.encode(errors="replace").decode(), model
            )
            await job.prepare(entries, resume=resume)
            if reviewed:
                await _take_reviewed(job, entries, results, show)
                return
            await choose_route(pipeline, model, images=bool(paths))
            try:
                await _draft_all(job, entries, results, show)
            finally:
                if paths:
                    _print_summary(job, [piece for piece, _ in results.values()], len(entries))
            if paths and not (job.unstored or as_json):
                needs = "" if shown else f"add `{name}: {contract.path}` under `contracts:`, "
                note(f"To review them, {needs}run `cabida serve` and open /drafts?contract={name}")

    try:
        asyncio.run(run())
    finally:
        # What was drafted before an interruption is kept too.
        pieces = [piece for _, (piece, _) in sorted(results.items())]
        warn(*describe_repeats(pieces))
        if export_to and (kept := [piece for piece in pieces if piece.reviewed or not reviewed]):
            save_export(export_to, contract, columns, kept)
    raise typer.Exit(max((status for _, status in results.values()), default=1))


def _collect_entries(
    contract: Contract, paths: list[Path], sheet: Path | None, held: list[Path]
) -> list[FolderEntry]:
    from cabida.listings.folder import FolderEntry, find_artwork, find_text_files
    from cabida.listings.notes import MAX_SHEET_BYTES, PieceFacts, pair_notes, read_facts

    files = list(dict.fromkeys(file for path in paths for file in find_artwork(path)))
    beside = (path for path in paths if (path / FACTS_FILE).is_file())
    sheets = (
        {sheet: files}
        if sheet
        else {folder / FACTS_FILE: find_artwork(folder) for folder in beside}
    )
    facts: dict[str, PieceFacts] = {}
    for path, covered in sheets.items():
        content = read_input(path, MAX_SHEET_BYTES)
        found, remarks = read_facts(content, str(path), contract, [str(file) for file in covered])
        facts |= found
        warn(*remarks)
    texts = find_text_files(files)
    notes = pair_notes(files, texts)
    folders = {path for path in paths if path.is_dir()}
    unread = sorted(set(texts) - set(notes.values()))
    for stray in (text for text in unread if not folders.isdisjoint(text.parents)):
        warn(f"{stray} is not read, since no picture beside it has that name.")
    declared = {file.absolute(): file for file in held}
    for stray in declared.keys() - {file.absolute() for file in files}:
        raise InvalidRequest(f"--hold-rights names one of the images, and not {declared[stray]}.")
    entries = [
        FolderEntry(
            file, facts.get(str(file), PieceFacts()), file.absolute() in declared, notes.get(file)
        )
        for file in files
    ]
    return entries or [FolderEntry(None, PieceFacts())]


async def _draft_all(
    job: FolderJob,
    entries: list[FolderEntry],
    results: dict[int, tuple[Piece, int]],
    show: Callable[[Piece], None],
) -> None:
    """Draft the entries concurrently, and show each in the folder's order."""
    spent = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), spent)
    progress = Progress(
        *columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal
    )
    bar = progress.add_task("", total=len(entries))

    async def one(number: int) -> None:
        results[number] = await job.draft_entry(entries[number])
        cost = _format_cost(piece for piece, _ in results.values())
        progress.update(bar, advance=1, description=f"{cost} so far")

    tasks = [asyncio.create_task(one(number)) for number in range(len(entries))]
    try:
        for number, task in enumerate(tasks):
            with progress:
                await task
            show(results[number][0])
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _take_reviewed(
    job: FolderJob,
    entries: list[FolderEntry],
    results: dict[int, tuple[Piece, int]],
    show: Callable[[Piece], None],
) -> None:
    for number, entry in enumerate(entries):
        if result := await job.find_reviewed(entry):
            results[number] = result
            show(result[0])
    if count := sum(piece.reviewed for piece, _ in results.values()):
        note(f"{count} of {len(entries)} reviewed.")
    else:
        warn("none of these is ticked as reviewed on the page, so nothing is exported.")


def _format_cost(pieces: Iterable[Piece]) -> str:
    paid = [piece.usage["cost_usd"] for piece in pieces if piece.usage and not piece.resumed]
    known = [cost for cost in paid if cost is not None]
    return f"${sum(known):.4f}" if known or not paid else "no known cost"


def _print_summary(job: FolderJob, pieces: list[Piece], total: int) -> None:
    done = sum(piece.status != "failed" for piece in pieces)
    resumed = sum(p.resumed for p in pieces)
    note(f"{done} of {total} drafted, {resumed} of them earlier. This run: {_format_cost(pieces)}.")
    if job.unstored:
        warn(f"not all were kept for the page or for --resume. {job.unstored}")
    elif done < total:
        note("A run with --resume drafts the rest, without paying for these again.")


def _print_piece(piece: Piece, contract: Contract, as_json: bool) -> None:
    from cabida.listings.fields import to_text

    if as_json:
        print_json(piece.to_json())
        return
    label = piece.file or "draft"
    outcome = piece.outcome
    if outcome is None:
        say((label, "bold"), ": ", ("failed", "red"), f": {piece.problem}")
    else:
        draw_outcome(outcome, label)
        for field in list_fields(contract) if outcome.output else ():
            text = to_text(field, outcome.output.get(field.name)).replace("\n", "\n    ")
            say((f"  {field.name}: ", "cyan"), text)
        if outcome.status == "invalid" or outcome.stale:
            say(f"  {outcome.message}", style="yellow")
    filled = piece.details.constants().items() if outcome and outcome.output and piece.file else ()
    for name, value in (*filled, ("rights", piece.rights)):
        if value:
            say((f"  {name}: ", "cyan"), value)
    if spent := "Drafted earlier, so nothing was spent." if piece.resumed else piece.spending:
        say(f"  {spent}", style="dim")
    say()
