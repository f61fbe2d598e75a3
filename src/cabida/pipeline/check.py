"""Make an answer of a reply: recover and mend its calls, judge it, and ask for one repair."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida.background import run_in_thread
from cabida.core.errors import CabidaError
from cabida.pipeline.job import Answer, Attempt, Job
from cabida.pipeline.judge import (
    find_copied_notes,
    judge_answer,
    mask_for_ledger,
    needs_judging,
    warn,
)
from cabida.pipeline.recovery import drop_other_choices, find_context, mend_calls, recover_calls
from cabida.pipeline.repair import ask_for_repair, read_repair, restore_good_calls
from cabida.wire.aliases import restore_reply

if TYPE_CHECKING:
    from cabida.contracts import Outcome

MAX_INLINE_BYTES = 16 * 1024
"""Text that may hold calls is read in Python, at many times the cost of parsing JSON."""


async def read_reply(job: Job, attempt: Attempt, earlier: Answer | None) -> Answer:
    """Make an answer, not yet judged, of an attempt. `earlier` is the one that it follows up."""
    received, candidate = attempt.exchange.received, attempt.candidate
    checks = earlier.checks if earlier else job.checks
    checks = checks.for_attempt(job.request, candidate, attempt.changes)
    judgements = earlier.judgements if earlier else ()
    answer = Answer(attempt, received.reply, checks, judgements=judgements, replaces=earlier)
    if answer.is_repair:
        answer = replace(answer, reply=read_repair(job, attempt, answer.reply))
    if checks.recovers or attempt.failure:
        context = await find_context(job, candidate)
        size = received.output_bytes + len(job.raw)
        size += len(attempt.failure.generation) if attempt.failure else 0
        if size <= MAX_INLINE_BYTES:
            answer = recover_calls(job, answer, context)
        else:
            answer = await run_in_thread(recover_calls, job, answer, context)
        if checks.calls and answer.reply.calls:
            answer = await run_in_thread(mend_calls, _restore_names(answer), context)
    answer = _restore_names(answer)
    if earlier and answer.is_repair:
        answer = replace(
            answer, reply=restore_good_calls(attempt, answer.reply, earlier.good_calls)
        )
    return drop_other_choices(answer) if checks.calls else answer


def _restore_names(answer: Answer) -> Answer:
    aliases = answer.attempt.candidate.request.aliases
    return replace(answer, reply=restore_reply(answer.reply, aliases))


async def check_answer(job: Job, answer: Answer) -> Answer:
    """Judge an answer. What comes back is final unless it has a follow-up."""
    if answer.checks.fitted and answer.reply.calls:
        answer = await run_in_thread(find_copied_notes, job, answer)
    if not (answer.is_repair or needs_judging(job, answer)):
        return answer
    written = answer.reply
    repaired = any(round.purpose == "repair" for round in job.progress.rounds)
    # Patterns, schemas and callers' own checks may be slow, whatever the size of the answer.
    answer = await run_in_thread(judge_answer, job, answer)
    if (outcome := answer.outcome) is None:
        return answer
    answer = replace(answer, judgements=(*answer.judgements, mask_for_ledger(job, outcome)))
    if answer.is_repair:
        return _choose(answer, outcome)
    # Cut off, empty or refused, the same request would only fail in the same way.
    repairable = outcome.status == "invalid" and outcome.cause is None and not repaired
    # Text that the caller has had cannot be taken back.
    repairable &= outcome.of_calls or answer.attempt.exchange.received.begun_at is None
    if not repairable:
        return answer
    repair = ask_for_repair(job, answer.attempt, written, outcome)
    if written.stop_reason == "length":
        repair.cut_off_at = answer.attempt.candidate.output_cap
    good = (None if at in outcome.failed_calls else call for at, call in enumerate(written.calls))
    return replace(answer, follow_up=repair, good_calls=tuple(good))


def give_up_repair(answer: Answer, error: CabidaError) -> Answer:
    assert answer.outcome is not None
    outcome = warn(answer.outcome, f"The repair could not be made. {error.message}")
    return replace(answer, outcome=outcome, follow_up=None)


def _choose(repair: Answer, outcome: Outcome) -> Answer:
    """Give the repair, unless it failed and the answer before it is of more use."""
    before = repair.replaces
    assert before is not None and before.outcome is not None
    first = dataclasses.replace(before.outcome, attempts=2)
    if outcome.status != "invalid":
        kept = None
    elif outcome.output is None and first.output is not None:
        kept = warn(first, f"The repair gave nothing to check. {outcome.errors[0].message}")
    elif first.passed_on and (before.reply.calls or (before.reply.text and not repair.reply.calls)):
        # It is what the caller would have had with no gateway.
        kept = first
    else:
        kept = None
        if not (first.passed_on or repair.reply.calls):
            outcome = dataclasses.replace(outcome, passed_on=False)
    if kept:
        return replace(before, outcome=kept, judgements=repair.judgements, follow_up=None)
    return replace(repair, outcome=dataclasses.replace(outcome, first_errors=first.errors))
