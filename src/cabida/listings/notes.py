"""Reads the seller's notes on one piece, and their sheet of facts about many."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from cabida.contracts import Contract
from cabida.contracts.text import fold_text
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.files import MIB
from cabida.listings.products import (
    LANGUAGE,
    MADE_WITH_AI,
    PRODUCT,
    PROFILE,
    SET,
    check_product,
    specialise,
)
from cabida.sheets import heading_key, read_table

MAX_NOTES_CHARS = 2000
MAX_SHEET_BYTES = 4 * MIB
MAX_SET_PICTURES = 20
_AI_HEADINGS = ("madewithai", "ai", "aimade", "aigenerated")
_FILE_HEADINGS = ("file", "filename", "files", "image", "picture", "artwork", "piece", "name")


@dataclass(frozen=True)
class PieceFacts:
    notes: str = ""
    """What the model is told: every column but those, such as a price, that change no words."""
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
    """Read a sheet of facts: those of each file, and a remark on each row that has no file.

    The pictures of a set all get the same facts, and come in the sheet's order.
    """
    table = read_table(content, name, _score_header)
    if table is None:
        raise InvalidRequest(f"{name} needs a header row with a `file` column, and one more.")
    headings = [" ".join(heading.split()) for heading in table.header]
    keys = [heading_key(heading) for heading in headings]
    for heading, key in zip(headings, keys, strict=True):
        if key and keys.count(key) > 1:
            raise InvalidRequest(f"{name} has two columns named {heading!r}.")
    naming = next(keys.index(heading) for heading in _FILE_HEADINGS if heading in keys)
    constants = {heading_key(constant.name): constant.name for constant in contract.terms.constants}
    constants |= dict.fromkeys(_AI_HEADINGS, MADE_WITH_AI)
    untold = constants.keys() - {LANGUAGE, PRODUCT}
    whole_names = {_normalise_name(file): file for file in files}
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
                details[constants.get(key) or to_fact_name(heading)] = cell
                lines += [] if key in untold else [f"{heading}: {cell}"]
        # The sheet may have more of a file's folders than we were given.
        tails = sorted(_spellings(row[naming]) & whole_names.keys(), key=len)
        named = known_as.get(_normalise_name(row[naming])) or [whole_names[t] for t in tails[-1:]]
        for mistake in check_product(specialise(contract, details), details) if named else ():
            raise InvalidRequest(f"{name}, row {number}, {mistake.path}: {mistake.message}")
        if not named:
            remarks.append(f"{name}, row {number}: no picture here is named {row[naming][:100]!r}.")
        for file in named:
            facts = PieceFacts(join_notes(*lines), details)
            if found.setdefault(file, facts) != facts:
                raise InvalidRequest(f"{name}, row {number}: an earlier row is about {file} too.")
    for members in group_sets(found):
        if SET in found[members[0]].details:
            rows = {file: found[file] for file in members}
            found |= dict.fromkeys(members, _merge_set(name, rows, {PROFILE, *constants.values()}))
    return found, remarks


def group_sets(facts: Mapping[str, PieceFacts]) -> list[list[str]]:
    """Group files into listings: the pictures of a set together, and each other one alone."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for file, given in facts.items():
        name = fold_text(given.details.get(SET, ""))
        groups[name, "" if name else file].append(file)
    return list(groups.values())


def _merge_set(sheet: str, rows: Mapping[str, PieceFacts], single: set[str]) -> PieceFacts:
    """Merge a set's rows. Those that fill in one of the `single` columns must agree."""
    details: dict[str, str] = {}
    for facts in rows.values():
        for key, cell in facts.details.items():
            if fold_text(details.setdefault(key, cell)) != fold_text(cell) and key in single:
                raise InvalidRequest(
                    f"{sheet}: the set {facts.details[SET]!r} is one listing, but has two values "
                    f"for {key}: {details[key]!r} and {cell!r}."
                )
    if len(rows) > MAX_SET_PICTURES:
        raise LimitExceeded(
            f"{sheet}: the set {details[SET]!r} has over {MAX_SET_PICTURES} pictures."
        )
    lines = [facts.notes.split("\n") for facts in rows.values()]
    shared = [line for line in lines[0] if all(line in others for others in lines)]
    own = (
        f"Image {number}, {line}"
        for number, each in enumerate(lines, 1)
        for line in each
        if line not in shared
    )
    return PieceFacts(join_notes(*shared, *own), details)


def to_fact_name(heading: str) -> str:
    return re.sub(r"\W+", "_", heading.lower())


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
