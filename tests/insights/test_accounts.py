"""Money and failures by attempt, the overview's spans, and the words and filters for causes."""

import sqlite3
from contextlib import closing
from typing import get_args

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import column, select, table

from cabida.contracts.outcome import Cause as ContractCause
from cabida.core.failure import FailureKind
from cabida.core.verdict import Cause
from cabida.insights.phrases import CAUSES
from cabida.insights.search import Filters, find, find_all
from cabida.insights.traffic import traffic
from cabida.store.database import MIGRATIONS, Database
from cabida.store.ledger import Ledger
from cabida.store.records import AttemptRecord, Details
from cabida.store.tables import setbacks, totals
from tests.support.console.agent import Agent, text_of
from tests.support.gateway import ask, cli
from tests.support.needs import ROOT
from tests.support.records import NOW, record, written
from tests.support.requests import smol, words
from tests.support.upstream import failure


def failed_over(second, **fields):
    attempts = [
        AttemptRecord(deployment="dear", outcome="timeout", input_tokens=1000, cost_nanos=100),
        AttemptRecord(deployment="cheap", outcome="answered", input_tokens=1000, cost_nanos=1),
    ]
    details = Details(attempts=attempts)
    return record(
        second, deployment="cheap", cost_nanos=101, details=details, key_name="k", **fields
    )


def sums(opened, name):
    found = traffic(opened, "24h", NOW).deployments[name]
    return [
        found[each] for each in ("requests", "attempts", "failures", "input_tokens", "cost_nanos")
    ]


def test_each_attempt_is_charged_to_its_own_deployment(ledger):
    written(ledger, failed_over(0), failed_over(1).figures_only())

    assert sums(ledger, "dear") == [0, 1, 1, 1000, 100]
    assert sums(ledger, "cheap") == [2, 1, 0, 1000, 102]
    assert ledger.account("k")[0] == 202


def test_calls_that_were_put_right_are_summed_by_deployment(ledger):
    fixed = [record(n, deployment="weak", details=Details(recovered=2, repaired=n)) for n in (0, 1)]
    written(ledger, *fixed, record(2, deployment="strong"))

    assert traffic(ledger, "24h", NOW).call_fixes == {"weak": [4, 0, 1]}


def test_a_record_that_comes_late_is_in_the_next_overview(ledger):
    written(ledger, failed_over(-7200))
    assert traffic(ledger, "24h", NOW).cost_nanos == 101

    written(ledger, failed_over(-7199))

    assert traffic(ledger, "24h", NOW).cost_nanos == 202


def test_a_deployments_requests_include_those_that_it_failed(ledger):
    made = [failed_over(n) if n % 3 else record(n, deployment="dear") for n in range(12)]
    ids = written(ledger, *made, record(20, deployment="cheap"))[::-1]

    for more in ({}, {"status": "answered"}, {"conversation": "chat"}, {"purpose": "request"}):
        filters, found, before = Filters.parse({"deployment": "dear ", **more}), [], None
        while (page := find(ledger, filters, limit=5, before=before, scan=4)).records or page.older:
            found += [each.id for each in page.records]
            if not (before := page.older):
                break
        assert found == ids[1:]
    ledger.prune(requests_before_ms=NOW)
    with ledger.database.transaction() as connection:
        assert connection.execute(select(setbacks)).all() == []


def test_the_stored_totals_are_migrated_and_no_budget_moves(ledger):
    kept = failed_over(0)
    row = {
        name: value
        for name, value in kept.to_row().items()
        if name not in ("marks", "team", "user")
    }
    period = kept.at - kept.at % 300_000
    # Two such requests were summed, and one has since been pruned.
    summed = (period, "k", "cheap", "answered", "", 2, 0, 4000, 0, 202)
    with ledger.database._engine.begin() as connection:
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(settings, "0002")
        connection.execute(table("requests", *map(column, row)).insert(), row)
        old = dict(zip(totals.c.keys(), summed, strict=False))
        connection.execute(table("totals", *map(column, old)).insert(), old)

    assert ledger.account("k")[0] == 202
    assert sums(ledger, "dear") == [0, 1, 1, 1000, 100]
    assert sums(ledger, "cheap") == [2, 2, 0, 3000, 102]
    assert len(list(find_all(ledger, Filters.parse({"deployment": "dear"}), None))) == 1


