"""Hold an answer against its contract and its calls against their tools, and repair it once."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec.structs import replace as replace_struct

from cabida.clock import today
from cabida.core.conversation import Text, ToolCall
from cabida.core.errors import CabidaError
from cabida.core.reply import Reply
from cabida.pipeline.values import FAULTS, Answer, Attempt, Checked, Intake, Question
from cabida.wire import jsonio
from cabida.wire.calling import as_delivered, calls_in, offer_of
from cabida.wire.codecs import CODECS, parse_request

if TYPE_CHECKING:
    from cabida.contracts import Outcome

_NO_WORDS = "I will use the tools."
"""Stands for a turn of calls alone, since many templates want the roles to alternate."""


async def check(
    intake: Intake, attempt: Attempt, ask: Callable[[Question], Awaitable[Answer]]
) -> Checked:
    reply = attempt.received.reply
    if not (intake.whole or intake.checks_calls):
        return Checked(attempt, reply)
    calls = calls_in(reply)
    if calls and not intake.checks_calls:
        return Checked(attempt, _without_text(reply))
    if not (calls or intake.contract):
        return Checked(attempt, reply)
    # Patterns, schemas and callers' own checks may be slow, whatever the size of the answer.
    checked = await asyncio.to_thread(_judged, intake, attempt, 1)
    outcome = checked.outcome
    # Cut off, empty or refused, the same request would only fail in the same way.
    if outcome and outcome.status == "invalid" and outcome.cause is None:
        return await _repaired(intake, checked, outcome, ask)
    return checked


async def _repaired(
    intake: Intake, first: Checked, outcome: Outcome, ask: Callable[[Question], Awaitable[Answer]]
) -> Checked:
    repair = None
    try:
        repair = await ask(_repair(intake, first.attempt, outcome))
        if repair.fault:
            raise repair.fault
        second = await asyncio.to_thread(_judged, intake, repair.attempts[-1], 2)
    except CabidaError as error:
        outcome = _with_warning(outcome, f"The repair could not be made. {error.message}")
        return replace_struct(first, outcome=outcome, repair=repair)
    except FAULTS as error:
        return replace_struct(first, repair=repair, fault=error)
    kept, again = second, second.outcome
    assert again is not None
    if again.status == "invalid" and again.output is None and outcome.output is not None:
        unread = f"The repair gave nothing to check. {again.errors[0].message}"
        kept, outcome = first, _with_warning(replace(outcome, attempts=2), unread)
    else:
        outcome = replace(again, first_errors=outcome.errors)
    judgements = (*first.judgements, *second.judgements)
    return replace_struct(kept, outcome=outcome, judgements=judgements, repair=repair)


def _repair(intake: Intake, attempt: Attempt, outcome: Outcome) -> Question:
    first, reply, deployment = intake.request, attempt.received.reply, attempt.candidate.deployment
    if outcome.of_calls:
        from cabida.contracts import calls

        answer, prompt = (
            reply.text.strip() or _NO_WORDS,
            calls.repair_prompt(calls_in(reply), outcome),
        )
    else:
        from cabida.contracts.generation import repair_prompt

        answer, prompt = reply.text, repair_prompt(outcome)
    request = parse_request(first.api, CODECS[first.api].follow_up(first.body, answer, prompt))
    appended = len(request.conversation.messages) - len(first.conversation.messages)
    # A stream that one model has begun is never finished by another.
    only = (deployment,) if attempt.received.begun else ()
    return Question(request, deployment.name, appended, only)


def _judged(intake: Intake, attempt: Attempt, number: int) -> Checked:
    reply, reworded = attempt.received.reply, False
    if intake.whole and not (intake.checks_calls and calls_in(reply)):
        outcome, kept = _of_text(intake, reply)
    else:
        outcome, kept = _of_calls(intake, reply, number)
        reworded = kept is not reply or attempt.received.ambiguous
        kept = _without_text(kept) if intake.whole else kept
    outcome = replace(outcome, attempts=number)
    return Checked(attempt, kept, outcome, (_for_the_ledger(intake, outcome),), reworded=reworded)


def _of_text(intake: Intake, reply: Reply) -> tuple[Outcome, Reply]:
    """The caller gets what was checked: no reasoning, no prose, and nothing after a stop."""
    from cabida.contracts.generation import judge

    assert intake.contract is not None
    outcome = judge(intake.contract, reply, today())
    if outcome.output is not None:
        text = jsonio.dumps(outcome.output).decode()
    else:
        text = "" if outcome.status == "stopped" else reply.text
    return outcome, replace_struct(reply, parts=(Text(text),))


def _of_calls(intake: Intake, reply: Reply, number: int) -> tuple[Outcome, Reply]:
    """The same reply comes back if it may go out as it is."""
    from cabida.contracts.calls import NO_RULES, judge_calls, judge_no_call, to_strict_json

    contract, calls = intake.contract or NO_RULES, calls_in(reply)
    if not calls:
        choice = intake.request.conversation.tool_choice
        forced = choice is not None and choice.mode in ("required", "named")
        needed = number > 1 and (forced or not reply.text.strip())
        return judge_no_call(contract, today(), needed=needed), reply
    offer = offer_of(intake.request)
    delivered = [as_delivered(call, offer) for call in calls]
    outcome = judge_calls(
        contract, offer, delivered, today(), cut_off=reply.stop_reason == "length"
    )
    if outcome.status != "valid":
        reason = "length" if reply.stop_reason == "length" else "stop"
        return outcome, replace_struct(reply, parts=(Text(reply.text),), stop_reason=reason)
    plain = {
        call: to_strict_json(call)
        for call, seen in zip(calls, delivered, strict=True)
        if call == seen
    }
    parts = tuple(plain.get(p, p) if isinstance(p, ToolCall) else p for p in reply.parts)
    return outcome, reply if parts == reply.parts else replace_struct(reply, parts=parts)


def _without_text(reply: Reply) -> Reply:
    """A tool call is not yet the output, and the words beside it are unchecked."""
    return replace_struct(reply, parts=tuple(p for p in reply.parts if not isinstance(p, Text)))


def _for_the_ledger(intake: Intake, outcome: Outcome) -> Outcome:
    """A path may hold a key that the model made up, which is answer text like any other."""
    from cabida.contracts.outcome import mask_path
    from cabida.contracts.subschemas import find_property_names

    if intake.fleet.config.capture_days or not (outcome.errors or outcome.warnings):
        return outcome
    names = intake.contract.declared_names if intake.contract else set()
    for name, tool in offer_of(intake.request).tools.items() if outcome.of_calls else ():
        names |= {name, *find_property_names(tool.parameters)}
    errors, warnings = (
        tuple(replace(each, path=mask_path(each.path, names)) for each in findings[:100])
        for findings in (outcome.errors, outcome.warnings)
    )
    return replace(outcome, errors=errors, warnings=warnings)


def _with_warning(outcome: Outcome, message: str) -> Outcome:
    from cabida.contracts import Finding

    finding = Finding(path="$", rule="repair", severity="warning", message=message)
    return replace(outcome, warnings=(*outcome.warnings, finding))
