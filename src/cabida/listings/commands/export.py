"""What `cabida draft --export` checks beforehand, and writes at the end."""

from collections.abc import Sequence
from pathlib import Path

from cabida.cli.common import note, read_input, warn
from cabida.contracts import Contract
from cabida.contracts.outcome import pluralise
from cabida.core.errors import InvalidRequest
from cabida.insights.phrases import join_names
from cabida.listings import bulk
from cabida.listings.entries import FolderEntry
from cabida.listings.export import FORMATS, export
from cabida.listings.notes import MAX_SHEET_BYTES
from cabida.listings.pieces import Piece
from cabida.listings.store.drafts import DraftStore
from cabida.listings.upload import plan_upload


def refuse_unusable_export(
    path: Path | None, template: Path | None, columns: list[str] | None
) -> None:
    if columns and not template:
        raise InvalidRequest("--column needs --template FILE.")
    if path is None:
        if template:
            raise InvalidRequest("--template needs --export FILE.")
        return
    kinds = [f".{kind}" for kind in FORMATS if not (template and kind == "json")]
    if path.suffix.lower() not in kinds:
        raise InvalidRequest(f"--export takes a {' or '.join(kinds)} file, not {path}.")
    if path.exists() or not path.parent.is_dir():
        problem = "already exists" if path.exists() else "is in a folder that does not exist"
        raise InvalidRequest(f"{path} {problem}. Give --export another name.")


def read_template_file(
    store: DraftStore,
    contract: Contract,
    name: str,
    path: Path,
    settings: Sequence[str],
    entries: Sequence[FolderEntry],
) -> bulk.BulkTemplate:
    content = read_input(path, MAX_SHEET_BYTES)
    template = bulk.read_template(
        content, str(path), contract, bulk.load_template(store, name, contract)
    )
    if not settings:
        return template
    changed = bulk.set_columns(template, settings)
    facts = (fact for entry in entries if entry.facts for fact in entry.facts.details)
    typed = (column for column in changed.columns if column not in template.columns)
    bulk.refuse_mistakes(typed, [*bulk.list_names(store, name, contract), *facts])
    bulk.save_template(store, name, changed)
    return changed


def save_export(
    path: Path, contract: Contract, template: bulk.BulkTemplate | None, pieces: list[Piece]
) -> bool:
    """Write the file, and say what it lacks. False if it leaves a piece out."""
    kind = path.suffix.lower()[1:]
    upload = plan_upload(template, pieces) if template else None
    content = upload.write(kind) if upload else export(kind, contract, pieces)
    try:
        with path.open("xb") as file:
            file.write(content)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {path}: {error.strerror}.") from None
    if upload is None:
        note(f"Wrote {path}: {sum(p.status == 'valid' for p in pieces)} of {len(pieces)} valid.")
        return True
    note(f"Wrote {path}, with {len(upload.pieces)} of {pluralise(len(pieces), 'piece')}.")
    warn(*(f"{piece.name} is left out. {why}" for piece, why in upload.left_out))
    warn(*upload.remarks)
    if blank := [c.heading for c in upload.template.columns if c.heading and not c.pattern]:
        warn(f"these columns are left blank: {join_names(blank)}. Set one with --column.")
    return not upload.left_out
