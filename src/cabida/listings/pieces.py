"""A piece is a stored draft, checked against the current version of its contract."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import ROOT_PATH, pluralise
from cabida.contracts.overview import list_fields
from cabida.contracts.terms import STOP_REASON
from cabida.core.conversation import Json
from cabida.listings.blocks import digest_blocks, reword_finding
from cabida.listings.briefing import describe_product
from cabida.listings.details import PRICE, SKU, PieceDetails
from cabida.listings.fields import to_text
from cabida.listings.products import PROFILE, SET, find_profile, specialise
from cabida.listings.repeats import Listing, find_repeats
from cabida.listings.sizes import (
    check_cropping,
    check_print_sizes,
    find_sizes,
    parse_pixels,
    parse_sides,
)
from cabida.listings.store.rows import Draft
from cabida.listings.writer import NO_USAGE

_UNJUDGED = Finding(
    path=STOP_REASON,
    rule="required",
    severity="warning",
    message="The model did not say whether a stop rule applies, so judge that yourself.",
)
_WITHDRAWN = replace(
    _UNJUDGED,
    rule="rights",
    message="This was written when you said that you hold the rights. Run it again.",
)


@dataclass(frozen=True, kw_only=True)
class Piece:
    """One result, as the command prints it and as it is exported."""

    file: str | None
    status: str
    """The outcome's, or else `queued`, `running`, `failed` or `cancelled`."""
    details: PieceDetails
    files: tuple[str, ...] = ()
    set_name: str | None = None
    profile: str | None = None
    outcome: Outcome | None = None
    """While a piece is run again, this is the earlier run's."""
    problem: str | None = None
    usage: Json | None = None
    edited: bool = False
    reviewed: bool = False
    rights: str | None = None
    resumed: bool = False

    @property
    def name(self) -> str:
        return self.set_name or self.file or "draft"

    @cached_property
    def listing(self) -> Listing | None:
        if self.outcome is None or not isinstance(self.outcome.output, dict):
            return None
        return self.name, self.details.constants() | self.outcome.output

    @cached_property
    def skus(self) -> set[str]:
        return {row[SKU].casefold() for row in self.details.rows if row.get(SKU)}

    @property
    def lacks_a_price(self) -> bool:
        return any(row.get(PRICE) == "" for row in self.details.rows)

    @property
    def spending(self) -> str:
        """The attempts, tokens and cost in words, as far as they are known."""
        usage = self.usage or NO_USAGE
        parts = [pluralise(self.outcome.attempts, "attempt")] if self.outcome else []
        if usage["input_tokens"] is not None:
            parts.append(
                f"{usage['input_tokens']:,} tokens in, {usage['output_tokens'] or 0:,} out"
            )
        if usage["cost_usd"]:
            parts.append(f"${usage['cost_usd']:.4f}" if usage["cost_usd"] >= 1e-4 else "<$0.0001")
        return " · ".join(parts)

    def to_json(self) -> Json:
        blank = Outcome(status="invalid").to_json() | {"message": self.problem}
        details = self.details
        return {
            "file": self.file,
            "files": list(self.files),
            "set": self.set_name,
            "profile": self.profile,
            **(self.outcome.to_json() if self.outcome else blank),
            "status": self.status,
            "error": self.problem,
            "edited": self.edited,
            "reviewed": self.reviewed,
            "rights": self.rights,
            "resumed": self.resumed,
            "constants": details.constants(),
            "sizes": [{"size": size.name} | details.constants(size) for size in details.sizes],
            **(self.usage or NO_USAGE),
        }


def build_piece(draft: Draft, contract: Contract, today: date) -> Piece:
    """Check a draft against today's contract."""
    profile = find_profile(contract, draft.own.get(PROFILE, ""))
    contract = specialise(contract, draft.own)
    outcome = _recheck_outcome(draft, contract, today) if draft.outcome else None
    details = _build_details(draft, contract, outcome.output if outcome else None)
    if outcome and outcome.output is not None:
        found = [*outcome.errors, *outcome.warnings, *details.findings(today)]
        found += _check_pictures(draft, details)
        written_for = (draft.outcome or {}).get("product")
        if written_for and written_for != describe_product(contract, draft) and not draft.edited:
            message = f"This was written for “{written_for}”. Run it again, or edit it."
            found.append(
                Finding(path=PROFILE, rule="outdated", severity="warning", message=message)
            )
        judged = contract.build_outcome(today, None, list(map(reword_finding, found)))
        outcome = replace(
            outcome, status=judged.status, errors=judged.errors, warnings=judged.warnings
        )
    return Piece(
        file=draft.file or None,
        files=tuple(picture["file"] for picture in draft.pictures if picture["file"]),
        set_name=draft.set_name,
        profile=profile,
        status=outcome.status if outcome and draft.state == "done" else draft.state,
        details=details,
        outcome=outcome,
        problem=draft.problem,
        usage=draft.usage,
        edited=draft.edited,
        reviewed=draft.reviewed and draft.approved in (None, digest_blocks(contract)),
        rights=details.texts["rights"] or None,
    )


