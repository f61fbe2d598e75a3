"""The load on those of a request's candidates that serve the same model."""

import asyncio
import time
from collections.abc import Sequence

from cabida.core.routing import Load
from cabida.fleet.candidate import Candidate


async def refresh_loads(candidates: Sequence[Candidate], stay_on: str | None) -> None:
    """Ask what other processes have in flight, unless the conversation already has its place."""
    models = _name_shared_models(candidates)
    traffic = [c.deployment.traffic for c, model in zip(candidates, models, strict=True) if model]
    asking = [each.refresh for each in traffic if each.share()]
    stays = (
        c.deployment.name == stay_on and c.verdict.admitted and not c.cooldown for c in candidates
    )
    if asking and not any(stays):
        await asyncio.gather(*(refresh() for refresh in asking))


def measure_loads(candidates: Sequence[Candidate]) -> list[Load | None]:
    now, loads = time.time(), list[Load | None]()
    for candidate, model in zip(candidates, _name_shared_models(candidates), strict=True):
        deployment, slots = candidate.deployment, candidate.snapshot.facts.slots
        places = deployment.settings.max_concurrent or (slots if slots > 1 else None)
        loads.append(Load(model, *deployment.traffic.measure_load(now), places) if model else None)
    return loads


def _name_shared_models(candidates: Sequence[Candidate]) -> list[str | None]:
    # History that a provider holds is in one account only.
    if candidates[0].request.conversation.held_history:
        return [None] * len(candidates)
    # One engine names a model by its path, and another with its maker before it.
    names = [
        c.snapshot.model.lower().rpartition("/")[2].removesuffix(":latest") for c in candidates
    ]
    return [name if names.count(name) > 1 else None for name in names]
