"""The console: server-rendered pages, with our own small CSS and JavaScript."""

from aiohttp import web

from cabida.server.console import drafts, rendering, rules, telemetry


def add_routes(app: web.Application) -> None:
    rendering.add_routes(app)
    drafts.add_routes(app)
    rules.add_routes(app)
    telemetry.add_routes(app)
