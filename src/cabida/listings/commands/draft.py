"""`cabida draft`: generate under a contract, from images or a prompt.

A folder is searched with its subfolders, leaving out hidden files and those not named as artwork.
`--prompt` alone is a text-only draft, which is not stored; with images it is added to their notes.
The command needs no gateway. It drafts `drafts.concurrency` pieces at a time, under a bar with the
cost so far, and stores each as it ends, so that it appears on the page.

`--resume` prints a piece again at no cost, with your edits, if its file's bytes and its notes are
the same. With no `--prompt`, each piece keeps the one that it had. That holds after a rename, and
for a piece that was uploaded on the page. Invalid and stopped pieces are kept as they are. Failed
ones are drafted again, and so is one whose call an interruption cut off, which the provider may
have charged for. Without `--resume`, or with new notes or a new picture, a file's new draft goes on
its old card, whose text becomes a version.

`--stored` asks no model. It gives the stored pieces of the paths, or with none the whole shop, and
names those that it lacks. `--reviewed` does so for the ticked ones. If there are none, no file is
written and the exit status is 1.

`--json` gives one result a line: the outcome, with `file`, `files`, `set`, `profile`, `error`,
`request_id`, `deployment`, `input_tokens`, `output_tokens`, `cost_usd`, `edited`, `reviewed`,
`rights`, `constants`, `sizes` and `resumed`. Tokens and cost cover both attempts; where `resumed`
is true they are the earlier run's. `status` is `valid`, `invalid`, `stopped` or `failed`. A bad
file does not stop the rest, and the exit status is the highest of any piece: 1 invalid or stopped,
2 bad input, 3 upstream failure.

An exported CSV or XLSX has the columns `file`, `status`, `reviewed`, `errors` and `warnings`, the
contract's fields, constants and patterns, and `rights`. The gateway gives the same at
`/drafts/export.csv`, `.xlsx` and `.json`, and a filled template at `/drafts/filled.csv` and
`.xlsx`. There `?reviewed=1` keeps only the reviewed pieces, and `status` may also be `queued`,
`running` or `cancelled`.

In CSV, text that a spreadsheet would take for a formula, number or date starts with an apostrophe,
and its card says so. A filled template is meant for a tool, so only formulas get one, with a
warning, and a list's dash does not. XLSX and JSON have the exact text.
"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from cabida.cli.common import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    ModelOption,
    UpstreamOption,
    expand_wildcards,
    load_pipeline,
    resolve_contract,
    warn,
)
from cabida.core.errors import InvalidRequest

app = typer.Typer()


@app.command()
def draft(
    contract_name: ContractArgument,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[IMAGE|FOLDER]...",
            readable=False,
            help="TIFF, PNG, JPEG, WebP, HEIC, AVIF, PSD, SVG or PDF.",
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option("--prompt", "-p", help="What to write. With images, notes on them."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Draft only what is not drafted yet.")
    ] = False,
    stored: Annotated[
        bool, typer.Option("--stored", help="Print or export what is stored. No model is asked.")
    ] = False,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="As --stored, but only the pieces ticked.")
    ] = False,
    reword: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD", help="Rewrite one field of a stored piece, as --prompt says."
        ),
    ] = None,
    facts: Annotated[
        Path | None, typer.Option(help="A sheet with a row a piece. Else the folder's facts.csv.")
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
        Path | None, typer.Option(help="Export in the columns of a bulk tool's template.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADING=TEXT", help="Set a column of the template, and remember it."),
    ] = None,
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
    from cabida.listings.commands.runs import CommandRun
    from cabida.listings.contract_copies import find_unused_copy
    from cabida.listings.edits import parse_rewording
    from cabida.listings.entries import collect_entries
    from cabida.listings.images import require_decoders
    from cabida.listings.pieces import describe_repeats

    contract = resolve_contract(contract_name, config)
    warn(*find_unused_copy(contract))
    stored = stored or reviewed
    prompt = prompt and prompt.encode(errors="replace").decode()
    if reword is not None and (stored or not paths):
        raise InvalidRequest("--reword needs a piece's file and a model, so not --stored either.")
    if not (paths or stored or (prompt or "").strip()):
        raise InvalidRequest("Give images or a folder to draft from, or --prompt TEXT.")
    rewording = None if reword is None else parse_rewording(contract, reword, prompt or "")
    if paths and not (stored or rewording):
        require_decoders()
    entries, remarks = collect_entries(
        contract,
        list(map(Path, expand_wildcards(paths or []))),
        facts if paths else None,
        hold_rights or [],
    )
    warn(*remarks)
    refuse_unusable_export(export_to, template, column)
    run = CommandRun(contract, contract_name, entries, model, as_json=as_json)
    columns = None

    async def work() -> None:
        nonlocal columns
        async with await load_pipeline(config, None if stored else upstream) as pipeline:
            job = run.make_job(pipeline, prompt)
            await job.prepare(entries, resume=resume or stored or bool(rewording))
            if template:
                columns = read_template_file(
                    job.store, contract, run.name, template, column or [], entries
                )
            if stored:
                await run.take_stored(job, facts, reviewed=reviewed)
            elif rewording:
                await run.reword(pipeline, job, rewording)
            else:
                await run.draft(pipeline, job)

    try:
        asyncio.run(work())
    finally:
        # What was drafted before an interruption is kept too.
        warn(*describe_repeats(run.pieces))
        whole = not (export_to and run.pieces) or save_export(
            export_to, contract, columns, run.pieces
        )
    raise typer.Exit(max(run.exit_status, not whole))
