"""Write the ledger's records as JSON lines or as a spreadsheet, one at a time."""

import csv
import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TextIO

from cabida.core.count import COMPONENTS
from cabida.core.errors import InvalidRequest
from cabida.sheets import escape_cell
from cabida.store.records import CALL_FIXES, Record

COLUMNS = (
    *("id", "purpose", "api", "route", "key_name", "conversation", "status", "cause"),
    *("rerouted", "deployment", "served_model", "input_tokens", "exact", "upper_bound"),
    *("input_limit", "excess", "reserved_output", "reported_input", "reported_output"),
    *("reported_cached", "cost_usd", "duration_ms", "contract", "message"),
)
LAST_COLUMNS = ("agent", "kind", "fit", "tokens_before_fit", *CALL_FIXES, "team", "user", "tags")
"""At the end, so that a sheet which reads the others by position still can."""


def write_jsonl(records: Iterable[Record], file: TextIO) -> int:
    written = 0
    for record in records:
        file.write(json.dumps(record.to_json()) + "\n")
        written += 1
    return written


def write_csv(records: Iterable[Record], file: TextIO) -> int:
    writer = csv.writer(file)
    written = 0
    parts = (f"{name}_tokens" for name in COMPONENTS)
    writer.writerow(["time", *COLUMNS, *parts, "attempts", "findings", *LAST_COLUMNS])
    for record in records:
        values = record.to_json()
        details = record.details
        cells = [
            *(values[name] for name in COLUMNS),
            *(record.components[name] for name in COMPONENTS),
            len(details.attempts),
            "; ".join(f"{finding.path}: {finding.rule}" for finding in details.findings),
            details.agent,
            details.kind,
            details.fit and details.fit.summary,
            details.fit and details.fit.history_tokens,
            *details.call_fixes.values(),
            record.team,
            record.user,
            ", ".join(details.tags),
        ]
        escaped = [escape_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        writer.writerow([values["time"], *escaped])
        written += 1
    return written


def export(records: Iterable[Record], path: Path) -> int:
    return write_export(path, partial(write_csv, records), partial(write_jsonl, records))


def write_export(
    path: Path, as_csv: Callable[[TextIO], int], as_jsonl: Callable[[TextIO], int]
) -> int:
    """Write a file in the format of its suffix. It is complete or does not appear."""
    kind = path.suffix.lower()
    if kind not in (".csv", ".jsonl", ".ndjson"):
        raise InvalidRequest(f"The export {path} must end in .csv or .jsonl.")
    # Excel reads a CSV file as UTF-8 only where it begins with the mark.
    write, encoding = (as_csv, "utf-8-sig") if kind == ".csv" else (as_jsonl, "utf-8")
    draft = path.with_name(f".{path.name}.partial")
    try:
        file = draft.open("w", encoding=encoding, newline="")
        try:
            with file:
                written = write(file)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    return written
