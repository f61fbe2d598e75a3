"""`cabida check`: validate outputs against a contract, without a model."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

import typer

from cabida.cli._findings import print_outcome, say
from cabida.cli._outputs import Record, decode, json_records, unfenced
from cabida.cli._sheet import Sheet
from cabida.cli.shared import (
    ConfigOption,
    ContractArgument,
    JsonOption,
    note,
    print_json,
    read_input,
    resolve_contract,
)
from cabida.clock import today
from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import WHOLE
from cabida.contracts.overview import fields, overview
from cabida.core.errors import InvalidRequest, suggest

app = typer.Typer()


@app.command()
def check(
    contract_name: ContractArgument,
    file: Annotated[str, typer.Argument(help="JSON, JSON Lines or CSV; - is standard input.")],
    only: Annotated[
        str | None, typer.Option(help="Check only these fields, such as title,tags.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate outputs against a contract. Exit 1 if any is invalid or stopped."""
    contract = resolve_contract(contract_name, config)
    wanted = _wanted_fields(contract, only)
    name = "standard input" if file == "-" else file
    records = _read(contract, unfenced(decode(read_input(file), name)), name, wanted)
    if not records:
        raise InvalidRequest(f"{name} holds no outputs to check.")

    statuses: Counter[str] = Counter()
    for record in records:
        outcome = _judge(contract, record, wanted)
        statuses[outcome.status] += 1
        if as_json:
            print_json(dict([record.place] if record.place else []) | outcome.to_json())
        else:
            print_outcome(outcome, " ".join(map(str, record.place or [name])))
    if len(records) > 1 and not as_json:
        say(f"{len(records)} checked: ", ", ".join(f"{n} {s}" for s, n in statuses.most_common()))
    if (age := overview(contract, today())).stale:
        _warn(
            f"the rules in {contract_name} are stale: verified {age.age_days} days ago, on "
            f"{age.verified_date}. See `cabida rules status {contract_name}`."
        )
    if any(record.problem for record in records):
        raise typer.Exit(2)
    raise typer.Exit(0 if statuses["valid"] == len(records) else 1)


def _warn(message: str) -> None:
    note(f"cabida: {message}", "yellow")


def _wanted_fields(contract: Contract, only: str | None) -> set[str]:
    known = [field.name for field in fields(contract)]
    wanted = {name.strip() for name in (only or "").split(",") if name.strip()}
    for name in sorted(wanted.difference(known)):
        raise InvalidRequest(f"{contract.name} has no field {name!r}.{suggest(name, known)}")
    return wanted


def _read(contract: Contract, text: str, name: str, wanted: set[str]) -> list[Record]:
    suffix = name.lower().rpartition(".")[2]
    if suffix in ("json", "jsonl", "ndjson") or text.lstrip().startswith(("{", "[")):
        return json_records(text, name)
    sheet = Sheet(text, name, fields(contract))
    records = sheet.records()
    absent = [
        field.name
        for field in sheet.absent
        if field.required is not False and (not wanted or field.name in wanted)
    ]
    if absent:
        present = ",".join(field.name for field in fields(contract) if field not in sheet.absent)
        _warn(f"{name} has no {' or '.join(absent)} column. To check the rest: --only {present}")
    if sheet.restored_spaces:
        _warn("underscores in lists were read as spaces, as Etsy's export writes them.")
    return records


def _judge(contract: Contract, record: Record, wanted: set[str]) -> Outcome:
    outcome = contract.check(record.output, today())
    if record.problem:
        unreadable = Finding(path=WHOLE, rule="unreadable", message=record.problem)
        return replace(outcome, errors=(unreadable,))
    explained = (replace(e, message=record.doubts.get(e.path, e.message)) for e in outcome.errors)
    outcome = replace(outcome, errors=tuple(explained))
    if not wanted or outcome.status == "stopped":
        return outcome
    errors, warnings = (
        tuple(finding for finding in findings if finding.field in (*wanted, WHOLE))
        for findings in (outcome.errors, outcome.warnings)
    )
    return replace(
        outcome, status="invalid" if errors else "valid", errors=errors, warnings=warnings
    )
