"""Metrics, traces and logs, read by the real libraries."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from cabida.client.async_client import open_pipeline
from cabida.config import catalogue
from cabida.config.schema import Config
from cabida.core.errors import ConfigError
from cabida.server.metrics import MAX_CATALOGUE_LABELS, Metrics
from cabida.store.records import Record
from tests.support.console.story import WIDE
from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually
from tests.support.requests import smol, words
from tests.support.upstream import completion, failure

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def total(served, name, **labels):
    families = text_string_to_metric_families(served.http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"cabida_{name}" and labels.items() <= sample.labels.items()
    )


def test_metrics_agree_with_the_ledger(told):
    served, records = told[0], told[0].records()

    assert total(served, "requests_total") == len(records)
    assert total(served, "requests_total", status="rejected", cause="tool_results") == 1
    assert total(served, "rerouted_total", deployment=WIDE) == 2
    assert total(served, "attempts_total", deployment="small", outcome="overload") == 1
    assert total(served, "count_checks_total", result="above_bound") == 1
    assert total(served, "contract_findings_total", rule="max_chars") == 1
    assert total(served, "counted_tokens_total") == sum(r.input_tokens or 0 for r in records)
    spent = sum(each.cost_nanos or 0 for each in records) / 1e9
    assert total(served, "cost_usd_total") == pytest.approx(spent)
    assert total(served, "input_limit_ratio_bucket", le="1.0") == 7
    assert total(served, "ledger_buffer_records") == 10_000


def test_no_callers_string_is_a_label_in_either_format(told):
    reply = told[0].http.get("/metrics", headers={"accept": "application/openmetrics-text"})

    assert len(list(openmetrics.text_string_to_metric_families(reply.text))) > 10
    assert not any(each in reply.text for each in ("script", "onerror", "no such model"))


async def test_catalogue_labels_are_capped_and_lost_records_are_counted():
    async with open_pipeline(Config()) as pipeline:
        metrics, known = Metrics(pipeline), catalogue.model_names()
        for name in ["ft:gpt-4o:mine:1", *known]:
            metrics.observe(Record(id="1", at=1, deployment=name))
        pipeline.recorder.lost = 1
        metrics.flush()
        metrics.flush()

    samples = [each for family in metrics._registry.collect() for each in family.samples]
    labels = {each.labels["deployment"] for each in samples if each.labels}
    assert labels == {"other", *known[:MAX_CATALOGUE_LABELS]}
    assert metrics._registry.get_sample_value("cabida_ledger_lost_records_total") == 1


@pytest.mark.slow
def test_any_worker_answers_for_all_and_logs_are_json(tmp_path, upstream):
    settings = {"log_format": "json", "deployments": {"local": smol(upstream)}}
    with gateway_process(tmp_path, "--workers", 2, **settings) as served:
        for _ in range(12):
            served.chat(ask(), connection="close", x_cabida_conversation='a "b"')
        eventually(lambda: total(served, "requests_total") == 12)
        eventually(lambda: total(served, "ledger_buffer_records") == 20_000)

        def workers():
            children = psutil.Process(served.process.pid).children()
            return [each.pid for each in children if "--multiprocessing-fork" in each.cmdline()]

        os.kill(workers()[0], signal.SIGKILL)
        eventually(lambda: "replacing it" in served.process.output())
        served.http.headers["connection"] = "close"
        files = Path(psutil.Process(workers()[0]).environ()["PROMETHEUS_MULTIPROC_DIR"])
        eventually(lambda: len(list(files.glob("counter_*"))) == 3)
        eventually(lambda: total(served, "ledger_buffer_records") == 20_000)
        assert total(served, "requests_total") == 12
        lines = list(map(json.loads, served.process.output().splitlines()))

    decisions = [line["request"] for line in lines if line["logger"] == "cabida.decisions"]
    assert [each["conversation"] for each in decisions] == ['a "b"'] * 12


def attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


def test_spans_continue_the_callers_trace_and_hold_no_text(tmp_path, upstream, collected):
    upstream.will(failure(503, "secret prompt"), completion("secret answer", prompt_tokens=33))
    deployments = {"one": smol(upstream), "two": smol(upstream, model="second")}
    with gateway(tmp_path, tracing=True, capture_days=1, deployments=deployments) as served:
        served.chat(ask("secret prompt"), traceparent=f"00-{TRACE}-{PARENT}-01")
        served.chat(ask(words(2000)), traceparent="nonsense")
        served.chat(ask(), traceparent=f"00-{'1' * 32}-{PARENT}-00")

    sent = [r for b in collected for r in ExportTraceServiceRequest.FromString(b).resource_spans]
    failed, answered, whole, rejected = [s for r in sent for s in r.scope_spans[0].spans]
    assert attributes(sent[0].resource)["service.name"] == "cabida"
    assert (whole.trace_id.hex(), whole.parent_span_id.hex()) == (TRACE, PARENT)
    assert failed.parent_span_id == answered.parent_span_id == whole.span_id
    assert whole.start_time_unix_nano <= failed.start_time_unix_nano
    assert (failed.name, attributes(failed)["error.type"]) == ("chat smol", "overload")
    assert attributes(answered).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.request.model", "second"),
        ("gen_ai.response.model", "scripted-model"),
        ("gen_ai.usage.input_tokens", 33),
        ("gen_ai.usage.output_tokens", 2),
    }
    assert (rejected.parent_span_id, attributes(rejected)["cabida.cause"]) == (b"", "instruction")
    assert b"secret" not in b"".join(collected)


def test_spans_name_the_operation_and_count_cached_and_reasoning_tokens(
    tmp_path, upstream, collected
):
    usage = {
        "prompt_tokens": 33,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 10},
        "completion_tokens_details": {"reasoning_tokens": 7},
    }
    upstream.will(completion(usage=usage))
    upstream.paths["/v1/embeddings"] = {"data": [{"index": 0, "embedding": [0.5]}]}
    with gateway(tmp_path, tracing=True, deployments={"one": smol(upstream)}) as served:
        served.chat(ask())
        served.http.post("/v1/embeddings", json={"input": "Hello"})

    sent = [r for b in collected for r in ExportTraceServiceRequest.FromString(b).resource_spans]
    spans = {s.name: attributes(s) for r in sent for s in r.scope_spans[0].spans}
    assert spans["embeddings smol"]["gen_ai.operation.name"] == "embeddings"
    assert spans["chat smol"].items() >= {
        ("gen_ai.usage.cache_read.input_tokens", 20),
        ("gen_ai.usage.cache_creation.input_tokens", 10),
        ("gen_ai.usage.reasoning.output_tokens", 7),
    }


def test_tracing_without_its_extra_names_it(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "cabida.server.tracing", None)

    with pytest.raises(ConfigError, match="`otel` extra"):
        serve(tracing=True)


@pytest.mark.slow
def test_opentelemetry_is_not_imported_unless_it_is_on():
    program = """
import sys
from cabida.client.async_client import open_pipeline
from cabida.config.schema import Config
from cabida.server.application import create_app
from cabida.server.gateway import Gateway
create_app(Gateway(open_pipeline(Config()), None))
print("opentelemetry" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
