"""Advice is followed to the letter, and must then do what it said."""

import pytest
from ruamel.yaml import YAML

from cabida.client.async_client import open_ledger
from cabida.config.loader import load_config, parse_config
from cabida.core.verdict import Verdict
from cabida.insights.advice import advise
from cabida.store.records import Details
from tests.support.console.agent import Agent, text_of
from tests.support.gateway import cli
from tests.support.records import record, written
from tests.support.requests import assistant, smol, system, tool, tool_turn, user, words


def results(*sizes):
    turns = (tool_turn({f"c{n}": f"b {words(size)}"}, f"t{n}") for n, size in enumerate(sizes))
    return [each for turn in turns for each in turn]


def pasted(keys, advice):
    lines = YAML(typ="safe").load(advice.setting)
    if "routes" in keys:
        return keys | {"routes": {"auto": keys["routes"]["auto"] | lines}}
    return keys | lines


def test_the_lines_for_unused_tools_leave_out_just_those(serve, library, upstream):
    keys = {
        "deployments": {"local": {"base_url": upstream.url, "tokenizer": "o200k_base"}},
        "routes": {"auto": {"deployments": ["local"], "tools": {"deny": ["old"]}}},
    }
    tools = [tool(name, words(50)) for name in ("old", "read_file", "idle", "re*")]
    agent = Agent(serve(**keys), model="auto", tools=tools)
    agent.until(3)

    (advice,) = advise(agent.gateway.records(), parse_config(keys, None))
    library(**pasted(keys, advice)).run({"messages": agent.messages, **agent.fields})

    assert upstream.calls[-1].body["tools"] == [tools[1]]


def test_a_tool_that_another_conversation_calls_is_not_denied(serve, upstream):
    running = serve(deployments={"local": {"base_url": upstream.url, "tokenizer": "o200k_base"}})
    tools = [tool(name, words(50)) for name in ("read_file", "search", "idle")]
    Agent(running, "other", tools=tools).turn(tool="search")
    Agent(running, "mine", tools=tools).until(3)

    page = text_of(running.http.get("/conversations", params={"name": "mine"}))

    assert "deny: [idle]" in page and "search" not in page


def test_the_overviews_advice_is_for_its_headline_however_much_came_since(
    serve, upstream, monkeypatch
):
    monkeypatch.setattr("cabida.server.console.overview.SAMPLE", 2)
    running = serve(deployments={"local": smol(upstream, 4096, reserved_output=100)})
    reply = Agent(running, "stuck", [user("Look."), *results(5000)]).send()
    Agent(running, "healthy").until(3)

    headline, _, advice = text_of(running.http.get("/")).partition("What to change")

    assert "In the conversation stuck" in headline
    assert "For the rejected request, in stuck" in advice
    assert reply.json()["error"]["cabida"]["remedy"] in advice


def test_a_record_from_before_suggestions_shows_its_remedy(serve, upstream, tmp_path):
    running = serve(deployments={"local": smol(upstream)})
    verdict = Verdict(deployment="local", cause="window", excess=9, remedy="Compact the history.")
    old = record(0, 1009, status="rejected", details=Details(candidates=(verdict,)))
    ledger = open_ledger(load_config(running.config))
    written(ledger, old)
    ledger.database.close()

    assert "Compact the history." in text_of(running.http.get("/requests/last"))
    assert "Remedy: Compact the history." in cli("why", cwd=tmp_path).stdout


CALL = {"type": "tool_use", "id": "c", "name": "dump", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": words(3000)}
IN_RESPONSES = [
    user("Look."),
    assistant("I will."),
    {"type": "function_call", "call_id": "c", "name": "dump", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": words(3000)},
]


@pytest.mark.parametrize(
    ("path", "body", "api", "expected"),
    [
        (
            "messages",
            {"system": "Rules", "messages": [user("Look."), assistant([CALL]), user([RESULT])]},
            "chat",
            "messages[2]",
        ),
        ("messages", {"system": words(3000), "messages": [user("Look.")]}, "chat", "system"),
        (
            "messages",
            {"messages": [user("Look."), assistant("I"), assistant([CALL]), user([RESULT])]},
            "chat",
            "messages[3]",
        ),
        ("responses", {"instructions": "Rules", "input": IN_RESPONSES}, "chat", "input[3]"),
        (
            "chat/completions",
            {"messages": [system("A"), system("B"), user("Look."), *results(3000)]},
            "messages",
            "messages[4]",
        ),
        (
            "chat/completions",
            {"messages": [system("A"), user("Look."), user(words(3000))]},
            "messages",
            "messages[2]",
        ),
        (
            "chat/completions",
            {"messages": [user("Look."), system("Late"), *results(3000)]},
            "responses",
            "messages[3]",
        ),
        (
            "chat/completions",
            {"messages": [user("Hi")], "tools": [tool("old"), tool("big", words(3000))]},
            "messages",
            "tools[1]",
        ),
    ],
)
def test_every_index_is_the_callers_own(serve, upstream, path, body, api, expected):
    local = {"base_url": upstream.url, "api": api, "served_context_window": 2048}
    routes = {"auto": {"deployments": ["local"], "tools": {"deny": ["old"]}}}
    served = serve(deployments={"local": local | {"tokenizer": "o200k_base"}}, routes=routes)

    reply = served.http.post(f"/v1/{path}", json={"model": "auto", "max_tokens": 50, **body})

    assert f"The largest item is {expected}," in reply.text
    page = text_of(served.http.get("/requests/last"))
    assert f"({expected})" in page
    if "[" in expected and "tools" not in expected:
        assert (
            max(served.records()[0].details.outline.parts, key=lambda p: p.tokens).path == expected
        )
