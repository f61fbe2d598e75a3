"""A line that an agent changes on every request reaches only the provider that reads it."""

import json

import pytest

from tests.support.replies import forecaster
from tests.support.tool_calls import deployment
from tests.support.weak_model import self_hosted

LINE = "x-anthropic-billing-header: cc_version=2.1.37.0d9; cc_entrypoint=cli; cch={};"
RULES = "You are Claude Code. Keep a=b; here."


def request(model, system, *turns):
    roles = ("user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]
    return {"model": model, "max_tokens": 9, "system": system, "messages": messages}


@pytest.fixture
def served(serve, upstream):
    upstream.default = forecaster
    deployments = {"local": self_hosted(upstream), "claude": deployment(upstream, "messages")}
    deployments["claude"]["price"] = {"input": 3, "output": 15}
    return serve(deployments=deployments, routes={"mixed": {"deployments": ["local", "claude"]}})


@pytest.mark.parametrize("model", ["local", "mixed"])
@pytest.mark.parametrize(
    "write",
    [
        lambda line: [{"type": "text", "text": line}, {"type": "text", "text": RULES}],
        lambda line: f"{line}\n{RULES}",
        lambda line: line + RULES,
    ],
    ids=["blocks", "lines", "joined"],
)
def test_a_local_models_prompt_begins_the_same_on_every_turn(served, upstream, model, write):
    for code, turns in (("a1", ["Hi"]), ("b2", ["Hi", "Hello.", "Go on."])):
        served.http.post("/v1/messages", json=request(model, write(LINE.format(code)), *turns))

    assert [seen.body["messages"][0] for seen in upstream.calls] == [
        {"role": "system", "content": RULES}
    ] * 2
    first, second = served.records()
    assert second.parent_id == first.id
    assert any("billing line" in change for change in second.details.changes)


def test_it_goes_from_a_chat_request_too_but_not_from_what_a_person_says(served, upstream):
    line = LINE.format("a1")
    messages = [{"role": "system", "content": line}, {"role": "user", "content": line}]

    served.chat({"model": "local", "messages": messages})

    assert upstream.calls[0].body["messages"] == messages[1:]


def test_anthropic_still_gets_it(served, upstream):
    served.http.post("/v1/messages", json=request("claude", LINE.format("a1"), "Hi"))

    assert "cch=a1" in json.dumps(upstream.calls[0].body)
