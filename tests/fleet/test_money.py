"""A budget is never refilled, escaped or emptied by an accident, and no lease outlives its use."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import ask, gateway, gateway_process
from tests.support.processes import eventually, free_port
from tests.support.programs import valkey_server
from tests.support.team import SECRETS, A, B, hang_up, keys, plain, spent, workers_of
from tests.support.upstream import Events, chunk, completion

pytestmark = pytest.mark.usefixtures("secrets")

BOUND = 10
"""Of a request that says "hi", and counts 8."""
TEN_CENTS = ask("hi", max_tokens=1000)


@pytest.fixture
def team(upstream):
    """Each whole answer costs ten cents."""
    upstream.default = completion(prompt_tokens=8, completion_tokens=1000)

    def config(budget, price=(0, 100), **settings):
        price = dict(zip(("input", "output"), price, strict=True))
        deployments = {"m": plain(upstream, price=price, **settings)}
        return {"deployments": deployments, "keys": keys({"budget_usd": budget})}

    return config


def statuses(served, count, key=A):
    return [served.chat(TEN_CENTS, **key).status_code for _ in range(count)]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"completion_tokens": 2_000_000_000}, 8 + 10),
        ({"completion_tokens": 5000}, 8 + 10),
        ({"prompt_tokens": 2_000_000_000}, BOUND + 2),
        ({"prompt_tokens": 100_000}, BOUND + 2),
        ({"prompt_tokens_details": {"cached_tokens": 2_000_000_000}}, 8 + 2),
        ({"completion_tokens": -5}, 8 + 2),
        ({"prompt_tokens": 30_000}, BOUND + 2),
        ({"prompt_tokens": 500}, 500 + 2),
        ({"completion_tokens": 900, "completion_tokens_details": {"reasoning_tokens": 890}}, 908),
    ],
)
def test_a_charge_is_bounded_by_what_the_request_could_have_made(
    serve, team, upstream, usage, tokens
):
    upstream.will(completion(usage={"prompt_tokens": 8, "completion_tokens": 2} | usage))
    served = serve(**team(50, (1, 1)))

    assert [served.chat(ask("hi", max_tokens=10), **A).status_code] == [200]
    assert spent(served, "a") == pytest.approx(tokens / 1e6)


def test_an_impossible_cost_is_not_believed(serve, upstream):
    usage = {"prompt_tokens": 8, "completion_tokens": 2, "cost": 2000}
    upstream.will(completion(usage=usage))
    deployment = plain(upstream, engine="openrouter", model="openai/gpt-4o")
    served = serve(deployments={"m": deployment}, keys=keys({"budget_usd": 1}))

    served.chat(ask("hi", max_tokens=10), **A)

    assert 0 < spent(served, "a") < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_before_anything_is_seen_costs_what_was_reserved(serve, team, upstream, stream):
    async def slow(seen):
        await asyncio.sleep(60)

    upstream.default = slow
    served = serve(**team(0.25))

    for done in range(1, 5):
        hang_up(served, TEN_CENTS | {"stream": stream}, A, 0.3)
        eventually(lambda: len(served.records()) == done)  # noqa: B023

    assert (len(upstream.calls), spent(served, "a")) == (2, pytest.approx(0.2))


def test_hanging_up_on_a_stream_costs_what_was_seen_and_the_silence_before_it(
    serve, team, upstream
):
    upstream.will(Events([0.5, chunk("語" * 300), 60]))
    served = serve(**team(1))

    hang_up(served, TEN_CENTS | {"stream": True}, A, lambda client: client.recv(100))

    (attempt,) = eventually(served.records)[0].details.attempts
    assert 300 + 100 <= attempt.output_tokens <= 1000


@pytest.mark.slow
def test_callers_that_leave_at_once_and_a_worker_that_dies_hold_nothing(tmp_path, team, upstream):
    config = team(1000, shared_window=True, served_context_window=4096, timeout=5)
    config["limits"] = {"lease": 600}
    large = ask("word " * 2000, max_tokens=1000)
    with gateway_process(tmp_path, "--workers", 2, env=SECRETS, **config) as served:
        eventually(lambda: "is serving" in served.process.output())
        for number in range(40):
            hang_up(served, large, A, number / 10_000)
        assert served.chat(large, **A, connection="close").status_code == 200

        upstream.will(Events([chunk("Begun"), 600]))

        def kill_them(client):
            client.recv(100)
            for each in workers_of(served):
                each.kill()

        hang_up(served, large | {"stream": True}, A, kill_them)
        assert served.chat(large, **A).status_code == 200


@pytest.mark.database
def test_restarting_valkey_refills_nothing(serve, team):
    port = free_port()
    with valkey_server(port=port) as valkey:
        first, second = (serve(**team(1), redis=valkey.url) for _ in range(2))
        answers = statuses(second, 1) + statuses(first, 5)
    with valkey_server(port=port):
        answers += statuses(second, 9) + statuses(first, 3)

    assert answers == [200] * 10 + [429] * 8


@pytest.mark.database
def test_with_valkey_down_replicas_keep_one_budget_through_the_ledger(serve, team):
    with valkey_server() as valkey:
        pair = [serve(**team(0.5), redis=valkey.url) for _ in range(2)]

    assert [statuses(each, 1)[0] for each in pair * 4] == [200] * 5 + [429] * 3


def test_a_budget_waits_for_its_past_and_an_outage_loses_none_of_it(tmp_path, team, postgres):
    config = team(0.3) | {"ledger": postgres.database()}
    try:
        with gateway(tmp_path, **config) as served:
            assert statuses(served, 1) == [200]
            postgres.stop()
            assert statuses(served, 3) == [200, 200, 429]
        with gateway(tmp_path, **config) as served:
            refused = served.chat(TEN_CENTS, **A)
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
            assert statuses(served, 1, B) == [200]
            postgres.start()
            eventually(lambda: served.http.get("/health").json()["status"] == "ok")
            assert (statuses(served, 1), spent(served, "a")) == ([429], pytest.approx(0.3))
    finally:
        postgres.stop()
        postgres.start()


def test_once_postgresql_is_known_to_be_frozen_nothing_waits_for_it(
    serve, team, postgres, monkeypatch
):
    config = team(5, api="chat") | {"ledger": postgres.database()}
    served = serve(**config)
    with postgres.frozen(), ThreadPoolExecutor(1) as pool:
        assert statuses(served, 1, B) == [200]
        # From here on, whatever waited for the database would wait for ever.
        monkeypatch.setattr("cabida.store.database.READ_SECONDS", 3600)
        monkeypatch.setattr("cabida.store.recorder.PATIENCE_SECONDS", 3600)
        monkeypatch.setattr("cabida.store.budgets.RESEED_SECONDS", 0)
        unknown = {"input": "hi", "previous_response_id": "resp_unknown"}
        asking = pool.submit(
            lambda: [
                *statuses(served, 4),
                served.http.post(
                    "/v1/responses", json=unknown, headers={"x-api-key": "secret-a"}
                ).status_code,
                served.http.get("/requests", headers={"x-api-key": "secret-ops"}).status_code,
            ]
        )
        assert asking.result(60) == [200] * 4 + [503] * 2

    eventually(lambda: len(served.records()) == 6)
