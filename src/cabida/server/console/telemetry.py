"""The routes of the pages that read the ledger and the fleet."""

from aiohttp import web

from cabida.server.console.conversations import conversations
from cabida.server.console.figures import install_helpers
from cabida.server.console.inspector import inspector
from cabida.server.console.models import models
from cabida.server.console.overview import overview
from cabida.server.console.requests import one_request, request_list


def add_routes(app: web.Application) -> None:
    install_helpers()
    app.router.add_get("/", overview)
    app.router.add_get("/conversations", conversations)
    app.router.add_get("/requests", request_list)
    app.router.add_get("/requests/{id}", one_request)
    app.router.add_get("/models", models)
    app.router.add_get("/inspector", inspector)
    app.router.add_post("/inspector", inspector)
