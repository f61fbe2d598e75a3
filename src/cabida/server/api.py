"""The routes that callers use: the models, in all three protocols, and their own balance.

- `POST /v1/chat/completions`, `/v1/messages`, `/v1/responses`: Generate, streamed or not, in any of
  three protocols.
- `POST /v1/messages/count_tokens`, `/v1/responses/input_tokens`: Count. A request that is too long
  still gets its size, and the verdict is under `cabida`.
- `POST /v1/embeddings`: Embed, with each input admitted.
- `GET /v1/models`, `/v1/models/NAME`: Routes and deployments, with `context_window` (in force) and
  `max_input_tokens` (usable).
- `GET /v1/balance`: What is left of the caller's budgets.

`/v1/balance` gives `remaining_usd`, and the key's and its team's `budgets`. Each has `kind`,
`name`, `budget_usd`, `budget_period`, `spent_usd`, `remaining_usd` and `resets_at`, and leaves out
calls under way. A refusal for budget has the same fields under `error.cabida`.

Each `/v1` route also answers without it, and at Azure's `/openai`, `/openai/v1` and
`/openai/deployments/NAME`. `/models` is the console's page unless the caller accepts JSON or has a
key that is no admin's. Any other path is a 404.
"""

import asyncio
import re
from functools import partial
from itertools import product

from aiohttp import web
from aiohttp.typedefs import Handler

from cabida.core.conversation import Api
from cabida.core.errors import CabidaError
from cabida.core.money import usd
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
from cabida.server.console.models import models_page
from cabida.server.gateway import GATEWAY
from cabida.server.replies import StreamSink, to_response
from cabida.store.database import DatabaseError

PREFIXES = ("/v1", "", "/openai/v1", "/openai", "/openai/deployments/{model}")
"""Clients leave out `/v1`, and Azure's put the model in the path."""
API = web.AppKey("api", dict[web.AbstractResource | None, Api])
"""The routes that any key may call, and the protocol of each one's errors."""


def add_routes(app: web.Application) -> None:
    routes: list[tuple[str, str, Handler, Api]] = [
        *(("POST", op.path, partial(_call, op), op.api) for op in (*OPERATIONS, EMBEDDINGS)),
        ("GET", "/models", _models, EMBEDDINGS.api),
        ("GET", "/models/{name:.+}", _model, EMBEDDINGS.api),
        ("GET", "/balance", _balance, EMBEDDINGS.api),
    ]
    app[API] = {}
    for prefix, (method, path, handler, api) in product(PREFIXES, routes):
        resource = app.router.add_resource(prefix + path)
        for verb in (method, "HEAD") if method == "GET" else (method,):
            resource.add_route(verb, handler)
        resource.add_route("OPTIONS", _preflight)
        app[API][resource] = api
    app.on_response_prepare.append(_allow_origin)


def find_api(request: web.Request) -> Api | None:
    """The protocol of a request to the API, or None for any other."""
    if request.path == "/models" and request.method == "GET" and _wants_page(request):
        return None
    return request.app[API].get(request.match_info.route.resource)


def _wants_page(request: web.Request) -> bool:
    """`/models` is the console's too. A client asks for JSON, or has a key that is no admin's."""
    accepted, access = request.headers.get("accept", ""), request.app[GATEWAY].access
    if "text/html" in accepted or "json" in accepted:
        return "text/html" in accepted
    if not any(name in request.headers for name in ("authorization", "x-api-key", "api-key")):
        return "origin" not in request.headers
    try:
        key = access.caller(request.headers)
    except CabidaError:
        return False
    return bool(key and key.settings.admin)


async def _preflight(request: web.Request) -> web.Response:
    """Answer a browser that asks before it calls. Its Origin has been checked."""
    asked = request.headers.get("access-control-request-headers", "")
    allowed = {"methods": "GET, POST", "headers": ", ".join(re.findall(r"[a-zA-Z\d_-]+", asked))}
    headers = {f"access-control-allow-{name}": value for name, value in allowed.items()}
    return web.Response(status=204, headers=headers | {"access-control-max-age": "600"})


async def _allow_origin(request: web.Request, response: web.StreamResponse) -> None:
    if (origin := request.app[GATEWAY].access.listed_origin(request.headers)) and find_api(request):
        response.headers["access-control-allow-origin"] = origin
        response.headers["access-control-expose-headers"] = "*"
        response.headers["vary"] = "origin"


async def _call(operation: Operation, request: web.Request) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    key = gateway.access.caller(request.headers)
    limits = gateway.pipeline.fleet.config.limits
    CURRENT_KEY.set(key.name if key else "")
    body = await request[BODY].read()
    asked = HttpRequest(
        operation,
        body,
        request.headers,
        key,
        gateway.conversation,
        model=request.match_info.get("model"),
    )
    sink = StreamSink(request, limits)
    reply = await respond(gateway.pipeline, asked, sink)
    return to_response(reply) if reply else sink.response


async def _models(request: web.Request) -> web.StreamResponse:
    if find_api(request) is None:
        return await models_page(request)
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


async def _balance(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    key, ledger = gateway.access.caller(request.headers), gateway.pipeline.ledger
    try:
        balances = await asyncio.to_thread(ledger.balances, key.budgets) if key else []
    except DatabaseError as error:
        # Its own words name the database, which is not a caller's to know.
        unknown = "The balance cannot be read while the ledger is down."
        raise CabidaError(unknown, status=503, code=error.code, retry_after=2) from None
    least = min((balance.left for balance in balances), default=None)
    shown = {
        "key": key and key.name,
        "team": key and key.settings.team,
        "remaining_usd": usd(least),
        "budgets": [balance.to_json() for balance in balances],
    }
    return to_response(json_reply(shown))
