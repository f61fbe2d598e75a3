"""A piece is a stored draft, checked against the current version of its contract."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import ROOT_PATH, pluralise
from cabida.contracts.overview import list_fields
from cabida.contracts.terms import STOP_REASON
from cabida.core.conversation import Json
from cabida.listings.blocks import reword_finding
from cabida.listings.details import PRICE, PieceDetails
from cabida.listings.fields import to_text
from cabida.listings.repeats import Listing, find_repeats
from cabida.listings.sizes import check_print_sizes, find_sizes, parse_pixels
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
    """The outcome's; without one, `queued`, `running`, `failed` or `cancelled`."""
    details: PieceDetails
    outcome: Outcome | None = None
    problem: str | None = None
    usage: Json | None = None
    edited: bool = False
    reviewed: bool = False
    rights: str | None = None
    resumed: bool = False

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


def build_piece(
    draft: Draft, contract: Contract, today: date, more: Iterable[Finding] = ()
) -> Piece:
    """Check a draft against today's contract. `more` has findings from the rest of the shop."""
    outcome = _recheck_outcome(draft, contract, today) if draft.state == "done" else None
    details = _build_details(draft, contract, outcome.output if outcome else None)
    if outcome and outcome.output is not None:
        found = [*outcome.errors, *outcome.warnings, *details.findings(today), *more]
        if pixels := parse_pixels(draft.original):
            fixed = "\n".join(block.text for block in contract.terms.blocks)
            found += check_print_sizes(details.sizes or find_sizes(fixed), pixels)
        judged = contract.build_outcome(today, None, list(map(reword_finding, found)))
        outcome = replace(
            outcome, status=judged.status, errors=judged.errors, warnings=judged.warnings
        )
    return Piece(
        file=draft.file or None,
        status=outcome.status if outcome else draft.state,
        details=details,
        outcome=outcome,
        problem=draft.problem,
        usage=draft.usage,
        edited=draft.edited,
        reviewed=draft.reviewed,
        rights=details.texts["rights"] or None,
    )


def find_draft_repeats(drafts: Sequence[Draft], contract: Contract) -> dict[str, list[Finding]]:
    written = [draft for draft in drafts if draft.output is not None]
    listings: list[Listing] = [
        (
            draft.file,
            _build_details(draft, contract, draft.output).constants() | (draft.output or {}),
        )
        for draft in written
    ]
    return dict(
        zip((draft.id for draft in written), find_repeats(listings, both=True), strict=True)
    )


def describe_repeats(pieces: Iterable[Piece]) -> Iterator[str]:
    """A line for each repeat among one run's pieces."""
    listings: list[Listing] = [
        (piece.file or "", piece.details.constants() | piece.outcome.output)
        for piece in pieces
        if piece.outcome and piece.outcome.output
    ]
    for (file, _), found in zip(listings, find_repeats(listings), strict=True):
        yield from (f"{file}: {repeat.message}" for repeat in found)


def build_pieces(drafts: Sequence[Draft], contract: Contract, today: date) -> list[Piece]:
    found = find_draft_repeats(drafts, contract)
    return [build_piece(draft, contract, today, found.get(draft.id, ())) for draft in drafts]


def lacks_a_price(draft: Draft, contract: Contract) -> bool:
    if draft.output is None:
        return False
    details = _build_details(draft, contract, None)
    rows = [details.constants(size) for size in details.sizes] or [details.constants()]
    return any(row.get(PRICE) == "" for row in rows)


def _build_details(draft: Draft, contract: Contract, output: Json | None) -> PieceDetails:
    texts = {
        field.name: to_text(field, (output or {}).get(field.name))
        for field in list_fields(contract)
    }
    declared = f"The seller declared on {draft.rights} that they hold the rights."
    texts.setdefault("rights", declared if draft.rights else "")
    return PieceDetails.of(contract, draft.file, (draft.facts or {}) | (draft.details or {}), texts)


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
