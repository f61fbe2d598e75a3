"""Drafts as CSV or JSON. Every row says whether it may be used."""

import csv
import io
import json
import re
from collections.abc import Sequence

from cabida.contracts import Contract
from cabida.contracts.overview import fields
from cabida.drafts.fields import to_text
from cabida.drafts.pieces import Piece

FORMATS = {"csv": "text/csv", "json": "application/json"}
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]|#[A-Z/0]+[!?]?$")
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t?(?:em|o)?ber)?"
)
_VALUE = re.compile(rf"\s*(?:true|false)\s*|(?=.*\d)(?:[\W\d]|[ap]m|[et]|{_MONTH})++", re.I | re.S)


def export(kind: str, contract: Contract, pieces: Sequence[Piece]) -> bytes:
    if kind == "json":
        text = json.dumps([piece.to_json() for piece in pieces], indent=2, ensure_ascii=False)
        return f"{text}\n".encode(errors="backslashreplace")
    columns = fields(contract)
    names = [field.name for field in columns]
    ours = ("file", "status", "reviewed", "errors", "warnings")
    rows = [[f"draft_{each}" if each in names else each for each in ours] + names]
    for piece in pieces:
        output = (piece.outcome and piece.outcome.output) or {}
        own = [piece.file or "", piece.status, "yes" if piece.reviewed else "no", *_remarks(piece)]
        rows.append(own + [to_text(field, output.get(field.name)) for field in columns])
    sheet = io.StringIO()
    csv.writer(sheet, quoting=csv.QUOTE_ALL).writerows(map(as_text, row) for row in rows)
    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    return sheet.getvalue().encode("utf-8-sig", errors="replace")


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a formula, a number or a date."""
    return f"'{cell}" if _FORMULA.match(cell) or _VALUE.fullmatch(cell) else cell


def _remarks(piece: Piece) -> tuple[str, str]:
    outcome = piece.outcome
    if outcome is None:
        return piece.problem or "", ""
    errors, warnings = (
        [f"{each.path}: {each.message}" for each in findings]
        for findings in (outcome.errors, outcome.warnings)
    )
    warnings += ["The rules are stale."] * outcome.stale
    return outcome.stop_reason or "\n".join(errors), "\n".join(warnings)
