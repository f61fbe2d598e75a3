"""The list of requests, and one request in full."""

import asyncio

from aiohttp import web

from cabida.core.errors import InvalidRequest
from cabida.insights.advice import read_advice
from cabida.insights.explanation import explain
from cabida.insights.growth import read_growth
from cabida.insights.phrases import CAUSES
from cabida.insights.search import NAMED, STATUSES, Filters, SearchPage, choices, find, hint
from cabida.server.console.formats import get_config, get_ledger, render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY
from cabida.store.records import label

PAGE = 50
FIELDS = (*NAMED, "since", "until", "rerouted", "near")


@page
async def requests_page(request: web.Request) -> web.Response:
    given = {name: request.query.get(name, "") for name in FIELDS}
    before = request.query.get("before")
    problem = unknown = None
    config = get_config(request)
    stored = request.app[GATEWAY].access.stored or ()
    try:
        filters = Filters.parse(given)
    except InvalidRequest as error:
        found = SearchPage([])
        problem = error.message
    else:
        found = await asyncio.to_thread(
            find, get_ledger(request), filters, limit=PAGE, before=before
        )
        unknown = None if found.records else hint(filters, config, stored)
        # The field shows the words that the table does, whichever way the cause was named.
        if len(filters.causes) == 1:
            given["cause"] = CAUSES.get(filters.causes[0], given["cause"])
    return await render_ledger_page(
        request,
        "requests.html",
        status=400 if problem else 200,
        found=found,
        given=given,
        before=before,
        problem=problem,
        statuses=STATUSES,
        unknown=unknown,
        offers=choices(config, stored) | {"cause": ["too long", *CAUSES.values()]},
    )


@page
async def request_page(request: web.Request) -> web.Response:
    ledger = get_ledger(request)
    config = get_config(request)
    record = await asyncio.to_thread(ledger.get, label(request.match_info["id"]))
    growth = None
    if name := record.conversation:
        growth = await asyncio.to_thread(read_growth, ledger, name, config, through=record.id)
    records = growth.records if growth else [record]
    return await render_ledger_page(
        request,
        "request.html",
        record=record,
        growth=growth,
        explanation=explain(record, growth),
        advice=await asyncio.to_thread(read_advice, ledger, config, records),
        capturing=config.capture_days,
    )
