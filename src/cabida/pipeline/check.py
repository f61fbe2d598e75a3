"""Hold a reply against its contract and its calls against their tools, and ask for a repair."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida import jsonio
from cabida.background import run_in_thread
from cabida.clock import today
from cabida.core.conversation import Opaque, Text, ToolCall
from cabida.core.errors import CabidaError
from cabida.core.offer import Offer
from cabida.core.reply import Reply
from cabida.pipeline.job import Answer, Attempt, Checks, Job
from cabida.pipeline.repair import ask_for_repair
from cabida.wire.codecs import CODECS
from cabida.wire.tools import BUILT_IN_CALLS, wrap_free_form

if TYPE_CHECKING:
    from cabida.contracts import Outcome

MAX_RECORDED_FINDINGS = 100


async def check_reply(job: Job, attempt: Attempt, earlier: Answer | None) -> Answer:
    """Make an answer of an attempt's reply. `earlier` is the answer that it repairs."""
    reply = attempt.exchange.received.reply
    checks = earlier.checks if earlier else job.checks.for_changes(job.request, attempt.changes)
    if earlier is None and checks.text and reply.calls and not checks.calls:
        return Answer(attempt, _drop_text(reply))
    if earlier is None and not (checks.contract or _has_checked_part(checks, reply)):
        return Answer(attempt, reply)
    # Patterns, schemas and callers' own checks may be slow, whatever the size of the answer.
    outcome, reply = await run_in_thread(_judge, job, checks, reply, 2 if earlier else 1)
    judgements = (*(earlier.judgements if earlier else ()), _mask_for_ledger(job, outcome))
    if earlier is None or (first := earlier.outcome) is None:
        # Cut off, empty or refused, the same request would only fail in the same way.
        repairable = outcome.status == "invalid" and outcome.cause is None
        # Text that the caller has had cannot be taken back.
        repairable &= outcome.of_calls or attempt.exchange.received.begun_at is None
        repair = (
            ask_for_repair(job, attempt, attempt.exchange.received.reply, outcome)
            if repairable
            else None
        )
        return Answer(attempt, reply, outcome, judgements, repair, checks)
    if outcome.status == "invalid" and outcome.output is None and first.output is not None:
        unread = f"The repair gave nothing to check. {outcome.errors[0].message}"
        outcome = _warn(dataclasses.replace(first, attempts=2), unread)
        return Answer(earlier.attempt, earlier.reply, outcome, judgements)
    outcome = dataclasses.replace(outcome, first_errors=first.errors)
    return Answer(attempt, reply, outcome, judgements)


def give_up_repair(answer: Answer, error: CabidaError) -> Answer:
    assert answer.outcome is not None
    outcome = _warn(answer.outcome, f"The repair could not be made. {error.message}")
    return replace(answer, outcome=outcome, follow_up=None)


def _has_checked_part(checks: Checks, reply: Reply) -> bool:
    """The caller can see that an answer was cut off or refused, as it would from the provider."""
    if checks.strict_calls and reply.stop_reason == "length":
        return False
    return checks.calls if reply.calls else bool(checks.schema) and reply.stop_reason == "stop"


def _judge(job: Job, checks: Checks, reply: Reply, number: int) -> tuple[Outcome, Reply]:
    if checks.text and not (checks.calls and reply.calls):
        outcome, reply = _judge_text(job, reply)
    elif checks.schema and not reply.calls:
        from cabida.contracts.calls import judge_by_schema

        outcome = judge_by_schema(checks.schema, reply.text, today())
    else:
        outcome, reply = _judge_calls(job, checks, reply, number)
        reply = _drop_text(reply) if job.checks.text else reply
    for part in reply.parts:
        if isinstance(part, Opaque) and part.kind in BUILT_IN_CALLS:
            outcome = _warn(outcome, f"The built-in {part.kind} was not checked.", "unchecked")
    return dataclasses.replace(outcome, attempts=number), reply


def _judge_text(job: Job, reply: Reply) -> tuple[Outcome, Reply]:
    """The caller's text is what was checked: no prose around it, and nothing after a stop."""
    from cabida.contracts.generation import judge

    assert job.checks.contract is not None
    outcome = judge(job.checks.contract, reply, today())
    if outcome.status == "stopped":
        text = "" if outcome.output is None else jsonio.dumps(outcome.output).decode()
        return outcome, replace(reply, parts=(Text(text),), native=None)
    text = reply.text if outcome.output is None else jsonio.dumps(outcome.output).decode()
    first = next((part for part in reply.parts if isinstance(part, Text)), Text(""))
    others = (part for part in reply.parts if not isinstance(part, Text | ToolCall))
    return outcome, replace(reply, parts=(*others, replace(first, text=text)))


def _judge_calls(job: Job, checks: Checks, reply: Reply, number: int) -> tuple[Outcome, Reply]:
    """The same reply comes back if it may go out as it is."""
    from cabida.contracts.calls import NO_RULES, judge_calls, judge_no_call, to_strict_json

    contract, request = job.checks.contract or NO_RULES, job.request
    if not reply.calls:
        choice = request.conversation.tool_choice
        forced = choice is not None and choice.mode in ("required", "named")
        needed = number > 1 and (forced or not reply.text.strip())
        return judge_no_call(contract, today(), needed=needed), reply
    offer = CODECS[request.api].offered_tools(request)
    if checks.strict_calls:
        strict = {tool.name for tool in request.conversation.tools if tool.strict}
        offer = Offer({n: t for n, t in offer.tools.items() if n in strict}, complete=False)
    cut_off = reply.stop_reason == "length"
    delivered = [wrap_free_form(call, offer) for call in reply.calls]
    outcome = judge_calls(contract, offer, delivered, today(), cut_off=cut_off)
    if not outcome.usable:
        reason = "length" if cut_off else "stop"
        return outcome, replace(reply, parts=(Text(reply.text),), stop_reason=reason)
    parts = tuple(
        to_strict_json(part)
        if type(part) is ToolCall and wrap_free_form(part, offer) == part
        else part
        for part in reply.parts
    )
    return outcome, reply if parts == reply.parts else replace(reply, parts=parts)


def _drop_text(reply: Reply) -> Reply:
    """A tool call is not yet the output, and the words beside it are unchecked."""
    return replace(reply, parts=tuple(part for part in reply.parts if not isinstance(part, Text)))


def _mask_for_ledger(job: Job, outcome: Outcome) -> Outcome:
    """A path may hold a key that the model made up, which is answer text like any other."""
    from cabida.contracts.outcome import mask_path
    from cabida.contracts.subschemas import find_property_names

    findings = outcome.errors[:MAX_RECORDED_FINDINGS], outcome.warnings[:MAX_RECORDED_FINDINGS]
    if job.config.capture_days or not any(findings):
        return outcome
    names = job.checks.contract.declared_names if job.checks.contract else set()
    if outcome.of_calls:
        for name, tool in CODECS[job.request.api].offered_tools(job.request).tools.items():
            names |= {name, *find_property_names(tool.parameters)}
    errors, warnings = (
        tuple(dataclasses.replace(finding, path=mask_path(finding.path, names)) for finding in kind)
        for kind in findings
    )
    return dataclasses.replace(outcome, errors=errors, warnings=warnings)


def _warn(outcome: Outcome, message: str, rule: str = "repair") -> Outcome:
    from cabida.contracts import Finding

    finding = Finding(path="$", rule=rule, severity="warning", message=message)
    return dataclasses.replace(outcome, warnings=(*outcome.warnings, finding))
