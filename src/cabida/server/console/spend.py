"""A month's spend by key, team, user, tag or deployment, with each budget's balance."""

import asyncio
import io

from aiohttp import web

from cabida.clock import now_ms
from cabida.insights.spend import (
    GROUPINGS,
    SpendReport,
    name_month,
    parse_grouping,
    parse_month,
    read_spend,
)
from cabida.server.console.formats import get_ledger, render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY
from cabida.store.spend import OTHER

MAX_ROWS = 500


@page
async def spend_page(request: web.Request) -> web.Response:
    report = await _read_report(request)
    start, end = report.period
    return await render_ledger_page(
        request,
        "spend.html",
        report=report,
        rows=report.rows[:MAX_ROWS],
        groupings=GROUPINGS,
        other=OTHER,
        earlier=name_month(start - 1),
        later=name_month(end) if end <= now_ms() else None,
    )


@page
async def spend_csv(request: web.Request) -> web.Response:
    report, text = await _read_report(request), io.StringIO()
    await asyncio.to_thread(report.write_csv, text)
    name = f"spend-by-{report.by}-{report.month}.csv"
    return web.Response(
        # Excel reads a CSV file as UTF-8 only where it begins with the mark.
        body=text.getvalue().encode("utf-8-sig"),
        content_type="text/csv",
        charset="utf-8",
        headers={"content-disposition": f'attachment; filename="{name}"'},
    )


async def _read_report(request: web.Request) -> SpendReport:
    by = parse_grouping(request.query.get("by") or "key")
    period, budgets = parse_month(request.query.get("month")), request.app[GATEWAY].access.budgets
    return await asyncio.to_thread(read_spend, get_ledger(request), by, period, budgets)
