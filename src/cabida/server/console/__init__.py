"""The console: server-rendered pages, with our own small CSS and JavaScript."""

from aiohttp import web

from cabida.listings.pages import drafts, exports, rules
from cabida.server.console import figures, pages
from cabida.server.console.conversations import conversations_page
from cabida.server.console.inspector import inspector_page
from cabida.server.console.models import models_page
from cabida.server.console.overview import overview_page
from cabida.server.console.requests import one_request, request_list


def add_routes(app: web.Application) -> None:
    figures.install_helpers()
    pages.add_routes(app)
    drafts.add_routes(app)
    exports.add_routes(app)
    rules.add_routes(app)
    app.router.add_get("/", overview_page)
    app.router.add_get("/conversations", conversations_page)
    app.router.add_get("/requests", request_list)
    app.router.add_get("/requests/{id}", one_request)
    app.router.add_get("/models", models_page)
    app.router.add_get("/inspector", inspector_page)
    app.router.add_post("/inspector", inspector_page)
