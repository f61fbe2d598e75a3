"""Hold an answer against its contract, and repair it once with the exact failures."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec.structs import replace as replace_struct

from cabida.clock import today
from cabida.core.conversation import Text
from cabida.core.errors import CabidaError
from cabida.core.reply import Reply
from cabida.pipeline.values import FAULTS, Answer, Attempt, Checked, Intake, Question
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.replies import has_calls

if TYPE_CHECKING:
    from cabida.contracts import Contract, Outcome


async def check(
    intake: Intake, attempt: Attempt, ask: Callable[[Question], Awaitable[Answer]]
) -> Checked:
    contract, reply = intake.contract, attempt.received.reply
    if contract is None:
        return Checked(attempt, reply)
    if has_calls(reply.parts):
        # A tool call is not yet the output, and the words beside it are unchecked.
        calls = tuple(part for part in reply.parts if not isinstance(part, Text))
        return Checked(attempt, replace_struct(reply, parts=calls))
    outcome = await _judged(contract, attempt, 1)
    judgements, repair, fault = [outcome], None, None
    # Cut off, empty or refused, the same request would only fail in the same way.
    if outcome.status == "invalid" and outcome.cause is None:
        try:
            repair = await ask(_repair(intake, attempt, outcome))
            if repair.fault:
                raise repair.fault
            judgements.append(second := await _judged(contract, repair.attempts[-1], 2))
            if second.status == "invalid" and second.output is None and outcome.output is not None:
                unread = f"The repair gave nothing to check. {second.errors[0].message}"
                outcome = _with_warning(replace(outcome, attempts=2), unread)
            else:
                attempt, outcome = repair.attempts[-1], replace(second, first_errors=outcome.errors)
        except CabidaError as error:
            outcome = _with_warning(outcome, f"The repair could not be made. {error.message}")
        except FAULTS as error:
            fault = error
    kept = _what_was_checked(attempt.received.reply, outcome)
    return Checked(attempt, kept, outcome, tuple(judgements), repair, fault)


def _repair(intake: Intake, attempt: Attempt, outcome: Outcome) -> Question:
    from cabida.contracts.generation import repair_prompt

    first, answer = intake.request, attempt.received.reply.text
    body = CODECS[first.api].follow_up(first.body, answer, repair_prompt(outcome))
    request = parse_request(first.api, body)
    appended = len(request.conversation.messages) - len(first.conversation.messages)
    return Question(request, attempt.candidate.deployment.name, appended)


async def _judged(contract: Contract, attempt: Attempt, number: int) -> Outcome:
    from cabida.contracts.generation import judge

    # Patterns and callers' own checks may be slow, whatever the size of the answer.
    outcome = await asyncio.to_thread(judge, contract, attempt.received.reply, today())
    return replace(outcome, attempts=number)


def _what_was_checked(reply: Reply, outcome: Outcome) -> Reply:
    """No reasoning, no prose around the JSON, and no text after a stop."""
    if outcome.output is not None:
        text = jsonio.dumps(outcome.output).decode()
    else:
        text = "" if outcome.status == "stopped" else reply.text
    return replace_struct(reply, parts=(Text(text),))


def _with_warning(outcome: Outcome, message: str) -> Outcome:
    from cabida.contracts import Finding

    finding = Finding(path="$", rule="repair", severity="warning", message=message)
    return replace(outcome, warnings=(*outcome.warnings, finding))
