"""Pages from templates. All text is escaped, and a page runs no script or style but our files."""

from functools import partial, wraps
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cabida.contracts.outcome import pluralise
from cabida.core.errors import CabidaError

HERE = Path(__file__).parent
NAVIGATION = web.AppKey("navigation", dict[str, str])
"""The path of each link in the masthead, by its text."""
_PROTECTION = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    # With no-referrer a form's Origin would be null, which the gateway refuses.
    "referrer-policy": "same-origin",
}


class Templates:
    """The console's Jinja templates, and any in `folders`. A page extends `base.html`."""

    def __init__(self, *folders: Path) -> None:
        self.environment = Environment(
            loader=FileSystemLoader([HERE / "templates", *folders]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self.environment.filters.update(thousands="{:,}".format, counted=pluralise)

    def render_fragment(self, template: str, /, **values: Any) -> str:
        return self.environment.get_template(template).render(values)

    def render_page(
        self, request: web.Request, template: str, /, *, status: int = 200, **values: Any
    ) -> web.Response:
        section = "/" + request.path.split("/")[1]
        navigation = request.app[NAVIGATION]
        html = self.render_fragment(template, navigation=navigation, section=section, **values)
        body = html.encode(errors="replace")
        return web.Response(body=body, status=status, content_type="text/html", charset="utf-8")


TEMPLATES = Templates()


def add_static_files(app: web.Application, folder: Path) -> None:
    """Serve a folder's files under `/static`, which several folders may share."""
    for file in folder.iterdir():
        app.router.add_get(f"/static/{file.name}", partial(_send_file, file))


async def _send_file(file: Path, _request: web.Request) -> web.FileResponse:
    return web.FileResponse(file)


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    if not request.path.startswith("/v1/"):
        response.headers.update(_PROTECTION)
        response.headers.setdefault("cache-control", "no-cache")


def page(handler: Handler) -> Handler:
    """Show a handler's failure as a page, where the gateway would otherwise answer in JSON."""

    @wraps(handler)
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            return await handler(request)
        except CabidaError as error:
            return TEMPLATES.render_page(
                request, "error.html", status=error.status, message=error.message
            )

    return handle
