"""A deployment's limits are true limits, and what they hold back waits its turn."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from cabida import Cabida
from tests.support.crowd import Narrow, at_once, await_queued
from tests.support.gateway import ask
from tests.support.processes import eventually
from tests.support.requests import sized, smol
from tests.support.upstream import completion, failure

VECTOR = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}


@pytest.fixture
def narrow(upstream):
    upstream.default = Narrow()
    return upstream.default


@pytest.fixture
def pool(narrow):
    with ThreadPoolExecutor(12) as threads:
        yield threads
        narrow.open = True


def test_five_hundred_calls_all_pass_a_stated_limit_of_eight(serve, upstream, narrow):
    narrow.places = 8
    served = serve(deployments={"d": smol(upstream, max_concurrent=8)})

    statuses = at_once([served], [ask(str(n), stream=n % 2 == 0) for n in range(500)])

    assert (statuses, narrow.most, narrow.refused) == ({200: 500}, 8, 0)


async def test_retry_after_alone_paces_five_hundred_calls_of_the_library(
    upstream, narrow, tmp_path
):
    narrow.places, narrow.seconds = 8, 0.02
    config = {"ledger": f"sqlite:///{tmp_path}/l.db", "deployments": {"d": smol(upstream)}}

    async with Cabida(config) as gate:
        results = await asyncio.gather(*(gate.run(ask(str(n))) for n in range(500)))

    assert {result.text for result in results} == {"Hello."}
    assert 0 < narrow.refused < 600


def test_one_that_is_refused_outwaits_long_calls(serve, upstream, narrow, pool):
    narrow.places, narrow.open = 1, False
    narrow.refusal = failure(429, headers={"retry-after": "0"})
    served = serve(deployments={"d": smol(upstream)})

    replies = [pool.submit(served.chat, ask()) for _ in range(2)]
    eventually(lambda: narrow.refused)
    await_queued(served, 1)
    narrow.open = True

    assert [reply.result().status_code for reply in replies] == [200, 200]


@pytest.mark.parametrize(("timeout", "status"), [(20, 200), (0.4, 429), (None, 429)])
def test_a_long_pause_is_waited_out_only_within_a_deadline(
    serve, upstream, monkeypatch, timeout, status
):
    monkeypatch.setattr("cabida.pipeline.failover.MAX_PAUSE_SECONDS", 0.01)
    upstream.will(failure(429, headers={"retry-after": "1"}))
    routes = {"r": {"deployments": ["d"], "timeout": timeout}}
    served = serve(deployments={"d": smol(upstream)}, routes=routes)
    served.http.post("/v1/messages/count_tokens", json=ask())

    assert served.chat(ask()).status_code == status


def test_a_stated_limit_is_not_blamed_on_the_upstream(serve, upstream):
    routes = {"r": {"deployments": ["d"], "timeout": 20}}
    served = serve(deployments={"d": smol(upstream, requests_per_minute=1)}, routes=routes)

    _, refused = served.chat(ask()), served.chat(ask())

    assert refused.json()["error"]["message"].startswith("No deployment had room in time. d: ")


def test_a_crowd_soon_gives_up_on_an_upstream_that_only_refuses(serve, upstream, narrow):
    narrow.places = 0
    served = serve(deployments={"d": smol(upstream)})

    assert at_once([served], [ask()] * 40) == {429: 40}
    assert narrow.refused < 60


def test_embeddings_keep_to_the_limit(serve, upstream):
    narrow = upstream.paths["/v1/embeddings"] = Narrow(answer=VECTOR, seconds=0.03)
    served = serve(deployments={"d": smol(upstream, max_concurrent=2)})

    statuses = at_once([served], [{"input": "a"}] * 10, "/v1/embeddings")

    assert (statuses, narrow.most) == ({200: 10}, 2)


def test_a_full_deployment_gives_way_to_the_next(serve, upstream, second_upstream, narrow, pool):
    deployments = {"a": smol(upstream, max_concurrent=1), "b": smol(second_upstream, model="b")}
    served, narrow.open = serve(deployments=deployments), False
    pool.submit(served.chat, ask())
    eventually(lambda: narrow.running)

    assert served.chat(ask()).headers["x-cabida-deployment"] == "b"
    (record,) = served.records()
    assert (record.rerouted, record.details.queued_ms) == (True, 0)
    assert [verdict.reason for verdict in record.details.candidates] == [
        "other requests took all 1 of its places (max_concurrent)",
        "it was the first to have room",
    ]


def test_a_wait_is_shown_and_recorded(serve, upstream, narrow, pool, cli):
    served, narrow.open = serve(deployments={"d": smol(upstream, max_concurrent=1)}), False
    replies = [pool.submit(served.chat, ask()) for _ in range(2)]
    await_queued(served, 1)
    narrow.open = True
    assert [reply.result().status_code for reply in replies] == [200, 200]

    first, second = sorted(served.records(), key=lambda record: record.details.queued_ms)
    assert first.to_json()["queued_ms"] == 0 < second.to_json()["queued_ms"]
    assert "ms in the queue (d: other requests took all 1" in cli("why", second.id).out
    assert "ms in the queue" in served.http.get(f"/requests/{second.id}").text


def test_callers_that_leave_free_their_places(serve, upstream, narrow):
    served, narrow.open = serve(deployments={"d": smol(upstream, max_concurrent=1)}), False

    def leave(body):
        with pytest.raises(httpx2.ReadTimeout):
            served.http.post("/v1/chat/completions", json=body, timeout=0.3)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(leave, [ask(), ask(stream=True), ask()]))
    eventually(lambda: len(served.records()) == 3)
    narrow.open = True

    assert served.chat(ask()).status_code == 200
    assert served.records()[-1].details.queued_ms == 0


def test_a_request_waits_only_until_its_deadline(serve, upstream, narrow, pool):
    routes = {"brief": {"deployments": ["d"], "timeout": 1}}
    served = serve(deployments={"d": smol(upstream, max_concurrent=1)}, routes=routes)
    narrow.open = False
    pool.submit(served.chat, ask(model="d"))
    eventually(lambda: narrow.running)

    reply = served.chat(ask(model="brief"))

    assert reply.status_code == 504
    assert "(max_concurrent), and the request was queued until its deadline" in reply.text


def test_keys_take_turns_and_none_can_fill_the_queue(serve, upstream, narrow, pool, monkeypatch):
    for name in "AB":
        monkeypatch.setenv(name, name * 24)
    served = serve(
        deployments={"d": smol(upstream, max_concurrent=1)},
        keys={"a": {"key_env": "A", "admin": True}, "b": {"key_env": "B"}},
        limits={"queue": 6},
    )
    a, b = ({"authorization": f"Bearer {name * 24}"} for name in "AB")
    narrow.open = False
    flood = [pool.submit(served.chat, ask(user="a"), **a) for _ in range(7)]
    await_queued(served, 6, **a)

    refused = served.chat(ask(), **a)
    late = [pool.submit(served.chat, ask(user="b"), **b) for _ in range(2)]
    eventually(lambda: sum(reply.done() for reply in flood) == 2)
    narrow.open = True

    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "queue_full")
    assert refused.headers["retry-after"] == "2"
    assert [reply.result().status_code for reply in late] == [200, 200]
    assert sorted(reply.result().status_code for reply in flood) == [200] * 5 + [429] * 2
    assert "".join(narrow.order) == "aababaa"


@pytest.mark.parametrize(
    ("limit", "cap", "passed"),
    [
        ({"requests_per_minute": 3}, 100, 3),
        ({"tokens_per_minute": 2000}, 100, 4),
        # A cap that is never used holds nobody back for the minute.
        ({"tokens_per_minute": 2000}, 1500, 3),
    ],
)
def test_a_rate_lets_only_so_much_through(serve, upstream, limit, cap, passed):
    upstream.default = completion(prompt_tokens=400, completion_tokens=100)
    routes = {"r": {"deployments": ["d"], "timeout": 0.7}}
    served = serve(deployments={"d": smol(upstream, 8000, **limit)}, routes=routes)
    served.http.post("/v1/messages/count_tokens", json=ask())

    statuses = at_once([served], [sized(400, max_tokens=cap)] * 10)

    assert (statuses, len(upstream.calls)) == ({200: passed, 429: 10 - passed}, passed)


def test_what_a_rate_holds_back_goes_in_the_next_minute(serve, upstream, monkeypatch):
    monkeypatch.setattr("cabida.fleet.leases.UPSTREAM_MINUTE", 0.3)
    served = serve(deployments={"d": smol(upstream, requests_per_minute=2)})

    assert at_once([served], [ask()] * 5) == {200: 5}
    assert max(record.details.queued_ms for record in served.records()) > 400


@pytest.mark.parametrize(("cap", "together"), [(32_000, 3), (4000, 2)])
def test_only_a_cap_that_is_meant_is_held_of_a_shared_window(
    serve, upstream, narrow, pool, cap, together
):
    served = serve(deployments={"d": smol(upstream, 10_000, shared_window=True)})
    narrow.open = False

    for _ in range(3):
        pool.submit(served.chat, ask(max_tokens=cap))

    eventually(lambda: narrow.running == together)
    await_queued(served, 3 - together)
