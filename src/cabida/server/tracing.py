"""OpenTelemetry spans under the GenAI conventions, made from finished records. No prompt text.

OpenTelemetry is imported only where `tracing` is on.

Spans go out in batches over OTLP/HTTP. The standard variables apply, such as
`OTEL_EXPORTER_OTLP_ENDPOINT`, `OTEL_EXPORTER_OTLP_HEADERS`, `OTEL_SERVICE_NAME` (by default
`cabida`) and `OTEL_TRACES_SAMPLER`.

- `cabida chat`, `cabida messages`, `cabida responses` or `cabida embeddings`, for each request, of
  kind Server: `gen_ai.conversation.id`; `cabida.request_id`, `.status`, `.cause`, `.route`,
  `.deployment`, `.input_tokens`, `.input_limit` and `.tokens.COMPONENT`.
- `chat MODEL` or `embeddings MODEL`, for each attempt, of kind Client: `gen_ai.operation.name`,
  `gen_ai.provider.name`, `gen_ai.request.model`, `gen_ai.response.model`,
  `gen_ai.response.finish_reasons`, `gen_ai.usage.input_tokens`, `.output_tokens`,
  `.cache_read.input_tokens`, `.cache_creation.input_tokens` and `.reasoning.output_tokens`;
  `cabida.repair` and `.cost_usd`.

A span that failed has `error.type`. A request's span continues the caller's `traceparent`, and
follows its sampling decision. No span holds prompt, answer or error text.

Spans are made when the request ends. An attempt's length is measured, but its start is worked back
from the end, and an upstream's own spans do not become its children.
"""

import asyncio
from typing import Any

from aiohttp import web
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from cabida.core.money import usd
from cabida.pipeline.runner import Pipeline
from cabida.store.records import AttemptRecord, Record

NS_PER_MS = 1_000_000


class Tracing:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        resource = Resource.create()
        if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "cabida"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("cabida")
        self._propagator = TraceContextTextMapPropagator()

    def observe(self, record: Record) -> None:
        carrier = {"traceparent": record.details.trace_parent or ""}
        began, ended = record.at * NS_PER_MS, (record.at + record.duration_ms) * NS_PER_MS
        span = self._tracer.start_span(
            f"cabida {record.api}",
            self._propagator.extract(carrier, Context()),
            SpanKind.SERVER,
            start_time=began,
        )
        if not span.is_recording():
            return
        # The ledger keeps how long each attempt took, so they are laid back from the end.
        start = ended - sum(attempt.duration_ms for attempt in record.details.attempts) * NS_PER_MS
        for attempt in record.details.attempts:
            self._attempt(record, attempt, span, start)
            start += attempt.duration_ms * NS_PER_MS
        failed = record.status not in ("answered", "output_stopped", "cancelled")
        _finish(span, _admission(record), record.status if failed else None, ended)

    def _attempt(self, record: Record, attempt: AttemptRecord, parent: Span, start: int) -> None:
        known = self._pipeline.fleet.deployments.get(attempt.deployment) or next(
            (d for d in self._pipeline.fleet.every_deployment() if d.name == attempt.deployment),
            None,
        )
        model = known.snapshot.model if known else attempt.deployment
        provider = known.engine.telemetry_name or known.engine.name if known else "unknown"
        answered = attempt.outcome == "answered"
        operation = "embeddings" if record.api == "embeddings" else "chat"
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": record.output_cap or None,
            "gen_ai.conversation.id": record.conversation,
            "gen_ai.usage.input_tokens": attempt.input_tokens,
            "gen_ai.usage.output_tokens": attempt.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": attempt.cached_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": attempt.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": attempt.reasoning_tokens or None,
            "http.response.status_code": attempt.status,
            "cabida.deployment": attempt.deployment,
            "cabida.repair": attempt.repair,
            "cabida.cost_usd": usd(attempt.cost_nanos),
        }
        if answered and attempt is record.details.attempts[-1]:
            reason = record.details.stop_reason
            attributes["gen_ai.response.model"] = record.served_model
            attributes["gen_ai.response.id"] = record.response_id
            attributes["gen_ai.response.finish_reasons"] = [reason] if reason else None
        span = self._tracer.start_span(
            f"{operation} {model}", set_span_in_context(parent), SpanKind.CLIENT, start_time=start
        )
        ended = start + attempt.duration_ms * NS_PER_MS
        _finish(span, attributes, None if answered else attempt.outcome, ended)

    async def close(self, _app: web.Application) -> None:
        await asyncio.to_thread(self._provider.shutdown)


def add_tracing(app: web.Application, pipeline: Pipeline) -> None:
    tracing = Tracing(pipeline)
    pipeline.observers.append(tracing.observe)
    app.on_cleanup.append(tracing.close)


def _admission(record: Record) -> dict[str, Any]:
    """List the request span's attributes. Usage is only on attempts, so a sum counts it once."""
    names = (
        *("status", "cause", "route", "deployment", "rerouted", "purpose", "contract"),
        *("input_tokens", "input_limit", "exact"),
    )
    return {
        "gen_ai.conversation.id": record.conversation,
        "cabida.request_id": record.id,
        "cabida.key": record.key_name,
        **{f"cabida.{name}": getattr(record, name) for name in names},
        **{f"cabida.tokens.{name}": tokens for name, tokens in record.components.items()},
    }


def _finish(span: Span, attributes: dict[str, Any], error: str | None, ended: int) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error:
        span.set_attribute("error.type", error)
        span.set_status(StatusCode.ERROR)
    span.end(ended)
