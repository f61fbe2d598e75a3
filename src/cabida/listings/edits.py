"""A seller's edits to one draft. Each names the value it began with, so none is overwritten."""

import json
from collections.abc import Mapping
from datetime import date
from hashlib import sha256
from os.path import commonprefix
from typing import Any, Literal, TypeAlias

from cabida.contracts import Contract
from cabida.contracts.overview import list_fields
from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest, LimitExceeded, suggest
from cabida.listings.blocks import digest_blocks, insert_markers, restore_markers
from cabida.listings.fields import from_text, to_text
from cabida.listings.notes import clean_notes
from cabida.listings.products import PROFILE, find_profile, specialise
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.rows import Draft, Rewording
from cabida.sheets import heading_key

MAX_FIELD_CHARS = 100_000
# An edit that takes away more than this many characters keeps the text before it as a version.
_MAX_LOSS_UNSAVED = 20
Part: TypeAlias = Literal["field", "detail", "notes"]


class EditConflict(InvalidRequest):
    status = 409
    code = "changed_elsewhere"


def fingerprint(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()[:12]


def get_value(draft: Draft, part: Part, name: str) -> Any:
    if part == "notes":
        return draft.notes
    return ((draft.output if part == "field" else draft.details) or {}).get(name)


def edit(
    store: DraftStore,
    draft_id: str,
    contract: Contract,
    today: date,
    *,
    part: Part,
    field: str,
    text: str,
    base: str | None = None,
    overruling: bool = False,
) -> None:
    """Change a field, a detail or the notes. Raises EditConflict if `base` is out of date.

    `base` is the fingerprint of the value that the seller began with. None skips the check.
    """
    with store.edit(draft_id) as editor:
        draft = editor.draft
        value = _parse_value(specialise(contract, draft.own), part, field, text, today)
        held = get_value(draft, part, field)
        if part == "field":
            _require_text(draft)
        if held == value and base is not None:
            return
        if base not in (None, fingerprint(held)):
            raise EditConflict("It has been changed elsewhere.")
        if part == "notes":
            editor.set(notes=value)
        elif part == "detail":
            details = (draft.details or {}) | {field: value}
            editor.set(details={k: v for k, v in details.items() if v}, reviewed=False)
        else:
            kind = next(known for known in list_fields(contract) if known.name == field)
            lost = _count_lost_chars(to_text(kind, held), to_text(kind, value))
            keep = overruling or not draft.edited or lost > _MAX_LOSS_UNSAVED
            editor.rewrite((draft.output or {}) | {field: value}, keep=keep)


def review(
    store: DraftStore,
    draft_id: str,
    contract: Contract,
    *,
    reviewed: bool,
    seen: Mapping[str, str],
    blocks: str | None = None,
) -> None:
    """Tick or untick a draft. `seen` and `blocks` are digests of the text that the seller read."""
    with store.edit(draft_id) as editor:
        draft = editor.draft
        if not reviewed:
            editor.set(reviewed=False)
            return
        approved = digest_blocks(specialise(contract, draft.own))
        changed = any(fingerprint(get_value(draft, "field", name)) != seen[name] for name in seen)
        if changed or blocks not in (None, approved):
            raise EditConflict("The text has been changed elsewhere. Read it, and tick it again.")
        _require_text(draft)
        editor.set(reviewed=True, approved=approved, problem=None)


def date_ticks(store: DraftStore, name: str, contract: Contract) -> None:
    """Tie an earlier release's ticks to the present blocks, so that a change clears them too."""
    for draft in store.newest(name):
        if draft.reviewed and draft.approved is None:
            with store.edit(draft.id) as editor:
                editor.set(approved=digest_blocks(specialise(contract, draft.own)))


def parse_rewording(contract: Contract, field: str, instruction: str) -> Rewording:
    known = [each.name for each in list_fields(contract)]
    name = next((each for each in known if heading_key(each) == heading_key(field)), None)
    if name is None:
        raise InvalidRequest(
            f"There is no field {field[:100]!r} to reword.{suggest(field, known)} "
            f"The fields are {', '.join(known)}."
        )
    if not instruction.strip():
        raise InvalidRequest(f"Say how to reword the {name}, such as “Shorter”.")
    return Rewording(field=name, instruction=clean_notes(instruction))


def declare_rights(store: DraftStore, draft_id: str, day: date | None) -> None:
    """Record the day on which the seller declared their rights. None withdraws that."""
    with store.edit(draft_id) as editor:
        editor.set(rights=day and day.isoformat())


def restore_blocks(store: DraftStore, draft_id: str, contract: Contract) -> None:
    with store.edit(draft_id) as editor:
        contract = specialise(contract, editor.draft.own)
        editor.rewrite(restore_markers(contract, _require_text(editor.draft)), keep=True)


def _require_text(draft: Draft) -> Json:
    if draft.output is None or not (draft.state == "done" or draft.rewording):
        raise InvalidRequest("This piece has no text to edit at present.", status=409)
    return draft.output


def _parse_value(contract: Contract, part: Part, name: str, text: str, today: date) -> Any:
    if part == "notes":
        return clean_notes(text)
    if len(text) > MAX_FIELD_CHARS:
        raise LimitExceeded(f"A field holds at most {MAX_FIELD_CHARS:,} characters.")
    if (part, name) == ("detail", PROFILE):
        return find_profile(contract, text) or text.strip() or None
    known = (
        list_fields(contract) if part == "field" else [c.field for c in contract.terms.constants]
    )
    field = next((column for column in known if column.name == name), None)
    if field is None:
        raise InvalidRequest(f"The contract has no field {name[:100]!r}.")
    if part == "detail":
        return text.strip() or None
    changed = insert_markers(contract, {name: from_text(field, text)})
    # A value that cannot even be checked is refused before it is stored.
    contract.check(changed, today)
    return changed[name]


def _count_lost_chars(before: str, after: str) -> int:
    start = len(commonprefix([before, after]))  # noqa: RUF071
    end = len(commonprefix([before[start:][::-1], after[start:][::-1]]))  # noqa: RUF071
    return len(before) - start - end
