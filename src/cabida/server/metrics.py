"""Prometheus metrics. Every label's values are ours or the operator's, never a caller's.

`/metrics` answers in the Prometheus or OpenMetrics text format. Under `--workers`, any worker
answers for them all, with the others' counters at most a second old. The budget gauges are read
from the ledger, so take their `max` over replicas.

`deployment` is a configured name or, for the first 50 in each worker, a catalogue model's. Any
other is `other`. `result` is `equal`, `within_bound`, `above_bound` or `truncated`, and `fix` is
`recovered`, `mended` or `repaired`.
"""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from functools import cache, cached_property
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from cabida.config import catalogue
from cabida.core.errors import ConfigError
from cabida.core.money import NANOS_PER_USD
from cabida.pipeline.runner import Pipeline
from cabida.server.gateway import Gateway
from cabida.store.records import Record

MAX_CATALOGUE_LABELS = 50
FLUSH_SECONDS = 1
_SECONDS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)
_COUNTERS = {
    "requests": ("Finished requests.", "deployment status cause"),
    "rerouted": ("Requests that their route's preferred deployment did not serve.", "deployment"),
    "attempts": ("Calls to an upstream.", "deployment outcome"),
    "tokens": ("Tokens billed over every attempt.", "deployment key direction"),
    "cost_usd": ("Spend in US dollars.", "deployment key"),
    "counted_tokens": ("Input tokens by component, rejections included.", "deployment component"),
    "count_checks": ("Our counts against reported usage.", "deployment result"),
    "contract_findings": ("Rules that an answer broke.", "rule severity"),
    "tool_call_fixes": ("Tool calls that were recovered, mended or repaired.", "deployment fix"),
    "ledger_lost_records": ("Records dropped because the ledger's buffer was full.", ""),
}
_HISTOGRAMS = {
    "request_duration_seconds": ("From arrival to the end of the answer.", _SECONDS),
    "first_content_seconds": ("From arrival to a stream's first content.", _SECONDS),
    "planning_seconds": ("Parsing, counting and routing.", (0.0005, 0.002, 0.01, 0.05, 0.25, 1)),
    "input_limit_ratio": ("A request's size over its input limit.", (0.25, 0.5, 0.8, 0.9, 1, 2)),
}
_GAUGES = {
    "ledger_waiting_records": "Records that are not yet written.",
    "ledger_buffer_records": "How many records may wait before any is lost.",
    "ledger_degraded": "Workers whose ledger is not taking records.",
}
_BUDGET_GAUGES = {
    "limit_usd": "A key's or a team's budget.",
    "spent_usd": "What it has spent in this period.",
    "remaining_usd": "What it has left.",
    "reset_timestamp_seconds": "When this period ends.",
}


