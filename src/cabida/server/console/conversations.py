"""The list of conversations, and one conversation turn by turn."""

import asyncio

from aiohttp import web
from xxhash import xxh3_64_hexdigest

from cabida.core.errors import InvalidRequest
from cabida.insights.advice import read_advice
from cabida.insights.growth import is_near_limit, read_growth, read_latest_growths
from cabida.insights.phrases import cache_hits
from cabida.insights.search import Filters, find
from cabida.insights.turns import ConversationTurn, history_parts, history_size
from cabida.server.console.charts import Column, build_stacks
from cabida.server.console.formats import get_config, get_ledger, render_ledger_page
from cabida.server.console.pages import page
from cabida.store.ledger import Ledger
from cabida.store.records import label
from cabida.store.tables import requests

PAGE = 25
FOLLOWED_TURNS = 20


@page
async def conversations_page(request: web.Request) -> web.Response:
    if name := request.query.get("name"):
        return await _conversation_page(request, name)
    ledger = get_ledger(request)
    near = bool(request.query.get("near"))
    filters = Filters(near_limit=near, latest_turns=True)
    before = request.query.get("before")
    found = await asyncio.to_thread(find, ledger, filters, limit=PAGE, before=before)
    growths = await asyncio.to_thread(
        read_latest_growths, ledger, found.records, get_config(request)
    )
    growths = [growth for growth in growths if not near or is_near_limit(growth.latest)]
    return await render_ledger_page(
        request, "conversations.html", found=found, growths=growths, near=near, before=before
    )


async def _conversation_page(request: web.Request, name: str) -> web.Response:
    through = request.query.get("through")
    config = get_config(request)
    version = await asyncio.to_thread(_read_version, get_ledger(request), name)
    if request.query.get("seen") == version:
        return web.Response(status=204)
    growth = await asyncio.to_thread(
        read_growth, get_ledger(request), name, config, through=through
    )
    if growth is None:
        raise InvalidRequest(f"The ledger has no conversation named {name[:200]!r}.", status=404)
    advice = await asyncio.to_thread(read_advice, get_ledger(request), config, growth.records)
    turns = growth.thread
    jump = growth.jump
    fitted = any(turn.record.details.fit for turn in turns)
    return await render_ledger_page(
        request,
        "conversation.html",
        growth=growth,
        through=through,
        version=version,
        chart=build_stacks(
            [_history_column(turn, turn is jump) for turn in turns], 170 if fitted else 250
        ),
        sent_chart=build_stacks([_sent_column(turn) for turn in turns], 170) if fitted else None,
        advice=advice,
    )


def _read_version(ledger: Ledger, name: str) -> str:
    """Hash its latest ids. A long turn is recorded after others that began later."""
    records = ledger.newest(requests.c.conversation == label(name), limit=FOLLOWED_TURNS)
    return xxh3_64_hexdigest("".join(record.id for record in records).encode())


def _history_column(turn: ConversationTurn, jumped: bool) -> Column:
    record = turn.record
    size = history_size(turn.record)
    counted = "not counted" if size is None else f"{size:,} tokens"
    return Column(
        label=f"{turn.number:,}",
        title=f"Turn {turn.number:,}: {counted}, {record.status}",
        parts={str(name): tokens for name, tokens in history_parts(record).items()},
        limit=record.input_limit,
        link=f"/requests/{record.id}",
        note=f"{turn.change:+,}" if jumped and turn.change else None,
        culprit=turn.item.name if turn.item else None,
    )


def _sent_column(turn: ConversationTurn) -> Column:
    record = turn.record
    hits = cache_hits(turn.record)
    sent = bool(record.details.attempts)
    size = f"{record.input_tokens:,} tokens" if sent else "nothing was sent"
    facts = (size, hits and f"{hits} from the cache", turn.fit_note)
    return Column(
        label=f"{turn.number:,}",
        title=f"Turn {turn.number:,}: {'; '.join(filter(None, facts))}",
        parts={str(name): tokens * sent for name, tokens in record.components.items()},
        limit=record.input_limit,
        link=f"/requests/{record.id}",
        level=record.reported_cached or None,
        flagged=turn.stepped,
    )
