"""A stored draft, judged by its contract as that stands now."""

from dataclasses import dataclass, replace
from datetime import date

from cabida.contracts import Contract, Finding, Outcome
from cabida.contracts.outcome import WHOLE, counted
from cabida.contracts.terms import STOP_REASON
from cabida.core.conversation import Json
from cabida.drafts.writing import NO_USAGE
from cabida.store.drafts import Draft

_UNJUDGED = Finding(
    path=STOP_REASON,
    rule="required",
    severity="warning",
    message="The model did not say whether a stop rule applies, so judge that yourself.",
)


@dataclass(frozen=True, kw_only=True)
class Piece:
    """One result, as the command prints it and as it is exported."""

    file: str | None
    status: str
    """The outcome's; without one, `queued`, `running`, `failed` or `cancelled`."""
    outcome: Outcome | None = None
    problem: str | None = None
    usage: Json | None = None
    edited: bool = False
    reviewed: bool = False

    @property
    def spending(self) -> str:
        """The attempts, tokens and cost in words, as far as they are known."""
        usage = self.usage or NO_USAGE
        parts = [counted(self.outcome.attempts, "attempt")] if self.outcome else []
        if usage["input_tokens"] is not None:
            parts.append(
                f"{usage['input_tokens']:,} tokens in, {usage['output_tokens'] or 0:,} out"
            )
        if usage["cost_usd"]:
            parts.append(f"${usage['cost_usd']:.4f}" if usage["cost_usd"] >= 1e-4 else "<$0.0001")
        return " · ".join(parts)

    def to_json(self) -> Json:
        blank = Outcome(status="invalid").to_json() | {"message": self.problem}
        return {
            "file": self.file,
            **(self.outcome.to_json() if self.outcome else blank),
            "status": self.status,
            "error": self.problem,
            "edited": self.edited,
            "reviewed": self.reviewed,
            **(self.usage or NO_USAGE),
        }


def with_markers(contract: Contract, output: Json) -> Json:
    """Blocks are stored as markers, so that a later change to a block reaches every draft."""
    stored = dict(output)
    for block in contract._terms.blocks:
        if isinstance(text := stored.get(block.field), str):
            stored[block.field] = text.replace(block.text, block.marker)
    return stored


def stored_form(contract: Contract, outcome: Outcome) -> Json:
    output = outcome.output and with_markers(contract, outcome.output)
    return outcome.to_json() | {"output": output}


def piece_of(draft: Draft, contract: Contract, today: date) -> Piece:
    outcome = _outcome(draft, contract, today) if draft.state == "done" else None
    return Piece(
        file=draft.file,
        status=outcome.status if outcome else draft.state,
        outcome=outcome,
        problem=draft.problem,
        usage=draft.usage,
        edited=draft.edited,
        reviewed=draft.reviewed,
    )


def _outcome(draft: Draft, contract: Contract, today: date) -> Outcome:
    stored = draft.outcome or {}
    errors, warnings, first_errors = (
        [Finding(**each) for each in stored[name]]
        for name in ("errors", "warnings", "first_errors")
    )
    if stored["status"] == "stopped":
        outcome = contract._stopped(today, stored["stop_reason"])
    elif stored["output"] is None:
        outcome = contract._outcome(today, None, errors + warnings)
    else:
        # What was wrong with the reply itself, such as being cut off, stands until a person edits.
        carried = [each for each in errors if each.path in (WHOLE, STOP_REASON)]
        if draft.edited:
            carried = [_UNJUDGED] * any(each.path == STOP_REASON for each in carried)
        else:
            carried += [each for each in warnings if each.rule in ("repair", "unknown_field")]
        checked = contract.check(stored["output"], today)
        found = [*checked.errors, *checked.warnings]
        known = {(each.path, each.rule) for each in found}
        carried = [each for each in carried if (each.path, each.rule) not in known]
        outcome = contract._outcome(today, checked.output, carried + found)
    cause = None if draft.edited else stored["cause"]
    return replace(
        outcome, attempts=stored["attempts"], first_errors=tuple(first_errors), cause=cause
    )