def test_the_first_releases_totals_come_to_equal_its_attempts(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        script = ROOT / "tests/store/releases/0.1.0/ledger.sql"
        database.executescript(script.read_text(encoding="utf-8"))
    old, new = (Ledger(Database(f"sqlite:///{tmp_path}/{n}.db")) for n in ("old", "new"))
    with closing(old.database), closing(new.database):
        records = old.newest(limit=100)
        written(new, *records)

        migrated, fresh = (traffic(each, "1h", records[0].at) for each in (old, new))

    assert migrated == fresh
    assert migrated.cost_nanos == sum(each.cost_nanos or 0 for each in records) > 0


@pytest.mark.parametrize(("span", "hours"), [("1h", 1), ("24h", 24), ("7d", 168)])
def test_a_span_is_as_long_as_its_name_and_equals_the_ledger(ledger, span, hours):
    edge = 1000 - hours * 3600
    written(ledger, *(record(edge + n, cost_nanos=1) for n in (-400, -100, 1, 600)), record(0))

    seen = traffic(ledger, span, NOW)

    listed = list(find_all(ledger, Filters(since_ms=seen.since_ms), None))
    assert 0 <= NOW - hours * 3_600_000 - seen.since_ms < 300_000
    assert seen.outcomes.total() == len(listed) >= 3
    assert seen.cost_nanos == sum(each.cost_nanos or 0 for each in listed)


def test_a_conversation_that_overflowed_stays_listed_as_recovered(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 4096)})
    agent = Agent(served)
    agent.send()
    agent.turn(5000, "dump")
    assert "recovered" not in text_of(served.http.get("/"))
    agent.messages[-1] = agent.messages[-1] | {"content": words(100)}
    agent.send()

    page = text_of(served.http.get("/"))

    assert (
        "of them in the result of dump (messages[3]). In the conversation job. It overflowed"
        in page
    )
    assert "recovered overflowed" in page
    assert agent.growth().rate < 200


def test_a_side_call_does_not_take_a_conversation_off_the_overview(serve, upstream):
    agent = Agent(serve(deployments={"local": smol(upstream, 4096)}))
    agent.send()
    agent.turn(3500, "dump")
    agent.send([{"role": "user", "content": "Write a title."}])

    assert "Turn 2 added" in text_of(agent.gateway.http.get("/"))


def test_every_cause_has_plain_words():
    codes = {*get_args(FailureKind), *get_args(Cause), *get_args(ContractCause)}

    assert codes - CAUSES.keys() == {"window", "input_cap"}
    assert all(Filters.parse({"cause": said}).causes == (code,) for code, said in CAUSES.items())


@pytest.mark.slow
def test_causes_are_shown_and_found_in_the_same_words(serve, upstream, tmp_path):
    served = serve(deployments={"local": smol(upstream)})
    upstream.will(failure(400))
    served.chat(ask())
    served.chat({})
    served.chat(ask(words(2000)))
    Agent(served).turn(2000)

    def found(cause):
        return served.http.get("/requests", params={"cause": cause}).text.count('class="when"')

    overview, log = text_of(served.http.get("/")), cli("log", cwd=tmp_path, env={"COLUMNS": "200"})
    for said in ("provider refused the request", "was malformed", "mostly the latest message"):
        assert (said in overview, said in log.stdout, found(said)) == (True, True, 1)
    assert [found(e) for e in ("Tool results ", "tool_results", "too long")] == [1, 1, 2]
    assert "Did you mean 'timeout'" in text_of(served.http.get("/requests?cause=timout"))
    assert "Did you mean 'local'" in cli("log", "--deployment", "locl", cwd=tmp_path).stdout
