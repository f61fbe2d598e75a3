"""Each deployment's windows, price and health, for `cabida models`, the console and `doctor`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from msgspec import to_builtins

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.core.windows import Figure
from cabida.pipeline import health
from cabida.pipeline.deployment import Deployment, today
from cabida.pipeline.runner import Pipeline


async def describe(
    pipeline: Pipeline, deployments: Sequence[Deployment], *, offline: bool = False
) -> list[Json]:
    return list(await asyncio.gather(*(_describe(pipeline, d, offline) for d in deployments)))


async def _describe(pipeline: Pipeline, deployment: Deployment, offline: bool) -> Json:
    problems = []
    try:
        await pipeline.prepare(deployment, offline=offline)
    except CabidaError as error:
        problems.append(f"{deployment.name} gave no window: {error.message}")
    windows, envelope, price = deployment.windows, deployment.envelope, deployment.price
    (cooling,) = await health.cooling(pipeline.state, [deployment])
    figures = {"marketed": windows.marketed, "served": windows.served, "real": windows.real}
    share = windows.usable_share
    return {
        "deployment": deployment.name,
        "engine": deployment.settings.engine,
        "model": deployment.model,
        "api": deployment.api,
        **{f"{kind}_context_window": each and each.tokens for kind, each in figures.items()},
        "window": envelope.window,
        "usable_share": share and round(share, 4),
        "input_limit": envelope.usable_input(),
        "max_input_tokens": envelope.max_input_tokens,
        "max_output_tokens": envelope.max_output_tokens,
        "price": price and to_builtins(price.rates) | {"source": price.source},
        "sources": {kind: _source(each) for kind, each in figures.items() if each},
        "cooling": cooling and str(cooling),
        "stale": bool(deployment.stale_figures()),
        "warnings": problems or list(envelope.warnings),
    }


def _source(figure: Figure) -> Json:
    verified = figure.verified_date
    return {
        "source": figure.source,
        "verified_date": verified and verified.isoformat(),
        "age_days": verified and (today() - verified).days,
    }
