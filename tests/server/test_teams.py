"""A team's budget and routes, balances, and alerts."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from cabida.core.budget import find_period
from tests.support.gateway import gateway, write_config
from tests.support.processes import eventually
from tests.support.team import SECRETS, TEN_CENTS, A, B, add_key, keys, priced
from tests.support.upstream import failure

pytestmark = pytest.mark.usefixtures("secrets")

MEMBER = {"team": "search"}


def statuses(served, *callers, **fields):
    return [served.chat(TEN_CENTS | fields, **caller).status_code for caller in callers]


def get(served, path, key="KEY_A"):
    return served.http.get(path, headers={"x-api-key": SECRETS[key]})


@pytest.fixture
def team(upstream):
    def config(usd, a=(), **settings):
        return {
            "deployments": priced(upstream),
            "teams": {"search": {"budget_usd": usd, **settings}},
            "keys": keys(MEMBER | dict(a), MEMBER),
        }

    return config


def test_a_teams_budget_binds_beside_its_keys_at_once_and_after_a_restart(
    tmp_path, team, upstream, address
):
    config = team(0.5, {"budget_usd": 0.2}, budget_period="week") | {"ledger": address}
    answer = upstream.default

    async def slow(seen):
        await asyncio.sleep(0.2)
        return answer

    upstream.default = slow
    with gateway(tmp_path, **config) as served, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: statuses(served, A)[0], range(6))) == [200] * 2 + [429] * 4
        assert statuses(served, B) == [200]
    with gateway(tmp_path, **config) as served, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: statuses(served, B)[0], range(8))) == [200] * 2 + [429] * 6


def test_gateways_that_share_only_a_ledger_keep_one_budget_for_a_team(serve, team, monkeypatch):
    monkeypatch.setattr("cabida.store.budgets.POLL_SECONDS", 0.2)
    pair = [serve(**team(0.5, {"budget_usd": 9})) for _ in range(2)]

    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(statuses, pair * 6, [A, A, B, B] * 3)

    assert sorted(replies) == [[200]] * 5 + [[429]] * 7


def test_both_lists_of_routes_bind(serve, upstream):
    served = serve(
        deployments=priced(upstream, "x", "y", "z"),
        teams={"search": {"routes": ["x", "y"]}},
        keys=keys(MEMBER | {"routes": ["y", "z"]}, MEMBER),
    )

    found = [statuses(served, A, B, model=model) for model in "xyz"]

    assert found == [[403, 200], [200, 200], [403, 403]]
    assert [model["id"] for model in get(served, "/v1/models").json()["data"]] == ["y"]
    assert "may use y, and" in served.chat(TEN_CENTS | {"model": "z"}, **A).text


def test_a_key_does_not_shed_its_teams_limits_by_an_edit(serve, team, cli):
    config = team(0)
    write_config(".", **config)
    carol = add_key(cli, "carol", "--team", "search")
    served = serve(**config)

    write_config(".", **config | {"teams": {"search": {}}})
    eventually(lambda: "teams.search.budget_usd" in get(served, "/health", "KEY_OPS").text)

    assert statuses(served, carol) == [429]
    assert statuses(serve(deployments=config["deployments"]), carol) == [403]


def test_the_balance_is_the_same_when_asked_in_a_refusal_and_as_a_metric(serve, team):
    served = serve(**team(0.25, {"budget_usd": 1}, budget_period="month"))
    assert statuses(served, A, B) == [200, 200]
    end = find_period("month", int(time.time() * 1000))[1] / 1000
    resets_at = datetime.fromtimestamp(end, UTC).isoformat()

    refusal = served.chat(TEN_CENTS, **A).json()["error"]
    balance = get(served, "/v1/balance").json()
    metrics = get(served, "/metrics", "KEY_OPS").text

    own, shared = balance["budgets"]
    assert (balance["remaining_usd"], own["spent_usd"], own["resets_at"]) == (0.05, 0.1, None)
    assert (shared["name"], shared["spent_usd"], shared["resets_at"]) == ("search", 0.2, resets_at)
    assert refusal["cabida"] == shared
    assert refusal["message"].startswith(
        f"Team 'search' has $0.05 left of its budget of $0.25 a month, which resets on "
        f"{resets_at[:10]} at 00:00 UTC."
    )
    assert 'cabida_budget_remaining_usd{kind="team",name="search",period="month"} 0.05' in metrics
    assert 'cabida_budget_spent_usd{kind="key",name="a",period="total"} 0.1' in metrics
    assert served.http.get("/v1/balance").status_code == 401


@pytest.mark.parametrize("day", ["2026-12-28T00:00", "2027-01-03T23:59"])
def test_a_week_runs_from_monday_in_utc(day):
    at = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() * 1000)

    ends = [f"{datetime.fromtimestamp(ms / 1000, UTC):%F %R}" for ms in find_period("week", at)]

    assert ends == ["2026-12-28 00:00", "2027-01-04 00:00"]


@pytest.fixture
def hook(second_upstream, monkeypatch):
    monkeypatch.setattr("cabida.server.alerts.CHECK_SECONDS", 0.03)
    monkeypatch.setattr("cabida.store.alerts.FIRST_RETRY_MS", 10)
    monkeypatch.setattr("cabida.store.budgets.POLL_SECONDS", 0.1)
    second_upstream.default = {"ok": True}
    second_upstream.alerts = {"webhook": f"{second_upstream.url}/messages", "budget_at": [50, 100]}
    second_upstream.heard = lambda: [seen.body["threshold"] for seen in second_upstream.calls]
    return second_upstream


def test_each_threshold_is_told_once_across_replicas_and_restarts(tmp_path, team, hook, address):
    config = team(0.45) | {"ledger": address, "alerts": hook.alerts}
    with gateway(tmp_path, **config) as first, gateway(tmp_path, **config) as second:
        assert statuses(first, A) + statuses(second, B, max_tokens=16_000) == [200, 429]
        assert statuses(first, A) + statuses(second, B) == [200, 200]
        eventually(lambda: hook.heard() == [50])
        assert statuses(first, A, A) + statuses(second, B) == [200, 429, 429]
        eventually(lambda: hook.heard() == [50, 100])
    with gateway(tmp_path, **config) as again:
        assert statuses(again, A) == [429]
        time.sleep(0.2)

    assert hook.heard() == [50, 100]
    last = hook.calls[-1].body
    assert (last["kind"], last["name"], last["remaining_usd"]) == ("team", "search", 0.05)


def test_an_alert_that_is_not_taken_is_sent_again(serve, team, hook, caplog):
    hook.will(failure(500))
    served = serve(**team(0.2), alerts=hook.alerts)

    assert statuses(served, A) == [200]

    eventually(lambda: hook.heard() == [50, 50])
    assert "answered 500" in caplog.text
    assert hook.url not in caplog.text
