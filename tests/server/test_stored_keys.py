"""`cabida keys`, and the gateways that follow it."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import time_machine
from sqlalchemy import select

from cabida.config.loader import load_config
from cabida.core.errors import ConfigError
from cabida.server.access import check_access
from cabida.store.api_keys import KeyStore
from cabida.store.database import Database
from cabida.store.tables import metadata
from tests.support.crowd import await_queued
from tests.support.gateway import gateway, write_config
from tests.support.processes import eventually
from tests.support.team import TEN_CENTS, A, add_key, keys, priced


@pytest.fixture(autouse=True)
def soon(monkeypatch):
    monkeypatch.setattr("cabida.server.maintenance.KEYS_SECONDS", 0.02)


def status(served, key=()):
    headers = {name.replace("_", "-"): value for name, value in dict(key).items()}
    return served.http.get("/v1/models", headers=headers).status_code


def test_a_key_is_added_rotated_and_revoked_in_every_gateway(serve, cli, upstream, address):
    config = {"ledger": address, "deployments": priced(upstream)}
    pair = serve(**config), serve(**config)

    def comes_to(expected, key=()):
        eventually(lambda: [status(served, key) for served in pair] == [expected] * 2)

    def rotate(*flags):
        return {"x_api_key": cli("keys", "rotate", "carol", *flags, "--json").results[0]["key"]}

    comes_to(200)
    first = add_key(cli, "carol")
    comes_to(401)
    comes_to(200, first)
    second = rotate("--grace", "24h")
    comes_to(200, second)
    comes_to(200, first)
    third = rotate()
    comes_to(401, second)
    comes_to(401, first)
    comes_to(200, third)
    cli("keys", "revoke", "carol")
    comes_to(401, third)

    assert [status(each) for each in (*pair, serve(**config))] == [401] * 3
    with closing(Database(address)) as database, database.transaction() as connection:
        stored = str([connection.execute(select(t)).all() for t in metadata.tables.values()])
    listed = cli("keys", "list", "--json").out
    assert (json.loads(listed)["status"], "carol" in stored) == ("revoked", True)
    assert not any(key["x_api_key"][-12:] in stored + listed for key in (first, second, third))


def test_revoking_a_key_refuses_what_it_has_queued(serve, cli, upstream):
    write_config(".")
    key = add_key(cli, "carol", "--admin")
    limited = priced(upstream)["m"] | {"requests_per_minute": 1}
    served = serve(deployments={"m": limited})
    served.chat(TEN_CENTS, **key)

    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(served.chat, TEN_CENTS, **key) for _ in range(2)]
        await_queued(served, 2, **{"x-api-key": key["x_api_key"]})
        cli("keys", "revoke", "carol")

    assert [reply.result().status_code for reply in waiting] == [401, 401]
    assert len(upstream.calls) == 1


def test_a_misspelt_route_is_pointed_out(cli, upstream):
    write_config(".", deployments=priced(upstream, "search"))

    assert "Did you mean 'search'?" in cli("keys", "add", "carol", "--routes", "serach").err
    assert "no route" not in cli("keys", "add", "dave", "--routes", "search,sear*").err


def test_a_key_made_with_no_configuration_names_its_ledger(cli):
    assert "There is no cabida.yaml here" in cli("keys", "add", "carol").err


def test_a_rotated_key_keeps_its_spending_and_an_updated_one_its_secret(serve, cli, upstream):
    write_config(".")
    old = add_key(cli, "carol", "--budget", "$0.20", "--period", "weekly")
    served = serve(deployments=priced(upstream))
    assert served.chat(TEN_CENTS, **old).status_code == 200
    new = {"x_api_key": cli("keys", "rotate", "carol", "--grace", "1h").out.strip()}
    eventually(lambda: status(served, new) == 200)

    assert [served.chat(TEN_CENTS, **key).status_code for key in (new, new, old)] == [200, 429, 429]
    (updated,) = cli("keys", "update", "carol", "--budget", "0.3", "--json").results
    assert (updated["budget_usd"], updated["budget_period"]) == (0.3, "week")
    eventually(lambda: served.chat(TEN_CENTS, **new).status_code == 200)
    assert served.chat(TEN_CENTS, **new).status_code == 429


def test_a_key_expires_and_so_does_a_grace(serve, cli, upstream, secrets):
    write_config(".")
    old = add_key(cli, "carol", "--expires", "90d")
    new = {"x_api_key": cli("keys", "rotate", "carol", "--grace", "24h").out.strip()}
    served = serve(deployments=priced(upstream), keys=keys())

    def after(hours):
        with time_machine.travel(time.time() + hours * 3600):
            return [status(served, key) for key in (old, new, A)]

    assert (after(23), after(25)) == ([200, 200, 200], [401, 200, 200])
    assert (after(90 * 24 - 1), after(90 * 24 + 1)) == ([401, 200, 200], [401, 401, 200])


def test_only_an_admins_key_opens_the_console(serve, cli, upstream):
    write_config(".")
    made = add_key(cli, "carol"), add_key(cli, "ops", "--admin")
    http = serve(deployments=priced(upstream)).http

    replies = [http.get("/spend", headers={"x-api-key": key["x_api_key"]}) for key in made]

    assert [reply.status_code for reply in replies] == [403, 200]


def test_a_stored_key_is_enough_for_a_gateway_that_others_can_reach(cli):
    config = load_config(write_config(".", allowed_hosts=["llm.example.com"]))
    with pytest.raises(ConfigError, match="cabida keys add"):
        check_access(config, "127.0.0.1")

    add_key(cli, "carol")

    check_access(config, "127.0.0.1")


def test_an_outage_opens_nothing(tmp_path, cli, upstream, postgres, monkeypatch):
    config = {"ledger": postgres.database(), "deployments": priced(upstream)}
    with gateway(tmp_path, **config):
        pass  # It has been seen with no keys.
    key = add_key(cli, "carol")
    with gateway(tmp_path, **config) as running:
        postgres.stop()
        with gateway(tmp_path, **config) as blind:
            try:
                assert (status(running), status(running, key)) == (401, 200)
                assert (status(blind), status(blind, key)) == (503, 503)
                assert [s.http.get("/ready").status_code for s in (running, blind)] == [200, 503]
            finally:
                postgres.start()
            eventually(lambda: blind.http.get("/ready").status_code == 200)
            assert (status(blind), status(blind, key)) == (401, 200)


def test_a_gateway_stays_closed_when_its_ledger_loses_its_keys(serve, cli, upstream, tmp_path):
    write_config(".")
    key = add_key(cli, "carol")
    served = serve(deployments=priced(upstream))

    with closing(Database(f"sqlite:///{tmp_path}/cabida.db")) as database:
        with database.transaction() as connection:
            connection.exec_driver_sql("DELETE FROM api_keys")
        eventually(lambda: status(served, key) == 401)

    assert status(served) == 401


def test_a_key_whose_settings_cannot_be_read_is_off_and_stops_no_revocation(serve, cli, upstream):
    write_config(".")
    carol = add_key(cli, "carol")
    served = serve(deployments=priced(upstream))
    with closing(Database("sqlite:///cabida.db")) as database:
        odd = {"x_api_key": KeyStore(database).add("odd", {"a_later_limit": 1}, None)}

    cli("keys", "revoke", "carol")

    eventually(lambda: status(served, carol) == 401)
    assert status(served, odd) == 401


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("add carol", "already"),
        ("add a", "is in"),
        ("revoke a", "is in"),
        ("revoke karol", "Did you mean 'carol'?"),
        ("add =cmd", "name has up to 100"),
        ("add dan --team serch", "Did you mean 'search'?"),
        ("add dan --budget -5", "--budget must"),
        ("add dan --budget 5 --period year", "--period must"),
        ("add dan --period month", "needs a --budget"),
        ("add dan --budget=", "blank"),
        ("add dan --expires 90", "such as 90d"),
        ("add dan --expires 2020-01-01", "a date to come"),
        ("rotate carol --grace soon", "such as 30m"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cli, arguments, words):
    write_config(".", keys=keys(), teams={"search": {}})
    add_key(cli, "carol")
    before = cli("keys", "list", "--json").out

    cli("keys", *arguments.split())

    assert (cli.status, words in cli.err) == (2, True), cli.err
    assert cli("keys", "list", "--json").out == before
