"""The first page: what is going wrong now, and the traffic behind it."""

import asyncio
import math
from typing import Any

from aiohttp import web

from cabida.clock import now_ms
from cabida.config.schema import Config
from cabida.core.errors import InvalidRequest
from cabida.insights.advice import SAMPLE, read_advice
from cabida.insights.growth import Growth, is_near_limit, read_growth, read_latest_growths
from cabida.insights.search import Filters, find, find_overflows
from cabida.insights.traffic import OUTCOMES, SPANS, Traffic, traffic
from cabida.server.console.charts import Column, build_stacks
from cabida.server.console.formats import bound, get_ledger, link, moment, render_ledger_page
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY
from cabida.store.ledger import Ledger

NEAR_SHOWN = 6
SPAN_NAMES = {"1h": "Hour", "24h": "Day", "7d": "Week"}


@page
async def overview_page(request: web.Request) -> web.Response:
    span = request.query.get("span", "24h")
    if span not in SPANS:
        raise InvalidRequest(f"The span must be one of {', '.join(SPANS)}.")
    gateway = request.app[GATEWAY]
    pipeline = gateway.pipeline
    problems = (pipeline.recorder.problem, pipeline.state.problem, gateway.config_problem)
    return await render_ledger_page(
        request,
        "overview.html",
        span=span,
        spans=SPAN_NAMES,
        problems=[problem for problem in problems if problem],
        address=f"{request.scheme}://{request.host}/v1",
        **await asyncio.to_thread(_gather_figures, get_ledger(request), pipeline.config, span),
    )


def _gather_figures(ledger: Ledger, config: Config, span: str) -> dict[str, Any]:
    seen = traffic(ledger, span, now_ms())
    since = seen.since_ms
    pressed = Filters(since_ms=since, near_limit=True, latest_turns=True)
    near = find(ledger, pressed, limit=NEAR_SHOWN)
    growths = read_latest_growths(ledger, near.records, config)
    growths = [growth for growth in growths if is_near_limit(growth.latest)]
    listed = {growth.name for growth in growths}
    overflows = {
        record.conversation: record for record in find_overflows(ledger, since, NEAR_SHOWN)
    }
    past = [record for name, record in overflows.items() if name not in listed]
    growths += read_latest_growths(ledger, past, config)
    worst = min(growths, key=_urgency, default=None)
    recovered = {
        growth.name: overflows[growth.name]
        for growth in growths
        if growth.name in overflows
        and growth.latest.status == "answered"
        and growth.latest.id > overflows[growth.name].id
    }
    # With nothing in trouble now, the headline is what the trouble was.
    then = recovered.get(worst.name) if worst and not is_near_limit(worst.latest) else None
    sample = find(ledger, Filters(since_ms=since), limit=SAMPLE).records
    return {
        "traffic": seen,
        "since": bound(since),
        "chart": build_stacks(_columns(seen, span), 170),
        "near": growths,
        "recovered": recovered,
        "worst": worst
        and read_growth(ledger, worst.name, config, through=then.id if then else None),
        "then": then,
        "subject": then or (worst and worst.latest),
        "more_near": near.older,
        "more_overflows": len(overflows) == NEAR_SHOWN,
        "advice": read_advice(ledger, config, sample[::-1]),
        "sampled": len(sample),
        "ever": bool(sample or ledger.newest(limit=1)),
    }


def _urgency(growth: Growth) -> tuple[bool, bool, bool, float]:
    left = growth.turns_left
    fits = (growth.room or 0) >= 0
    return (
        fits,
        not is_near_limit(growth.latest),
        growth.carries_on,
        math.inf if left is None else left,
    )


def _columns(seen: Traffic, span: str) -> list[Column]:
    return [
        Column(
            label=moment(at, "%a %Hh" if span == "7d" else "%H:%M"),
            title=moment(at, "%b %d, %H:%M: ")
            + (", ".join(f"{counts[n]:,} {n}" for n in OUTCOMES if counts[n]) or "no requests"),
            parts={name: counts[name] for name in OUTCOMES},
            link=link(
                "/requests", since=bound(at), until=bound(at - at % seen.step_ms + seen.step_ms)
            )
            if counts.total()
            else None,
        )
        for at, counts in seen.steps.items()
    ]
