"""The phrases that the console and the CLI share."""

import time
from collections.abc import Sequence

from cabida.core.count import COMPONENTS
from cabida.core.failure import NO_CONNECTION
from cabida.core.money import NANOS_PER_USD
from cabida.core.verdict import Item, Verdict
from cabida.store.records import CALL_FIXES, AttemptRecord, Record

MAX_NAMED = 4
COMPONENT_NAMES: dict[str, str] = {
    "template": "the template",
    "system": "the system prompt",
    "tools": "tool definitions",
    "history": "history",
    "tool_results": "tool results",
    "images": "images",
    "instruction": "the latest message",
}
CAUSES: dict[str, str] = {
    **{str(name): f"too long, mostly {COMPONENT_NAMES[name]}" for name in COMPONENTS},
    # Each of these three names both a component and a deployment's own refusal.
    "tools": "its tools are too long, or not taken",
    "images": "its images are too large, or not taken",
    "template": "the chat template refused it, or made it too long",
    "output_cap": "it asked for too long an answer",
    "tokens_per_minute": "too large for the deployment's rate",
    "protocol": "no deployment speaks its protocol",
    "unavailable": "no deployment was available",
    "caller": "the provider refused the request",
    "overload": "the provider was overloaded or broke down",
    "overflow": "the provider found it too long",
    "too_large_for_rate": "too large for the provider's rate",
    "rate_limit": "the provider's rate limit was reached",
    "quota": "the provider's credit or quota ran out",
    "authentication": "the provider refused the gateway's key",
    "not_found": "the provider has no such model or path",
    "timeout": "a timeout, with no answer",
    "unreachable": "the provider could not be reached",
    "truncated": "the provider silently cut the prompt",
    "upstream_error": "the provider failed",
    "invalid_request": "the request was malformed",
    "model_not_found": "it named an unknown model",
    "previous_response_not_found": "it continued an unknown response",
    "limit_exceeded": "it was past a limit on size",
    "untranslatable": "it could not be translated for the deployment",
    "invalid_api_key": "its key was not valid",
    "route_not_allowed": "its key may not use that route",
    "rate_limit_exceeded": "its key was over its rate",
    "request_too_large_for_rate": "too large for its key's rate",
    "insufficient_quota": "its key's budget is spent",
    "price_unknown": "its key has a budget, and the model has no price",
    "contract": "the answer broke a rule",
    "contract_not_found": "it named an unknown contract",
    "cut_off": "the answer was cut off",
    "reasoning_exhausted": "reasoning used up the answer's room",
    "empty": "the answer was empty",
    "repetition": "the answer only repeated itself",
    "repeated_calls": "the model kept making the same call",
    "bad_call": "the engine could not parse its model's tool call",
    "refused": "the model declined to answer",
    "configuration_error": "the configuration has a fault",
    "ledger_unavailable": "the ledger was down",
    "queue_full": "its deployments were full, and so was the queue",
    "shutting_down": "the gateway was shutting down",
    "interrupted": "the gateway died before it ended",
    "internal_error": "a fault in cabida",
}
REFUSALS = {
    "tools": "the model takes no tools",
    "images": "the model takes no images",
    "template": "the chat template refused it",
}
STATUS_NAMES = {"output_invalid": "bad answer", "output_stopped": "no whole answer"}


def words(name: str | None) -> str:
    return (name or "").replace("_", " ")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: int | None, unknown: str = "–") -> str:
    return unknown if value is None else f"{value:,}"


def money(nanos: int | None) -> str:
    """Write an amount with enough places that only nothing shows as nothing."""
    if not nanos:
        return "–" if nanos is None else "$0"
    places = 2 if nanos >= NANOS_PER_USD else 4 if nanos >= 10**7 else 6 if nanos >= 1000 else 9
    return f"${nanos / NANOS_PER_USD:,.{places}f}"


def ago(moment: float) -> str:
    """Say how long ago a moment was, given in seconds since 1970."""
    seconds = int(time.time() - moment)
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds >= 2 * size:
            return f"{plural(seconds // size, unit)} ago"
    return "just now"


def join_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


