"""What the console says of a server, a turn or a request is what happened."""

import json
from collections import Counter

import pytest

from cabida.config.loader import parse_config
from cabida.core.errors import ConfigError
from cabida.insights.explanation import explain
from cabida.insights.health import read_health
from cabida.insights.search import Filters, find
from cabida.insights.traffic import traffic
from cabida.insights.turns import build_turns
from cabida.server.console.charts import Box
from cabida.store.records import AttemptRecord, Details, Fit
from tests.support.console.agent import OPENING, Agent, text_of
from tests.support.gateway import ask
from tests.support.records import NOW, record, written
from tests.support.requests import assistant, smol, user, words
from tests.support.upstream import Scripted, completion

UP = {"deployment": "local", "unreachable": False, "heard_at": None, "cooling": None}


def test_a_stopped_server_is_neither_answering_nor_chosen(serve, upstream):
    with Scripted() as dying:
        deployments = {"dead": smol(dying), "alive": smol(upstream)}
        routes = {"auto": {"deployments": list(deployments), "strategy": "priority"}}
        served = serve(deployments=deployments, routes=routes)
        served.chat(ask())

    inspected = text_of(served.http.post("/inspector", data={"body": json.dumps(ask())}))

    assert "alive would be chosen" in inspected and "dead ruled out" in inspected
    assert "dead smol on generic failing" in text_of(served.http.get("/models"))


def test_a_server_that_fails_before_any_attempt_has_been_called(serve, upstream):
    with Scripted() as gone:
        served = serve(deployments={"local": smol(gone, None, engine="vllm")})
    assert served.chat(ask()).status_code == 502

    assert served.records()[0].deployment == "local"


@pytest.mark.parametrize(
    ("outcome", "fields", "state"),
    [
        (None, {"verdict": "invalid", "status": "failed", "cause": "timeout"}, "failing"),
        ("cancelled", {"status": "cancelled", "verdict": "admitted"}, "no answer yet"),
        (
            "overflow",
            {"status": "failed", "purpose": "probe", "verdict": "admitted"},
            "not called yet",
        ),
    ],
)
def test_a_state_follows_what_the_server_did(ledger, outcome, fields, state):
    attempts = [AttemptRecord(deployment="local", outcome=outcome)] if outcome else []
    written(ledger, record(0, details=Details(attempts=attempts), **fields))
    sums = traffic(ledger, "1h", NOW + 1000).deployments.get("local", Counter())

    assert read_health(ledger, UP, sums).state == state


def test_each_tile_counts_what_its_name_says(ledger):
    statuses = ("answered", "failed", "cancelled", "output_stopped")
    written(ledger, *(record(n, status=s, rerouted=True) for n, s in enumerate(statuses)))

    assert traffic(ledger, "1h", NOW + 9000).outcomes == {
        "rerouted": 1,
        "failed": 2,
        "cancelled": 1,
    }
    assert len(find(ledger, Filters(rerouted=True), limit=9).records) == 1


def test_a_compaction_is_no_cause_and_the_jump_that_it_removed_is_told(serve, upstream):
    agent = Agent(serve(deployments={"local": smol(upstream, 8000)}))
    agent.until(2)
    agent.turn(5000, "dump")
    agent.messages = [*OPENING, assistant(words(1500)), user("Go on.")]
    agent.send()
    agent.turn()

    growth = agent.growth()

    assert growth.culprit is None
    for path in ("/conversations", "/conversations?name=job"):
        assert growth.past_jump in text_of(agent.gateway.http.get(path))
    assert growth.past_jump.startswith("Turn 3 had added 5,0") and "at turn 4" in growth.past_jump


def test_reported_usage_that_corrects_an_estimate_is_no_fall(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 30_000, tokenizer=None)})
    agent = Agent(served, opening=[user("word " * 4000)])
    upstream.will(completion(prompt_tokens=3700))
    agent.send()
    agent.turn()

    first, second = agent.growth().turns

    assert second.record.input_tokens < first.record.input_tokens
    assert second.change == second.record.input_tokens - 3700


def test_a_step_of_fit_broke_the_cache_though_its_turn_was_retried():
    def turn(number, step, **fields):
        fit = Fit(history_tokens=9000, components={"history": 9000}, step=step, dropped=step)
        return record(number, 5000, tip=str(step), details=Details(fit=fit), **fields)

    usage = {"reported_input": 5000, "reported_cached": 10}
    turns = build_turns([turn(0, 1, **usage), turn(1, 2, status="failed"), turn(2, 2, **usage)], 1)

    assert turns[2].retry and turns[2].broke.why == "fit took a step"


def test_a_bad_answer_is_not_called_answered_and_its_finding_has_figures(serve, upstream, tmp_path):
    (tmp_path / "rules.yaml").write_text('verified_date: "2026-01-01"\ntitle:\n  max_chars: 10\n')
    served = serve(deployments={"local": smol(upstream)}, contracts={"short": "rules.yaml"})
    upstream.default = completion('{"title": "A very long title"}')
    served.chat(ask(), x_cabida_contract="short")

    explanation = explain(served.records()[0], None)

    assert explanation.standings == {"local": "bad answer"}
    assert explanation.tables[1].rows[0][2:] == ("title", "max_chars", "10", "17")


def test_pages_are_readable(serve, upstream):
    cheap = smol(upstream, price={"input": 0.002, "output": 0.0375})
    routes = {name: {"deployments": ["cheap"]} for name in ("one", "two")}
    served = serve(deployments={"cheap": cheap}, routes=routes)
    example = text_of(served.http.get("/inspector")).partition("Request body")[2].partition("Route")

    lost = served.http.get("/modles", headers={"accept": "text/html"})

    assert "would be chosen" in served.http.post("/inspector", data={"body": example[0]}).text
    assert (lost.status_code, "That did not work" in lost.text) == (404, True)
    assert "$0.002 in, $0.0375 out" in served.http.get("/models").text
    assert Box(width=14).letters < len("turn 110") <= Box(width=20).letters


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("temperature", "a route's `defaults`"),
        ("max_tokens", "a route's `defaults`"),
        ("num_tokens", "The keys are"),
        ("tokeniser", "Did you mean 'tokenizer'"),
    ],
)
def test_a_hint_for_a_key_does_not_mislead(key, hint):
    with pytest.raises(ConfigError, match=hint):
        parse_config({"deployments": {"local": {"model": "m", "engine": "vllm", key: 1}}}, None)
