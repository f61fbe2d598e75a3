"""Each figure lands on its own attempt, and each surface tells the same story."""

import asyncio
import json
import pickle
from contextlib import asynccontextmanager
from datetime import date, datetime
from zoneinfo import ZoneInfo

import aiohttp
import openai
import pytest
import time_machine

import cabida
from cabida import UpstreamError
from cabida.clock import local_today, today
from cabida.pipeline import relay
from tests.support.gateway import ask, cli, events
from tests.support.requests import assistant, sized, smol, user, words
from tests.support.upstream import Events, completion, failure

LONG_TITLE = completion('{"title": "far too long"}')
HISTORY = [user("Task"), assistant(words(2000)), user("More"), assistant("Ok"), user("Last")]


def trimming(upstream, window=1000, **route):
    route = {"deployments": ["local"], "fit": True, **route}
    return {"deployments": {"local": smol(upstream, window)}, "routes": {"r": route}}


@pytest.fixture
def contract(tmp_path):
    (tmp_path / "short.yaml").write_text("title: {max_chars: 5}\n")
    return str(tmp_path / "short.yaml")


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
@pytest.mark.parametrize(("greeting", "repaired"), [("hello", False), (words(300), True)])
def test_a_repair_keeps_the_question_or_is_not_made(
    library, upstream, contract, api, greeting, repaired
):
    upstream.default, question = LONG_TITLE, f"Why? {words(600)}"
    messages = [user("hi"), assistant(greeting), user(question)]
    size = library(**trimming(upstream, 9000, contract=contract)).count(messages).input_tokens

    result = library(**trimming(upstream, size + 110, contract=contract)).run(messages, api=api)

    assert result.outcome.attempts == len(upstream.calls) == 1 + repaired
    assert all(user(question) in each.body["messages"] for each in upstream.calls)
    later = [change for change in result.changes if change.endswith("for the repair")]
    assert [change.split()[0] for change in later] == ["fitted", "added"] * repaired


@pytest.mark.parametrize("size", [500, 3000])
def test_the_first_choice_is_not_recorded_as_rerouted(serve, upstream, size):
    deployments = {
        "mid": smol(upstream, 50_000),
        "wide": smol(upstream, 100_000, max_input_tokens=1000),
    }
    routes = {"r": {"deployments": list(deployments), "strategy": "largest"}}
    gateway = serve(deployments=deployments, routes=routes)

    gateway.chat(sized(size))

    assert [(each.deployment, each.rerouted) for each in gateway.records()] == [("mid", False)]


def test_truncation_belongs_to_the_deployment_that_truncated(serve, upstream, second_upstream):
    upstream.will(completion(prompt_tokens=100, model="the-one-that-cuts"))
    deployments = {
        "cuts": smol(upstream, 9000, engine="lmstudio"),
        "good": smol(second_upstream, 9000),
    }
    gateway = serve(deployments=deployments)

    gateway.chat(sized(3000))

    (record,) = gateway.records()
    assert (record.deployment, record.served_model) == ("good", "scripted-model")
    assert (record.reported_input, record.truncated) == (None, False)
    tried = [(each.deployment, each.outcome, each.input_tokens) for each in record.details.attempts]
    assert tried == [("cuts", "truncated", 100), ("good", "answered", 3000)]
    assert 'deployment="cuts",result="truncated"} 1' in gateway.http.get("/metrics").text
    cuts, good = gateway.http.get("/models").text.split(">good<", 1)
    assert "truncated" in cuts and "truncated" not in good


@pytest.mark.slow
def test_every_way_of_counting_gives_the_whole_size(library, serve, upstream, tmp_path):
    gate, gateway = library(**trimming(upstream)), serve(**trimming(upstream))
    whole = gate.count(HISTORY, model="local").input_tokens

    by_route = gateway.http.post("/v1/messages/count_tokens", json={"messages": HISTORY})
    by_command = cli("count", "-", "--json", cwd=tmp_path, input=json.dumps(HISTORY))

    assert whole > 2000
    assert (gate.count(HISTORY).input_tokens, gate.count(HISTORY).admitted) == (whole, False)
    assert by_route.json()["input_tokens"] == json.loads(by_command.stdout)["input_tokens"] == whole
    assert gate.plan(HISTORY).changes == (
        "fitted the history from 2056 to 75 tokens (left out 1 message)",
    )


