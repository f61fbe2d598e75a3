import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from cabida.store import remote_state
from cabida.store.redis_state import RedisState
from cabida.store.state import MemoryState
from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually, free_port
from tests.support.programs import pgbouncer, valkey_cluster, valkey_server
from tests.support.requests import sized, smol
from tests.support.upstream import completion, failure

KEY = {"x_api_key": "secret"}


@pytest.fixture
def valkey():
    with valkey_server() as server:
        yield server


@pytest.fixture(scope="module")
def cluster():
    with valkey_cluster() as server, pytest.MonkeyPatch.context() as patch:
        # On a busy machine, connecting to every node at once can pass for an outage.
        patch.setattr(remote_state, "CALL_SECONDS", 30)
        yield server


@pytest.fixture
def shared(upstream, postgres, valkey, monkeypatch):
    monkeypatch.setenv("K", "secret")
    ledger = postgres.database()

    def config(deployment=(), **limits):
        local = smol(upstream, price={"input": 1000, "output": 1000}, **dict(deployment))
        keys = {"team": {"key_env": "K", **limits}}
        return {
            "ledger": ledger,
            "redis": valkey.url,
            "deployments": {"local": local},
            "keys": keys,
        }

    return config


@pytest.fixture
def replicas(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda config: [
            stack.enter_context(gateway(tmp_path_factory.mktemp("replica"), **config))
            for _ in range(2)
        ]


async def held(seen):
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    "kind",
    ["memory", *(pytest.param(kind, marks=pytest.mark.database) for kind in ("valkey", "cluster"))],
)
async def test_every_kind_of_state_keeps_the_same_accounts(kind, request):
    state = MemoryState() if kind == "memory" else RedisState(request.getfixturevalue(kind).url)
    limit = 10**15

    assert await state.exchange("board", "a", b"\xff", 60) == []
    assert await state.exchange("board", "gone", b"1", 0) == [b"\xff"]
    assert await state.exchange("board", "a", b"2", 60) == []
    assert await state.acquire("p", "a", limit - 4, limit, 60) == 0
    assert 50 < await state.acquire("p", "b", 5, limit, 60) <= 60
    await state.amend("p", "a", limit - 5)
    assert await state.acquire("p", "b", 5, limit, 0.05) == 0
    await asyncio.sleep(0.1)
    assert await state.acquire("p", "b", 5, limit, 60) == 0
    await state.release("p", "b", 0)
    await state.release("p", "a", limit - 7)
    await state.spent_at_least("p", 1)
    assert await state.acquire("p", "c", 8, limit, 60) > 0
    assert await state.acquire("p", "c", 7, limit, 60) == 0
    assert await state.hold("new", "a", 1, 9, 60, 0) == "unknown"
    await state.spent_at_least("new", 0)
    assert await state.hold("new", "a", 9, 9, 60, 0) == "held"
    assert await state.hold("new", "b", 1, 9, 60, 0) == "full"
    assert await state.release("new", "a", 4) == 4
    assert await state.hold("new", "b", 1, 9, 60, 4) == "held"
    assert await state.hold("new", "c", 1, 9, 60, 5) == "unknown"
    await state.renew("new", "b", 0)
    assert await state.hold("new", "c", 5, 9, 60, 4) == "full"
    assert await state.hold("new", "c", 2, 9, 60, 4) == "held"
    await state.spent_at_least("new", 4, {"c": 2, "dead": 2})
    assert [await state.hold("new", "d", n, 9, 60, 4) for n in (2, 1)] == ["full", "held"]
    await state.spent_at_least("new", 4, {})
    assert await state.hold("new", "e", 1, 9, 60, 4) == "held"
    await state.set("n", b"\x00value", 60)
    assert await state.get_many(["absent", "n"]) == [None, b"\x00value"]
    assert [await state.set_if_absent("c", each, 60) for each in (b"1", b"2")] == [b"1", b"1"]
    assert await state.get_many(["c"]) == [b"1"]
    assert state.problem is None
    await state.close()


@pytest.mark.database
async def test_a_claim_holds_on_every_replica_and_after_valkey_has_gone():
    with valkey_server() as valkey:
        first, second = RedisState(valkey.url), RedisState(valkey.url)
        assert await first.set_if_absent("c", b"1", 60) == b"1"
        assert await second.set_if_absent("c", b"2", 60) == b"1"

    for state in (first, second):
        assert await state.set_if_absent("c", b"2", 60) == b"1"
        await state.close()


@pytest.mark.database
async def test_many_values_at_once_are_read_from_every_node_of_a_cluster(cluster):
    writer, reader = RedisState(cluster.url), RedisState(cluster.url)
    names = [f"turn:{number}" for number in range(200)]

    await asyncio.gather(*(writer.set(name, name.encode(), 60) for name in names))

    assert await reader.get_many(names) == [name.encode() for name in names]
    for state in (writer, reader):
        assert state.problem is None
        await state.close()


