"""What the drafts and rules pages share: the queue's worker, and the contract in view."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

from cabida.contracts import Contract
from cabida.drafts.ownership import contract_named, contract_names
from cabida.drafts.worker import Worker
from cabida.server.gateway import GATEWAY

WORKER = web.AppKey("drafts", Worker)


async def working(app: web.Application) -> AsyncIterator[None]:
    app[WORKER] = Worker(app[GATEWAY].pipeline)
    task = asyncio.create_task(app[WORKER].run())
    yield
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def chosen(request: web.Request, name: str | None = None) -> tuple[str, Contract]:
    """The contract of that name, or the one in the address, or the first."""
    config = request.app[GATEWAY].pipeline.config
    name = name or request.query.get("contract") or contract_names(config)[0]
    return name, await asyncio.to_thread(contract_named, config, name)
