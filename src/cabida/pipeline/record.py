"""Build the ledger's record of a request.

Only here is a name from outside bounded, or text that may quote a prompt left out.
"""

import re
import time
from asyncio import CancelledError
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida.core.conversation import Request, ToolCall
from cabida.core.errors import (
    AccessDenied,
    CabidaError,
    InvalidRequest,
    OutputRejected,
    RequestRejected,
    TemplateRefused,
    UnknownModel,
)
from cabida.core.failure import UpstreamFailed
from cabida.core.items import NAME_LENGTH
from cabida.core.origins import original_sizes
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.core.verdict import Verdict
from cabida.fleet.candidate import Candidate
from cabida.pipeline.call import Call
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.job import Answer, Attempt, Job, Refusal, Round
from cabida.pipeline.judge import MAX_RECORDED_FINDINGS
from cabida.store import records
from cabida.store.outline import added_items, build_outline, encode_marks, repeated_results
from cabida.store.records import Breach, Details, Record, Status, label
from cabida.store.spend import MAX_TAG_LENGTH, MAX_TAGS
from cabida.wire.codecs import CODECS

if TYPE_CHECKING:
    from cabida.contracts import Finding

MAX_NAMED_TOOLS = 256
MAX_CHANGES = 20
MAX_CHANGE_LENGTH = 300
_CODE = re.compile(r"[\w.-]{1,80}", re.ASCII)
_COUNTING_RULE = re.compile(
    r"(?i)chars|words|items|length|bytes|lines|count|properties|repeat|matches"
)
_TRACE_PARENT = re.compile(r"[0-9a-f-]{55}")
_QUOTED = re.compile(r"""(?<!\w)['"].*['"]""")


def build_refusal_record(refusal: Refusal) -> Record:
    call, request = refusal.call, refusal.request
    record = _begin_record(call, request)
    if request and (route := call.model or request.conversation.model):
        record.route = label(route)
    record.streamed = call.stream or bool(request and request.conversation.stream)
    _add_fault(record, refusal.fault, bool(refusal.config.capture_days), [])
    return record


def build_record(job: Job, delivery: Delivery) -> Record:
    progress = job.progress
    record = _begin_record(job.call, job.request)
    record.route = label(job.route.name)
    record.streamed = delivery.streams
    record.first_content_ms = delivery.first_content_ms
    record.details.repaired_id = delivery.repaired_id and label(delivery.repaired_id)
    record.status = "answered"
    if progress.queued_seconds:
        record.details.queued_ms = int(progress.queued_seconds * 1000)
        full = (pair for round in progress.rounds for pair in round.full.items())
        record.details.queued_for = {label(name): why for name, why in full}
    if placement := job.placement:
        record.conversation = label(placement.conversation)
        record.parent_id = placement.parent_id
        record.tip = placement.hashes.tip
        record.frame = placement.hashes.frame
    if contract := job.checks.contract:
        record.contract = label(contract.name)
        record.contract_version = contract.version
    if main := progress.main:
        _add_plan(record, job, main)
        _add_attempts(record, job, main)
        # Every size on a record is by one deployment's count.
        subject = main.subject(progress.fault)[0]
        is_whole = subject.count and not subject.fit
        _add_prompt(record, job, subject if is_whole else main.rankings[0].unfitted)
    elif isinstance(fault := progress.fault, UpstreamFailed):
        # It failed before it could count the request, which its health must show.
        failed = [each["deployment"] for each in (fault.details or {}).get("failures", ())]
        names = [name for name in job.route.names if name in failed] or job.route.names
        record.deployment = label(names[0]) if len(names) == 1 else None
    if progress.answer:
        _add_answer(record, progress.answer)
    if progress.fault and not isinstance(progress.fault, OutputRejected):
        _add_fault(record, progress.fault, bool(job.config.capture_days), [main] if main else [])
    return record


def _begin_record(call: Call, request: Request | None) -> Record:
    parent = call.headers.get("traceparent")
    # Until a name is known to be this key's, it could be another's.
    name = None if call.has_other_keys else call.conversation
    user = request and CODECS[request.api].end_user(request.body)
    return Record(
        id=call.id,
        at=records.milliseconds_of(call.id),
        purpose=call.purpose,
        api="embeddings" if call.embeddings else request.api if request else call.api or "chat",
        key_name=call.key.name if call.key else None,
        team=call.key.settings.team if call.key else None,
        user=label(str(user)) or None if isinstance(user, str | int) else None,
        conversation=label(name) if name else None,
        duration_ms=int((time.monotonic() - call.began) * 1000),
        details=Details(
            messages=len(request.conversation.messages) if request else 0,
            tags=tuple(label(tag, MAX_TAG_LENGTH) for tag in call.tags[:MAX_TAGS]),
            trace_parent=parent if parent and _TRACE_PARENT.fullmatch(parent) else None,
        ),
    )


