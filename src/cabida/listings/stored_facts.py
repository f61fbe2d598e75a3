"""Applies a sheet of facts to pieces that are already stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

from cabida.contracts import Contract
from cabida.listings.names import split_path
from cabida.listings.notes import PieceFacts, group_sets, join_notes, read_facts, to_fact_name
from cabida.listings.products import SET
from cabida.listings.store.drafts import DraftStore, notes_digest
from cabida.listings.store.rows import Draft


@dataclass
class AppliedSheet:
    sheet: str
    """Its name and digest, by which the pieces that a corrected one drops are known."""
    facts: dict[str, PieceFacts]
    """Those of the files that are not stored yet."""
    remarks: list[str]
    updated: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    new_sets: list[Draft] = field(default_factory=list)


def apply_sheet(
    store: DraftStore,
    name: str,
    contract: Contract,
    sheet: str,
    content: bytes,
    waiting: Sequence[str] = (),
) -> AppliedSheet:
    """Give stored pieces their rows, unless a file of that name is `waiting` to be uploaded."""
    coming = {split_path(file)[-1] for file in waiting}
    stored = [
        draft
        for draft in store.newest(name)
        if draft.original and coming.isdisjoint(split_path(p["file"])[-1] for p in draft.pictures)
    ]
    pictures = {p["file"]: p for draft in stored[::-1] for p in draft.pictures}
    found, remarks = read_facts(content, sheet, contract, [*waiting, *pictures])
    listed = {file: facts for file, facts in found.items() if file in pictures}
    applied = AppliedSheet(
        f"{sheet}:{sha256(content).hexdigest()[:12]}",
        {file: facts for file, facts in found.items() if file not in pictures},
        remarks,
    )
    # The pieces that got their facts together with one of these did so from this sheet.
    earlier = {
        draft.sheet
        for draft in store.newest(name)
        if draft.file in found and draft.sheet and draft.sheet.rpartition(":")[0] == sheet
    }
    for draft in stored:
        if facts := listed.get(draft.file):
            _set_facts(store, draft, facts, applied.sheet)
            applied.updated.append(draft.set_name or draft.file)
        elif draft.sheet in earlier:
            _set_facts(store, draft, PieceFacts(), None)
            applied.dropped.append(draft.set_name or draft.file)
    sets = [{p["file"] for p in draft.members} for draft in stored if draft.members]
    for files in group_sets(found):
        if len(files) < 2 or set(files) in sets or pictures.keys().isdisjoint(files):
            continue
        facts = found[files[0]]
        if all(file in pictures for file in files):
            draft = Draft(contract=name, file="", notes=facts.notes, facts=facts.details)
            draft = replace(draft, sheet=applied.sheet, asked=notes_digest(facts.notes))
            applied.new_sets.append(draft.with_pictures([pictures[file] for file in files]))
        else:
            remarks.append(f"Part of the set {facts.details[SET]} is here already. Add all of it.")
    return applied


def queue_set(store: DraftStore, draft: Draft) -> None:
    """Queue a set of pictures that are stored on other cards."""
    places: Mapping[str, tuple[str, int]] = {
        picture["digest"]: (other.id, position)
        for other in store.newest(draft.contract)
        if other.original
        for position, picture in enumerate(other.pictures)
    }
    store.add(draft, [store.image(*places[picture["digest"]]) for picture in draft.pictures])


def _set_facts(store: DraftStore, draft: Draft, facts: PieceFacts, sheet: str | None) -> None:
    with store.edit(draft.id) as editor:
        card = editor.draft
        old = card.facts or {}
        # A set stays one, whatever the sheet now says.
        new = facts.details | ({SET: card.set_name} if card.set_name else {})
        if new != old:
            lines = card.notes.split("\n")
            typed = (line for line in lines if to_fact_name(line.partition(": ")[0]) not in old)
            editor.set(facts=new, notes=join_notes(*typed, facts.notes), reviewed=False)
        editor.set(sheet=sheet)
