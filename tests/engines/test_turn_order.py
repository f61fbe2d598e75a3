"""Mistral's order of turns follows its models, and any template or server that asks for it."""

import pytest

from tests.support.needs import recordings
from tests.support.providers.mistral import Mistral
from tests.support.requests import assistant, smol, system, tool, tool_turn, user
from tests.support.upstream import completion, failure

REMINDER = "<system-reminder>\nThe file changed.\n</system-reminder>"
LOOP = tool_turn({"call_0123456789abcdef": "Red."})
UNRULY = [
    *(system("Be brief."), assistant("Ask me."), user("In this folder:"), user("Read it.")),
    *(assistant("I will."), *LOOP, system("Mind the time."), assistant(""), user("Stop. Why?")),
]


def roles(call):
    return [message["role"] for message in call.body["messages"]]


def local(upstream, model, engine="vllm"):
    where = {"engine": engine, "base_url": upstream.url, "model": model}
    return {"d": where | {"served_context_window": 9000}}


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("vllm", "mistralai/Devstral-Small-2-24B-Instruct-2512"),
        ("openrouter", "mistralai/ministral-14b-2512"),
        ("generic", "codestral-latest"),
        ("bedrock", "mistral.magistral-small-2509"),
    ],
)
def test_the_order_follows_the_model(library, upstream, monkeypatch, engine, model):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "unused")

    library(deployments=local(upstream, model, engine)).run({"messages": UNRULY})

    (call,) = upstream.calls
    Mistral()._check_order(messages := call.body["messages"])
    assert roles(call) == ["system", *["user", "assistant"] * 2, "tool", "assistant", "user"]
    assert len(messages[4]["tool_calls"][0]["id"]) == 9
    assert all(message["content"] in str(messages) for message in UNRULY if message["content"])


def test_another_model_is_sent_the_turns_as_they_are(library, upstream):
    library(deployments=local(upstream, "qwen3")).run({"messages": UNRULY})

    assert upstream.calls[0].body["messages"] == UNRULY


@pytest.mark.parametrize(
    ("text", "after_result"), [(REMINDER, []), (f"{REMINDER}\nStop.", ["assistant", "user"])]
)
def test_only_a_persons_words_get_an_answer_before_them(library, providers, text, after_result):
    gate = library(deployments={"d": providers.deployment("mistral")})

    gate.run({"messages": [user("Read it."), *LOOP, user(text)]})

    (call,) = providers["mistral"].calls
    assert roles(call) == ["user", "assistant", "tool", *after_result]
    assert call.body["messages"][-1]["content"].endswith(text)


@pytest.mark.parametrize(
    "words",
    [
        "Unexpected role 'user' after role 'tool'",
        "Conversation roles must alternate user/assistant/user/assistant/...",
        "Tool call id was call_0123456789abcdef but must be a-z, A-Z, 0-9, with a length of 9.",
    ],
)
def test_a_server_that_refuses_the_order_is_sent_it_right(library, upstream, words):
    upstream.will(failure(400, words), completion("Because."))

    result = library(deployments=local(upstream, "mine")).run([user("Read"), *LOOP, user("Why?")])

    assert result.text == "Because."
    assert roles(upstream.calls[1]) == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.recordings
@pytest.mark.parametrize(
    "template",
    [
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "mistralai-Mistral-Nemo-Instruct-2407",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "google-gemma-2-2b-it",
    ],
)
def test_a_template_that_refuses_the_order_costs_no_call(library, upstream, template):
    path = recordings("templates") / "jinja" / f"{template}.jinja"
    gate = library(deployments={"d": smol(upstream, 9000, chat_template=str(path))})

    gate.run({"messages": UNRULY, "tools": [tool("read_file")]})

    assert len(upstream.calls) == 1 and "Stop. Why?" in str(upstream.calls[0].body)
