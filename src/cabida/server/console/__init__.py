"""The console: server-rendered pages, with our own small CSS."""

from aiohttp import web

from cabida.server.console import pages
from cabida.server.console.conversations import conversations_page
from cabida.server.console.inspector import inspector_page
from cabida.server.console.live import live_page
from cabida.server.console.overview import overview_page
from cabida.server.console.requests import request_page, requests_page
from cabida.server.console.spend import spend_csv, spend_page


def add_routes(app: web.Application) -> None:
    app[pages.NAVIGATION] = {
        "Overview": "/",
        "Live": "/live",
        "Conversations": "/conversations",
        "Requests": "/requests",
        "Spend": "/spend",
        "Models": "/models",
        "Inspector": "/inspector",
    }
    app.on_response_prepare.append(pages.add_security_headers)
    pages.add_static_files(app, pages.HERE / "static")
    app.router.add_get("/", overview_page)
    app.router.add_get("/live", live_page)
    app.router.add_get("/conversations", conversations_page)
    app.router.add_get("/requests", requests_page)
    app.router.add_get("/requests/{id}", request_page)
    app.router.add_get("/spend", spend_page)
    app.router.add_get("/spend.csv", spend_csv)
    app.router.add_get("/inspector", inspector_page)
    app.router.add_post("/inspector", inspector_page)
