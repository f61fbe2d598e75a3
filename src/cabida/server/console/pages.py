"""Pages from templates. All text is escaped, and a page runs no script or style but our files."""

from functools import cache, wraps
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cabida.contracts.outcome import counted
from cabida.core.errors import CabidaError

HERE = Path(__file__).parent
NAVIGATION = {
    "Overview": "/",
    "Conversations": "/conversations",
    "Requests": "/requests",
    "Models": "/models",
    "Inspector": "/inspector",
    "Drafts": "/drafts",
    "Rules": "/rules",
}
_PROTECTION = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    # With no-referrer a form's Origin would be null, which the gateway refuses.
    "referrer-policy": "same-origin",
}


def add_routes(app: web.Application) -> None:
    app.router.add_static("/static", HERE / "static")
    app.on_response_prepare.append(_protect)


async def _protect(request: web.Request, response: web.StreamResponse) -> None:
    if not request.path.startswith("/v1/"):
        response.headers.update(_PROTECTION)
        response.headers.setdefault("cache-control", "no-cache")


@cache
def environment() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(thousands="{:,}".format, counted=counted)
    return templates


def fragment(template: str, /, **values: Any) -> str:
    return environment().get_template(template).render(values)


def render(
    request: web.Request, template: str, /, *, status: int = 200, **values: Any
) -> web.Response:
    """A whole page. Its template extends `base.html`."""
    section = "/" + request.path.split("/")[1]
    html = fragment(template, navigation=NAVIGATION, section=section, **values)
    body = html.encode(errors="replace")
    return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


def page(handler: Handler) -> Handler:
    """Show a handler's failure as a page, where the gateway would otherwise answer in JSON."""

    @wraps(handler)
    async def shown(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except CabidaError as error:
            return render(request, "error.html", status=error.status, message=error.message)

    return shown
