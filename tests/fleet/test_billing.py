"""Whatever a provider may bill is charged, however the call ends."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.gateway import ask
from tests.support.team import A, keys, plain, post
from tests.support.tool_calls import definition
from tests.support.upstream import DISCONNECT, Events, chunk, completion, failure

pytestmark = pytest.mark.usefixtures("secrets")
PRICE = {"input": 1, "output": 100}


@pytest.fixture
def priced(serve, upstream):
    def start(budget=None, route=(), limits=(), **settings):
        return serve(
            deployments={"m": plain(upstream, price=PRICE, **settings)},
            routes={"r": {"deployments": ["m"], **dict(route)}},
            keys=keys({"budget_usd": budget}),
            limits=dict(limits),
        )

    return start


def attempts(served):
    return served.records()[0].details.attempts


def call_piece(**function):
    piece = chunk()
    piece["choices"][0]["delta"] = {"tool_calls": [{"index": 0, "id": "c", "function": function}]}
    return piece


@pytest.mark.parametrize("name", [{"name": "refund"}, {}], ids=["named", "not yet named"])
def test_a_held_stream_that_breaks_is_charged_each_time(priced, upstream, name):
    pieces = [call_piece(**name, arguments="x" * 30_000), 0.02, DISCONNECT]
    upstream.default = lambda _: Events(pieces)
    served = priced(route={"check_tools": True})

    served.chat(ask(stream=True, tools=[definition("chat")]), **A)

    assert [attempt.output_tokens for attempt in attempts(served)] == [10_000] * len(upstream.calls)
    assert served.records()[0].cost_nanos > len(upstream.calls) * 10**9


def test_a_whole_reply_that_cannot_be_read_is_charged(priced, upstream):
    cut = json.dumps(completion("x" * 30_000))[:-40]
    upstream.will(web.Response(text=cut, content_type="application/json"))
    served = priced()

    assert served.chat(ask(), **A).status_code == 200
    assert attempts(served)[0].output_tokens > 9000


def test_a_connection_that_breaks_while_the_model_works_is_charged(priced, upstream, monkeypatch):
    monkeypatch.setattr("cabida.fleet.billing.MIN_WORKING_SECONDS", 0.1)

    async def works_and_dies(seen):
        await asyncio.sleep(0.2)
        raise asyncio.CancelledError

    upstream.will(works_and_dies)
    served = priced(budget=5)

    assert served.chat(ask(max_tokens=1000), **A).status_code == 200
    assert attempts(served)[0].output_tokens == 1000


@pytest.mark.parametrize(
    "refusal", [lambda _: failure(503), Events([{"error": {"type": "overloaded_error"}}])]
)
def test_a_refusal_is_free(priced, upstream, refusal):
    upstream.will(refusal)
    served = priced(budget=5)

    served.chat(ask(stream=True), **A)

    assert attempts(served)[0].cost_nanos is None


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_too_large_is_charged_and_not_bought_again(priced, upstream, stream):
    upstream.will(Events([chunk("x" * 9000)]) if stream else completion("x" * 9000))
    served = priced(limits={"reply_bytes": 5000})

    reply = served.chat(ask(stream=stream), **A)

    assert (reply.status_code, reply.headers["x-should-retry"]) == (502, "false")
    assert len(upstream.calls) == 1 and attempts(served)[0].cost_nanos


def vectors(count, size):
    row = b'{"embedding": [%s0.1]}' % (b"-0.0123456789," * (size - 1))
    body = b'{"data": [%s], "usage": {"prompt_tokens": %d}}' % (b",".join([row] * count), count)
    return lambda _: web.Response(body=body, content_type="application/json")


@pytest.mark.slow
def test_the_largest_batch_of_embeddings_comes_through(priced, upstream):
    upstream.paths["/v1/embeddings"] = vectors(2048, 3072)
    served = priced()

    reply = post(served, "/v1/embeddings", {"input": ["a"] * 2048}, A)

    assert (reply.status_code, len(reply.content) > 88 * 10**6) == (200, True)
    assert served.records()[0].cost_nanos == 2048 * 1000


def test_embeddings_past_a_stated_limit_are_bought_once_and_charged(priced, upstream):
    upstream.paths["/v1/embeddings"] = vectors(10, 3072)
    served = priced(limits={"reply_bytes": 5000})

    assert post(served, "/v1/embeddings", {"input": ["a"] * 10}, A).status_code == 502
    assert [(a.input_tokens, a.output_tokens) for a in attempts(served)] == [(10, 0)]


def test_background_jobs_keep_their_reserve(priced, upstream):
    upstream.default = {"id": "resp_1", "status": "queued", "output": [], "usage": None}
    served = priced(budget=1, api="responses")
    job = {"input": "Go", "background": True, "max_output_tokens": 4000}

    statuses = [post(served, "/v1/responses", job, A).status_code for _ in range(4)]

    assert statuses == [200, 200, 429, 429]
    assert [round(record.cost_nanos / 1e9, 2) for record in served.records()[:2]] == [0.4, 0.4]


@pytest.mark.parametrize(
    ("tool", "budget", "status"),
    [
        ({"type": "web_search_20250305"}, 0.40, 429),
        ({"type": "web_fetch_20250910"}, 0.40, 429),
        ({"type": "web_search_20250305", "max_uses": 2}, 0.40, 200),
        ({"type": "web_search_20250305"}, 1, 200),
    ],
)
def test_the_text_that_searches_may_bring_in_is_reserved(priced, upstream, tool, budget, status):
    """One real call with no `max_uses` reported 401,468 tokens, which here cost $0.40."""
    upstream.default = {"id": "msg_1", "type": "message", "content": [], "stop_reason": "end_turn"}
    served = priced(budget=budget, api="messages")

    body = ask(max_tokens=10, tools=[tool | {"name": "look"}])

    assert post(served, "/v1/messages", body, A).status_code == status
