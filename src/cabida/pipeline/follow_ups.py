"""The one loop for requests that the caller does not see, such as a repair."""

from cabida.core.errors import CabidaError
from cabida.core.refusal import final_error
from cabida.pipeline.check import check_answer, give_up_repair, read_reply
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.failover import with_failover
from cabida.pipeline.job import Answer, Attempt, Job
from cabida.pipeline.loops import refuse_loop
from cabida.pipeline.result import output_error


async def with_follow_ups(job: Job, delivery: Delivery) -> Answer:
    """Get an answer, and send whatever it says must follow.

    Each follow-up is planned, admitted, charged and recorded as the caller's own request is.
    """
    refuse_loop(job.loop, job.route.settings.max_repeated_calls, job.caller.final_status)
    answer = await _make_answer(job, await with_failover(job, job.first_round(), delivery), None)
    while answer.follow_up:
        try:
            # It is fetched whole, whatever has become of the caller's stream.
            attempt = await with_failover(job, answer.follow_up, Delivery(job))
        except CabidaError as error:
            answer = job.progress.answer = give_up_repair(answer, error)
        else:
            answer = await _make_answer(job, attempt, answer)
    if answer.withheld and answer.attempt.failure and answer.checks.lenient:
        raise await _explain_bad_call(job, answer)
    return answer


async def _make_answer(job: Job, attempt: Attempt, earlier: Answer | None) -> Answer:
    job.progress.answer = await check_answer(job, await read_reply(job, attempt, earlier))
    return job.progress.answer


async def _explain_bad_call(job: Job, answer: Answer) -> CabidaError:
    """Let the caller try once more, as it would with no gateway, but not a dozen times."""
    assert answer.outcome is not None and answer.attempt.failure is not None
    if job.placement and await job.memory.has_failed_before(job.placement.hashes.tip, job.call.id):
        return output_error(answer.outcome)
    return final_error([(answer.attempt.candidate.deployment.name, answer.attempt.failure)])