class BudgetCollector(Collector):
    """Reads the ledger at each scrape, so that every worker and replica gives the same figures."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def collect(self) -> Iterator[GaugeMetricFamily]:
        budgets = self._gateway.access.budgets
        try:
            balances = self._gateway.pipeline.ledger.balances(budgets) if budgets else []
        except ConfigError:
            return
        families = [
            GaugeMetricFamily(f"cabida_budget_{name}", text, labels=["kind", "name", "period"])
            for name, text in _BUDGET_GAUGES.items()
        ]
        for balance in balances:
            budget = balance.budget
            values = [n / NANOS_PER_USD for n in (budget.nanos, balance.spent, balance.left)]
            values += [balance.period[1] / 1000] if balance.resets_at else []
            for family, value in zip(families, values, strict=False):
                family.add_metric([budget.kind, budget.name, budget.period], value)
        yield from families


class Metrics:
    """Counts gather in a plain table and reach the library once a second, which is far cheaper."""

    def __init__(self, pipeline: Pipeline, *collectors: Collector) -> None:
        self._pipeline = pipeline
        self._registry = registry = CollectorRegistry()
        self._counters = {
            name: Counter(f"cabida_{name}", text, labels.split(), registry=registry)
            for name, (text, labels) in _COUNTERS.items()
        }
        histograms = {
            name: Histogram(f"cabida_{name}", text, ["deployment"], registry=registry, buckets=ends)
            for name, (text, ends) in _HISTOGRAMS.items()
        }
        self._histogram = cache(lambda name, deployment: histograms[name].labels(deployment))
        self._gauges = {
            name: Gauge(f"cabida_{name}", text, registry=registry, multiprocess_mode="livesum")
            for name, text in _GAUGES.items()
        }
        self._pending: defaultdict[tuple[str, ...], float] = defaultdict(float)
        self._catalogue_labels: set[str] = set()
        self._lost = 0
        if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            _forget_dead_workers(Path(folder))
            self._registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        for collector in collectors:
            self._registry.register(collector)

    def observe(self, record: Record) -> None:
        pending = self._pending
        histogram = self._histogram
        where = self._label(record.deployment)
        key = record.key_name or ""
        pending["requests", where, record.status, record.cause or ""] += 1
        if record.rerouted:
            pending["rerouted", where] += 1
        for component, tokens in record.components.items():
            if tokens:
                pending["counted_tokens", where, component] += tokens
        for attempt in record.details.attempts:
            tried = self._label(attempt.deployment)
            pending["attempts", tried, attempt.outcome] += 1
            pending["tokens", tried, key, "input"] += attempt.input_tokens or 0
            pending["tokens", tried, key, "output"] += attempt.output_tokens or 0
            pending["cost_usd", tried, key] += (attempt.cost_nanos or 0) / NANOS_PER_USD
            if attempt.outcome == "truncated":
                pending["count_checks", tried, "truncated"] += 1
        if record.calibrates:
            pending["count_checks", where, _count_check(record)] += 1
        for finding in record.details.findings:
            pending["contract_findings", finding.rule, finding.severity] += 1
        for fix, calls in record.details.call_fixes.items():
            if calls:
                pending["tool_call_fixes", where, fix] += calls
        if record.details.attempts:
            histogram("request_duration_seconds", where).observe(record.duration_ms / 1e3)
        if record.first_content_ms is not None:
            histogram("first_content_seconds", where).observe(record.first_content_ms / 1e3)
        if record.upper_bound is not None:
            histogram("planning_seconds", where).observe(record.planning_us / 1e6)
            if record.input_limit and record.input_limit > 0:
                ratio = record.upper_bound / record.input_limit
                histogram("input_limit_ratio", where).observe(ratio)

    def _label(self, deployment: str | None) -> str:
        """Choose a deployment's label. Only so many that callers named get their own."""
        if not deployment or deployment in self._pipeline.fleet.deployments:
            return deployment or ""
        labels = self._catalogue_labels
        if len(labels) < MAX_CATALOGUE_LABELS and deployment in self._catalogue_names:
            labels.add(deployment)
        return deployment if deployment in labels else "other"

    @cached_property
    def _catalogue_names(self) -> frozenset[str]:
        return frozenset(catalogue.model_names())

    def flush(self) -> None:
        for (name, *labels), amount in self._pending.items():
            self._counters[name].labels(*labels).inc(amount)
        self._pending.clear()
        recorder = self._pipeline.recorder
        self._counters["ledger_lost_records"].inc(recorder.lost - self._lost)
        self._lost = recorder.lost
        self._gauges["ledger_waiting_records"].set(recorder.waiting)
        self._gauges["ledger_buffer_records"].set(recorder.capacity)
        self._gauges["ledger_degraded"].set(bool(recorder.problem))

    async def scrape(self, request: web.Request) -> web.Response:
        self.flush()
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        body = await asyncio.to_thread(encode, self._registry)
        return web.Response(body=body, headers={"content-type": content_type})

    async def keep_flushed(self, _app: web.Application) -> AsyncIterator[None]:
        async def keep_flushing() -> None:
            while True:
                self.flush()
                await asyncio.sleep(FLUSH_SECONDS)

        flushing = asyncio.create_task(keep_flushing())
        yield
        flushing.cancel()
        self.flush()


def add_metrics(app: web.Application, gateway: Gateway) -> None:
    metrics = Metrics(gateway.pipeline, BudgetCollector(gateway))
    gateway.pipeline.observers.append(metrics.observe)
    app.router.add_get("/metrics", metrics.scrape)
    app.cleanup_ctx.append(metrics.keep_flushed)


def _count_check(record: Record) -> str:
    if record.reported_input == record.input_tokens:
        return "equal"
    within = (record.reported_input or 0) <= (record.upper_bound or 0)
    return "within_bound" if within else "above_bound"


def _forget_dead_workers(folder: Path) -> None:
    """Delete the gauge files that killed workers left behind."""
    for file in folder.glob("gauge_livesum_*.db"):
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            file.unlink(missing_ok=True)
