"""The model routes, in all three protocols."""

from functools import partial

from aiohttp import web

from cabida.fairness import CURRENT_KEY
from cabida.handlers.model_calls import (
    EMBEDDINGS,
    OPERATIONS,
    HttpRequest,
    Operation,
    json_reply,
    respond,
)
from cabida.handlers.model_list import model_entry
from cabida.server.bodies import BODY
from cabida.server.gateway import GATEWAY
from cabida.server.replies import StreamSink, to_response


def add_routes(app: web.Application) -> None:
    for operation in (*OPERATIONS, EMBEDDINGS):
        app.router.add_post(f"/v1{operation.path}", partial(_call, operation))
    app.router.add_get("/v1/models", _models)
    app.router.add_get("/v1/models/{name:.+}", _model)


async def _call(operation: Operation, request: web.Request) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    limits = gateway.pipeline.fleet.config.limits
    CURRENT_KEY.set(key.name if key else "")
    body = await request[BODY].read()
    asked = HttpRequest(operation, body, request.headers, key, gateway.conversation)
    sink = StreamSink(request, limits)
    reply = await respond(gateway.pipeline, asked, sink)
    return to_response(reply) if reply else sink.response


async def _models(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    fleet = gateway.pipeline.fleet
    routes = [route for route in fleet.offered() if not key or key.allows(route.name)]
    data = [await model_entry(fleet, route, key) for route in routes]
    return to_response(json_reply({"object": "list", "data": data, "has_more": False}))


async def _model(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    fleet = gateway.pipeline.fleet
    route = fleet.resolve(request.match_info["name"], key)
    return to_response(json_reply(await model_entry(fleet, route, key)))
