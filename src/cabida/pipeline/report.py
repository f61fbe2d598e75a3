"""What a request leaves behind: its record, its reply's headers and its `Result`.

Only here is a record built, a name from outside bounded, or quoted text kept out of the ledger.
"""

from __future__ import annotations

import re
import time
from asyncio import CancelledError
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from msgspec.structs import replace

from cabida.core.admission import NEAR_LIMIT
from cabida.core.conversation import ToolCall
from cabida.core.errors import (
    AccessDenied,
    CabidaError,
    InvalidRequest,
    OutputRejected,
    RequestRejected,
    TemplateRefused,
    UnknownModel,
)
from cabida.core.failure import Failure, UpstreamFailed
from cabida.core.money import usd
from cabida.core.origins import sizes_in
from cabida.core.remedy import NAME_LENGTH
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.core.verdict import Verdict
from cabida.pipeline.call import Result
from cabida.pipeline.values import Answer, Arrival, Attempt, Candidate, Checked, Intake, Parsed
from cabida.store import records
from cabida.store.outline import added_items, marks_of, outline_of, repeated_results
from cabida.store.records import Breach, Details, Record, Status, label
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS

if TYPE_CHECKING:
    from cabida.contracts import Outcome

MAX_NAMED_TOOLS = 256
MAX_RECORDED_FINDINGS = 100
MAX_CHANGES, CHANGE_LENGTH, HEADER_LENGTH = 20, 300, 2000
_CODE = re.compile(r"[\w.-]{1,80}", re.ASCII)
_TRACE_PARENT = re.compile(r"[0-9a-f-]{55}")
_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""")
_HEADER_SAFE = " !\"#$%&'()*+,/:;<=>?@[]^`{|}"


def result_of(intake: Intake, answer: Answer, checked: Checked) -> Result:
    """Raises where the reply cannot be put in the caller's protocol."""
    attempt, reply, outcome = checked.attempt, checked.reply, checked.outcome
    codec, content = CODECS[intake.request.api], attempt.received.content
    translated = attempt.candidate.request.api != codec.api
    if translated or checked.reworded or (outcome and outcome.status == "stopped"):
        # Some upstreams repeat their ids, and Claude Code merges the turns that share one.
        named = replace(reply, id=codec.id_prefix + intake.id) if translated else reply
        content = jsonio.dumps(codec.encode_reply(named, int(time.time()), intake.request.body))
    elif intake.whole:
        content = jsonio.dumps(codec.replace_text(attempt.received.body, reply.text))
    return Result(
        request_id=intake.id,
        verdict=attempt.candidate.verdict,
        outcome=outcome,
        changes=_changes(answer, checked),
        cost_usd=usd(_cost(answer, checked)),
        _reply=reply,
        _content=content,
    )


def headers_of(
    request_id: str,
    candidate: Candidate | None,
    changes: tuple[str, ...] = (),
    outcome: Outcome | None = None,
) -> dict[str, str]:
    """What every reply says about itself."""
    headers = {"x-cabida-request-id": request_id}
    if candidate is None:
        return headers
    verdict = candidate.verdict
    headers["x-cabida-deployment"] = _header(verdict.deployment)
    tokens, limit, warnings = verdict.input_tokens, verdict.input_limit, verdict.warnings
    if tokens is not None:
        headers["x-cabida-input-tokens"] = str(tokens)
    if limit is not None:
        headers["x-cabida-input-limit"] = str(limit)
    if verdict.output_cap is not None:
        headers["x-cabida-output-cap"] = str(verdict.output_cap)
    if changes := changes or candidate.changes:
        headers["x-cabida-changes"] = _header("; ".join(changes))
    if outcome:
        headers["x-cabida-contract-status"] = outcome.status
        headers["x-cabida-attempts"] = str(outcome.attempts)
        stale = ("The contract's rules are stale: re-verify them.",) if outcome.stale else ()
        warnings = (*stale, *(each.message for each in outcome.warnings), *warnings)
    if tokens and limit and tokens > NEAR_LIMIT * limit and verdict.admitted:
        share, largest = tokens * 100 // limit, verdict.largest_component
        warnings = (f"{share}% of the input limit is used, most of it by {largest}.", *warnings)
    if warnings:
        headers["x-cabida-warning"] = _header(" ".join(warnings)[:1000])
    return headers


def _header(text: str) -> str:
    """Clients and proxies refuse a reply whose headers are long, however good its body."""
    if not (text.isascii() and text.isprintable()):
        text = quote(text[:HEADER_LENGTH], _HEADER_SAFE, errors="replace")
    return text[:HEADER_LENGTH]


