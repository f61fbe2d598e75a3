"""What `cabida draft --export` checks beforehand, and writes at the end."""

from pathlib import Path

from cabida.cli.common import note, read_input, warn
from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest
from cabida.insights.phrases import join_names
from cabida.listings.bulk import (
    BulkTemplate,
    check_size_column,
    fill_template,
    load_template,
    read_template,
)
from cabida.listings.export import FORMATS, export
from cabida.listings.notes import MAX_SHEET_BYTES
from cabida.listings.pieces import Piece
from cabida.listings.store.drafts import DraftStore
from cabida.pipeline.runner import Pipeline


def refuse_unusable_export(
    path: Path | None, template: Path | None, reviewed: bool, resume: bool
) -> None:
    if reviewed and not resume:
        raise InvalidRequest("--reviewed needs --resume, since a new draft is not reviewed.")
    if path is None:
        if template or reviewed:
            raise InvalidRequest("--template and --reviewed need --export FILE.")
        return
    kinds = [f".{kind}" for kind in FORMATS if not (template and kind == "json")]
    if path.suffix.lower() not in kinds:
        raise InvalidRequest(f"--export takes a {' or '.join(kinds)} file, not {path}.")
    if path.exists() or not path.parent.is_dir():
        problem = "already exists" if path.exists() else "is in a folder that does not exist"
        raise InvalidRequest(f"{path} {problem}. Give --export another name.")


def read_template_file(
    pipeline: Pipeline, contract: Contract, name: str, path: Path
) -> BulkTemplate:
    mapped = load_template(DraftStore(pipeline.ledger.database), name)
    return read_template(read_input(path, MAX_SHEET_BYTES), str(path), contract, mapped)


def save_export(
    path: Path, contract: Contract, template: BulkTemplate | None, pieces: list[Piece]
) -> None:
    kind = path.suffix.lower()[1:]
    content = fill_template(kind, template, pieces) if template else export(kind, contract, pieces)
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    valid = sum(piece.status == "valid" for piece in pieces)
    left_out = " The rest are left out." if template and valid < len(pieces) else ""
    note(f"Wrote {path}: {valid} of {len(pieces)} valid.{left_out}")
    if template:
        blank = [
            column.heading for column in template.columns if column.heading and not column.pattern
        ]
        unmapped = blank and f"these columns are left blank: {join_names(blank)}."
        remarks = filter(None, (unmapped, check_size_column(template.columns, pieces)))
        warn(*(f"{remark} Columns are mapped at /drafts/template." for remark in remarks))
