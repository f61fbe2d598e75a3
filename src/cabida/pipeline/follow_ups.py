"""The one loop for requests that the caller does not see, such as a repair."""

from cabida.core.errors import CabidaError
from cabida.pipeline.check import check_reply, give_up_repair
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.failover import with_failover
from cabida.pipeline.job import Answer, Job

MAX_FOLLOW_UPS = 1


async def with_follow_ups(job: Job, delivery: Delivery) -> Answer:
    """Get an answer, and send whatever it says must follow.

    Each follow-up is planned, admitted, charged and recorded as the caller's own request is.
    """
    attempt = await with_failover(job, job.first_round(), delivery)
    answer = job.progress.answer = await check_reply(job, attempt, None)
    while answer.follow_up and len(job.progress.rounds) <= MAX_FOLLOW_UPS:
        try:
            # It is fetched whole, whatever has become of the caller's stream.
            attempt = await with_failover(job, answer.follow_up, Delivery(job))
        except CabidaError as error:
            answer = job.progress.answer = give_up_repair(answer, error)
        else:
            answer = job.progress.answer = await check_reply(job, attempt, answer)
    return answer