def record_of(
    arrival: Arrival,
    parsed: Parsed | None,
    intake: Intake | None,
    answer: Answer | None,
    checked: Checked | None,
    fault: BaseException | None,
    streamed: bool,
    first_content_ms: int | None,
) -> Record:
    """Each value is None where a fault came before its stage."""
    call, began, captures = arrival.call, arrival.began, arrival.fleet.config.capture_days
    said = parsed.request.conversation if parsed else None
    thread, contract = (intake.thread, intake.contract) if intake else (None, None)
    route = intake.route.name if intake else said and (call.model or said.model)
    # Until a name is known to be this key's, it could be another's.
    named = None if arrival.is_shared else call.conversation
    conversation = thread.conversation if thread else named
    status, cause = _ending(fault, answer, checked)
    parent = call.headers.get("traceparent")
    details = Details(
        message=_message(fault, answer, bool(captures)) if fault else None,
        messages=len(said.messages) if said else 0,
        trace_parent=parent if parent and _TRACE_PARENT.fullmatch(parent) else None,
        **(_account(intake, answer, checked, bool(captures)) if intake and answer else {}),
    )
    marks = None
    if parsed and intake and thread and answer and (count := answer.planned.whole.count):
        sizes = sizes_in(intake.request, answer.planned.whole.request, count.messages)
        if len(sizes) == details.messages and any(sizes):
            kept = thread.extends.messages if thread.extends else 0
            details.outline = outline_of(parsed.request, parsed.lineage, sizes, kept)
            marks = marks_of(parsed.lineage, details.outline)
    return Record(
        id=arrival.id,
        at=arrival.at,
        purpose=call.purpose,
        api="embeddings" if call.embeds else parsed.request.api if parsed else call.api or "chat",
        route=label(route) if isinstance(route, str) else None,
        key_name=call.key.name if call.key else None,
        conversation=label(conversation) if conversation else None,
        parent_id=thread.parent_id if thread else None,
        tip=parsed.lineage.tip if parsed and thread else None,
        frame=parsed.lineage.frame if parsed and thread else None,
        streamed=streamed,
        status=status,
        cause=cause,
        first_content_ms=first_content_ms,
        duration_ms=int((time.monotonic() - began) * 1000),
        contract=label(contract.name) if contract else None,
        contract_version=contract.version if contract else None,
        marks=marks,
        details=details,
        **(_figures(arrival, answer, checked) if answer else {}),
    )


def _figures(arrival: Arrival, answer: Answer, checked: Checked | None) -> dict[str, Any]:
    """A record's figures are all one deployment's: the first answer's, and never a repair's."""
    planned, candidate = answer.planned, answer.candidate
    chosen, verdict, basis = planned.candidates[0], candidate.verdict, candidate.basis
    moved = answer.fault is None and candidate.deployment is not chosen.deployment
    figures = {
        "verdict": "rejected" if chosen.verdict.cause else "admitted",
        "rerouted": planned.passed_over or moved,
        "planning_us": int((planned.at - arrival.began) * 1e6),
        "cost_nanos": _cost(answer, checked),
        "deployment": label(verdict.deployment),
        "setup": candidate.deployment.setup,
        "input_tokens": verdict.input_tokens,
        "upper_bound": verdict.upper_bound,
        "exact": verdict.exact,
        "method": verdict.method,
        "input_limit": verdict.input_limit,
        "reserved_output": verdict.reserved_output,
        "margin": verdict.margin,
        "output_cap": verdict.output_cap,
        "components": verdict.components,
        "local_tokens": basis.total if basis else None,
        "local_bound": basis.upper_bound if basis else None,
    }
    attempt = answer.attempts[-1] if answer.attempts else None
    if attempt and attempt.completed and attempt.candidate.deployment is candidate.deployment:
        # A stream that has begun keeps its id through a repair.
        given = checked.attempt if checked and not attempt.received.begun else attempt
        if given.candidate.request.api == "responses" or "thread" in given.candidate.request.body:
            figures["response_id"] = label(given.received.reply.id) or None
        figures["served_model"] = label(attempt.received.reply.model) or None
        figures["truncated"] = attempt.failure is not None
        figures["calibrates"] = bool(attempt.evidence.sample) and not arrival.call.probing
        if usage := attempt.reported:
            figures["reported_input"] = usage.input_tokens
            figures["reported_output"] = usage.output_tokens
            figures["reported_cached"] = usage.cached_tokens if usage.tells_of_cache else None
    return figures


