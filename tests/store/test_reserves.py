"""A budget holds however a process ends, and whatever takes or refuses its records."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.records import Record, Reserve, new_id
from tests.support.full_disk import PIPED_CABIDA, full_disk
from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually
from tests.support.programs import valkey_server
from tests.support.records import written
from tests.support.team import SECRETS, A, B, keys, plain, spent, workers_of
from tests.support.upstream import completion, failure

pytestmark = pytest.mark.usefixtures("secrets")

ADMIN = {"x-api-key": SECRETS["KEY_OPS"]}
TEN_CENTS = ask("hi", max_tokens=1000)
WHOLE = completion(prompt_tokens=8, completion_tokens=1000)


@pytest.fixture
def team(upstream):
    upstream.default = WHOLE
    deployments = {"m": plain(upstream, price={"input": 0, "output": 100})}
    return lambda usd, **key: {"deployments": deployments, "keys": keys({"budget_usd": usd, **key})}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def statuses(served, count, key=A):
    return [served.chat(TEN_CENTS, **key, connection="close").status_code for _ in range(count)]


def leave_in_flight(served, upstream, pool, count):
    async def never(seen):
        await asyncio.sleep(600)

    expected = len(upstream.calls) + count
    upstream.will(*[never] * count)
    for _ in range(count):
        pool.submit(statuses, served, 1)
    eventually(lambda: len(upstream.calls) == expected)


def reserve(number, nanos, expires=0):
    request_id = new_id(time.time_ns() // 1000 + number)
    return Reserve(request_id, "k", "m", f"{request_id}.1", nanos, expires)


@pytest.mark.slow
def test_calls_in_flight_at_a_kill_are_charged_and_recorded(
    tmp_path, team, upstream, address, pool, monkeypatch
):
    config = team(1) | {"ledger": address, "limits": {"lease": 2}}
    # Nothing of the first process's own disk outlives it, as in a container.
    env = SECRETS | {"XDG_STATE_HOME": str(tmp_path / "gone")}
    with gateway_process(tmp_path, env=env, **config) as doomed:
        leave_in_flight(doomed, upstream, pool, 8)
        doomed.process.kill()

    monkeypatch.setattr("cabida.server.maintenance.SPOOL_TURNS", 1)
    with gateway(tmp_path, **config) as served:
        assert statuses(served, 3) == [200, 200, 429]
        eventually(lambda: [r.cause for r in served.records()].count("interrupted") == 8)
        assert (statuses(served, 1), spent(served, "a")) == ([429], pytest.approx(1))


@pytest.mark.slow
def test_a_dead_workers_calls_stay_charged(tmp_path, team, upstream, pool):
    with gateway_process(tmp_path, "--workers", 2, env=SECRETS, **team(0.5)) as served:
        eventually(lambda: "is serving" in served.process.output())
        leave_in_flight(served, upstream, pool, 4)
        for worker in workers_of(served):
            worker.kill()
        eventually(lambda: "replacing it" in served.process.output())

        assert statuses(served, 2) == [200, 429]


def test_a_long_call_of_a_living_process_is_charged_what_it_cost(
    serve, team, upstream, address, monkeypatch
):
    async def slow(seen):
        await asyncio.sleep(2.5)
        return completion(prompt_tokens=8, completion_tokens=10)

    monkeypatch.setattr("cabida.server.maintenance.SPOOL_TURNS", 1)
    upstream.will(slow)
    served = serve(**team(0.11), ledger=address, limits={"lease": 1.5})

    assert statuses(served, 3) == [200, 200, 429]
    assert spent(served, "a") == pytest.approx(0.101)


def test_a_failed_attempt_leaves_no_reserve_behind(serve, team, upstream, tmp_path):
    seen = []

    def look(_):
        with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
            seen.extend(Ledger(database).account("a")[1].values())
        return WHOLE

    upstream.will(failure(500), look)

    assert (statuses(serve(**team(1)), 1), seen) == ([200], [100_000_000])


@pytest.mark.database
@pytest.mark.parametrize("shared", ["valkey is down", "valkey is new"])
def test_replicas_count_each_others_calls_in_flight(
    tmp_path, team, upstream, address, pool, shared
):
    with ExitStack() as stack:
        with valkey_server() as valkey:
            config = team(0.5) | {"ledger": address, "redis": valkey.url}
            config["limits"] = {"drain_timeout": 0.1}
            first, second = (stack.enter_context(gateway(tmp_path, **config)) for _ in range(2))
            leave_in_flight(first, upstream, pool, 3)
        if shared == "valkey is new":
            stack.enter_context(valkey_server(port=int(valkey.url.split(":")[2].partition("/")[0])))

        replies = pool.map(lambda served: statuses(served, 1)[0], [second] * 8)

        assert sorted(replies) == [200] * 2 + [429] * 6


def test_gateways_that_share_only_a_ledger_keep_one_budget(tmp_path, team, address, pool):
    config = team(1) | {"ledger": address}
    with gateway(tmp_path, **config) as first:
        with gateway(tmp_path, **config) as second:
            assert statuses(second, 4) == [200] * 4
            replies = pool.map(lambda served: statuses(served, 1)[0], [first, second] * 2)
            assert list(replies) == [200] * 4
        time.sleep(1.2)  # The first goes back to its own pool.

        assert sorted(pool.map(lambda _: statuses(first, 1)[0], range(6))) == [200] * 2 + [429] * 4


def test_a_true_record_replaces_a_reserve_even_one_taken_for_dead(address):
    prompt, late, living = reserve(1, 100), reserve(2, 1000), reserve(3, 7, expires=2**60)
    with closing(Database(address)) as database:
        ledger = Ledger(database)

        def finish(reserved):
            at = reserved.to_record().at
            written(ledger, Record(id=reserved.id, at=at, key_name="k", cost_nanos=5))

        ledger.append([], [prompt, late, living])
        finish(prompt)
        assert ledger.account("k") == (5, {late.lease: 1000, living.lease: 7})
        ledger.record_interrupted()
        assert ledger.account("k") == (1005, {living.lease: 7})
        finish(late)
        ledger.append([], [late])  # A renewal that came too late.
        assert ledger.account("k") == (10, {living.lease: 7})
        ledger.record_interrupted()
        assert (ledger.account("k")[0], ledger.get(late.id).cause) == (10, None)


@pytest.mark.slow
def test_on_a_full_disk_a_budgeted_key_is_refused_and_the_log_says_what_is_lost(
    tmp_path, team, upstream
):
    config = team(0.3) | {"limits": {"ledger_buffer": 3}}
    with gateway_process(tmp_path, env=SECRETS, command=PIPED_CABIDA, **config) as served:
        assert statuses(served, 1) == [200]
        with full_disk(served.process):
            assert statuses(served, 2) + statuses(served, 3, B) == [503] * 2 + [200] * 3
            assert served.http.get("/health", headers=ADMIN).json()["records_lost"] == 3
        eventually(lambda: served.http.get("/health").json()["status"] == "ok")
        assert statuses(served, 1) == [200]
        with full_disk(served.process):
            assert statuses(served, 1, B) == [200]
            served.process.terminate()
            served.process.wait()
        eventually(lambda: "1 records are lost, of calls for $0.1" in served.process.output())
        assert "for the next start" not in served.process.output()

    with gateway(tmp_path, **config) as served:
        assert statuses(served, 2) == [200, 429]


@pytest.mark.parametrize("period", ["day", "month"])
def test_what_was_spent_while_the_clock_was_ahead_is_not_charged_to_today(
    serve, team, tmp_path, period
):
    ahead = int(time.time() + 365 * 86_400) * 1000
    with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
        spending = Record(id=new_id(ahead * 1000), at=ahead, key_name="a", cost_nanos=10**9)
        written(Ledger(database), spending)

    assert statuses(serve(**team(0.1, budget_period=period)), 2) == [200, 429]
