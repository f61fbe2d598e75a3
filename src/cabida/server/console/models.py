"""Each deployment's three windows, the probe's curve, its health and how well it is counted."""

import asyncio

from aiohttp import web

from cabida.fleet.deployment import Deployment
from cabida.fleet.overview import describe, refresh_facts
from cabida.fleet.routes import Fleet
from cabida.insights.drift import accuracy
from cabida.insights.health import add_health
from cabida.server.console.charts import Curve, build_curve
from cabida.server.console.formats import render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

MAX_FROM_CATALOGUE = 12
CURVE_HEIGHT = 110
MAX_REFRESH_SECONDS = 0.15


def list_deployments(fleet: Fleet) -> list[Deployment]:
    """List the configured deployments, and the latest that callers named from the catalogue."""
    named = {deployment.name: deployment for deployment in fleet.every_deployment()}
    others = [deployment for name, deployment in named.items() if name not in fleet.deployments]
    return [*fleet.deployments.values(), *others[-MAX_FROM_CATALOGUE:]]


@page
async def models_page(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    deployments = list_deployments(pipeline.fleet)
    ledger = pipeline.ledger
    # An engine that is slow must not hold the page up: its last word is shown, with its age.
    await refresh_facts(deployments, MAX_REFRESH_SECONDS)
    described = await describe(pipeline.fleet, deployments, offline=True)
    since, described = await asyncio.to_thread(add_health, ledger, described)
    accuracies = await asyncio.to_thread(lambda: [accuracy(ledger, d.name) for d in deployments])
    cards = [
        facts | {"drift": drift, "curve": _curve(deployment)}
        for deployment, facts, drift in zip(deployments, described, accuracies, strict=True)
    ]
    return await render_ledger_page(
        request, "models.html", cards=cards, since=since, curve_height=CURVE_HEIGHT
    )


def _curve(deployment: Deployment) -> Curve | None:
    real = deployment.settings.real_context_window
    return build_curve(real.curve, real.tokens, CURVE_HEIGHT) if real and real.curve else None