def describe_repeats(pieces: Iterable[Piece]) -> Iterator[str]:
    """A line for each repeat among one run's pieces."""
    listings = [piece.listing for piece in pieces if piece.listing]
    for (file, _), found in zip(listings, find_repeats(listings), strict=True):
        yield from (f"{file}: {repeat.message}" for repeat in found)


def judge_together(drafts: Sequence[Draft], pieces: Sequence[Piece]) -> list[Piece]:
    """Add what only the whole shop shows: repeats, and pictures that have since joined a set."""
    sets = {p["digest"]: draft.set_name for draft in drafts for p in draft.members or ()}
    judged = list(pieces)
    listed = {}
    for at, (draft, piece) in enumerate(zip(drafts, pieces, strict=True)):
        if not draft.members and SET in draft.own and (name := sets.get(draft.picture or "")):
            message = f"This picture is now listed in the set {name}. Remove this card."
            judged[at] = _add_findings(piece, [Finding(path=SET, rule="in_set", message=message)])
        elif piece.listing:
            listed[at] = piece.listing
    for at, found in zip(listed, find_repeats(list(listed.values()), both=True), strict=True):
        judged[at] = _add_findings(pieces[at], found)
    return judged


def _add_findings(piece: Piece, found: Sequence[Finding]) -> Piece:
    outcome = piece.outcome
    if not (found and outcome and piece.listing):
        return piece
    errors = (*outcome.errors, *(each for each in found if each.severity == "error"))
    warnings = (*outcome.warnings, *(each for each in found if each.severity != "error"))
    judged = replace(
        outcome, status="invalid" if errors else outcome.status, errors=errors, warnings=warnings
    )
    status = judged.status if piece.status == outcome.status else piece.status
    return replace(piece, outcome=judged, status=status)


def _check_pictures(draft: Draft, details: PieceDetails) -> Iterator[Finding]:
    fixed = "\n".join(block.text for block in details.contract.terms.blocks)
    sizes = details.sizes or find_sizes(fixed)
    for picture in draft.pictures if sizes else ():
        pixels = parse_pixels(picture["original"])
        sides = parse_sides(picture["original"])
        which = f"{picture['file']}: " * bool(draft.members)
        for finding in (
            *(check_print_sizes(sizes, pixels) if pixels else ()),
            *(check_cropping(sizes, sides) if sides else ()),
        ):
            yield replace(finding, message=which + finding.message)


def _build_details(draft: Draft, contract: Contract, output: Json | None) -> PieceDetails:
    texts = {
        field.name: to_text(field, (output or {}).get(field.name))
        for field in list_fields(contract)
    }
    declared = f"The seller declared on {draft.rights} that they hold the rights."
    texts.setdefault("rights", declared if draft.rights else "")
    stems = [picture["stem"] for picture in draft.pictures]
    # The last line break keeps a name with a comma from being read as two.
    texts.setdefault("files", "\n".join(stems) + "\n" * ("," in stems[0]))
    paths = " ".join(picture["file"] for picture in draft.pictures)
    # No pattern can name the last, which is for searching.
    texts |= {"file": stems[0], "file.slug": draft.slug or "", "file.path": paths}
    return PieceDetails(contract, draft.own, texts)


def _recheck_outcome(draft: Draft, contract: Contract, today: date) -> Outcome:
    stored = draft.outcome or {}
    errors, warnings, first_errors = (
        [Finding(**finding) for finding in stored[name]]
        for name in ("errors", "warnings", "first_errors")
    )
    if stored["status"] == "stopped":
        outcome = contract.build_stop(today, stored["stop_reason"])
    elif stored["output"] is None:
        outcome = contract.build_outcome(today, None, errors + warnings)
    else:
        # What was wrong with the reply itself, such as being cut off, stands until a person edits.
        carried = [error for error in errors if error.path in (ROOT_PATH, STOP_REASON)]
        if draft.edited:
            carried = [_UNJUDGED] * any(finding.path == STOP_REASON for finding in carried)
        else:
            carried += [
                warning for warning in warnings if warning.rule in ("repair", "unknown_field")
            ]
        if stored.get("rights") and not draft.rights:
            carried.append(_WITHDRAWN)
        checked = contract.check(stored["output"], today)
        found = [*checked.errors, *checked.warnings]
        known = {(finding.path, finding.rule) for finding in found}
        carried = [finding for finding in carried if (finding.path, finding.rule) not in known]
        outcome = contract.build_outcome(today, checked.output, carried + found)
    cause = None if draft.edited else stored["cause"]
    first = tuple(map(reword_finding, first_errors))
    return replace(outcome, attempts=stored["attempts"], first_errors=first, cause=cause)
