"""The pages that this package adds to the console: drafts, their exports, and rules."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from cabida.listings.pages import drafts, exports, rules
from cabida.listings.pages.workbench import HERE, WORKER
from cabida.listings.worker import DraftWorker
from cabida.server.console.pages import NAVIGATION, add_static_files
from cabida.server.gateway import GATEWAY


def mount(app: web.Application) -> None:
    """Add the pages to a gateway, and work through the queue of drafts while it runs."""
    app[NAVIGATION].update({"Drafts": "/drafts", "Rules": "/rules"})
    app.cleanup_ctx.append(_run_worker)
    app.on_response_prepare.append(_forbid_caching)
    add_static_files(app, HERE / "static")
    drafts.add_routes(app)
    exports.add_routes(app)
    rules.add_routes(app)


async def _run_worker(app: web.Application) -> AsyncIterator[None]:
    app[WORKER] = DraftWorker(app[GATEWAY].pipeline)
    task = asyncio.create_task(app[WORKER].run())
    yield
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def _forbid_caching(request: web.Request, response: web.StreamResponse) -> None:
    """Send `no-store`, or Back would show the text that a page had when it was first loaded."""
    if request.path in ("/drafts", "/drafts/template", "/rules"):
        response.headers["cache-control"] = "no-store"
