"""Drafts as CSV, XLSX or JSON. Every row says whether it may be used."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from cabida.contracts import Contract
from cabida.core.errors import LimitExceeded
from cabida.listings.details import is_numeric
from cabida.listings.fields import column_names
from cabida.listings.pieces import Piece
from cabida.sheets import escape_cell, escape_formula

FORMATS = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "json": "application/json; charset=utf-8",
}
_MAX_CELL_CHARS = 32_767


def export(kind: str, contract: Contract, pieces: Sequence[Piece]) -> bytes:
    if kind == "json":
        text = json.dumps([piece.to_json() for piece in pieces], indent=2, ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")
    names = column_names(contract)
    *ours, rights = (
        f"draft_{name}" if name in names else name
        for name in ("file", "status", "reviewed", "errors", "warnings", "rights")
    )
    rows = [[*ours, *names, rights]]
    for piece in pieces:
        values = piece.details.values()
        own = [
            piece.file or "",
            piece.status,
            "yes" if piece.reviewed else "no",
            *_format_findings(piece),
        ]
        rows.append([*own, *(values[name] for name in names), piece.rights or ""])
    if kind == "xlsx":
        return to_xlsx(rows)
    guards = [_choose_escape(contract, name) for name in rows[0]]
    guarded = ([guard(cell) for guard, cell in zip(guards, row, strict=True)] for row in rows)
    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    return to_csv(guarded, quote_all=True, mark=True)


def list_escaped_columns(contract: Contract, piece: Piece) -> list[str]:
    """List the columns in which CSV would put an apostrophe before this piece's value."""
    values = piece.details.values()
    return [
        name
        for name in column_names(contract)
        if _choose_escape(contract, name)(values[name]) != values[name]
    ]


def _choose_escape(contract: Contract, name: str) -> Callable[[str], str]:
    """Choose how to escape a column. A numeric constant, such as a price, stays a number."""
    amount = any(
        constant.name == name and is_numeric(constant.field)
        for constant in contract.terms.constants
    )
    return escape_formula if amount else escape_cell


def to_csv(
    rows: Iterable[Iterable[str]], *, mark: bool, delimiter: str = ",", quote_all: bool = False
) -> bytes:
    sheet = io.StringIO()
    quoting: Literal[0, 1] = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(sheet, delimiter=delimiter, quoting=quoting).writerows(rows)
    return sheet.getvalue().encode("utf-8-sig" if mark else "utf-8", errors="replace")


def to_xlsx(rows: Sequence[Sequence[str]]) -> bytes:
    """Write rows as XLSX. Every cell is typed as text, so that none needs an apostrophe."""
    from xlsxwriter import Workbook

    saved = io.BytesIO()
    with Workbook(saved, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        as_typed = book.add_format({"num_format": "@"})
        sheet.set_column(0, max(map(len, rows)) - 1, 24, as_typed)
        for down, row in enumerate(rows):
            for across, cell in enumerate(row):
                if len(cell) > _MAX_CELL_CHARS:
                    raise LimitExceeded(
                        f"Row {down + 1} has a cell over XLSX's limit of {_MAX_CELL_CHARS:,} "
                        "characters. Shorten it, or export CSV."
                    )
                text = cell.encode(errors="replace").decode()
                if text.startswith("<r>"):
                    # In one piece, the library would take this for its own XML.
                    sheet.write_rich_string(down, across, text[:1], as_typed, text[1:])
                elif text:
                    sheet.write_string(down, across, text)
    return saved.getvalue()


def _format_findings(piece: Piece) -> tuple[str, str]:
    outcome = piece.outcome
    if outcome is None:
        return piece.problem or "", ""
    errors, warnings = (
        [f"{finding.path}: {finding.message}" for finding in findings]
        for findings in (outcome.errors, outcome.warnings)
    )
    warnings += ["The rules are stale."] * outcome.stale
    warnings += [f"The last run was not used. {piece.problem}"] * bool(piece.problem)
    return outcome.stop_reason or "\n".join(errors), "\n".join(warnings)
