"""Why a piece was not drafted, in plain words and with one thing to do."""

from cabida.contracts import Outcome
from cabida.contracts.terms import STOP_REASON
from cabida.core.errors import CabidaError, RequestRejected
from cabida.core.failure import UpstreamFailed

_WAIT = "Wait a minute and run it again."
_ANOTHER = "choose another model (drafts.model in cabida.yaml)"
_FAILURES = {
    "authentication": "The model's provider did not accept your key. Check the key.",
    "quota": "Your account with the model's provider is out of credit. Top it up, and run again.",
    "rate_limit": f"The model's provider asks you to slow down. {_WAIT}",
    "overload": f"The model is busy or had a fault. {_WAIT}",
    "timeout": f"The model took too long. {_WAIT}",
    "unreachable": "The model could not be reached. Check that it is running, and run again.",
    "not_found": "The provider has no such model. Check its name in cabida.yaml.",
}
_REFUSED = f"The model would not take this piece. To go on, {_ANOTHER}."
_TOO_LARGE = f"The picture and notes are too much for this model. To go on, {_ANOTHER}."
_CAUSES = {
    "empty": f"The model wrote nothing. Run it again, or {_ANOTHER}.",
    "refused": _REFUSED,
    "cut_off": "The model ran out of room. Raise drafts.max_output_tokens, and run it again.",
    "reasoning_exhausted": f"The model thought until it ran out of room. To go on, {_ANOTHER}.",
}


def explain_error(error: CabidaError) -> str:
    """Say what to do about an error, with the provider's own message on a second line."""
    if isinstance(error, UpstreamFailed):
        return f"{_FAILURES.get(error.failure.kind, _REFUSED)}\n{error.failure.message}"
    if isinstance(error, RequestRejected) and error.code == RequestRejected.code:
        return f"{_TOO_LARGE}\n{error.message}"
    return error.message


def explain_outcome(outcome: Outcome) -> str | None:
    """Say why an answer is not a complete listing, or give None if it is one."""
    if outcome.status == "stopped":
        return f"The model stopped: {outcome.stop_reason}"
    if outcome.cause:
        return _CAUSES[outcome.cause]
    gaps = (error.rule == "required" and error.path != STOP_REASON for error in outcome.errors)
    if outcome.output is None or any(gaps):
        return f"The model's answer was not a whole listing. Run it again, or {_ANOTHER}."
    return None


def explain_rewording(outcome: Outcome, field: str, written: bool) -> str | None:
    """Say why a field's new text is not taken, or give None if it is."""
    if outcome.status == "stopped" or outcome.cause:
        return explain_outcome(outcome)
    if not written:
        return f"The model's answer had no {field}. Try again, or {_ANOTHER}."
    broken = (error.message for error in outcome.errors if error.field == field)
    return next((f"The new {field} broke a rule: {message}" for message in broken), None)
