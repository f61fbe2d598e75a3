"""What the drafts and rules pages share: their templates, the worker, and the contract in view."""

import asyncio
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.files import MIB
from cabida.listings.contract_copies import contract_names, load_named_contract
from cabida.listings.fields import to_label
from cabida.listings.notes import MAX_SHEET_BYTES
from cabida.listings.pacing import format_time
from cabida.listings.shop import Shop, Shops
from cabida.listings.worker import DraftWorker
from cabida.server.bodies import BODY
from cabida.server.console.pages import Templates
from cabida.server.gateway import GATEWAY
from cabida.store.records import label

HERE = Path(__file__).parent
WORKER = web.AppKey("drafts", DraftWorker)
RULES_CHANGED = web.AppKey("rules changed", asyncio.Event)
SHOPS = web.AppKey("shops", Shops)
TEMPLATES = Templates(HERE / "templates")
TEMPLATES.environment.filters.update(in_words=to_label, time=format_time)


async def choose_contract(request: web.Request, name: str | None = None) -> tuple[str, Contract]:
    """The contract of that name, or the one in the address, or the first."""
    config = request.app[GATEWAY].pipeline.config
    name = name or request.query.get("contract") or contract_names(config)[0]
    return name, await asyncio.to_thread(load_named_contract, config, name)


async def read_shop(app: web.Application, name: str, contract: Contract) -> Shop:
    return await asyncio.to_thread(app[SHOPS].read, name, contract, today())


async def read_form(request: web.Request) -> dict[str, str]:
    posted = await request[BODY].read_form()
    return {key: value for key, value in posted.items() if isinstance(value, str)}


async def read_sheet(request: web.Request) -> tuple[str, bytes]:
    """The name and content of the form's `file`."""
    if (request.content_length or 0) > MAX_SHEET_BYTES:
        raise LimitExceeded(f"A sheet may be at most {MAX_SHEET_BYTES // MIB} MiB.")
    given = (await request[BODY].read_form()).get("file")
    if not isinstance(given, web.FileField):
        raise InvalidRequest("Choose a CSV or XLSX file.")
    with given.file as file:
        return label(given.filename), await asyncio.to_thread(file.read, MAX_SHEET_BYTES)


def redirect_to(path: str, name: str, done: str, profile: str | None = None) -> web.HTTPSeeOther:
    query = {"contract": name, "done": done} | ({"profile": profile} if profile else {})
    return web.HTTPSeeOther(f"{path}?{urlencode(query)}")