@pytest.mark.parametrize(
    ("fault", "request_", "kind"),
    [
        (failure(401), ask(), UpstreamError),
        (failure(429, headers={"retry-after": "600"}), ask(), UpstreamError),
        (None, sized(2000), cabida.RequestRejected),
        (None, ask(model="nobody"), cabida.InvalidRequest),
    ],
)
def test_every_error_survives_a_process_pool(library, upstream, fault, request_, kind):
    upstream.will(fault)
    with pytest.raises(kind) as raised:
        library(deployments={"local": smol(upstream)}).run(request_)

    error, copy = raised.value, pickle.loads(pickle.dumps(raised.value))

    assert (type(copy), str(copy), copy.args) == (type(error), error.message, error.args)
    assert vars(copy) == vars(error) and copy.request_id


def test_the_gateway_and_the_transport_word_an_overflow_alike(serve, upstream, tmp_path):
    gateway = serve(deployments={"local": smol(upstream)})
    asked = {"model": "local", "input": words(2000)}
    attached = openai.OpenAI(
        base_url=upstream.url, api_key="unused", http_client=cabida.http_client(gateway.config)
    )

    whole = gateway.http.post("/v1/responses", json=asked)
    streamed = gateway.http.post("/v1/responses", json=asked | {"stream": True})
    with attached, pytest.raises(openai.BadRequestError) as raised:
        attached.responses.create(**asked, stream=True)

    def told(reply):
        ours = {name: value for name, value in reply.headers.items() if "cabida" in name}
        return ours | {"x-cabida-request-id": None}

    transported = raised.value.response
    assert transported.content == whole.content
    assert events(streamed)[-1]["error"] == whole.json()["error"]
    assert told(transported) == told(whole) == told(streamed)


@time_machine.travel(datetime(2027, 1, 24, 20, tzinfo=ZoneInfo("America/Lima")))
def test_west_of_greenwich_only_a_template_gets_the_local_date(serve, upstream, tmp_path):
    (tmp_path / "rules.yaml").write_text('verified_date: "2026-12-25"\ntitle: {max_chars: 5}\n')
    (tmp_path / "dated.jinja").write_text("{{ raise_exception(strftime_now('%d %B')) }}")
    upstream.default = completion('{"title": "Bees"}')
    dated = smol(upstream, chat_template="dated.jinja")
    gateway = serve(
        deployments={"local": smol(upstream), "dated": dated}, contracts={"short": "rules.yaml"}
    )

    checked = gateway.chat(ask(model="local"), x_cabida_contract="short")

    assert (today(), local_today()) == (date(2027, 1, 25), date(2027, 1, 24))
    assert "stale" in checked.headers["x-cabida-warning"]
    assert "24 January" in gateway.chat(ask(model="dated")).text


@asynccontextmanager
async def first_of_three_events(upstream):
    upstream.will(Events([b"a", 0.01, b"b", 0.01, b"c", 600]))
    async with (
        aiohttp.ClientSession() as session,
        session.post(f"{upstream.url}/messages", json={}) as response,
    ):
        yield response, await response.content.readexactly(1)


async def test_rapid_events_share_a_read(upstream, monkeypatch):
    monkeypatch.setattr(relay, "GATHER_SECONDS", 1)
    async with first_of_three_events(upstream) as (response, first):
        relay.let_events_gather(response, waited=0.001, size=1)

        assert first + await response.content.readany() == b"abc"


@pytest.mark.parametrize(("waited", "size"), [(0.02, 1), (0.001, relay.GATHER_BYTES)])
async def test_slow_events_and_full_reads_are_not_delayed(upstream, monkeypatch, waited, size):
    monkeypatch.setattr(relay, "GATHER_SECONDS", 600)
    async with first_of_three_events(upstream) as (response, _), asyncio.timeout(30):
        relay.let_events_gather(response, waited, size)

        assert await response.content.readexactly(2) == b"bc"
