"""Tell the caller why it gets no answer, in terms that lead its client to do the right thing."""

from __future__ import annotations

from collections.abc import Sequence

from cabida.core.errors import CabidaError, RequestRejected
from cabida.core.failure import NO_CONNECTION, Failure, FailureKind, UpstreamFailed
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.core.verdict import Plan, Verdict

# In order of precedence. What may pass by itself comes first, since trying again may then work.
# A refused key is the gateway's own, so it is not the caller's 401; and no 413 is passed on,
# because some clients compact on any.
_FORMS: dict[FailureKind, tuple[int, str]] = {
    "rate_limit": (429, "rate_limit_exceeded"),
    "overload": (503, "upstream_overloaded"),
    "unreachable": (502, "upstream_unreachable"),
    "timeout": (504, "upstream_timeout"),
    "overflow": (400, "context_length_exceeded"),
    "too_large_for_rate": (429, "request_too_large_for_rate"),
    "quota": (429, "insufficient_quota"),
    "bad_call": (502, "bad_tool_call"),
    "caller": (400, "invalid_request"),
    "authentication": (502, "upstream_authentication"),
    "not_found": (502, "upstream_not_found"),
}
PASSING: tuple[FailureKind, ...] = ("rate_limit", "overload", "unreachable")
HOPELESS = "invalid_prompt"
"""The one code on which Codex stops at once and shows the message."""
MIN_FRAMING = 32
WORKING_ROOM = 4096


def final_error(
    failures: Sequence[tuple[str, Failure]], verdict: Verdict | None = None
) -> CabidaError:
    """`verdict` is our own judgement of the last attempt, for the figures of an overflow."""
    latest = dict(failures)
    failure = min(latest.values(), key=lambda found: list(_FORMS).index(found.kind))
    if failure.kind == "caller":
        latest = {name: found for name, found in latest.items() if found is failure}
    account = "; ".join(f"{name}: {found.message.rstrip('.')}" for name, found in latest.items())
    account += "" if account.endswith("?") else "."
    details = {
        "failures": [
            {"deployment": name, "kind": found.kind, "status": found.status}
            for name, found in failures
        ]
    }
    if failure.kind == "overflow":
        size = failure.input_tokens or (verdict and verdict.upper_bound) or None
        limit = failure.limit
        if limit and verdict and not failure.limit_is_input:
            limit = max(0, limit - verdict.reserved_output - verdict.margin)
        known = size and limit is not None and size > limit
        wording = word_overflow(size, limit) if known else word_overflow(None, None)
        figures = verdict.to_json() | {"verdict": "rejected"} if verdict else {}
        return RequestRejected(
            f"{wording}. {_word_for_aider(failure.limit)} {account}", details=figures | details
        )
    status, code = _FORMS[failure.kind]
    error = UpstreamFailed(failure, status=status, code=code, details=details)
    if failure.kind == "caller":
        error.code, error.exit_status = failure.code or code, 2
        error.status = 404 if failure.status == 404 else status
    if failure.kind == "bad_call":
        # As with no gateway: a provider's refusal is final, and an engine's fault may be retried.
        error.code = failure.code or code
        error.status, error.retry_after = (400, None) if failure.status == 400 else (status, 1)
        error.details = details | {"failed_generation": failure.generation}
    if failure.kind in PASSING and not failure.callers_fault:
        error.retry_after = failure.retry_after or 1
    error.message = f"{_word_failure(failure)} {account}"
    error.args = (error.message,)
    return error


def _word_failure(failure: Failure) -> str:
    if failure.own_limit:
        return "No deployment had room in time."
    if failure.kind == "caller":
        return "The upstream refused the request."
    if failure.kind == "unreachable" and failure.code != NO_CONNECTION:
        return "The upstream gave no usable reply."
    return f"The upstream failed ({failure.kind.replace('_', ' ')})."


def rejection(plan: Plan) -> RequestRejected:
    """Word a refusal so that agents recognise an overflow and compact by themselves."""
    nearest = plan.candidates[0]
    details = nearest.to_json()
    reasons = "; ".join(f"{verdict.deployment}: {verdict.reason}" for verdict in plan.candidates)
    reasons = reasons.rstrip(".")
    if len(plan.candidates) > 1:
        details["candidates"] = [verdict.to_json() for verdict in plan.candidates]
    if nearest.cause not in OVERFLOW_CAUSES:
        message = f"No deployment can take this request. {reasons}. {nearest.remedy or ''}"
        return RequestRejected(message.strip(), code="no_capable_deployment", details=details)
    sentences = [
        word_overflow(nearest.upper_bound, max(0, nearest.input_limit or 0))
        + f" by {nearest.excess} tokens ({reasons}).",
        _word_for_aider(nearest.window if nearest.cause == "window" else nearest.input_limit),
    ]
    if plan.changes:
        sentences.append(f"That is after cabida {'; '.join(plan.changes)}.")
    if not nearest.exact and nearest.upper_bound != nearest.input_tokens:
        sentences.append(f"That size is the upper bound of an estimate of {nearest.input_tokens}.")
    if len(plan.candidates) > 1:
        widest = max(plan.candidates, key=lambda verdict: verdict.window or 0)
        sentences.append(
            f"The largest real capacity on offer is {widest.window} tokens, on {widest.deployment}."
        )
    item = nearest.largest_item
    if (component := nearest.largest_component) and not (item and item.kind == "input"):
        sentences.append(
            f"The largest component is {component} ({nearest.components[component]} tokens)."
        )
    if item:
        sentences.append(f"The largest item is {item} ({item.tokens} tokens).")
    return RequestRejected(" ".join([*sentences, nearest.remedy or ""]).strip(), details=details)


def word_overflow(size: int | None, limit: int | None) -> str:
    figures = f": {size} tokens > {limit} maximum" if size and limit is not None else ""
    return f"prompt is too long{figures}. The request exceeds the context window"


def _word_for_aider(tokens: int | None) -> str:
    return f"This model's maximum context length is {f'{tokens} tokens' if tokens else 'shorter'}."


def fixed_size(verdict: Verdict) -> int:
    """The least that a request with this system prompt and these tools can come to."""
    parts = verdict.components
    fixed = parts["system"] + parts["tools"] + min(parts["template"], MIN_FRAMING)
    return fixed * (verdict.upper_bound or 1) // (verdict.input_tokens or 1)


def hopeless_error(
    agent: str, verdict: Verdict, limit: int, tools: Sequence[tuple[int, str]]
) -> RequestRejected:
    """Stop an agent that would compact for ever. So none of an overflow's usual words appear."""
    parts, fixed = verdict.components, fixed_size(verdict)
    needed = (verdict.window or limit) + fixed - limit + WORKING_ROOM
    dearest = ", ".join(f"{name[:40]} ({size})" for size, name in sorted(tools, reverse=True)[:3])
    fewer = f", or fewer tools by the route's `tools` setting (the largest: {dearest})"
    message = (
        f"{agent} cannot work on {verdict.deployment}: its system prompt ({parts['system']}) "
        f"and tools ({parts['tools']}) alone need {fixed} tokens, and there is room for "
        f"{max(0, limit)}. Compacting will not help. It needs a model whose window is "
        f"{needed} tokens or more{fewer if tools else ''}. {verdict.remedy or ''}"
    )
    return RequestRejected(message.strip(), code=HOPELESS, details=verdict.to_json())
