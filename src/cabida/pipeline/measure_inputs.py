"""For one deployment: the size of each input of an embeddings request, and the verdict."""

from contextlib import suppress

from cabida.background import offload
from cabida.core.conversation import Request
from cabida.core.embeddings import Sizes, admit_inputs
from cabida.core.errors import ConfigError, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.engines.generic import Counting
from cabida.fleet import counters
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.pipeline.values import Candidate, Intake, uncounted


async def measure_inputs(
    intake: Intake, deployment: Deployment, request: Request, _counted: object
) -> Candidate:
    try:
        if deployment.api == "messages":
            raise Untranslatable("It makes no embeddings.")
        snapshot = await deployment.refreshed(offline=intake.call.offline, owner=intake.call.owner)
        await _check_model(deployment, intake.route.deployments[0])
        texts = [each for each in request.inputs if isinstance(each, str)]
        sizes = await _sizes(intake, deployment, snapshot, request, texts)
    except (Untranslatable, ConfigError, UpstreamFailed) as error:
        return uncounted(deployment, request, error)
    of_texts = iter(sizes.each)
    each = [next(of_texts) if isinstance(one, str) else (one, one) for one in request.inputs]
    sizes = Sizes(each, sizes.method)
    count = sizes.count()
    return Candidate(
        deployment, snapshot, admit_inputs(sizes, snapshot.envelope), request, count, count
    )


async def _check_model(deployment: Deployment, first: Deployment) -> None:
    """One model's vectors mean nothing beside another's, so a route's first decides for all."""
    if not first.settings.model:
        with suppress(UpstreamFailed):
            await first.refreshed()
    if _names(deployment).isdisjoint(_names(first)):
        raise Untranslatable(f"Its vectors are not those of {first.snapshot.model}.")


def _names(deployment: Deployment) -> set[str]:
    model = deployment.snapshot.model.lower().removesuffix(":latest")
    return {model, *(name for _, name in deployment.engine.makers(model))}


async def _sizes(
    intake: Intake, deployment: Deployment, snapshot: Snapshot, request: Request, texts: list[str]
) -> Sizes:
    if deployment.engine.self_hosted and not intake.call.offline:
        served = snapshot.model, snapshot.serving
        counting = Counting(request, deployment.endpoint, {}, *served, intake.size, 0)
        with suppress(UpstreamFailed, ConfigError):
            counted = await deployment.engine.count_inputs(
                counting, texts, snapshot.envelope.window
            )
            if counted is not None:
                return Sizes(counted, "engine")
    measure, method = await counters.text_measure(deployment.settings, deployment.engine, snapshot)
    return Sizes(await offload(intake.size, lambda: list(map(measure, texts))), method)