def _add_plan(record: Record, job: Job, first: Round) -> None:
    """A record's figures are all one deployment's: the first answer's, and never a follow-up's."""
    ranking, details = first.rankings[0], record.details
    chosen = ranking.candidates[0]
    candidate, changes = first.subject(job.progress.fault)
    verdict, basis = candidate.verdict, candidate.basis
    moved = job.progress.answer is not None and candidate.deployment is not chosen.deployment
    if verdict.deployment in ranking.replicas and len(first.attempts) == 1:
        moved = False  # One replica is as good as another, if only room was lacking.
    record.verdict = "rejected" if chosen.verdict.cause else "admitted"
    record.rerouted = ranking.passed_over or moved
    details.stood_in = bool(first.loading) and verdict.deployment != first.stay_on
    record.planning_us = int((ranking.at - job.call.began) * 1e6)
    record.deployment = label(verdict.deployment)
    record.setup = candidate.deployment.setup
    record.input_tokens = verdict.input_tokens
    record.upper_bound = verdict.upper_bound
    record.exact = verdict.exact
    record.method = verdict.method
    record.input_limit = verdict.input_limit
    record.reserved_output = verdict.reserved_output
    record.margin = verdict.margin
    record.output_cap = verdict.output_cap
    record.components = verdict.components
    if basis:
        record.local_tokens, record.local_bound = basis.total, basis.upper_bound
    verdicts = [candidate.verdict for candidate in first.rankings[-1].candidates]
    if first.full:
        verdicts = [_explain_room(each, first, verdict.deployment) for each in verdicts]
    details.candidates = tuple(verdicts if job.config.capture_days else map(_unquote, verdicts))
    details.agent = job.caller.agent
    details.kind = job.caller.kind
    details.may_fit = bool(job.route.settings.fit)
    details.fit = candidate.fit
    if (price := candidate.snapshot.envelope.price) and price.rates.cached_input is not None:
        rates = price.rates
        details.cache_discount = (rates.cache_write or rates.input) - price.rates.cached_input
    phrases = [change.detail for change in changes]
    for later in (round for round in job.progress.rounds if round is not first):
        further = later.subject(None)[1] if later.attempts else ()
        phrases += [f"{c.detail} for the {later.purpose}" for c in further if c not in changes]
    unique = list(dict.fromkeys(phrases))[:MAX_CHANGES]
    details.changes = tuple([label(phrase, MAX_CHANGE_LENGTH) for phrase in unique])


def _explain_room(verdict: Verdict, round: Round, served: str) -> Verdict:
    """Room decided where it went, so the ranking's reasons no longer tell all."""
    if verdict.deployment != served:
        return replace(verdict, reason=round.full.get(verdict.deployment, verdict.reason))
    if round.attempts and verdict.reason:
        return replace(verdict, reason="it was the first to have room")
    return verdict


def _add_attempts(record: Record, job: Job, main: Round) -> None:
    rounds, answer = job.progress.rounds, job.progress.answer
    record.details.attempts = [
        _describe_attempt(attempt, round.purpose, bool(job.config.capture_days))
        for round in rounds
        for attempt in round.attempts
    ]
    costs = [a.cost_nanos for a in record.details.attempts if a.cost_nanos is not None]
    record.cost_nanos = sum(costs) if costs else None
    last = main.attempts[-1] if main.attempts else None
    if not (last and last.exchange.completed and last.candidate.deployment.setup == record.setup):
        return
    # A stream that has begun keeps its id through a repair.
    given = answer.attempt if answer and last.exchange.received.begun_at is None else last
    if CODECS[given.candidate.request.api].is_stored(given.candidate.request.body):
        record.response_id = label(given.exchange.received.reply.id) or None
    record.served_model = label(last.exchange.received.reply.model) or None
    record.truncated = last.failure is not None
    record.calibrates = last.evidence.sample is not None
    if usage := last.exchange.conversation_usage:
        record.reported_input = usage.input_tokens
        record.reported_output = usage.output_tokens
        record.reported_cached = usage.cached_tokens if usage.tells_of_cache else None


def _add_prompt(record: Record, job: Job, measured: Candidate) -> None:
    """Add the prompt's shape, with none of its text."""
    request, count, details = measured.request, measured.count, record.details
    if count is None:
        return
    conversation, placement = request.conversation, job.placement
    kept = placement.extends.messages if placement and placement.extends else 0
    # Translation and contracts add messages only at the front.
    details.added = added_items(
        request, count, len(conversation.messages) - details.messages + kept
    )
    if count.components["tool_results"]:
        details.repeated = repeated_results(request, count)
    if conversation.tools:
        offered = zip(conversation.tools[:MAX_NAMED_TOOLS], count.tools, strict=False)
        details.tools = {tool.name[:NAME_LENGTH]: tokens for tool, tokens in offered}
        parts = (part for message in conversation.messages for part in message.parts)
        _add_called(details, [part for part in parts if type(part) is ToolCall])
    if placement and any(sizes := original_sizes(request, count.messages)):
        details.outline = build_outline(job.request, placement.hashes, sizes, kept)
        record.marks = encode_marks(placement.hashes, details.outline)


