"""The probes. They answer any Host, since a kubelet or a balancer calls by address."""

from aiohttp import web

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.handlers.model_calls import json_reply
from cabida.server.gateway import GATEWAY
from cabida.server.replies import to_response

PATHS = ("/health", "/ready")


def add_routes(app: web.Application) -> None:
    app.router.add_get("/health", _health)
    app.router.add_get("/ready", _ready)


async def _health(request: web.Request) -> web.Response:
    """Report health, always with 200: a degraded gateway serves. Only an admin sees more."""
    gateway = request.app[GATEWAY]
    recorder = gateway.pipeline.recorder
    problems = {
        "ledger": recorder.problem,
        "state": gateway.pipeline.state.problem,
        "configuration": gateway.config_problem,
    }
    health: Json = {"status": "degraded" if any(problems.values()) else "ok"}
    try:
        gateway.access.check_origin(request.method, request.headers)
        gateway.access.admin(request.headers)
    except CabidaError:
        return to_response(json_reply(health))
    health |= {
        **{part: "degraded" if problem else "ok" for part, problem in problems.items()},
        "records_waiting": recorder.waiting,
        "records_lost": recorder.lost,
        "problems": [problem for problem in problems.values() if problem],
    }
    return to_response(json_reply(health))


async def _ready(request: web.Request) -> web.Response:
    """Until it has read the ledger, a gateway knows neither its keys nor their spending."""
    gateway = request.app[GATEWAY]
    if gateway.access.stored is None or gateway.pipeline.stopping:
        return web.json_response({"status": "unavailable"}, status=503)
    return web.json_response({"status": "ready"})
