"""A marked text is sent down every path that fails, and must be found nowhere afterwards."""

import asyncio
import json
import logging
import socket

import pytest

from cabida.server.logs import JsonFormatter, TextFormatter
from tests.support.gateway import ask, gateway_process
from tests.support.processes import eventually
from tests.support.requests import smol, tool_turn, user, words
from tests.support.team import hang_up, plain
from tests.support.upstream import DISCONNECT, Events, chunk, completion, failure

pytestmark = pytest.mark.usefixtures("secrets")

MARK = "PRIVATE-4417"
SAID = f"{MARK} is my secret"


async def never(seen):
    await asyncio.sleep(60)


UPSTREAM_FAULTS = [
    *(failure(status, SAID, code=SAID, type=SAID) for status in (400, 403, 404, 413, 422)),
    failure(400, "No.", code=MARK),
    failure(400, f"prompt is too long: {SAID}"),
    {"error": {"message": SAID, "code": 400}},
    {"choices": SAID},
    {"choices": [{"message": {"content": {SAID: SAID}}, "finish_reason": SAID}]},
    completion(SAID, finish=SAID),
    Events([chunk(SAID), 0.05, {"error": {"message": SAID}}]),
    Events([chunk(SAID), 0.05, DISCONNECT]),
    Events([f"data: {SAID}\n\n".encode()]),
    failure(500, SAID),
    never,
]
BAD_REQUESTS = [
    {"messages": SAID},
    {"messages": [{"role": SAID, "content": SAID}]},
    {"messages": [user([{"type": SAID, SAID: SAID}])]},
    {"messages": [user([{"type": "image_url", "image_url": {"url": SAID}}])]},
    {"messages": [user([{"type": "file", "file": {"filename": SAID, "file_data": SAID}}])]},
    {"messages": [user(SAID), *tool_turn({SAID: SAID})[1:]]},
    ask(f"{SAID} {words(3000)}"),
    ask(SAID, max_tokens=SAID),
    ask(SAID, tools=[{"type": "function", "function": {"name": "f", "parameters": SAID}}]),
    ask(SAID, tool_choice=SAID),
    ask(SAID, response_format={"type": SAID}),
    ask(SAID, reasoning_effort=SAID, stop=SAID, metadata={SAID: SAID}),
    {"input": [{"type": SAID}], "instructions": SAID, "previous_response_id": SAID},
]


@pytest.mark.slow
def test_no_failure_leaves_prompt_text_behind(tmp_path, upstream, second_upstream, collected):
    (tmp_path / "t.jinja").write_text(
        "{% if 'secret' in messages[0].content | string %}"
        "{{ raise_exception('Cannot take ' + messages[0].content | string) }}{% endif %}x"
    )
    (tmp_path / "rules.yaml").write_text("title: {max_chars: 3}\n")
    second_upstream.paths = {
        "/v1/models": {"data": [{"id": "m", "max_model_len": 1000}]},
        "/tokenize": failure(500, SAID),
    }
    config = {
        "deployments": {
            "t": smol(upstream, chat_template="t.jinja"),
            "m": plain(upstream, served_context_window=1000, timeout=0.3),
            "patient": plain(upstream, served_context_window=1000),
            "other": plain(second_upstream, api="messages", served_context_window=1000),
            "engine": {"engine": "vllm", "base_url": second_upstream.url},
        },
        "routes": {
            "auto": {"deployments": ["t", "m"], "timeout": 0.6},
            "all": {"deployments": ["t", "m", "other", "engine"]},
            "checked": {"deployments": ["m"], "contract": "rules.yaml"},
        },
        "tracing": True,
        "log_format": "json",
    }
    with gateway_process(tmp_path, **config) as served:
        for body in BAD_REQUESTS:
            for path in ("chat/completions", "messages", "responses", "messages/count_tokens"):
                for model in ("all", "t", "other"):
                    served.http.post(f"/v1/{path}", json=body | {"model": model})
        served.http.post("/v1/embeddings", json={"model": "m", "input": [SAID, 1]})
        served.http.post("/v1/chat/completions", content=SAID)
        for answer in (SAID, json.dumps({"title": SAID}), json.dumps({"title": "a", SAID: 1})):
            upstream.default = completion(answer)
            served.chat(ask(SAID, model="checked"))
        for fault in UPSTREAM_FAULTS:
            upstream.default = fault
            for stream in (False, True):
                served.chat(ask(SAID, model="auto", stream=stream), traceparent=SAID)
        sent = len(upstream.calls)

        def until_sent(client):
            eventually(lambda: len(upstream.calls) > sent)

        hang_up(served, ask(SAID, model="patient"), {"x_api_key": "none"}, until_sent)
        eventually(lambda: "cancelled" in {record.status for record in served.records()})
        with socket.create_connection(("127.0.0.1", served.port)) as client:
            client.sendall(f"{SAID}\r\n\r\n".encode())
            client.recv(100)
        metrics, records = served.http.get("/metrics").text, served.records()
        served.process.terminate()
        served.process.wait()
        log, served.process.output = served.process.output(), lambda: ""

    assert {each.status for each in records} >= {
        *("answered", "rejected", "failed", "cancelled", "invalid", "output_invalid")
    }
    assert collected
    assert [each.to_json() for each in records if MARK in str(each)] == []
    assert [line for line in (log + metrics).splitlines() if MARK in line] == []
    stored = [path.read_bytes() for path in tmp_path.glob("cabida.db*")]
    assert not any(MARK.encode() in each for each in (*stored, *collected))


@pytest.mark.parametrize("formatter", [TextFormatter(), JsonFormatter()])
def test_a_fault_of_our_own_is_logged_without_its_message(formatter):
    try:
        {}[SAID]
    except KeyError as error:
        failed = (KeyError, error, error.__traceback__)
    said = f"Task exception was never retrieved\nfuture: <Task exception={failed[1]!r}>"

    line = formatter.format(logging.LogRecord("asyncio", logging.ERROR, "", 0, said, (), failed))

    assert (MARK in line, "KeyError" in line, "test_privacy.py" in line) == (False, True, True)
