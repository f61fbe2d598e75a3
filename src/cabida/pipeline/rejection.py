"""Choose the error for a request that no candidate admits."""

from msgspec.structs import replace

from cabida.core.errors import CabidaError
from cabida.core.failure import UpstreamFailed
from cabida.core.refusal import fixed_size, hopeless_error, rejection
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.fleet.candidate import Candidate
from cabida.pipeline.job import Job, Ranking


def explain_rejection(job: Job, ranking: Ranking) -> CabidaError:
    candidates = ranking.candidates
    if down := next((c.error for c in candidates if isinstance(c.error, UpstreamFailed)), None):
        # Where a deployment is down, compacting for the others would be the wrong advice.
        others = [c.verdict for c in candidates if c.error is not down]
        reasons = "; ".join(f"{verdict.deployment}: {verdict.cause}" for verdict in others)
        down.message += f" No other deployment can take the request ({reasons})."
        return down

    def room(candidate: Candidate) -> int:
        lowers = job.route.settings.lower_output_cap != "never"
        usable = candidate.snapshot.envelope.usable_input() if lowers else None
        return max(candidate.verdict.input_limit or 0, usable or 0)

    # An agent answers an overflow by compacting, so it is told apart where that cannot help.
    overflowed = [c for c in candidates if c.verdict.cause in OVERFLOW_CAUSES]
    if job.caller.agent and overflowed:
        nearest = min(overflowed, key=lambda c: fixed_size(c.verdict) - room(c))
        if nearest.count and fixed_size(nearest.verdict) > room(nearest):
            names = (tool.name for tool in nearest.request.conversation.tools)
            tools = list(zip(nearest.count.tools, names, strict=True))
            advised = candidates[0].verdict
            verdict = replace(
                nearest.verdict, remedy=advised.remedy, suggestions=advised.suggestions
            )
            return hopeless_error(job.caller.agent, verdict, room(nearest), tools)
    return rejection(ranking.to_plan())
