import json
import random
import re
import shutil
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Engine, event

from cabida import ConfigError, load_contract
from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config
from cabida.core.budget import find_period
from cabida.insights.spend import read_spend
from cabida.listings.store.drafts import DraftStore
from cabida.store.api_keys import KeyStore
from cabida.store.database import Database
from cabida.store.ledger import Capture, Ledger
from cabida.store.records import Record, new_id
from cabida.store.tables import metadata
from tests.support.gateway import ask
from tests.support.processes import eventually
from tests.support.requests import sized, smol
from tests.support.upstream import completion

RELEASES = sorted(Path(__file__).with_name("releases").iterdir())


def health(served):
    return served.http.get("/health").json()


def test_a_record_holds_every_figure(serve, upstream, address):
    upstream.will(completion(prompt_tokens=200, completion_tokens=7))
    served = serve(
        ledger=address, deployments={"local": smol(upstream, price={"input": 1, "output": 2})}
    )

    reply = served.chat(sized(200), x_cabida_conversation="añejo".encode())

    found = served.records()[0].to_json()
    assert found["id"] == reply.headers["x-cabida-request-id"]
    assert (found["components"]["instruction"], found["components"]["template"]) == (170, 30)
    assert (found["input_limit"], found["reserved_output"], found["verdict"]) == (
        900,
        100,
        "admitted",
    )
    assert (found["reported_input"], found["reported_output"], found["cost_usd"]) == (
        200,
        7,
        0.000214,
    )
    assert (found["conversation"], found["attempts"][0]["outcome"]) == ("añejo", "answered")


def test_names_that_a_database_would_refuse_do_not_block_the_ledger(serve, upstream, address):
    served = serve(ledger=address, deployments={"local": smol(upstream)})
    upstream.will(completion(model="a\0b", prompt_tokens=2**62))

    served.chat(ask(model="x\0y"))
    served.chat(ask(), x_cabida_conversation=b"\xff\xfe")

    assert (len(served.records()), health(served)["status"]) == (2, "ok")


def test_the_migrations_build_exactly_the_tables(address):
    with closing(Database(address)) as database, database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "cabida_version"})
        assert compare_metadata(context, metadata) == []


def test_pruning_keeps_what_budgets_need_and_a_repeated_group_counts_once(address):
    now = int(time.time() * 1000)
    old, new = (
        Record(id=new_id(at * 1000), at=at, key_name="k", cost_nanos=5) for at in (now - 10**9, now)
    )
    with closing(Database(address)) as database:
        ledger = Ledger(database)
        ledger.append([(old, Capture(b"old body", 2 * now))])
        both = [(old, Capture(b"old body", 2 * now)), (new, Capture(b"new body", 2 * now))]
        ledger.append(both, again=True)

        ledger.prune(requests_before_ms=now - 1000)

        assert [each.id for each in ledger.newest(limit=9)] == [new.id]
        assert (ledger.captured(old.id), ledger.captured(new.id)) == (None, b"new body")
        assert ledger.account("k")[0] == 10


@pytest.mark.slow
def test_a_locked_ledger_degrades_and_spools_what_passes_the_buffer(serve, upstream, tmp_path):
    served = serve(deployments={"local": smol(upstream)}, limits={"ledger_buffer": 3})
    with closing(sqlite3.connect(tmp_path / "cabida.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")

        assert [served.chat(ask()).status_code for _ in range(5)] == [200] * 5
        state = health(served)

    assert (state["status"], state["records_waiting"], state["records_lost"]) == ("degraded", 5, 0)
    eventually(lambda: health(served)["status"] == "ok")
    assert len(served.records()) == 5


def test_a_full_ledger_degrades_and_recovers(serve, upstream):
    pages = [2**30]

    def limit_size(connection):
        if connection.engine.name == "sqlite":
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages[0]}")
            connection.commit()

    event.listen(Engine, "engine_connect", limit_size)
    try:
        served = serve(deployments={"local": smol(upstream)})
        pages[0] = 1
        assert {served.chat(ask()).status_code for _ in range(30)} == {200}
        assert "full" in health(served)["problems"][0]
        pages[0] = 2**30
        eventually(lambda: health(served)["status"] == "ok")
    finally:
        event.remove(Engine, "engine_connect", limit_size)
    assert len(served.records()) == 30


def test_with_postgresql_down_requests_are_served_and_recorded_later(serve, upstream, postgres):
    config = {"ledger": postgres.database(), "deployments": {"local": smol(upstream)}}
    running = serve(**config)
    running.chat(ask())
    postgres.stop()
    try:
        started_meanwhile = serve(**config)
        for served in (running, started_meanwhile):
            assert served.chat(ask()).status_code == 200
            assert health(served)["ledger"] == "degraded"
    finally:
        postgres.start()

    eventually(lambda: len(running.records()) == 3)
    eventually(lambda: health(running)["status"] == "ok")


