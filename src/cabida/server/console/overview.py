"""The first page: what is going wrong now, and the traffic behind it."""

import asyncio
import math
import time
from typing import Any

from aiohttp import web

from cabida.config.schema import Config
from cabida.core.errors import InvalidRequest
from cabida.insights.advice import advise
from cabida.insights.growth import Growth, growth_of, latest_growths
from cabida.insights.search import Filters, find
from cabida.insights.traffic import OUTCOMES, SPANS, Traffic, traffic
from cabida.server.console.charts import Column, stacks
from cabida.server.console.figures import ledger_of, link, moment, show
from cabida.server.console.rendering import page
from cabida.server.gateway import GATEWAY
from cabida.store.ledger import Ledger

NEAR_SHOWN = 6
ADVICE_SAMPLE = 300
SPAN_NAMES = {"1h": "Hour", "24h": "Day", "7d": "Week"}


@page
async def overview_page(request: web.Request) -> web.Response:
    span = request.query.get("span", "24h")
    if span not in SPANS:
        raise InvalidRequest(f"The span must be one of {', '.join(SPANS)}.")
    gateway = request.app[GATEWAY]
    pipeline = gateway.pipeline
    problems = (pipeline.recorder.problem, pipeline.state.problem, gateway.config_problem)
    return await show(
        request,
        "overview.html",
        span=span,
        spans=SPAN_NAMES,
        problems=[each for each in problems if each],
        address=f"{request.scheme}://{request.host}/v1",
        **await asyncio.to_thread(_read, ledger_of(request), pipeline.config, span),
    )


def _read(ledger: Ledger, config: Config, span: str) -> dict[str, Any]:
    seen = traffic(ledger, span, int(time.time() * 1000))
    since = min(seen.steps)
    pressed = Filters(since_ms=since, near_limit=True, latest_turns=True)
    near = find(ledger, pressed, limit=NEAR_SHOWN)
    growths = latest_growths(ledger, near.records, config)
    worst = min(growths, key=_urgency, default=None)
    sample = find(ledger, Filters(since_ms=since), limit=ADVICE_SAMPLE).records
    return {
        "traffic": seen,
        "since": _bound(since),
        "chart": stacks(_columns(seen, span), 170),
        "near": growths,
        "worst": worst and growth_of(ledger, worst.name, config),
        "more_near": near.older,
        "advice": advise(sample[::-1], config),
        "sampled": len(sample),
        "ever": bool(sample or ledger.newest(limit=1)),
    }


def _urgency(growth: Growth) -> tuple[bool, bool, float]:
    left = growth.turns_left
    return (growth.room or 0) >= 0, growth.carries_on, math.inf if left is None else left


def _bound(at_ms: int) -> str:
    return moment(at_ms, "%Y-%m-%dT%H:%M")


def _columns(seen: Traffic, span: str) -> list[Column]:
    return [
        Column(
            label=moment(at, "%a %Hh" if span == "7d" else "%H:%M"),
            title=moment(at, "%b %d, %H:%M: ")
            + (", ".join(f"{counts[n]:,} {n}" for n in OUTCOMES if counts[n]) or "no requests"),
            parts={name: counts[name] for name in OUTCOMES},
            link=link("/requests", since=_bound(at), until=_bound(at + seen.step_ms))
            if counts.total()
            else None,
        )
        for at, counts in seen.steps.items()
    ]
