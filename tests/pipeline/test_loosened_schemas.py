"""Where we take a bound out of a schema for a provider, we check the answer against it."""

import json

import pytest

from tests.support.gateway import ask, events
from tests.support.tool_calls import Caller

HOUR = {
    "type": "object",
    "properties": {"hour": {"type": "integer", "maximum": 23}},
    "required": ["hour"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "t", "strict": True, "schema": HOUR}}
LATE, FINE = '{"hour": 99}', '{"hour": 9}'


def tool(name, strict):
    return {"type": "function", "function": {"name": name, "parameters": HOUR, "strict": strict}}


@pytest.fixture
def served(serve, upstream):
    where = {"base_url": upstream.url}
    return serve(
        deployments={
            "claude": where | {"engine": "anthropic", "model": "claude-sonnet-4-5"},
            "gpt": where | {"engine": "openai", "model": "gpt-4o"},
        }
    )


def test_an_answer_past_the_bound_is_repaired(served, upstream):
    Caller(upstream, [LATE], [FINE])

    reply = served.chat(ask(model="claude", response_format=FORMAT))

    assert reply.json()["choices"][0]["message"]["content"] == FINE
    assert "hour" in json.dumps(upstream.calls[1].body["messages"][-1])
    assert reply.headers["x-cabida-attempts"] == "2"


def test_a_second_miss_is_an_error(served, upstream):
    Caller(upstream, [LATE], [LATE])

    reply = served.chat(ask(model="claude", response_format=FORMAT))

    assert (reply.status_code, served.records()[0].status) == (422, "output_invalid")


@pytest.mark.parametrize(("answer", "fails"), [(FINE, False), (LATE, True)])
def test_a_stream_still_flows_and_ends_with_the_verdict(served, upstream, answer, fails):
    Caller(upstream, [answer])

    reply = served.chat(ask(model="claude", response_format=FORMAT, stream=True))

    assert upstream.calls[0].body["stream"] and len(upstream.calls) == 1
    assert ("error" in events(reply)[-1], "[DONE]" in reply.text) == (fails, not fails)


def test_an_answer_that_was_cut_off_says_so_itself(served, upstream):
    Caller(upstream, ['{"hour'], stop_reason="length")

    reply = served.chat(ask(model="claude", response_format=FORMAT))

    assert reply.json()["choices"][0]["finish_reason"] == "length"
    assert "x-cabida-contract-status" not in reply.headers


def test_a_provider_that_enforces_the_schema_is_not_second_guessed(served, upstream):
    Caller(upstream, [LATE])

    assert served.chat(ask(model="gpt", response_format=FORMAT)).status_code == 200


def test_a_schema_that_translation_makes_optional_is_checked(served, upstream):
    Caller(upstream, [LATE], [FINE])
    config = {"format": {"type": "json_schema", "schema": HOUR}}

    reply = served.http.post("/v1/messages", json=ask(model="gpt", output_config=config))

    assert reply.json()["content"][0]["text"] == FINE


@pytest.mark.parametrize("stream", [False, True])
def test_a_strict_tools_call_is_checked_and_no_others(served, upstream, stream):
    Caller(upstream, [("strict", LATE)], [("strict", FINE), ("loose", '{"hour": 77}')])
    tools = [tool("strict", True), tool("loose", False)]

    reply = served.chat(ask(model="claude", tools=tools, stream=stream))

    assert (reply.status_code, len(upstream.calls)) == (200, 2)
    assert "77" in reply.text and ":99" not in reply.text.replace(" ", "")
