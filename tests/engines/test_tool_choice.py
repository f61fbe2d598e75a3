"""A tool choice is kept on the engines that cannot read one."""

import json

import pytest

from tests.support.callers import question
from tests.support.gateway import ask
from tests.support.providers.tools import functions_of
from tests.support.replies import PATHS, saying
from tests.support.tool_lists import TEXT, define_all, holding
from tests.support.upstream import completion

SCHEMAS = {"clock": holding(), "weather": holding(city=TEXT)}
TOOLS = define_all("chat", SCHEMAS)
NAMED = {
    "chat": {"type": "function", "function": {"name": "weather"}},
    "messages": {"type": "tool", "name": "weather"},
    "responses": {"type": "function", "name": "weather"},
}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED["chat"]]}}


def on(upstream, engine, **more):
    where = {"engine": engine, "base_url": upstream.url, "model": "m"}
    return where | {"served_context_window": 9000} | more


def offered(call):
    return [tool["name"] for tool in functions_of(call.body)], call.body.get("tool_choice")


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp", "lmstudio"])
def test_a_named_tool_is_offered_alone(serve, upstream, engine, api):
    upstream.default = saying("", ("Lima",))
    body = question(api, model="d") | {"tools": define_all(api, SCHEMAS), "tool_choice": NAMED[api]}

    response = serve(deployments={"d": on(upstream, engine)}).http.post(PATHS[api], json=body)

    assert [offered(call) for call in upstream.calls] == [(["weather"], "required")]
    assert "offered only the tool weather" in response.headers["x-cabida-changes"]


@pytest.mark.parametrize(
    ("engine", "choice", "sent"),
    [
        ("ollama", "none", ([], None)),
        ("ollama", ALLOWED, (["weather"], "auto")),
        ("vllm", NAMED["chat"], (list(SCHEMAS), NAMED["chat"])),
    ],
)
def test_only_what_the_choice_allows_is_offered(library, upstream, engine, choice, sent):
    library(deployments={"d": on(upstream, engine)}).run(ask(tools=TOOLS, tool_choice=choice))

    assert offered(upstream.calls[0]) == sent


def test_a_choice_of_a_tool_that_is_not_offered_is_the_callers_mistake(serve, upstream):
    served = serve(deployments={"d": on(upstream, "ollama")})

    response = served.chat(ask(tools=TOOLS[:1], tool_choice=NAMED["chat"]))

    assert response.status_code == 400 and "weather" in response.json()["error"]["message"]


@pytest.mark.parametrize(("choice", "chosen"), [("auto", "ollama"), ("required", "vllm")])
def test_a_deployment_that_can_comply_is_preferred(library, upstream, choice, chosen):
    deployments = {engine: on(upstream, engine) for engine in ("ollama", "vllm")}
    routes = {"auto": {"deployments": list(deployments), "strategy": "priority"}}

    verdict = library(deployments=deployments, routes=routes).count(
        ask(tools=TOOLS, tool_choice=choice)
    )

    assert verdict.deployment == chosen


def test_a_required_call_among_allowed_tools_is_repaired(library, upstream):
    upstream.will(completion("It is dry."), saying("", ("Lima",)))
    choice = ALLOWED | {"allowed_tools": ALLOWED["allowed_tools"] | {"mode": "required"}}
    gate = library(deployments={"d": on(upstream, "ollama")})

    result = gate.run(ask(tools=TOOLS, tool_choice=choice))

    assert [call.name for call in result.tool_calls] == ["weather"]


@pytest.mark.parametrize("first", ["It is dry.", '<tool_call>{"name": "clock"}</tool_call>', None])
def test_an_answer_without_the_named_call_is_repaired(library, upstream, first):
    wrong = completion(first)
    if first is None:
        call = {"id": "c", "type": "function", "function": {"name": "clock", "arguments": "{}"}}
        wrong["choices"][0]["message"]["tool_calls"] = [call]
    held = {"tool_calls": [{"name": "weather", "arguments": {"city": "Lima"}}]}
    upstream.will(wrong, completion(json.dumps(held)))
    gate = library(deployments={"d": on(upstream, "ollama")})

    result = gate.run(ask(tools=TOOLS, tool_choice=NAMED["chat"]))

    assert [call.name for call in result.tool_calls] == ["weather"]
