"""The phrases that the console and the CLI share."""

from cabida.core.count import COMPONENTS
from cabida.core.verdict import Item, Verdict
from cabida.store.records import Attempt, Fit, Record


def words(name: str | None) -> str:
    return (name or "").replace("_", " ")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def item_phrase(item: Item) -> str:
    if item.name:
        kind = "result" if item.kind == "tool result" else "definition"
        return f"the {kind} of {item.name} ({item.path})"
    return f"the {item.kind} ({item.path})"


def kind_label(record: Record) -> str:
    """What a call was, where it was not a turn of the main thread."""
    kind = record.api if record.api == "embeddings" else record.details.kind
    return {"main": "", "side": "side call"}.get(kind, kind)


def left_out(fit: Fit) -> str:
    done = {"left out": fit.dropped, "shortened": fit.shortened, "cut the middle of": fit.clipped}
    return ", ".join(f"{verb} {plural(count, 'message')}" for verb, count in done.items() if count)


def cache_hits(record: Record) -> str | None:
    cached, prompt = record.reported_cached, record.reported_input
    if cached is None or not prompt:
        return None
    return f"{cached:,} ({cached / prompt:.0%})"


def cause_phrase(status: str, cause: str | None) -> str:
    """`tools`, `images` and `template` name both a component and a deployment's own refusal."""
    ambiguous = cause in ("tools", "images", "template")
    if status == "rejected" and cause in COMPONENTS and not ambiguous:
        return f"too long, mostly {words(cause)}"
    return words(cause)


def verdict_of(record: Record) -> Verdict | None:
    """The verdict of the deployment that the record is about, which failover may have changed."""
    candidates = record.details.candidates
    return next((each for each in candidates if each.deployment == record.deployment), None)


def standing(record: Record, verdict: Verdict) -> str:
    """What became of one candidate."""
    outcomes = [a.outcome for a in record.details.attempts if a.deployment == verdict.deployment]
    if outcomes:
        return "answered" if outcomes[-1] == "answered" else f"tried: {words(outcomes[-1])}"
    return "not needed" if verdict.admitted else "ruled out"


def outcome(record: Record) -> str:
    """What happened to a request, in one sentence."""
    verdict, where = verdict_of(record), record.deployment
    if record.status == "rejected" and verdict and verdict.excess:
        return (
            f"Rejected: {plural(verdict.excess, 'token')} too many for {where}"
            f"{' even after fit' if record.details.fit else ''}, "
            f"and the largest part is {words(verdict.largest_component)}."
        )
    if record.status == "answered":
        model = f", as {record.served_model}" if record.served_model else ""
        return f"{'Rerouted to and answered' if record.rerouted else 'Answered'} by {where}{model}."
    said = {
        "cancelled": "Cancelled: the caller left",
        "invalid": "Refused as invalid",
        "denied": "Denied by its key's limits",
        "output_invalid": f"The answer from {where} broke its contract"
        if record.contract
        else f"The tool calls from {where} failed their check",
        "output_stopped": f"The model on {where} stopped under its contract",
    }.get(record.status, record.status.capitalize())
    return f"{said} ({words(record.cause)})." if record.cause else f"{said}."


def reconciliation(record: Record) -> str | None:
    """Our count against the upstream's."""
    counted, reported = record.input_tokens, record.reported_input
    if counted is None or reported is None:
        return None
    said = f"Counted {counted:,}; the upstream reported {reported:,}"
    if record.truncated:
        return f"{said}. An upstream silently truncated this prompt."
    if counted == reported:
        return f"{said}, the same."
    share = f" ({(reported - counted) / counted:+.1%})" if counted else ""
    above = ", above the upper bound" if reported > (record.upper_bound or reported) else ""
    return f"{said}{share}{above}."


def attempt_phrase(attempt: Attempt) -> str:
    notes = (attempt.repair and "a repair", attempt.status, attempt.code)
    noted = ", ".join(str(each) for each in notes if each and each != attempt.outcome)
    return words(attempt.outcome) + (f" ({noted})" if noted else "")
