"""`cabida check`: validate outputs against a contract, without a model.

Each `--json` result has its `line`, `row` or `item` number. The exit status is 2 if the file or one
of its lines cannot be read. A CSV file is read as follows:

- The delimiter is a comma, semicolon, tab or bar. The header is within the first 20 rows, and its
  case, spaces and punctuation do not matter. Other columns are ignored.
- A list is one cell, parted by line breaks, commas, semicolons or bars (the first of these that it
  has), or written as JSON; or it is numbered columns such as `Headline 1`.
- A number may have a decimal point or comma, grouped thousands and a currency sign: `1.234,50 €`.
  `1.999` and `1,999` are read by the decimal mark of the sheet's other numbers. Where they show
  none, the cell is reported as ambiguous, except that `1.999` is a decimal between commas or bars.
- Part a list of numbers with semicolons, or with a comma and a space. A cell such as `12,50`, which
  could be one number or two, is settled in the same way or reported. Between commas or bars, `8,10`
  and `100,200` are lists.
- A shop's export may write spaces in tags as underscores. They are restored, with a note. For
  listings written elsewhere, use `--audit`.
"""

from collections import Counter
from dataclasses import replace
from typing import Annotated

import typer

from cabida.cli.common import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    print_json,
    read_input,
    resolve_contract,
    say,
    warn,
)
from cabida.cli.display import draw_outcome
from cabida.cli.output_files import OutputEntry, read_json_outputs, strip_fence
from cabida.cli.output_sheet import Sheet
from cabida.clock import today
from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import ROOT_PATH
from cabida.contracts.overview import build_overview, list_fields
from cabida.core.errors import InvalidRequest, suggest
from cabida.extension import load_extension
from cabida.files import decode

app = typer.Typer()
extension = load_extension("checks")


@app.command()
def check(
    contract_name: ContractArgument,
    file: Annotated[str, typer.Argument(help="JSON, JSON Lines or CSV; - is standard input.")],
    only: Annotated[
        str | None, typer.Option(help="Check only these fields, such as title,tags.")
    ] = None,
    audit: Annotated[
        bool,
        typer.Option("--audit", help="For listings written elsewhere: fail only what is refused."),
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate outputs against a contract. Exit 1 if any is invalid or stopped."""
    contract = resolve_contract(contract_name, config)
    wanted = _parse_only(contract, only)
    name = "standard input" if file == "-" else file
    records = _read_outputs(
        contract, strip_fence(decode(read_input(file), name)), name, wanted, audit
    )
    if not records:
        raise InvalidRequest(f"{name} holds no outputs to check.")

    auditor = extension.Audit(contract) if audit else None
    labels = [" ".join(map(str, record.place or [name])) for record in records]
    outputs = [record.output if isinstance(record.output, dict) else {} for record in records]
    across = extension.find_repeats(list(zip(labels, outputs, strict=True)))
    outcomes = []
    for record, label, shared in zip(records, labels, across, strict=True):
        judge = auditor or extension.recognise_product(contract, record.output)
        outcome = _adjust_outcome(judge.check(record.output, today()), record, shared, wanted)
        outcomes.append(outcome)
        if as_json:
            print_json(dict([record.place] if record.place else []) | outcome.to_json())
        elif not audit or outcome.status != "valid" or outcome.warnings:
            draw_outcome(outcome, label)
    statuses = Counter(outcome.status for outcome in outcomes)
    if (audit or len(records) > 1) and not as_json:
        say(f"{len(records)} checked: ", ", ".join(f"{n} {s}" for s, n in statuses.most_common()))
    if auditor and not as_json:
        auditor.print_summary(zip(labels, outcomes, strict=True))
    if (age := build_overview(contract, today())).stale:
        warn(
            f"the rules in {contract_name} are stale: verified {age.age_days} days ago, on "
            f"{age.verified_date}. See `cabida rules status {contract_name}`."
        )
    if any(record.problem for record in records):
        raise typer.Exit(2)
    raise typer.Exit(0 if statuses["valid"] == len(records) else 1)


def _parse_only(contract: Contract, only: str | None) -> set[str]:
    known = [field.name for field in list_fields(contract)]
    wanted = {name.strip() for name in (only or "").split(",") if name.strip()}
    for name in sorted(wanted.difference(known)):
        raise InvalidRequest(f"{contract.name} has no field {name!r}.{suggest(name, known)}")
    return wanted


def _read_outputs(
    contract: Contract, text: str, name: str, wanted: set[str], audit: bool
) -> list[OutputEntry]:
    suffix = name.lower().rpartition(".")[2]
    if suffix in ("json", "jsonl", "ndjson") or text.lstrip().startswith(("{", "[")):
        return read_json_outputs(text, name)
    sheet: Sheet = extension.ShopSheet(text, name, list_fields(contract))
    records = sheet.records()
    absent = [
        field.name
        for field in sheet.absent
        if field.required is not False and (not wanted or field.name in wanted)
    ]
    if absent and not audit:
        present = ",".join(
            field.name for field in list_fields(contract) if field not in sheet.absent
        )
        warn(f"{name} has no {' or '.join(absent)} column. To check the rest: --only {present}")
    warn(*sheet.remarks)
    return records


def _adjust_outcome(
    outcome: Outcome, record: OutputEntry, shared: list[Finding], wanted: set[str]
) -> Outcome:
    """Add the file's own problems and the repeats, and keep only the fields of `--only`."""
    if record.problem:
        unreadable = Finding(path=ROOT_PATH, rule="unreadable", message=record.problem)
        return replace(outcome, errors=(unreadable,))
    explained = (replace(e, message=record.doubts.get(e.path, e.message)) for e in outcome.errors)
    outcome = replace(outcome, errors=tuple(explained), warnings=(*outcome.warnings, *shared))
    if not wanted or outcome.status == "stopped":
        return outcome
    errors, warnings = (
        tuple(finding for finding in findings if finding.field in (*wanted, ROOT_PATH))
        for findings in (outcome.errors, outcome.warnings)
    )
    return replace(
        outcome, status="invalid" if errors else "valid", errors=errors, warnings=warnings
    )