@pytest.mark.database
@pytest.mark.parametrize(
    ("flags", "user", "cause"),
    [
        (("--requirepass", "hunter2"), "", "needs a password"),
        (("--requirepass", "hunter2"), ":hunter3@", "refused the one in"),
        (("--requirepass", "hunter2"), ":hunter2@", None),
        (("--user", "u", "on", ">hunter2", "~*", "+@all", "-@dangerous"), "u:hunter2@", None),
        (("--user", "u", "on", ">hunter2", "~*", "+@read"), "u:hunter2@", "does not let the user"),
        (("--maxmemory", 1), "", "out of memory"),
        (("--replicaof", "127.0.0.1", free_port()), "", "read-only replica"),
    ],
    ids=["no password", "wrong", "right", "no INFO", "reader", "full", "replica"],
)
async def test_a_server_that_refuses_is_not_called_down(flags, user, cause, caplog):
    with valkey_server(*flags) as valkey:
        state = RedisState(valkey.url.replace("//", f"//{user}"))
        await state.set("n", b"1", 60)
        await state.close()

    assert cause in state.problem if cause else state.problem is None
    assert "hunter" not in caplog.text


@pytest.mark.database
def test_replicas_keep_one_ledger_and_budget_behind_pgbouncer_and_on_a_cluster(
    shared, cluster, tmp_path_factory, upstream, caplog
):
    upstream.default = lambda seen: completion(prompt_tokens=100, completion_tokens=100)
    config = shared(budget_usd=1000) | {"redis": cluster.url}
    with pgbouncer(config["ledger"]) as pooled, ExitStack() as stack:
        pair = [
            stack.enter_context(
                gateway(tmp_path_factory.mktemp("replica"), **config | {"ledger": pooled})
            )
            for _ in range(2)
        ]
        with ThreadPoolExecutor(4) as threads:
            replies = list(threads.map(lambda n: pair[n % 2].chat(ask(), **KEY), range(60)))

    assert {reply.status_code for reply in replies} == {200}
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
    with psycopg.connect(config["ledger"]) as ledger:
        assert ledger.execute("SELECT count(*) FROM requests").fetchone() == (60,)


@pytest.mark.database
def test_two_replicas_honour_one_budget(shared, replicas, upstream):
    async def slow(seen):
        await asyncio.sleep(0.5)
        return completion(prompt_tokens=100, completion_tokens=100)

    upstream.default = slow
    pair = replicas(shared(budget_usd=1))

    with ThreadPoolExecutor(16) as pool:
        replies = list(
            pool.map(lambda n: pair[n % 2].chat(sized(100, max_tokens=100), **KEY), range(16))
        )

    assert sorted(each.status_code for each in replies) == [200] * 5 + [429] * 11
    assert sum(each.cost_nanos or 0 for each in pair[0].records()) == 10**9


@pytest.mark.database
def test_two_replicas_honour_one_rate_and_one_cooldown(shared, replicas, upstream):
    first, second = replicas(shared(requests_per_minute=3))
    upstream.will(completion(), failure(429, headers={"retry-after": "300"}))

    replies = [each.chat(ask(), **KEY) for each in (first, second, first, second)]

    assert [each.status_code for each in replies] == [200, 429, 429, 429]
    assert ("cooling down" in replies[2].text, len(upstream.calls)) == (True, 2)
    assert "3 requests per minute" in replies[3].text


@pytest.mark.database
def test_a_dead_replicas_share_of_a_window_is_freed_and_its_reserve_is_not(
    shared, serve, upstream, tmp_path_factory
):
    upstream.will(held)
    config = shared({"shared_window": True}, budget_usd=1.2) | {"limits": {"lease": 2}}
    config["routes"] = {"brief": {"deployments": ["local"], "timeout": 3}}
    survivor = serve(**config)
    with (
        gateway_process(tmp_path_factory.mktemp("doomed"), **config) as doomed,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(doomed.chat, sized(600, model="local"), **KEY)
        eventually(lambda: upstream.calls)
        assert "filled its shared window" in survivor.chat(sized(600), **KEY).text
        assert "budget" in survivor.chat(sized(200, max_tokens=100), **KEY).text
        doomed.process.kill()

    eventually(lambda: "budget" in survivor.chat(sized(600), **KEY).text)
    assert survivor.chat(sized(100, max_tokens=10), **KEY).status_code == 200


@pytest.mark.database
def test_with_redis_down_each_replica_keeps_limits_alone(serve, upstream, monkeypatch):
    monkeypatch.setitem(os.environ, "K", "secret")
    upstream.default = completion(prompt_tokens=100, completion_tokens=100)
    port, request = free_port(), sized(100, max_tokens=100)
    with valkey_server(port=port) as valkey:
        served = serve(
            redis=valkey.url,
            deployments={"local": smol(upstream, price={"input": 1000, "output": 1000})},
            keys={"team": {"key_env": "K", "budget_usd": 0.4}},
        )
        assert served.chat(request, **KEY).status_code == 200

    assert [served.chat(request, **KEY).status_code for _ in range(2)] == [200, 429]
    assert served.http.get("/health").json()["status"] == "degraded"

    with valkey_server(port=port):

        def recovered():
            assert served.chat(request, **KEY).status_code == 429
            return served.http.get("/health").json()["status"] == "ok"

        eventually(recovered)
        assert served.chat(request, **KEY).status_code == 429
