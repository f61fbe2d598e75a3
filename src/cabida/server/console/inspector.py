"""Judge a pasted request as the gateway would. No model is called, and nothing is kept."""

import json
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from cabida.background import offload
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.core.verdict import Plan, Verdict
from cabida.fleet.deployment import Deployment, read_cooldowns
from cabida.fleet.overview import is_silent, refresh_facts
from cabida.fleet.routes import Route
from cabida.pipeline.call import Call
from cabida.pipeline.intake import read_request
from cabida.pipeline.runner import Pipeline
from cabida.server.bodies import BODY
from cabida.server.console.formats import render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

MAX_REFRESH_SECONDS = 1
EXAMPLE = """{
  "messages": [
    {"role": "system", "content": "You are a build assistant."},
    {"role": "user", "content": "Why did the release build fail?"}
  ],
  "max_tokens": 200
}"""


@page
async def inspector_page(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    route = plan = problem = None
    body, model = EXAMPLE, ""
    if (routes := pipeline.fleet.offered()) and len(pipeline.fleet.routes) != 1:
        body = EXAMPLE.replace("{", f'{{\n  "model": {json.dumps(routes[0].name)},', 1)
    ask = False
    others: list[Verdict] = []
    if request.method == "POST":
        form = await request[BODY].read_form()
        body = str(form.get("body", ""))
        model = str(form.get("model", "")).strip()
        ask = "ask" in form
        pasted = body.encode(errors="replace")
        await refresh_facts(list(pipeline.fleet.deployments.values()), MAX_REFRESH_SECONDS)
        try:
            route = await _resolve_route(pipeline, pasted, model)
            plan = await _plan(pipeline, Call(body=pasted, offline=not ask), route)
        except CabidaError as error:
            problem = error
        others = await _plan_alternatives(pipeline, pasted, route)
    judged = list(route.deployments) if route and plan else []
    cooldowns = await read_cooldowns(judged, "")
    return await render_ledger_page(
        request,
        "inspector.html",
        status=problem.status if problem else 200,
        body=body,
        model=model,
        ask=ask,
        routes=pipeline.fleet.routes,
        plan=plan,
        others=others,
        problem=problem,
        heard={
            deployment.name: deployment.heard_at
            for deployment in judged
            if _engine_sets_its_window(deployment)
        },
        cooling={
            deployment.name: why for deployment, why in zip(judged, cooldowns, strict=True) if why
        },
    )


async def _resolve_route(pipeline: Pipeline, pasted: bytes, model: str) -> Route:
    if not pasted.strip():
        raise InvalidRequest("Paste a request's JSON body first.")
    call, limits = Call(body=pasted), pipeline.config.limits
    request = await offload(
        len(pasted), read_request, call, call.content(limits.body_bytes), limits
    )
    return pipeline.fleet.preview(model or request.conversation.model)


async def _plan(pipeline: Pipeline, call: Call, route: Route) -> Plan:
    """A plan that asks no server cannot know that one is down, so those are ruled out here."""
    down = [deployment for deployment in route.deployments if is_silent(deployment)]
    plan = Plan(candidates=())
    if up := [deployment for deployment in route.deployments if deployment not in down]:
        route = Route(route.name, up, route.settings) if down else route
        plan = await pipeline.plan(replace(call, route=route), advises=bool(route.name))
    reason = "its server takes no connection"
    ruled_out = (Verdict(deployment=d.name, cause="unavailable", reason=reason) for d in down)
    return replace(plan, candidates=(*plan.candidates, *ruled_out))


async def _plan_alternatives(
    pipeline: Pipeline, pasted: bytes, route: Route | None
) -> list[Verdict]:
    """Judge the request on the deployments outside its route, without sending them its text."""
    taken = route.deployments if route else ()
    plan = Plan(candidates=())
    if rest := [
        deployment for deployment in pipeline.fleet.deployments.values() if deployment not in taken
    ]:
        with suppress(CabidaError):
            plan = await _plan(pipeline, Call(body=pasted, offline=True), Route("", rest))
    return list(plan.candidates)


def _engine_sets_its_window(deployment: Deployment) -> bool:
    snapshot = deployment.snapshot
    return bool(deployment.heard_at) and snapshot.envelope.window == snapshot.facts.served_window
