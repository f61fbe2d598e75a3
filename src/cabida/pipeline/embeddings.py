"""The runner for embeddings: each input is admitted on its own, and nothing is cut."""

from contextlib import suppress
from functools import partial

from aiohttp import ClientResponse
from msgspec.structs import replace

from cabida.background import offload
from cabida.core.change import Change
from cabida.core.conversation import Request
from cabida.core.embeddings import admit_inputs
from cabida.core.errors import ConfigError, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.core.reply import Reply
from cabida.fleet.candidate import Candidate, rule_out
from cabida.fleet.counting_policy import count_inputs
from cabida.fleet.deployment import Deployment
from cabida.fleet.exchange import Received
from cabida.fleet.idle import IdleTimer
from cabida.pipeline.delivery import Delivery, Receiver
from cabida.pipeline.failover import with_failover
from cabida.pipeline.job import Answer, CallEdits, Job, Ranking, Round
from cabida.pipeline.plan import measure_all, rank_candidates
from cabida.wire.codecs import CODECS
from cabida.wire.embeddings import EMBEDDINGS, MAX_VECTOR_BYTES
from cabida.wire.vectors import conform_reply


class VectorDelivery(Delivery):
    async def begin_attempt(self, candidate: Candidate, changes: tuple[Change, ...]) -> Receiver:
        return _VectorReceiver(self._job, candidate)


class _VectorReceiver:
    """A reply that does not answer its request fails the attempt, so that another may."""

    streams = False
    _received = Received(Reply())

    def __init__(self, job: Job, candidate: Candidate) -> None:
        self._request = candidate.request
        self._endpoint = candidate.deployment.endpoint
        self._limit = job.config.limits.reply_bytes
        if "reply_bytes" not in job.config.limits.model_fields_set:
            self._limit = max(self._limit, len(job.request.inputs) * MAX_VECTOR_BYTES)

    async def receive(self, response: ClientResponse, timer: IdleTimer) -> None:
        content = await self._endpoint.read(response, self._limit)
        reply = await self._endpoint.parse_reply(content, EMBEDDINGS)
        self._received = Received(reply, content=content)
        content, changes = await offload(len(content), conform_reply, self._request, content)
        self._received = Received(reply, content=content, changes=changes)

    def received(self) -> Received:
        return self._received


async def embed(job: Job, delivery: Delivery) -> Answer:
    attempt = await with_failover(job, job.first_round(), delivery, plan_inputs)
    received = attempt.exchange.received
    job.progress.answer = Answer(attempt, received.reply, edits=CallEdits(changes=received.changes))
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
