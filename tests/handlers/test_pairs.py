"""Each client protocol with each upstream protocol, through the gateway."""

import json

import pytest

from tests.support.callers import API_ERRORS, CITY, SYSTEM, caller, question, weather
from tests.support.replies import (
    CITIES,
    FORECAST,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    PATHS,
    Said,
    deployment,
    encoded,
    opening,
    overloaded,
    results_in,
    saying,
    streamed,
)
from tests.support.upstream import DISCONNECT, Events

CONTRACT = {"x-cabida-contract": "short"}


def test_a_loop_of_parallel_tool_calls(hub, api, spoken, stream):
    client = caller(api, hub.gateway, model=spoken, stream=stream, tools=True)

    asked = client.say("Weather in two cities?")
    answered = client.run_tools(asked)

    assert asked.calls == {"call_0": {"city": CITIES[0]}, "call_1": {"city": CITIES[1]}}
    assert (asked.text, asked.stop) == ("Checking.", client.CALLED)
    assert (answered.text, answered.calls, answered.stop) == (FORECAST, {}, client.DONE)
    assert asked.usage == answered.usage == (INPUT_TOKENS, OUTPUT_TOKENS)
    first, second = hub.upstream.calls
    assert first.path == second.path == PATHS[spoken]
    assert results_in(second) == {city: weather(city) for city in CITIES}
    for carried in (SYSTEM, "Checking.", json.dumps(CITY)):
        assert carried in json.dumps(second.body)
    earlier, later = hub.gateway.records(2)
    assert (later.api, later.streamed, later.status) == (api, stream, "answered")
    assert (later.parent_id, later.reported_input) == (earlier.id, INPUT_TOKENS)
    assert later.components["tools"] and later.components["tool_results"]


def test_a_stream_survives_a_split_at_every_byte(hub, api, spoken):
    data = encoded(streamed(spoken, Said("ñ雨", CITIES)))
    hub.upstream.will(Events([item for byte in data for item in (bytes([byte]), 0, 0)]))

    heard = caller(api, hub.gateway, model=spoken, stream=True, tools=True).say("Weather?")

    assert heard.text == "ñ雨"
    assert [each["city"] for each in heard.calls.values()] == list(CITIES)


def test_a_contract_is_checked_and_repaired(hub, api, spoken, stream):
    hub.upstream.will(saying('{"title": "Far too long a title"}'), saying('{"title": "Bees"}'))

    client = caller(api, hub.gateway, model=spoken, stream=stream)
    heard = client.say("A title, please.", extra_headers=CONTRACT)

    assert json.loads(heard.text) == {"title": "Bees"}
    assert "20 characters" in json.dumps(hub.upstream.calls[1].body)


def test_an_output_that_stays_invalid_is_raised(hub, api, stream):
    hub.upstream.will(*[saying('{"title": "Far too long a title"}')] * 2)

    with pytest.raises(API_ERRORS, match="1 error in title") as raised:
        caller(api, hub.gateway, model=api, stream=stream).say("Title?", extra_headers=CONTRACT)

    error = raised.value.body.get("error", raised.value.body)
    assert (error["code"], error["cabida"]["status"]) == ("contract_failed", "invalid")


@pytest.mark.parametrize("fault", ["error", "disconnect"])
def test_a_fault_in_mid_stream_is_raised_by_the_sdk(hub, api, spoken, fault):
    ending = overloaded(spoken) if fault == "error" else DISCONNECT
    hub.upstream.will(Events([*opening(spoken, "Checking the"), 0.05, ending]))

    with pytest.raises(API_ERRORS, match="Overloaded" if fault == "error" else "broke"):
        caller(api, hub.gateway, model=spoken, stream=True).say("Hello")

    assert len(hub.upstream.calls) == 1
    assert hub.gateway.records(1)[0].status == "failed"


def test_a_held_stream_is_kept_alive_in_a_way_that_the_sdk_accepts(serve, upstream, api):
    slow = Events([0.35, *streamed(api, Said("Late."))])
    upstream.will(slow, slow)
    gateway = serve(deployments={api: deployment(upstream, api)}, limits={"keep_alive": 0.05})

    heard = caller(api, gateway, model=api, stream=True).say("Hello")
    raw = gateway.http.post(PATHS[api], json=question(api, model=api) | {"stream": True})

    assert heard.text == "Late."
    assert raw.text.startswith("event: ping" if api == "messages" else ": keep-alive")