def item_name(item: Item) -> str:
    if item.name:
        return f"the {'result' if item.kind == 'tool result' else 'definition'} of {item.name}"
    return f"the {item.kind}"


def item_phrase(item: Item) -> str:
    return f"{item_name(item)} ({item.path})"


def part_name(name: str) -> str:
    """Name a component for a legend or a table."""
    return COMPONENT_NAMES.get(name, name).removeprefix("the ")


def status_name(status: str) -> str:
    return STATUS_NAMES.get(status, status)


def kind_label(record: Record) -> str:
    """Name the kind of a call. Empty for a turn of the main thread."""
    kind = record.api if record.api == "embeddings" else record.details.kind
    return {"main": "", "side": "side call"}.get(kind, kind)


def cache_hits(record: Record) -> str | None:
    cached = record.reported_cached
    if cached is None or not record.reported_input:
        return None
    return f"{cached:,} ({cached / record.reported_input:.0%})"


def cause_phrase(cause: str | None) -> str:
    return CAUSES.get(cause or "", words(cause))


def describe_cause(record: Record) -> str:
    """Word a record's cause. A cause such as `tools` has two meanings, and its verdict decides."""
    verdict = get_verdict(record)
    cause = record.cause
    if cause in COMPONENTS and verdict and verdict.cause != cause:
        return f"too long, mostly {COMPONENT_NAMES[cause]}"
    return REFUSALS.get(cause or "") or cause_phrase(cause)


def get_verdict(record: Record) -> Verdict | None:
    """The verdict of the deployment that the record is about, which failover may have changed."""
    candidates = record.details.candidates
    return next(
        (verdict for verdict in candidates if verdict.deployment == record.deployment), None
    )


def outcome(record: Record) -> str:
    """What happened to a request, in one sentence."""
    verdict = get_verdict(record)
    where = record.deployment
    if record.status == "rejected" and verdict and verdict.excess:
        return (
            f"Rejected: {plural(verdict.excess, 'token')} too many for {where}"
            f"{' even after fit' if record.details.fit else ''}, "
            f"and the largest part is {COMPONENT_NAMES[verdict.largest_component or 'history']}."
        )
    if record.status == "answered":
        model = f", as {record.served_model}" if record.served_model else ""
        return f"{'Rerouted to and answered' if record.rerouted else 'Answered'} by {where}{model}."
    if record.details.passed_on:
        return f"The answer from {where} failed its check, and was passed on as it was."
    said = {
        "cancelled": "Cancelled: the caller left",
        "invalid": "Refused as invalid",
        "denied": "Denied by its key's limits",
        "output_invalid": f"The answer from {where} broke its contract"
        if record.contract
        else f"The tool calls from {where} failed their check",
        "output_stopped": f"The model on {where} stopped under its contract",
    }.get(record.status, record.status.capitalize())
    return f"{said}: {describe_cause(record)}." if record.cause else f"{said}."


def attempt_phrase(attempt: AttemptRecord) -> str:
    notes = (
        attempt.repair and "a repair",
        attempt.purpose and f"a {attempt.purpose}",
        attempt.status,
        attempt.code,
    )
    noted = ", ".join(
        str(note) for note in notes if note and note not in (attempt.outcome, NO_CONNECTION)
    )
    return cause_phrase(attempt.outcome) + (f" ({noted})" if noted else "")


def describe_fixes(*records: Record) -> str:
    """Say how many tool calls were put right, as "2 tool calls recovered, 1 mended", if any."""
    totals = {name: sum(r.details.call_fixes[name] for r in records) for name in CALL_FIXES}
    said: list[str] = []
    for name, count in totals.items():
        if count:
            said.append(f"{count:,} {name}" if said else f"{plural(count, 'tool call')} {name}")
    return ", ".join(said)


def setbacks(record: Record) -> list[str]:
    """List the failed attempts that the record's own outcome does not show."""
    return [
        f"{attempt.deployment}: {attempt_phrase(attempt)}"
        for attempt in record.details.attempts
        if attempt.failed
        and (attempt.deployment, attempt.outcome) != (record.deployment, record.cause)
    ]
