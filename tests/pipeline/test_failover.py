import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest
from aiohttp import web

from tests.support.gateway import ask, events
from tests.support.processes import eventually, free_port
from tests.support.requests import sized, smol, tool
from tests.support.upstream import DISCONNECT, Events, chat_stream, chunk, completion, failure

TOO_LARGE = failure(
    413,
    "Request too large on tokens per minute (TPM): Limit 500, Requested 640",
    type="tokens",
    code="rate_limit_exceeded",
)
OVERFLOW = failure(400, "no room", code="context_length_exceeded")


async def never(seen):
    await asyncio.sleep(600)


@pytest.fixture
def pair(serve, upstream, second_upstream):
    def start(**first):
        deployments = {"first": smol(upstream, **first), "second": smol(second_upstream)}
        routes = {"auto": {"deployments": ["first", "second"], "strategy": "priority"}}
        return serve(deployments=deployments, routes=routes)

    return start


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (OVERFLOW, "overflow"),
        (TOO_LARGE, "too_large_for_rate"),
        (failure(429, headers={"retry-after": "600"}), "rate_limit"),
        (failure(429, code="insufficient_quota"), "quota"),
        (failure(503), "overload"),
        (failure(401), "authentication"),
        (never, "timeout"),
        (lambda seen: web.Response(text="<html>Sign in</html>"), "unreachable"),
        ({"error": {"message": "Overloaded", "code": 503}}, "overload"),
    ],
)
def test_each_fault_goes_to_the_next_deployment(pair, upstream, fault, kind, stream):
    gateway = pair(timeout=0.5 if fault is never else 60)
    upstream.will(fault)

    reply = gateway.chat(ask(stream=stream))

    assert (reply.status_code, reply.headers["x-cabida-deployment"]) == (200, "second")
    (record,) = gateway.records()
    assert [each.outcome for each in record.details.attempts] == [kind, "answered"]
    assert record.rerouted


def test_the_callers_own_mistake_is_not_repeated(pair, upstream, second_upstream):
    upstream.will(failure(400, "temperature must be at most 2", code="invalid_value"))

    reply = pair().chat(ask(temperature=9))

    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_value")
    assert "temperature must be at most 2" in reply.json()["error"]["message"]
    assert (len(upstream.calls), len(second_upstream.calls)) == (1, 0)


@pytest.mark.parametrize(
    ("fault", "status", "code"),
    [
        (TOO_LARGE, 429, "request_too_large_for_rate"),
        (failure(429, code="insufficient_quota"), 429, "insufficient_quota"),
        (failure(401), 502, "upstream_authentication"),
        (OVERFLOW, 400, "context_length_exceeded"),
    ],
)
def test_what_cannot_succeed_is_sent_once(serve, upstream, fault, status, code):
    upstream.default = fault

    reply = serve(deployments={"only": smol(upstream)}).chat(sized(640))

    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert reply.headers["x-should-retry"] == "false"
    assert ("prompt is too long" in reply.text) == (fault is OVERFLOW)
    assert len(upstream.calls) == 1


@pytest.mark.slow
def test_retry_after_is_waited_out(serve, upstream):
    times = []

    def limited(seen):
        times.append(time.monotonic())
        return failure(429, headers={"retry-after": "1"}) if len(times) == 1 else completion()

    upstream.default = limited

    assert serve(deployments={"only": smol(upstream)}).chat(ask()).status_code == 200
    assert times[1] - times[0] >= 1


def test_a_long_retry_after_is_passed_on_and_respected(serve, upstream):
    gateway = serve(deployments={"only": smol(upstream)})
    upstream.will(failure(429, headers={"retry-after": "300"}))

    first, second = gateway.chat(ask()), gateway.chat(ask())

    assert (first.status_code, first.headers["retry-after"]) == (429, "300")
    assert (second.status_code, len(upstream.calls)) == (429, 1)


