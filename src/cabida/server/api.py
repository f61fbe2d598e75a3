"""The model routes, in all three protocols."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from aiohttp import web

from cabida.core.conversation import Api, Json
from cabida.core.errors import CabidaError
from cabida.pipeline.call import Call
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.fleet import Route
from cabida.pipeline.http import COUNTING_PATHS, call_from, counted, goes_in_band
from cabida.pipeline.overview import describe
from cabida.server.gateway import GATEWAY
from cabida.server.replies import StreamSink, error_reply, json_reply, read_body
from cabida.wire.codecs import CODECS


def add_routes(app: web.Application) -> None:
    for api, codec in CODECS.items():
        app.router.add_post(f"/v1{codec.path}", partial(_generate, api))
    for api, path in COUNTING_PATHS.items():
        app.router.add_post(f"/v1{path}", partial(_count, api))
    app.router.add_get("/v1/models", _models)
    app.router.add_get("/v1/models/{name:.+}", _model)


async def _call(api: Api, request: web.Request) -> Call:
    gateway, headers = request.app[GATEWAY], request.headers
    key = gateway.access.caller(headers)
    return call_from(api, await read_body(request, gateway.pipeline.config.limits), headers, key)


async def _generate(api: Api, request: web.Request) -> web.StreamResponse:
    call, pipeline = await _call(api, request), request.app[GATEWAY].pipeline
    exchange = Exchange.begin(call, pipeline.fleet)
    sink = StreamSink(request, exchange, pipeline.config.limits)
    try:
        if result := await pipeline.serve(exchange, sink):
            return json_reply(result._content, headers=exchange.headers())
    except CabidaError as error:
        if sink.response is None and not goes_in_band(api, exchange.record.streamed, error):
            return error_reply(api, error, exchange.headers())
        with suppress(ConnectionError):
            await sink.start(exchange.headers())
            await sink.write(exchange.in_band(error))
    except ConnectionError:
        pass
    finally:
        sink.close()
    return sink.response if sink.response is not None else web.Response(status=499)


async def _count(api: Api, request: web.Request) -> web.Response:
    return json_reply(await counted(request.app[GATEWAY].pipeline, await _call(api, request)))


async def _models(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    routes = [each for each in gateway.pipeline.fleet.offered() if not key or key.allows(each.name)]
    data = [await _entry(request, route) for route in routes]
    return json_reply({"object": "list", "data": data, "has_more": False})


async def _model(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    route = gateway.pipeline.fleet.resolve(request.match_info["name"])
    if key:
        key.check_route(route.name)
    return json_reply(await _entry(request, route))


async def _entry(request: web.Request, route: Route) -> Json:
    """A route is as wide as its widest deployment. Clients read the window under various names."""
    pipeline = request.app[GATEWAY].pipeline
    lazy = all(map(pipeline.fleet.left_until_needed, route.deployments))
    described = await describe(pipeline, route.deployments, offline=lazy)
    widest = max(described, key=lambda each: each["input_limit"] or 0)
    windows = ("marketed_context_window", "served_context_window", "real_context_window")
    return {
        "id": route.name,
        "object": "model",
        "type": "model",
        "display_name": route.name,
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "cabida",
        "context_window": widest["window"],
        "context_length": widest["window"],
        "max_input_tokens": widest["input_limit"],
        "input_limit": widest["input_limit"],
        "max_output_tokens": widest["max_output_tokens"],
        **{name: widest[name] for name in windows},
        "deployments": [each["deployment"] for each in described],
    }
