"""Judge a pasted request against every deployment. No model is called, and nothing is recorded."""

from aiohttp import web

from cabida.core.errors import CabidaError, InvalidRequest
from cabida.core.verdict import Plan
from cabida.fleet.routes import Route
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline
from cabida.server.console.figures import show
from cabida.server.console.models import shown_deployments
from cabida.server.console.rendering import page
from cabida.server.gateway import GATEWAY

EXAMPLE = """{
  "messages": [
    {"role": "system", "content": "You are a build assistant."},
    {"role": "user", "content": "Why did the release build fail?"}
  ],
  "max_tokens": 200
}"""


@page
async def inspector_page(request: web.Request) -> web.Response:
    pipeline, plan, problem = request.app[GATEWAY].pipeline, None, None
    body, model, ask = EXAMPLE, "", False
    if request.method == "POST":
        try:
            form = await request.post()
        except (ValueError, LookupError):
            raise InvalidRequest("The form could not be read. Send it as UTF-8.") from None
        body, model = str(form.get("body", "")), str(form.get("model", "")).strip()
        ask = "ask" in form
        try:
            plan = await _plan(pipeline, body, model, offline=not ask)
        except CabidaError as error:
            problem = error
    return await show(
        request,
        "inspector.html",
        status=problem.status if problem else 200,
        body=body,
        model=model,
        ask=ask,
        routes=pipeline.fleet.routes,
        plan=plan,
        problem=problem,
    )


async def _plan(pipeline: Pipeline, body: str, model: str, *, offline: bool) -> Plan:
    if not body.strip():
        raise InvalidRequest("Paste a request's JSON body first.")
    everyone = [] if model else shown_deployments(pipeline.fleet)
    route = Route("every deployment", [*everyone]) if everyone else None
    pasted = body.encode(errors="replace")
    return await pipeline.plan(Call(body=pasted, model=model or None, route=route, offline=offline))
