"""The console: server-rendered pages, with our own small CSS.

- `/`: The conversation in most trouble and its cause; outcomes, causes and spend over the last
  hour, day or week; conversations that are above 80% of their limit or have overflowed; tool calls
  that were put right; advice.
- `/live`: Each request in flight, and what it is doing.
- `/conversations`: Each conversation's latest size, its cause and its turns left.
- `/conversations?name=NAME`: The cause; components turn by turn, 60 turns a page; a map of the
  latest prompt; breaks in the prompt cache; what `fit` did. It follows new turns.
- `/requests`: The ledger, with the filters of `cabida log`.
- `/requests/ID`: The breakdown and map, what `fit` did, each candidate's verdict, the attempts,
  counted against reported tokens, and findings.
- `/spend`: A month's spend, each budget's balance, and a CSV file.
- `/models`: Each deployment's state, its marketed, served and real windows with their ages, the
  probe's curve, what was learned, and how far the latest 300 counts were from the reported usage.
- `/inspector`: The verdict on a pasted request, and the other deployments that could take it.

The pages for sellers are `/drafts`, `/drafts/template` and `/rules`.
"""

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
