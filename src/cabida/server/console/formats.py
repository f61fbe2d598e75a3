"""Links, formats and other helpers that the ledger's pages and their templates share."""

import asyncio
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from aiohttp import web

from cabida.config.schema import Config
from cabida.core.admission import NEAR_LIMIT
from cabida.core.count import COMPONENTS
from cabida.insights import phrases
from cabida.insights.growth import used_share
from cabida.insights.health import describe_age
from cabida.insights.turns import history_size
from cabida.server.console.charts import bar, short, treemap
from cabida.server.console.pages import TEMPLATES
from cabida.server.gateway import GATEWAY
from cabida.store.ledger import Ledger


def get_ledger(request: web.Request) -> Ledger:
    return request.app[GATEWAY].pipeline.ledger


def get_config(request: web.Request) -> Config:
    return request.app[GATEWAY].pipeline.config


async def render_ledger_page(request: web.Request, template: str, /, **values: Any) -> web.Response:
    """Render a page in a thread, since drawing its charts would hold up streams."""
    return await asyncio.to_thread(TEMPLATES.render_page, request, template, **values)


def link(path: str, **query: object) -> str:
    """Build a URL. Names are anyone's text, so they go in the query and never in the path."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{given}" if given else path


def moment(at_ms: int, form: str = "%b %d, %H:%M:%S") -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).strftime(form)


def bound(at_ms: int) -> str:
    """Format a time as the filters `since` and `until` take it."""
    return moment(at_ms, "%Y-%m-%dT%H:%M")


def _rate(dollars: float) -> str:
    """A price for a million tokens, with every place that it has."""
    whole, _, places = f"{dollars:,.6f}".rstrip("0").partition(".")
    return f"${whole}.{places:0<2}"


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes:,} min {rest} s" if minutes else f"{rest} s"


def _tone(share: float | None) -> str:
    return "bad" if (share or 0) > 1 else "warn" if (share or 0) > NEAR_LIMIT else "plain"


TEMPLATES.environment.globals["ledger"] = {
    "link": link,
    "moment": moment,
    "number": phrases.number,
    "money": phrases.money,
    "duration": _duration,
    "tone": _tone,
    "used_share": used_share,
    "history_size": history_size,
    "wording": phrases,
    "bar": bar,
    "treemap": treemap,
    "bound": bound,
    "describe_age": describe_age,
    "rate": _rate,
    "short": short,
    "components": COMPONENTS,
}
