"""The requests in flight."""

from aiohttp import web

from cabida.server.console.formats import render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY
from cabida.server.live import read_in_flight


@page
async def live_page(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    rows = await read_in_flight(pipeline)
    return await render_ledger_page(request, "live.html", rows=rows, problem=pipeline.state.problem)