def _add_answer(record: Record, answer: Answer) -> None:
    record.details.stop_reason = answer.reply.stop_reason
    record.details.findings = [
        _describe_finding(outcome.attempts, finding)
        for outcome in answer.judgements
        for finding in (*outcome.errors, *outcome.warnings)[:MAX_RECORDED_FINDINGS]
    ]
    _add_called(record.details, answer.reply.calls)
    _add_edits(record.details, answer)
    if (outcome := answer.outcome) and not outcome.usable:
        record.status = "output_stopped" if outcome.status == "stopped" else "output_invalid"
        record.cause = outcome.cause or "contract"
        record.details.passed_on = outcome.passed_on


def _describe_finding(attempt: int, finding: "Finding") -> Breach:
    limit = (
        finding.limit if type(finding.limit) in (int, float) and abs(finding.limit) < 1e15 else None
    )
    measure = finding.measure if _COUNTING_RULE.search(finding.rule) else None
    return Breach(attempt, label(finding.path), finding.rule, finding.severity, limit, measure)


def _add_edits(details: Details, answer: Answer) -> None:
    edits, outcome = answer.edits, answer.outcome
    phrases = [label(change.detail, MAX_CHANGE_LENGTH) for change in edits.changes]
    if not answer.withheld:
        details.recovered, details.mended = edits.recovered, edits.mended
    if answer.is_repair and outcome and outcome.usable and answer.reply.calls:
        details.repaired = len(answer.reply.calls)
        phrases.append(f"had the model repair {details.repaired} of its tool calls")
    details.changes = (*details.changes[: MAX_CHANGES - len(phrases)], *phrases)


def _add_called(details: Details, calls: list[ToolCall]) -> None:
    if calls:
        names = (*details.called, *(call.name[:NAME_LENGTH] for call in calls))
        details.called = list(dict.fromkeys(names))[:MAX_NAMED_TOOLS]


def _add_fault(record: Record, fault: BaseException, captures: bool, first: list[Round]) -> None:
    """`first` holds the first round, if the request got as far as a plan."""
    verdict = first[0].subject(fault)[0].verdict if first else None
    record.status, record.cause = _classify(fault, verdict)
    if not isinstance(fault, CabidaError):
        return
    # An upstream's or a template's words may quote the prompt, and so may a parser's.
    theirs = record.details.attempts or isinstance(fault, InvalidRequest | UpstreamFailed)
    own_words = isinstance(fault, AccessDenied | UnknownModel) or not theirs
    verdicts = (c.verdict for round in first for c in round.rankings[0].candidates)
    if captures or (own_words and all(_unquote(verdict) == verdict for verdict in verdicts)):
        record.details.message = label(fault.message, 2000)


def _classify(fault: BaseException, verdict: Verdict | None) -> tuple[Status, str | None]:
    match fault:
        case RequestRejected() if verdict:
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


def _describe_attempt(attempt: Attempt, purpose: str, captures: bool) -> records.AttemptRecord:
    exchange, failure, bill = attempt.exchange, attempt.failure, attempt.bill
    described = records.AttemptRecord(
        deployment=label(attempt.candidate.deployment.name),
        outcome="cancelled" if attempt.fault else "answered",
        repair=purpose == "repair",
        purpose=None if purpose in ("answer", "repair") else purpose,
        duration_ms=int((exchange.ended - exchange.began) * 1000),
    )
    if bill:
        described.input_tokens = bill.usage.input_tokens
        described.output_tokens = bill.usage.output_tokens
        described.cached_tokens = bill.usage.cached_tokens
        described.cache_write_tokens = bill.usage.cache_write_tokens
        described.reasoning_tokens = bill.usage.reasoning_tokens
        described.cost_nanos = bill.cost_nanos
    if failure:
        described.outcome = "truncated" if exchange.completed else failure.kind
        described.status = failure.status
        if _CODE.fullmatch(failure.code or "") and not failure.code_is_quoted:
            described.code = failure.code
        if captures:
            described.message = label(failure.message, 500)
        elif not failure.status and described.outcome in ("timeout", "unreachable", "truncated"):
            described.message = label(_QUOTED.sub("…", failure.message), 500)
    return described


def _unquote(verdict: Verdict) -> Verdict:
    """A template or an engine words its own refusal, and ours quote what they are about."""
    if verdict.cause == "template":
        return replace(verdict, reason="Its chat template or its engine refuses this request.")
    if verdict.cause == "protocol":
        return replace(verdict, reason=_QUOTED.sub("…", verdict.reason or ""))
    return verdict
