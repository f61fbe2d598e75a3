"""The console: server-rendered pages, with our own small CSS and JavaScript."""

from aiohttp import web

from cabida.server.console import rendering


def add_routes(app: web.Application) -> None:
    rendering.add_routes(app)
