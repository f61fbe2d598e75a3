"""Deployments of one model share the work, and processes agree on that and on their limits."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest

from tests.support.crowd import Narrow, at_once, await_queued
from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually
from tests.support.programs import valkey_server
from tests.support.requests import assistant, smol, system, user
from tests.support.upstream import Events, chat_stream, chunk, failure


def replicas(upstream, names="abc", **settings):
    return {name: smol(upstream, **settings) for name in names}


def place(served, body=None, **headers):
    return served.chat(body or ask(), **headers).headers["x-cabida-deployment"]


def turn(topic, number):
    later = [assistant("Hello."), user("Go on.")] * number
    return {"messages": [system("Be brief."), user(topic), *later]}


@pytest.fixture(scope="module")
def valkey():
    with valkey_server() as server:
        yield server


@pytest.fixture
def two(valkey, tmp_path_factory):
    """Start two gateways that share their state."""
    with ExitStack() as stack:
        yield lambda **config: [
            stack.enter_context(gateway(tmp_path_factory.mktemp("g"), redis=valkey.url, **config))
            for _ in range(2)
        ]


@pytest.mark.parametrize(
    ("strategy", "first", "second", "shares"),
    [
        ("cheapest", {}, {}, [3, 3]),
        ("largest", {"model": "org/Smol"}, {}, [3, 3]),
        ("priority", {"priority": 1}, {"priority": 1}, [3, 3]),
        ("priority", {}, {}, [6, 0]),
        ("cheapest", {}, {"priority": 1}, [0, 6]),
        ("cheapest", {}, {"model": "other"}, [6, 0]),
        (
            "cheapest",
            {"price": {"input": 2, "output": 2}},
            {"price": {"input": 1, "output": 1}},
            [0, 6],
        ),
    ],
)
def test_only_one_model_at_one_rank_is_shared(library, upstream, strategy, first, second, shares):
    gate = library(
        deployments={"a": smol(upstream, **first), "b": smol(upstream, **second)},
        routes={"r": {"deployments": ["a", "b"], "strategy": strategy}},
    )

    chosen = Counter(gate.run(ask()).verdict.deployment for _ in range(6))

    assert [chosen["a"], chosen["b"]] == shares


def test_two_keys_of_one_provider_share_a_burst(serve, upstream, monkeypatch):
    for name in "AB":
        monkeypatch.setenv(name, name)
    upstream.default = Narrow(seconds=0.3)
    hosted = {"engine": "openai", "model": "gpt-4o", "base_url": upstream.url}
    served = serve(deployments={name: hosted | {"api_key_env": name} for name in "AB"})

    assert at_once([served], [ask(model="gpt-4o")] * 20) == {200: 20}
    keys = Counter(call.headers["authorization"] for call in upstream.calls)
    assert min(keys["Bearer A"], keys["Bearer B"]) >= 9
    assert not any(record.rerouted for record in served.records())


def test_conversations_on_one_system_prompt_part_and_then_stay(serve, upstream):
    served = serve(deployments=replicas(upstream))

    first = [place(served, turn(topic, 0)) for topic in "xyz"]
    later = [place(served, turn(topic, number)) for topic in "zx" for number in (1, 2)]

    assert (first, later) == (["a", "b", "c"], ["c", "c", "a", "a"])
    second, last = (served.records()[n].details.candidates[-1].reason for n in (1, -1))
    assert "more tokens in flight or recently cached" in second
    assert "the conversation stays on a" in last


def test_a_new_conversation_avoids_a_busy_replica_and_a_failed_one(
    serve, upstream, second_upstream
):
    narrow = upstream.default = Narrow()
    served = serve(deployments={"a": smol(upstream), **replicas(second_upstream, "bc")})
    narrow.open = False
    with ThreadPoolExecutor() as pool:
        pool.submit(served.chat, ask())
        eventually(lambda: narrow.running)
        second_upstream.will(failure(503))
        places = [place(served) for _ in range(3)]
        narrow.open = True

    assert places == ["c"] * 3
    reasons = [verdict.reason for verdict in served.records()[-1].details.candidates]
    assert "is busier: 1 in flight, against 0 on c" in reasons[1]


def test_a_turn_that_its_caller_left_does_not_move_the_conversation(serve, upstream):
    served = serve(deployments=replicas(upstream))
    assert place(served, turn("x", 0)) == "a"
    upstream.will(Events([60]))
    with pytest.raises(httpx2.ReadTimeout):
        served.http.post("/v1/chat/completions", json=turn("x", 1), timeout=0.2)
    eventually(lambda: len(served.records()) == 2)

    assert place(served, turn("x", 2)) == "a"


def test_a_queue_is_not_emptied_into_a_replica_that_has_failed(serve, upstream, second_upstream):
    upstream.default, second_upstream.default = Narrow(), failure(503)
    one = {"max_concurrent": 1}
    served = serve(deployments={"a": smol(upstream, **one), "b": smol(second_upstream, **one)})

    assert at_once([served], [ask()] * 20) == {200: 20}
    assert 0 < len(second_upstream.calls) < 5


@pytest.mark.parametrize(("patience", "expected"), [(30, "a"), (0.05, "b")])
def test_a_conversation_waits_a_while_for_its_full_replica(
    serve, upstream, second_upstream, monkeypatch, patience, expected
):
    monkeypatch.setattr("cabida.pipeline.failover.MIN_STAY_SECONDS", patience)
    narrow = upstream.default = Narrow()
    served = serve(deployments={"a": smol(upstream, max_concurrent=1), "b": smol(second_upstream)})
    assert place(served, turn("x", 0) | {"model": "smol"}) == "a"
    narrow.seconds = 0.6
    with ThreadPoolExecutor() as pool:
        pool.submit(served.chat, ask(model="a"))
        eventually(lambda: narrow.running)

        assert place(served, turn("x", 1) | {"model": "smol"}) == expected
    last = served.records()[-1]
    assert (last.details.queued_ms > 0, last.rerouted) == (True, False)


def test_a_conversation_that_would_take_any_replica_keeps_its_place(serve, upstream, monkeypatch):
    monkeypatch.setattr("cabida.pipeline.failover.MIN_STAY_SECONDS", 0.5)
    narrow = upstream.default = Narrow()
    served = serve(deployments=replicas(upstream, "ab", max_concurrent=1))
    assert place(served, turn("x", 0)) == "a"
    narrow.open = False
    with ThreadPoolExecutor(4) as pool:
        pool.map(served.chat, [ask(model="a"), ask(model="b")])
        eventually(lambda: narrow.running == 2)
        pool.submit(served.chat, turn("x", 1) | {"user": "earlier"})
        await_queued(served, 1)
        pool.submit(served.chat, ask(model="a", user="later"))
        await_queued(served, 2)
        eventually(lambda: "a, b" in served.http.get("/live").text)
        narrow.open = True

    assert narrow.order[-2:] == ["earlier", "later"]


@pytest.mark.database
def test_gateways_agree_on_where_work_and_conversations_are(two, upstream):
    one, other = two(deployments=replicas(upstream, "ab"))

    assert [place(one, turn("x", 0)), place(other, turn("y", 0))] == ["a", "b"]
    assert [place(one, turn("y", 1)), place(other, turn("x", 1))] == ["b", "a"]


@pytest.mark.database
@pytest.mark.parametrize("stated", [4, None])
def test_gateways_get_a_burst_through_together(two, upstream, stated):
    narrow = upstream.default = Narrow(places=4, seconds=0.03)
    pair = two(deployments={"d": smol(upstream, max_concurrent=stated)})

    assert at_once(pair, [ask()] * 60) == {200: 60}
    assert bool(narrow.refused) == (stated is None)


@pytest.mark.database
def test_one_gateways_backlog_does_not_starve_another(two, upstream):
    narrow = upstream.default = Narrow(seconds=0.1)
    busy, other = two(deployments={"d": smol(upstream, max_concurrent=1)})
    for served in (busy, other):
        served.chat(ask())
    with ThreadPoolExecutor() as pool:
        pool.submit(at_once, [busy], [ask()] * 20)
        eventually(lambda: len(narrow.order) > 3)
        other.chat(ask(user="late"))

    assert (narrow.order.index("late") < 18, narrow.most) == (True, 1)


@pytest.mark.database
def test_an_engines_queue_behind_another_gateway_is_no_idle_timeout(two, upstream):
    flowing = Events([chunk("."), 0.1] * 18 + chat_stream().items)
    upstream.will(flowing, Events([1.8, *chat_stream("Done.").items]), Events([60]))
    one, other = two(deployments={"d": smol(upstream, idle_timeout=0.6)})
    for served in (one, other):
        served.http.post("/v1/messages/count_tokens", json=ask())
    with ThreadPoolExecutor() as pool:
        pool.submit(one.chat, ask(stream=True))
        eventually(lambda: upstream.calls)

        assert "Done." in other.chat(ask(stream=True)).text
    assert other.chat(ask(stream=True)).status_code == 504


@pytest.mark.slow
def test_workers_share_a_limit(upstream, tmp_path):
    narrow = upstream.default = Narrow()
    settings = {"base_url": upstream.url, "served_context_window": 8000, "max_concurrent": 2}
    with gateway_process(tmp_path, "--workers", 2, deployments={"d": settings}) as served:
        assert (at_once([served], [ask()] * 40), narrow.most) == ({200: 40}, 2)