def test_a_connection_that_died_while_idle_is_no_outage(postgres, monkeypatch):
    monkeypatch.setattr("cabida.store.database.IDLE_SECONDS", 0)
    with closing(Database(postgres.database())) as database:
        assert Ledger(database).newest(limit=1) == []
        postgres.stop()
        postgres.start()

        assert Ledger(database).newest(limit=1) == []


def test_a_ledger_from_a_newer_release_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as newer:
        newer.executescript(
            "CREATE TABLE cabida_version (version_num); INSERT INTO cabida_version VALUES ('9999')"
        )

    with pytest.raises(ConfigError, match="written by a newer cabida"):
        Ledger(Database(f"sqlite:///{tmp_path}/new.db")).newest(limit=1)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_what_a_release_wrote_opens_whole(release, tmp_path, cli):
    """These files are never edited. A release that changes a format adds a folder of its own."""
    folder = shutil.copytree(release, tmp_path / "copy")
    with closing(sqlite3.connect(folder / "cabida.db")) as database:
        database.executescript((folder / "ledger.sql").read_text(encoding="utf-8"))
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))

    # The changelog's upgrade step for a route that has `remedies`.
    written = (folder / "cabida.yaml").read_text(encoding="utf-8")
    (folder / "cabida.yaml").write_text(re.sub(r"remedies: \{[^}]*\}", "fit: true", written))
    for route in expected["configuration"]["routes"].values():
        route.pop("remedies", None)
        if "check_tools" in route:
            # Where it is not stated, it is now left to the engine.
            route["check_tools"] = route["check_tools"] or None

    config = load_config(folder / "cabida.yaml")
    ledger = open_ledger(config)

    found = [each.to_json() for each in ledger.newest(limit=100)]
    assert holds(found, expected["requests"])
    assert holds(
        config.model_dump(mode="json", exclude={"ledger", "contracts"}), expected["configuration"]
    )
    drafts, draft = DraftStore(ledger.database), expected["draft"]
    assert holds(asdict(drafts.get(draft["id"])), draft)
    assert drafts.image(draft["id"]).startswith(b"\xff\xd8")
    assert ledger.account("team-a")[0] == expected["spent"]
    month = find_period("month", ledger.newest(limit=1)[0].at)
    by_key = read_spend(ledger, "key", month, [])
    assert {row.name: row.cost_nanos for row in by_key.rows}["team-a"] == expected["spent"]
    if "spend" not in expected:
        assert read_spend(ledger, "team", month, []).rows == [by_key.total]
    for by, rows in expected.get("spend", {}).items():
        spent = {row.name: row.cost_nanos / 1e9 for row in read_spend(ledger, by, month, []).rows}
        assert spent == {row[by]: row["cost_usd"] for row in rows}
    if "keys" in expected:
        assert holds(
            cli("keys", "list", "--config", config.path, "--json").results, expected["keys"]
        )
    assert KeyStore(ledger.database).add("new", {}, None)
    assert json.loads(ledger.captured(found[-1]["id"])) == expected["captured"]
    assert load_contract(config.contracts["listing"]).version == expected["contract_version"]


def holds(found, expected):
    """Everything expected is there unchanged. A later release may add more."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    assert found == expected
    return True


@pytest.mark.parametrize(
    "name", ["gpt-4o" + " " * 400_000, "ft:gpt-4o:acme\0", "gpt-4o\r\nx: y"], ids=len
)
def test_a_models_name_is_bounded_and_printable(serve, address, name):
    served = serve(ledger=address)

    reply = served.chat(ask(model=name))

    assert (reply.status_code, "at most 200 characters" in reply.text) == (404, True)
    assert len(str(served.records())) + len(str(reply.headers)) + len(reply.text) < 3000


@pytest.mark.parametrize(
    "fault",
    [
        {"route": "half a character \ud800"},
        {"input_tokens": 2**70},
        {"api": None},
        {"route": "a\0b", "conversation": random.Random(1).randbytes(9000).hex()},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_a_record_that_is_refused_keeps_its_cost_and_blocks_no_other(address, fault):
    records = [
        Record(id=new_id(at), at=at, key_name="k", cost_nanos=5, **(fault if at == 2 else {}))
        for at in (1, 2, 3)
    ]
    with closing(Database(address)) as database:
        ledger = Ledger(database)

        ledger.append([(each, None) for each in records])

        assert (len(ledger.newest(limit=9)), ledger.account("k")[0]) == (3, 15)
