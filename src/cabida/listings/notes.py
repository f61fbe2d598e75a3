"""Reads the seller's notes on one piece, and their sheet of facts about many."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.files import MIB, decode
from cabida.sheets import find_table, heading_key

MAX_NOTES_CHARS = 2000
MAX_SHEET_BYTES = 4 * MIB
_FILE_HEADINGS = ("file", "filename", "files", "image", "picture", "artwork", "piece", "name")


@dataclass(frozen=True)
class PieceFacts:
    notes: str = ""
    """What the model is told: every column but the contract's constants and patterns."""
    details: dict[str, str] = field(default_factory=dict)


def clean_notes(notes: str) -> str:
    notes = notes.replace("\r\n", "\n").strip()
    if len(notes) > MAX_NOTES_CHARS:
        raise LimitExceeded(f"The notes are over the limit of {MAX_NOTES_CHARS:,} characters.")
    return notes


def join_notes(*notes: str) -> str:
    return "\n".join(filter(None, (note.strip() for note in notes)))


def read_facts(
    content: bytes, name: str, contract: Contract, files: Sequence[str]
) -> tuple[dict[str, PieceFacts], list[str]]:
    """Read a sheet of facts: those of each file, and a remark on each row that has no file."""
    table = find_table(decode(content, name), name, _score_header)
    if table is None:
        raise InvalidRequest(f"{name} needs a header row with a `file` column, and one more.")
    headings = [" ".join(heading.split()) for heading in table.header]
    keys = [heading_key(heading) for heading in headings]
    for heading, key in zip(headings, keys, strict=True):
        if key and keys.count(key) > 1:
            raise InvalidRequest(f"{name} has two columns named {heading!r}.")
    naming = next(keys.index(heading) for heading in _FILE_HEADINGS if heading in keys)
    constants = {heading_key(constant.name): constant.name for constant in contract.terms.constants}
    known_as: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        for spelling in _spellings(file):
            known_as[spelling].append(file)

    found: dict[str, PieceFacts] = {}
    remarks = []
    for number, row in table.body():
        if problem := table.overflow(row):
            raise InvalidRequest(f"{name}, row {number}: {problem}")
        lines = []
        details = {}
        for position, (heading, key, cell) in enumerate(zip(headings, keys, row, strict=False)):
            if position != naming and key and (cell := cell.strip()):
                details[constants.get(key) or re.sub(r"\W+", "_", heading.lower())] = cell
                lines += [] if key in constants else [f"{heading}: {cell}"]
        named = known_as.get(_normalise_name(row[naming]), [])
        if not named:
            remarks.append(f"{name}, row {number}: no picture here is named {row[naming][:100]!r}.")
        for file in named:
            facts = PieceFacts(join_notes(*lines), details)
            if found.setdefault(file, facts) != facts:
                raise InvalidRequest(f"{name}, row {number}: an earlier row is about {file} too.")
    return found, remarks


def pair_notes(pictures: Sequence[Path], texts: Sequence[Path]) -> dict[Path, Path]:
    """Find each picture's notes: `fox.txt` or else `fox.tif.txt` for `fox.tif`, in any case."""
    by_name = {_normalise_name(str(text.with_suffix(""))): text for text in texts}
    return {
        picture: by_name[name]
        for picture in pictures
        for name in (
            _normalise_name(str(picture)),
            _normalise_name(str(picture.parent / picture.stem)),
        )
        if name in by_name
    }


def _score_header(row: list[str]) -> int:
    keys = set(filter(None, map(heading_key, row)))
    return int(len(keys) > 1 and not keys.isdisjoint(_FILE_HEADINGS))


def _spellings(file: str) -> set[str]:
    """List the names that a sheet may give a file: with or without its extension and folders."""
    parts = PurePosixPath(_normalise_name(file)).parts
    tails = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
    return {spelling for t in tails for spelling in (str(t), str(t).removesuffix(t.suffix))}


def _normalise_name(name: str) -> str:
    # A Mac stores accents apart from their letters, and Windows leans its slashes the other way.
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return name.replace("\\", "/").removeprefix("./")