def _account(
    intake: Intake, answer: Answer, checked: Checked | None, captures: bool
) -> dict[str, Any]:
    """The details of a request that got as far as a plan."""
    planned, attempts = (
        answer.planned,
        [_attempt(each, False, captures) for each in answer.attempts],
    )
    if checked and checked.repair:
        attempts += [_attempt(each, True, captures) for each in checked.repair.attempts]
    account: dict[str, Any] = {
        "candidates": tuple(
            [
                each.verdict if captures else _unquoted(each.verdict)
                for each in (answer.corrected or planned).candidates
            ]
        ),
        "changes": _changes(answer, checked),
        "attempts": attempts,
        "agent": intake.caller.agent,
        "kind": intake.caller.kind,
        "may_fit": bool(intake.route.settings.fit),
        "fit": answer.candidate.fit,
    }
    if (price := answer.candidate.snapshot.envelope.price) and price.rates.cached_input is not None:
        rates = price.rates
        account["cache_discount"] = (rates.cache_write or rates.input) - price.rates.cached_input
    parts: list[object] = []
    request, count = planned.whole.request, planned.whole.count
    if count:
        said, extends = request.conversation, intake.thread.extends if intake.thread else None
        # Translation and contracts add messages only at the front.
        new = len(intake.request.conversation.messages) - (extends.messages if extends else 0)
        account["added"] = added_items(request, count, len(said.messages) - new)
        if count.components["tool_results"]:
            account["repeated"] = repeated_results(request, count)
        if said.tools:
            offered = zip(said.tools[:MAX_NAMED_TOOLS], count.tools, strict=False)
            account["tools"] = {tool.name[:NAME_LENGTH]: tokens for tool, tokens in offered}
            parts += [part for each in said.messages for part in each.parts]
    if checked:
        parts += checked.reply.parts
        account["stop_reason"] = checked.reply.stop_reason
        account["findings"] = [
            Breach(outcome.attempts, label(each.path), each.rule, each.severity)
            for outcome in checked.judgements
            for each in (*outcome.errors, *outcome.warnings)[:MAX_RECORDED_FINDINGS]
        ]
    if called := [part.name[:NAME_LENGTH] for part in parts if type(part) is ToolCall]:
        account["called"] = list(dict.fromkeys(called))[:MAX_NAMED_TOOLS]
    return account


def _attempt(attempt: Attempt, repair: bool, captures: bool) -> records.Attempt:
    failure, billed, message = attempt.failure, attempt.billed, None
    outcome = "cancelled" if attempt.fault else "answered"
    if failure:
        outcome = "truncated" if attempt.completed else failure.kind
        own_words = not failure.status and outcome in ("timeout", "unreachable", "truncated")
        if own_words or captures:
            message = label(failure.message if captures else _QUOTED.sub("…", failure.message), 500)
    return records.Attempt(
        deployment=label(attempt.candidate.deployment.name),
        outcome=outcome,
        repair=repair,
        status=failure.status if failure else None,
        code=failure.code if failure and _is_a_code(failure) else None,
        message=message,
        duration_ms=attempt.duration_ms,
        input_tokens=billed.input_tokens if billed else None,
        output_tokens=billed.output_tokens if billed else None,
        cost_nanos=attempt.cost_nanos,
    )


def _is_a_code(failure: Failure) -> bool:
    return bool(_CODE.fullmatch(failure.code or "")) and not failure.code_is_quoted


def _cost(answer: Answer, checked: Checked | None) -> int | None:
    repairs = checked.repair.attempts if checked and checked.repair else ()
    costs = [a.cost_nanos for a in (*answer.attempts, *repairs) if a.cost_nanos is not None]
    return sum(costs) if costs else None


def _changes(answer: Answer, checked: Checked | None) -> tuple[str, ...]:
    changes = answer.candidate.changes
    if checked and checked.repair and checked.repair.attempts:
        further = [each for each in checked.repair.candidate.changes if each not in changes]
        changes = (*changes, *(f"{each} for the repair" for each in further))
    return changes and tuple([label(each, CHANGE_LENGTH) for each in changes[:MAX_CHANGES]])


def _unquoted(verdict: Verdict) -> Verdict:
    """A template or an engine words its own refusal, and ours quote what they are about."""
    if verdict.cause == "template":
        return replace(verdict, reason="Its chat template or its engine refuses this request.")
    if verdict.cause == "protocol":
        return replace(verdict, reason=_QUOTED.sub("…", verdict.reason or ""))
    return verdict


def _ending(
    fault: BaseException | None, answer: Answer | None, checked: Checked | None
) -> tuple[Status, str | None]:
    match fault:
        case None | OutputRejected():
            outcome = checked.outcome if checked else None
            if outcome is None or outcome.status == "valid":
                return "answered", None
            stopped = outcome.status == "stopped"
            return "output_stopped" if stopped else "output_invalid", outcome.cause or "contract"
        case RequestRejected() if answer:
            verdict = answer.candidate.verdict
            overflowed = verdict.cause in (None, *OVERFLOW_CAUSES)
            return "rejected", verdict.largest_component if overflowed else verdict.cause
        case UpstreamFailed():
            return "failed", fault.failure.kind
        case AccessDenied():
            return "denied", fault.code
        case InvalidRequest():
            return "invalid", "template" if isinstance(fault, TemplateRefused) else fault.code
        case CabidaError():
            return "failed", fault.code
        case CancelledError() | ConnectionError():
            return "cancelled", None
    return "failed", "internal_error"


def _message(fault: BaseException, answer: Answer | None, captures: bool) -> str | None:
    """An upstream's or a template's words may quote the prompt, and so may a parser's."""
    if not isinstance(fault, CabidaError) or isinstance(fault, OutputRejected):
        return None
    theirs = (answer and answer.attempts) or isinstance(fault, InvalidRequest | UpstreamFailed)
    own_words = isinstance(fault, AccessDenied | UnknownModel) or not theirs
    quoted = answer and any(_unquoted(c.verdict) != c.verdict for c in answer.planned.candidates)
    return label(fault.message, 2000) if captures or (own_words and not quoted) else None
