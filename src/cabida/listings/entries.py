"""Finds the pieces in folders: each one's pictures, notes and facts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest
from cabida.files import decode, read_file
from cabida.listings.names import choose_stems
from cabida.listings.notes import (
    MAX_NOTES_CHARS,
    MAX_SHEET_BYTES,
    PieceFacts,
    clean_notes,
    group_sets,
    join_notes,
    pair_notes,
    read_facts,
)
from cabida.listings.reducer import FORMATS
from cabida.store.records import label

FACTS_FILES = ("facts.csv", "facts.xlsx")
# Artwork that cannot be read is taken too, so that it gets a message and is not passed over.
_ARTWORK = {
    *(".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".pdf", ".ai"),
    *(".psd", ".psb", ".heic", ".heif", ".avif", ".svg", ".gif", ".bmp", ".eps"),
}


@dataclass(frozen=True)
class FolderEntry:
    files: tuple[Path, ...] = ()
    """One, those of a set, or none for a draft from the prompt alone."""
    stems: tuple[str, ...] = ()
    facts: PieceFacts | None = None
    """None where no sheet covers it."""
    rights: bool = False
    notes: tuple[Path, ...] = ()

    def read_notes(self) -> str:
        texts = (
            decode(_read(n, 16 * MAX_NOTES_CHARS), str(n), may_be_empty=True) for n in self.notes
        )
        return clean_notes(join_notes(*texts, self.facts.notes if self.facts else ""))


def collect_entries(
    contract: Contract, paths: Sequence[Path], sheet: Path | None, held: Sequence[Path]
) -> tuple[list[FolderEntry], list[str]]:
    """Gives the entries, and remarks on the rows and notes that belong to no picture."""
    named = [file for path in paths for file in _find_artwork(path)]
    sheets = {sheet: named} if sheet else _find_sheets(paths, named)
    # However often a file is named, and by whichever path, it is one piece.
    distinct: dict[str, Path] = {}
    for file in chain(named, *sheets.values()):
        distinct.setdefault(_locate(file), file)
    facts: dict[str, PieceFacts] = {}
    covered: set[str] = set()
    together: dict[str, tuple[str, ...]] = {}
    remarks = []
    for path, below in sheets.items():
        names = list(dict.fromkeys(str(distinct[_locate(file)]) for file in below))
        found, said = read_facts(_read(path, MAX_SHEET_BYTES), str(path), contract, names)
        fresh = {file: row for file, row in found.items() if file not in facts}
        together |= {file: tuple(group) for group in group_sets(fresh) for file in group}
        facts |= fresh
        covered.update(names)
        remarks += said
    facts = dict.fromkeys(covered, PieceFacts()) | facts
    # One picture of a set brings the others with it.
    wanted = (str(distinct[_locate(file)]) for file in named)
    groups = dict.fromkeys(together.get(file, (file,)) for file in wanted)
    files = {file: Path(file) for group in groups for file in group}
    texts = _find_text_files(files.values())
    notes = pair_notes(list(files.values()), texts)
    folders = {path for path in paths if path.is_dir()}
    for stray in sorted(set(texts) - set(notes.values())):
        if not folders.isdisjoint(stray.parents):
            remarks.append(f"{stray} is not read, since no picture beside it has that name.")
    declared = {file.absolute(): file for file in held}
    for stray in declared.keys() - {file.absolute() for file in files.values()}:
        raise InvalidRequest(f"--hold-rights names one of the images, and not {declared[stray]}.")
    stems = choose_stems(map(stored_name, files.values()))
    entries = []
    for group in groups:
        members = tuple(files[file] for file in group)
        entry = FolderEntry(
            files=members,
            stems=tuple(stems[stored_name(file)] for file in members),
            facts=facts.get(group[0]),
            rights=any(file.absolute() in declared for file in members),
            notes=tuple(dict.fromkeys(notes[file] for file in members if file in notes)),
        )
        entries.append(entry)
    return entries, remarks


def stored_name(file: Path) -> str:
    return label(str(file), 1000)


def _locate(file: Path) -> str:
    return os.path.normpath(file.absolute())


def _find_artwork(path: Path) -> list[Path]:
    found = _list_artwork(path) if path.is_dir() else [path]
    if not found:
        raise InvalidRequest(f"{path} holds no {FORMATS} file.")
    return found


def _list_artwork(folder: Path) -> list[Path]:
    found = (
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _ARTWORK
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.is_dir()
    )
    return sorted(found, key=lambda file: str(file).casefold())


def _find_text_files(pictures: Iterable[Path]) -> list[Path]:
    folders = dict.fromkeys(picture.parent for picture in pictures)
    found = (text for folder in folders for text in folder.glob("[!.]*.[tT][xX][tT]"))
    return sorted(filter(Path.is_file, found))


def _find_sheets(paths: Sequence[Path], files: list[Path]) -> dict[Path, list[Path]]:
    """Find each sheet of facts, the nearest first, with all the pictures under its folder.

    A sheet is looked for beside each file, and above it as far as the folder that was named.
    """
    tops = set(filter(Path.is_dir, paths))
    folders = {file.parent for file in files if file.exists()}
    folders |= {
        above
        for folder in folders
        for above in folder.parents
        if not tops.isdisjoint([above, *above.parents])
    }
    sheets = {}
    for folder in sorted(folders, key=lambda folder: (-len(folder.parts), folder)):
        found = sorted(f for f in folder.glob("[fF]*") if f.name.lower() in FACTS_FILES)
        if len(found) > 1:
            raise InvalidRequest(
                f"There are both {found[0]} and {found[1]}. Name one with --facts."
            )
        for sheet in found:
            sheets[sheet] = [*(f for f in files if f.parent == folder), *_list_artwork(folder)]
    return sheets


def _read(path: Path, limit: int) -> bytes:
    try:
        return read_file(path, limit)
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None
