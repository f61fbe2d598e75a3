"""The pages that this package adds to the console: drafts, their exports, and rules."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from cabida.core.errors import CabidaError
from cabida.listings.contract_copies import load_named_contract
from cabida.listings.pages import drafts, exports, rules
from cabida.listings.pages.workbench import HERE, RULES_CHANGED, SHOPS, WORKER, read_shop
from cabida.listings.shop import Shops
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
    app[RULES_CHANGED] = asyncio.Event()
    app[SHOPS] = Shops(app[WORKER].store)
    tasks = [asyncio.create_task(app[WORKER].run()), asyncio.create_task(_judge_shops(app))]
    yield
    for task in tasks:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def _judge_shops(app: web.Application) -> None:
    """Judge what is stored, at the start and on new rules, so that a visit need not wait."""
    while True:
        # The page itself reports a ledger or a contract that cannot be read.
        with suppress(CabidaError):
            for name in await asyncio.to_thread(app[WORKER].store.list_contracts):
                config = app[GATEWAY].pipeline.config
                contract = await asyncio.to_thread(load_named_contract, config, name)
                await read_shop(app, name, contract)
        await app[RULES_CHANGED].wait()
        app[RULES_CHANGED].clear()


async def _forbid_caching(request: web.Request, response: web.StreamResponse) -> None:
    """Send `no-store`, or Back would show the text that a page had when it was first loaded."""
    if request.path in ("/drafts", "/drafts/template", "/rules"):
        response.headers["cache-control"] = "no-store"
