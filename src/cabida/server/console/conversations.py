"""The list of conversations, and one conversation turn by turn."""

import asyncio

from aiohttp import web

from cabida.core.errors import InvalidRequest
from cabida.insights.advice import advise
from cabida.insights.growth import Growth, growth_of, latest_growths
from cabida.insights.search import Filters, find
from cabida.server.console.charts import Column, stacks
from cabida.server.console.figures import ledger_of, show
from cabida.server.console.rendering import page

PAGE = 25


@page
async def conversations_page(request: web.Request) -> web.Response:
    if name := request.query.get("name"):
        return await _one(request, name)
    ledger, near = ledger_of(request), bool(request.query.get("near"))
    filters, before = Filters(near_limit=near, latest_turns=True), request.query.get("before")
    found = await asyncio.to_thread(find, ledger, filters, limit=PAGE, before=before)
    growths = await asyncio.to_thread(latest_growths, ledger, found.records)
    return await show(
        request, "conversations.html", found=found, growths=growths, near=near, before=before
    )


async def _one(request: web.Request, name: str) -> web.Response:
    through = request.query.get("through")
    growth = await asyncio.to_thread(growth_of, ledger_of(request), name, through=through)
    if growth is None:
        raise InvalidRequest(f"The ledger has no conversation named {name[:200]!r}.", status=404)
    return await show(
        request,
        "conversation.html",
        growth=growth,
        through=through,
        chart=stacks(_columns(growth), 250),
        advice=advise(growth.records),
    )


def _columns(growth: Growth) -> list[Column]:
    jump, columns = growth.jump, []
    for turn in growth.turns:
        record = turn.record
        size = "not counted" if record.input_tokens is None else f"{record.input_tokens:,} tokens"
        columns.append(
            Column(
                label=f"{turn.number:,}",
                title=f"Turn {turn.number:,}: {size}, {record.status}",
                parts={str(name): tokens for name, tokens in record.components.items()},
                limit=record.input_limit,
                link=f"/requests/{record.id}",
                note=f"+{turn.change:,}" if turn is jump else None,
                culprit=turn.item.name if turn.item else None,
            )
        )
    return columns
