"""Each deployment's three windows, the probe's curve, its health and how well it is counted."""

import asyncio
import time

from aiohttp import web

from cabida.fleet.deployment import Deployment
from cabida.fleet.overview import describe
from cabida.fleet.routes import Fleet
from cabida.insights.drift import accuracy
from cabida.insights.traffic import traffic
from cabida.server.console.charts import Curve, curve
from cabida.server.console.figures import show
from cabida.server.console.rendering import page
from cabida.server.gateway import GATEWAY

MOST_FROM_CATALOGUE = 12
CURVE_HEIGHT = 110


def shown_deployments(fleet: Fleet) -> list[Deployment]:
    """Those configured, and the latest that callers have named from the catalogue."""
    named = {each.name: each for each in fleet.every_deployment()}
    others = [each for name, each in named.items() if name not in fleet.deployments]
    return [*fleet.deployments.values(), *others[-MOST_FROM_CATALOGUE:]]


@page
async def models_page(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    deployments, ledger = shown_deployments(pipeline.fleet), pipeline.ledger
    # What the gateway already knows: an engine that is down must not hold the page up.
    described = await describe(pipeline.fleet, deployments, offline=True)
    hour = await asyncio.to_thread(traffic, ledger, "1h", int(time.time() * 1000))
    accuracies = await asyncio.to_thread(lambda: [accuracy(ledger, d.name) for d in deployments])
    cards = [
        facts | {"hour": hour.deployments.get(each.name), "drift": drift, "curve": _curve(each)}
        for each, facts, drift in zip(deployments, described, accuracies, strict=True)
    ]
    return await show(request, "models.html", cards=cards, curve_height=CURVE_HEIGHT)


def _curve(deployment: Deployment) -> Curve | None:
    real = deployment.settings.real_context_window
    return curve(real.curve, real.tokens, CURVE_HEIGHT) if real and real.curve else None
