"""The one loop for requests that the caller does not see: a repair, a recall, a summary."""

from functools import partial

from msgspec.structs import replace

from cabida.background import run_in_thread
from cabida.core.errors import CabidaError, RequestRejected
from cabida.core.refusal import final_error
from cabida.pipeline.check import check_answer, give_up_repair, read_reply
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.failover import with_failover
from cabida.pipeline.job import Answer, Attempt, Job, Round
from cabida.pipeline.loops import refuse_loop
from cabida.pipeline.result import output_error


async def with_follow_ups(job: Job, delivery: Delivery) -> Answer:
    """Get an answer, and send whatever it says must follow.

    Each follow-up is planned, admitted, charged and recorded as the caller's own request is.
    """
    refuse_loop(job.loop, job.route.settings.max_repeated_calls, job.caller.final_status)
    own = job.first_round()
    if job.caller.kind == "compaction" and job.route.settings.fit:
        from cabida.pipeline.compaction import prepare_compaction

        own = await prepare_compaction(job, partial(_send_unseen, job))
    answer = await _make_answer(job, await with_failover(job, own, delivery), None)
    while follow_up := answer.follow_up:
        try:
            attempt = await _send_unseen(job, follow_up)
        except CabidaError as error:
            if follow_up.purpose != "repair":
                raise
            if follow_up.shorter and isinstance(error, RequestRejected) and not follow_up.attempts:
                answer = replace(answer, follow_up=follow_up.shorter)
            else:
                answer = job.progress.answer = give_up_repair(answer, error)
        else:
            answer = await _make_answer(job, attempt, answer)
    if answer.withheld and answer.attempt.failure and answer.checks.lenient:
        raise await _explain_bad_call(job, answer)
    if job.progress.recalls:
        from cabida.pipeline.recall import hide_recalls

        answer = job.progress.answer = hide_recalls(answer)
    return answer


async def _send_unseen(job: Job, round: Round) -> Attempt:
    """It is fetched whole, whatever has become of the caller's stream."""
    return await with_failover(job, round, Delivery(job))


async def _make_answer(job: Job, attempt: Attempt, earlier: Answer | None) -> Answer:
    answer = await read_reply(job, attempt, earlier)
    if answer.checks.recall:
        from cabida.pipeline.recall import answer_recall

        answer = await run_in_thread(answer_recall, job, answer)
    job.progress.answer = answer if answer.follow_up else await check_answer(job, answer)
    return job.progress.answer


async def _explain_bad_call(job: Job, answer: Answer) -> CabidaError:
    """Let the caller try once more, as it would with no gateway, but not a dozen times."""
    assert answer.outcome is not None and answer.attempt.failure is not None
    if job.placement and await job.memory.has_failed_before(job.placement.hashes.tip, job.call.id):
        return output_error(answer.outcome)
    return final_error([(answer.attempt.candidate.deployment.name, answer.attempt.failure)])
