"""The runner for embeddings: each input is admitted on its own, and nothing is checked or cut."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from cabida.core.conversation import Request
from cabida.core.embeddings import admit_inputs
from cabida.core.errors import ConfigError, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.fleet.candidate import Candidate, rule_out
from cabida.fleet.counting_policy import count_inputs
from cabida.fleet.deployment import Deployment
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.failover import with_failover
from cabida.pipeline.job import Answer, Job, Ranking, Round
from cabida.pipeline.plan import measure_all, rank_candidates
from cabida.wire.codecs import CODECS


async def embed(job: Job, delivery: Delivery) -> Answer:
    attempt = await with_failover(job, job.first_round(), delivery, plan_inputs)
    job.progress.answer = Answer(attempt, attempt.exchange.received.reply)
    return job.progress.answer


async def plan_inputs(job: Job, round: Round) -> Ranking:
    candidates = await measure_all(job, round, partial(_measure, job, round.request))
    return rank_candidates(job, round, candidates, candidates)


async def _measure(job: Job, request: Request, deployment: Deployment, asks: bool) -> Candidate:
    offline = job.call.offline
    try:
        if not CODECS[deployment.api].has_embeddings:
            raise Untranslatable("It makes no embeddings.")
        snapshot = await deployment.refresh(job.scope, offline=offline)
        await _check_model(deployment, job.route.deployments[0])
        sizes = await count_inputs(
            deployment, snapshot, request, len(job.raw), asks=asks and not offline
        )
    except (Untranslatable, ConfigError, UpstreamFailed) as error:
        return rule_out(deployment, job.scope, request, error)
    verdict, count = admit_inputs(sizes, snapshot.envelope), sizes.count()
    candidate = Candidate(deployment, job.scope, snapshot, verdict, request, count, count)
    return replace(candidate, unconfirmed=deployment.engine.self_hosted and not (asks or offline))


async def _check_model(deployment: Deployment, first: Deployment) -> None:
    """One model's vectors mean nothing beside another's, so a route's first decides for all."""
    if not first.settings.model:
        with suppress(UpstreamFailed):
            await first.refresh()
    if _model_names(deployment).isdisjoint(_model_names(first)):
        raise Untranslatable(f"Its vectors are not those of {first.snapshot.model}.")


def _model_names(deployment: Deployment) -> set[str]:
    model = deployment.snapshot.model.lower().removesuffix(":latest")
    return {model, *(name for _, name in deployment.engine.makers(model))}
