"""Advice is followed to the letter, and must then do what it said."""

import re

import pytest
from ruamel.yaml import YAML

from cabida.config.loader import parse_config
from cabida.insights.advice import advise, describe_total
from tests.support.console.agent import Agent, text_of
from tests.support.gateway import cli
from tests.support.requests import assistant, smol, system, tool, tool_turn, user, words

LIMIT = 3996


def results(*sizes):
    turns = (tool_turn({f"c{n}": f"b {words(size)}"}, f"t{n}") for n, size in enumerate(sizes))
    return [each for turn in turns for each in turn]


def followed(messages, advice):
    messages = [dict(each) for each in messages]
    for step in advice:
        if step.kind == "large_result":
            for index in re.findall(r"messages\[(\d+)\]", step.detail):
                messages[int(index)]["content"] = words(LIMIT // 10)
        else:
            left = int(re.search(r"Cut that to ([\d,]+)", step.detail)[1].replace(",", ""))
            messages[{"shorten_system": 0, "shorten_instruction": -1}[step.kind]]["content"] = (
                words(left)
            )
    return messages


@pytest.mark.parametrize(
    "messages",
    [
        [user("Look."), *results(3000, 2900, 2800)],
        [user("Look."), *results(*range(1500, 1506))],
        [system(words(3000)), user("Look."), *results(2500), user(words(2500))],
        [system(words(5000)), user("Look.")],
        [user("Look."), *results(5000)],
    ],
    ids=["three results", "six results", "everything", "system prompt", "latest result"],
)
def test_the_steps_together_make_the_request_fit(serve, upstream, messages):
    routes = {"auto": {"deployments": ["local"]}}
    served = serve(deployments={"local": smol(upstream, 4096)}, routes=routes)
    error = served.chat({"messages": messages}).json()["error"]["cabida"]

    advice = advise(served.records())

    steps = [each for each in advice if each.still_over is not None]
    assert sum(each.tokens for each in steps[:-1]) < error["excess"]
    assert "covers the excess" in describe_total(advice)
    assert served.chat({"messages": followed(messages, steps)}).status_code == 200
    assert sum(map(int, re.findall(r"(\d+) tokens", error["remedy"]))) == error["excess"]


def test_the_cut_that_an_estimate_asks_for_is_enough(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 8192, tokenizer=None)})

    error = served.chat({"messages": [user("word " * 20_000)]}).json()["error"]["cabida"]

    (cut,) = map(int, re.findall(r"(\d+) tokens", error["remedy"]))
    assert "larger window" not in error["remedy"]
    left = 20_000 * (error["input_tokens"] - cut) // error["input_tokens"] - 20
    assert served.chat({"messages": [user("word " * left)]}).status_code == 200


def test_no_part_is_asked_for_more_than_it_has(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 4096)})
    messages = [system(words(4000)), user("Look."), *results(2500), user(words(2500))]

    remedy = served.chat({"messages": messages}).json()["error"]["cabida"]["remedy"]

    assert remedy.startswith("Shorten the system prompt to save 3600 tokens; and ")


@pytest.mark.slow
def test_what_cannot_be_covered_is_said(serve, upstream, tmp_path):
    served = serve(deployments={"local": smol(upstream, 400)})
    served.chat({"messages": [system(words(5000)), user(words(5000))]})

    said = "The request is still 7"
    assert said in text_of(served.http.get("/requests/last"))
    assert said in cli("why", cwd=tmp_path).stdout


def test_a_result_that_is_gone_gets_no_advice(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 4096)})
    agent = Agent(served)
    agent.turn(3500, "dump")
    assert [each.kind for each in advise(served.records())] == ["large_result"]
    agent.messages[-1] = agent.messages[-1] | {"content": "[cleared]"}
    agent.turn()

    assert advise(served.records()) == []


def pasted(keys, advice):
    lines = YAML(typ="safe").load(advice.setting)
    if "routes" in keys:
        return keys | {"routes": {"auto": keys["routes"]["auto"] | lines}}
    return keys | lines


@pytest.mark.parametrize("routed", [True, False])
def test_the_lines_for_another_deployment_get_it_answered(serve, library, upstream, routed):
    keys = {
        "deployments": {n: smol(upstream, w) for n, w in (("a", 900), ("b", 1500), ("c", 9000))}
    }
    keys |= {"routes": {"auto": {"deployments": ["a"]}}} if routed else {}
    served, body = (
        serve(**keys),
        {"model": "auto" if routed else "a", "messages": [user(words(2000))]},
    )
    served.chat(body)

    assert "Let c take it" in text_of(served.http.get("/requests/last"))
    advice = advise(served.records(), parse_config(keys, None), {"b": 1400, "c": 8900})[0]
    assert library(**pasted(keys, advice)).run(body).verdict.deployment == "c"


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


def test_the_overview_names_the_conversation_and_offers_nothing_that_falls_short(serve, upstream):
    running = serve(deployments={"local": smol(upstream, 4096, reserved_output=100)})
    Agent(running, "earlier", [user("Look."), *results(5000, 4900)]).send()
    Agent(running, "later", [system(words(5000)), user("Look.")]).send()

    advice = text_of(running.http.get("/")).partition("What to change")[2]

    assert "See the request, in later" in advice
    assert "Shorten what t0 returns" not in advice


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