def test_a_retry_after_date_counts_although_the_reply_has_no_date(serve):
    class Undated(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(429)
            self.send_header("retry-after", formatdate(time.time() + 300, usegmt=True))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Undated) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        only = {"base_url": url, "model": "m", "served_context_window": 9000}
        reply = serve(deployments={"only": only}).chat(ask())
        server.shutdown()

    assert reply.status_code == 429
    assert 280 < int(reply.headers["retry-after"]) <= 301


@pytest.mark.slow
def test_a_failing_deployment_cools_down_and_comes_back(pair, upstream):
    gateway = pair()
    upstream.will(failure(503, headers={"retry-after": "3"}))

    answered = [gateway.chat(ask()).headers["x-cabida-deployment"] for _ in range(2)]

    assert (answered, len(upstream.calls)) == (["second", "second"], 1)
    assert "cooling down" in gateway.records()[1].details.candidates[1].reason
    eventually(lambda: gateway.chat(ask()).headers["x-cabida-deployment"] == "first")


def test_a_dead_upstream_is_named(serve, upstream):
    address = f"http://127.0.0.1:{free_port()}/v1"

    reply = serve(deployments={"only": smol(upstream, base_url=address)}).chat(ask())

    assert reply.status_code == 502
    assert f"nothing answers at {address}" in reply.json()["error"]["message"]


def test_failover_may_lower_a_cap_that_only_the_failed_deployment_could_honour(pair, upstream):
    upstream.will(failure(503))

    reply = pair(window=64_000).chat(sized(100, max_tokens=32_000))

    assert (reply.headers["x-cabida-deployment"], reply.headers["x-cabida-output-cap"]) == (
        "second",
        "900",
    )


def test_one_deadline_covers_every_attempt(serve, upstream, second_upstream):
    upstream.default = never
    deployments = {"first": smol(upstream), "second": smol(second_upstream)}
    routes = {"auto": {"deployments": list(deployments), "timeout": 0.5}}

    reply = serve(deployments=deployments, routes=routes).chat(ask())

    assert (reply.status_code, second_upstream.calls) == (504, [])


def test_a_fault_before_the_first_content_is_invisible(pair, upstream):
    opening = chunk(id="doomed") | {"choices": [{"index": 0, "delta": {"role": "assistant"}}]}
    upstream.will(Events([opening, {"error": {"message": "Overloaded", "code": 503}}]))

    reply = pair().chat(ask(stream=True))

    assert "doomed" not in reply.text
    assert reply.text.endswith("data: [DONE]\n\n")


def test_an_overload_inside_a_messages_stream_shows_one_message_start(
    serve, upstream, second_upstream
):
    start = {"type": "message_start", "message": {"id": "m", "model": "c", "usage": {}}}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    upstream.will(Events([start, error]))
    gateway = serve(deployments={"a": smol(upstream, api="messages"), "b": smol(second_upstream)})

    reply = gateway.http.post("/v1/messages", json=ask(stream=True, max_tokens=50))

    kinds = [each["type"] for each in events(reply)]
    assert (kinds.count("message_start"), kinds[-1]) == (1, "message_stop")


@pytest.mark.parametrize("ending", [[DISCONNECT], [], [{"error": {"message": "Overloaded"}}]])
def test_a_fault_after_content_ends_the_stream_and_splices_nothing(
    pair, upstream, second_upstream, ending
):
    upstream.will(Events([chunk("Checking the"), 0.2, *ending]))
    gateway = pair()

    reply = gateway.chat(ask(stream=True, tools=[tool("weather")]))

    first, last = events(reply)
    assert first["choices"][0]["delta"] == {"content": "Checking the"}
    assert "error" in last
    assert not second_upstream.calls
    assert gateway.records()[0].status == "failed"


def test_a_stream_passes_through_with_usage_only_if_asked(serve, upstream):
    upstream.default = chat_stream("Hel", "lo.", prompt_tokens=40)
    gateway = serve(deployments={"only": smol(upstream)})

    plain = gateway.chat(sized(40, stream=True))
    asked = gateway.chat(sized(40, stream=True, stream_options={"include_usage": True}))

    assert events(asked) == upstream.default.items[:-1]
    assert events(plain) == upstream.default.items[:-2]
    assert [each.reported_input for each in gateway.records()] == [40, 40]


