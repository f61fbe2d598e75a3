"""The aiohttp application: its guard and its routes."""

import asyncio
import logging
from hmac import compare_digest

from aiohttp import web
from aiohttp.typedefs import Handler

from cabida.core.errors import OWN_FAULT, AccessDenied, CabidaError, ConfigError, InvalidRequest
from cabida.extension import load_extension
from cabida.fleet.endpoints import LOOP_ADVICE
from cabida.handlers.model_calls import error_reply
from cabida.server import api, console, health
from cabida.server.bodies import BODY, BodyReader, discard_unread
from cabida.server.console.pages import TEMPLATES
from cabida.server.gateway import GATEWAY, Gateway
from cabida.server.metrics import add_metrics
from cabida.server.replies import to_response
from cabida.wire.codecs import codec_at

OPEN = ("/static/console.css", "/static/icon.svg")
"""What the page that asks for a key is drawn with."""
CHALLENGE = {"www-authenticate": 'Basic realm="cabida"'}

logger = logging.getLogger("cabida.server")


def create_app(gateway: Gateway) -> web.Application:
    app = web.Application(
        middlewares=[_guard], client_max_size=gateway.pipeline.config.limits.body_bytes
    )
    app[GATEWAY] = gateway
    gateway.pipeline.recorder.under_way = gateway.handling
    app.on_shutdown.append(_drain)
    app.on_response_prepare.append(discard_unread)
    if gateway.console_key:
        app.on_response_prepare.append(_remember_console_key)
    api.add_routes(app)
    console.add_routes(app)
    load_extension("pages").mount(app)
    health.add_routes(app)
    add_metrics(app, gateway)
    if gateway.pipeline.config.tracing:
        try:
            from cabida.server.tracing import add_tracing
        except ImportError:
            raise ConfigError("`tracing: true` needs cabida's `otel` extra.") from None
        add_tracing(app, gateway.pipeline)
    return app


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Check the origin and the key, and answer errors. The console needs an admin's key."""
    gateway = request.app[GATEWAY]
    path = request.path
    task = asyncio.current_task()
    access = gateway.access
    assert task is not None
    gateway.handling.add(task)
    request[BODY] = BodyReader(request, gateway.allowance, gateway.pipeline.config.limits)
    called = api.find_api(request)
    protocol = called or codec_at(path.removeprefix("/v1")).api
    # A path that does not exist is a 404 for anyone.
    operators = not (called or path in OPEN or request.match_info.http_exception)
    try:
        via = gateway.pipeline.fleet.services.connections.via
        if via and any(via in hop for hop in request.headers.getall("via", ())):
            raise ConfigError(f"The address leads back to this gateway. {LOOP_ADVICE}", status=508)
        if path in health.PATHS:
            return await handler(request)
        access.check_origin(request.method, request.headers, is_api=bool(called))
        if operators and (refusal := _sign_in(request)):
            return refusal
        return await handler(request)
    except CabidaError as error:
        challenge = operators and error.status == 401
        reply = error_reply(protocol, error, CHALLENGE if challenge else {})
    except web.HTTPException as error:
        if error.status < 400:
            raise
        message = f"{request.method} {path[:200]}: {error.reason}."
        if error.status == 404 and request.method == "POST":
            message += (
                " The routes are /v1/chat/completions, /messages, /responses and /embeddings."
            )
        if "text/html" in request.headers.get("accept", "") and not path.startswith("/v1/"):
            return TEMPLATES.render_page(
                request, "error.html", status=error.status, message=message, back="/"
            )
        reply = error_reply(protocol, InvalidRequest(message, status=error.status))
    except ConnectionError:
        return web.Response(status=499)
    except Exception:
        logger.exception("%s %r failed.", request.method, path[:200])
        reply = error_reply(protocol, CabidaError(OWN_FAULT))
    finally:
        gateway.handling.discard(task)
        request.pop(BODY).release()
    return to_response(reply)


def _sign_in(request: web.Request) -> web.Response | None:
    """Require an admin key. A browser gets a 401 page, as only that makes it ask for another."""
    if _has_console_key(request):
        return None
    try:
        request.app[GATEWAY].access.admin(request.headers)
    except AccessDenied as error:
        browser = "text/html" in request.headers.get("accept", "")
        if not (browser or request.headers.get("authorization", "").lower().startswith("basic ")):
            raise
        message = error.message if error.status == 403 else "No key was given, or a wrong one."
        page = TEMPLATES.render_page(request, "sign_in.html", status=401, message=message)
        page.headers.update(CHALLENGE)
        return page
    return None


def _name_cookie(request: web.Request) -> str:
    # A browser shares cookies between ports, and two runs may be open at once.
    return f"cabida-{request.url.port}"


def _has_console_key(request: web.Request) -> bool:
    if not (key := request.app[GATEWAY].console_key):
        return False
    given = (request.query.get("token", ""), request.cookies.get(_name_cookie(request), ""))
    return any(compare_digest(key.encode(), text.encode(errors="replace")) for text in given)


async def _remember_console_key(request: web.Request, response: web.StreamResponse) -> None:
    if "token" in request.query and _has_console_key(request):
        cookie = f"{_name_cookie(request)}={request.app[GATEWAY].console_key}"
        response.headers.add("set-cookie", f"{cookie}; Path=/; HttpOnly; SameSite=Strict")


async def _drain(app: web.Application) -> None:
    """Let requests finish, and then end those that have not with an error of their protocol."""
    gateway = app[GATEWAY]
    if gateway.handling:
        await asyncio.wait(gateway.handling, timeout=gateway.pipeline.config.limits.drain_timeout)
    gateway.pipeline.stopping = True
    for task in gateway.handling:
        task.cancel()