def test_a_stream_that_ends_without_done_is_closed_in_due_form(serve, upstream):
    upstream.will(Events([chunk("Hi"), chunk(finish="stop")]))

    reply = serve(deployments={"only": smol(upstream)}).chat(ask(stream=True))

    assert reply.text.endswith("data: [DONE]\n\n")
    assert events(reply) == [chunk("Hi"), chunk(finish="stop")]


@pytest.mark.slow
def test_a_held_stream_is_kept_alive(serve, upstream):
    upstream.will(Events([1.0, *chat_stream("Late").items]))
    gateway = serve(deployments={"only": smol(upstream)}, limits={"keep_alive": 0.2})

    reply = gateway.chat(ask(stream=True))

    assert reply.text.startswith(":")
    assert [event["choices"] for event in events(reply)][-2] == chunk("Late")["choices"]


@pytest.mark.slow
@pytest.mark.parametrize("answer", [never, Events([chunk("Hi"), 600])])
def test_the_upstream_call_is_cancelled_when_the_client_leaves(serve, upstream, answer):
    upstream.will(answer)
    gateway = serve(deployments={"only": smol(upstream)})

    with pytest.raises(httpx2.ReadTimeout):
        gateway.http.post("/v1/chat/completions", json=ask(stream=answer is not never), timeout=1)

    assert upstream.abandoned.wait(30)
    assert eventually(gateway.records)[0].status == "cancelled"


@pytest.mark.slow
def test_a_full_shared_window_reroutes_or_queues(serve, upstream, second_upstream):
    running, most = set(), []

    async def slow(seen):
        running.add(id(seen))
        most.append(len(running))
        await asyncio.sleep(1)
        running.remove(id(seen))
        return completion()

    upstream.default = slow
    shared = smol(upstream, shared_window=True)
    routes = {"auto": {"deployments": ["shared", "other"], "strategy": "priority"}}
    gateway = serve(deployments={"shared": shared, "other": smol(second_upstream)}, routes=routes)

    def at_once(size, model):
        with ThreadPoolExecutor(2) as pool:
            replies = list(pool.map(gateway.chat, [sized(size, model=model)] * 2))
        assert [each.status_code for each in replies] == [200, 200]
        return sorted(each.headers["x-cabida-deployment"] for each in replies)

    assert at_once(600, "auto") == ["other", "shared"]
    assert (at_once(600, "shared"), max(most)) == (["shared", "shared"], 1)
    assert (at_once(400, "shared"), max(most)) == (["shared", "shared"], 2)


def test_a_fast_stream_may_close_its_connection_while_events_gather(serve, upstream):
    rapid = [each for _ in range(3) for each in (chunk("a"), 0.001)]
    upstream.default = Events([*rapid, *chat_stream("b").items, DISCONNECT])
    gateway = serve(deployments={"local": smol(upstream)})

    replies = [gateway.chat(ask(stream=True)).text for _ in range(20)]

    assert all(each.endswith("data: [DONE]\n\n") for each in replies)


def test_a_fault_of_our_own_ends_an_open_stream_with_an_error_event(serve, upstream, monkeypatch):
    def broken(*_):
        raise RuntimeError

    monkeypatch.setattr("cabida.pipeline.relay.let_events_gather", broken)
    upstream.will(Events([chunk("a"), 0.2, *chat_stream("b").items]))

    reply = serve(deployments={"local": smol(upstream)}).chat(ask(stream=True))

    assert "cabida itself failed" in events(reply)[-1]["error"]["message"]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("begun", [False, True])
def test_a_stream_that_ends_with_no_finish_reason_is_no_answer(
    serve, upstream, second_upstream, path, begun
):
    upstream.will(Events([*[chunk("The answer is"), 0.1] * begun, b"data: [DONE]\n\n"]))
    served = serve(deployments={"first": smol(upstream), "second": smol(second_upstream)})

    reply = served.http.post(path, json=ask(stream=True, max_tokens=9))

    assert ("error" in events(reply)[-1], len(second_upstream.calls)) == (begun, not begun)
    assert served.records()[0].status == ("failed" if begun else "answered")
