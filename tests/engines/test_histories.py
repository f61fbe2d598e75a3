"""A history is cleaned in its provider's own protocol too, and reasoning goes back to its model."""

import pytest

from tests.support.callers import caller
from tests.support.providers.strict import nodes
from tests.support.replies import PATHS, saying
from tests.support.requests import assistant, tool_turn, user

USE = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
CALL = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": ""}}
ITEM = {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def result(*content):
    return {"type": "tool_result", "tool_use_id": "t", "content": list(content)}


def answer(call_id, content="Dry."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def calling(*calls):
    return {"role": "assistant", "tool_calls": list(calls)}


@pytest.mark.parametrize(
    ("name", "api", "history"),
    [
        ("haiku", "messages", [assistant([text("\n\n"), USE]), user([result(text("Dry."))])]),
        ("haiku", "messages", [assistant([USE]), user([text("See:"), result(text(""))])]),
        ("haiku", "messages", [assistant([]), user("Well?"), assistant(" "), user("Well?")]),
        ("gpt-chat", "chat", [assistant("Dry.") | {"tool_calls": []}, user("Sure?")]),
        ("gpt-chat", "chat", [calling(CALL), calling(CALL | {"id": "d"}), *map(answer, "cd")]),
        ("gpt-chat", "chat", [calling(CALL), assistant("Wait."), answer("c", [PICTURE])]),
        ("astra", "responses", [assistant([text("Dry.", "input_text")]), user("Sure?")]),
        (
            "astra",
            "responses",
            [
                ITEM | {"parsed_arguments": {}},
                {"type": "function_call_output", "call_id": "c", "output": "Dry."},
            ],
        ),
    ],
)
def test_what_a_translation_would_not_write_is_cleaned(serve, providers, name, api, history):
    served = serve(deployments={"d": providers.deployment(name) | {"api": api}})
    key, cap = ("input", {}) if api == "responses" else ("messages", {"max_tokens": 50})

    response = served.http.post(PATHS[api], json={key: [user("Weather?"), *history]} | cap)

    assert (response.status_code, providers.refusals) == (200, [])
    assert "" not in [node.get("arguments") for node in nodes(providers[name].calls[0].body)]
    assert response.headers["x-cabida-changes"]


def test_our_own_reply_from_another_model_goes_back_to_claude(serve, providers, upstream, stream):
    upstream.default = saying("\n\n", ("Lima",))
    local = {"base_url": upstream.url, "model": "m", "served_context_window": 9000}
    served = serve(deployments={"local": local, "haiku": providers.deployment("haiku")})
    client = caller("messages", served, stream=stream, model="local", tools=True)

    heard = client.say("Weather?")
    client.run_tools(heard, model="haiku")

    assert (heard.text, len(providers["haiku"].calls), providers.refusals) == ("\n\n", 1, [])


@pytest.mark.parametrize("given", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize(
    ("engine", "model", "read"),
    [
        ("ollama", "m", {"reasoning"}),
        ("vllm", "m", {"reasoning", "reasoning_content"}),
        ("llama.cpp", "m", {"reasoning_content"}),
        ("groq", "openai/gpt-oss-120b", {"reasoning"}),
        ("deepseek", "deepseek-v4-pro", {"reasoning_content"}),
    ],
)
def test_reasoning_is_sent_in_the_field_that_is_read(library, upstream, given, engine, model, read):
    called, answered = tool_turn({"a": "Red."})
    where = {"engine": engine, "base_url": upstream.url, "model": model}
    gate = library(deployments={"d": where | {"served_context_window": 9000}})

    gate.run([user("Read it."), called | {given: "I must look."}, answered])

    sent = upstream.calls[0].body["messages"][1]
    assert {key for key, value in sent.items() if value == "I must look."} == read


@pytest.mark.parametrize(("thought", "sent"), [("I must look.",) * 2, (None, " ")])
def test_deepseek_gets_its_reasoning_on_another_cloud(library, upstream, thought, sent):
    called, answered = tool_turn({"a": "Red."})
    where = {"engine": "azure", "base_url": upstream.url, "model": "DeepSeek-V4-Pro"}
    gate = library(deployments={"d": where | {"headers": {"api-key": "unused"}}})

    gate.run([user("Read it."), called | {"reasoning_content": thought}, answered])

    assert upstream.calls[0].body["messages"][1]["reasoning_content"] == sent


@pytest.mark.parametrize(
    ("engine", "model", "kept"), [("deepseek", "deepseek-v4-flash", 1), ("openai", "gpt-5.5", 0)]
)
@pytest.mark.parametrize(
    ("api", "turn"),
    [
        ("chat", assistant("Dry.") | {"reasoning_content": "Hm."}),
        ("messages", assistant([{"type": "thinking", "thinking": "Hm."}, text("Dry.")])),
        ("responses", {"type": "reasoning", "id": "7", "content": [text("Hm.", "reasoning_text")]}),
        ("responses", {"type": "reasoning", "id": "rs_cabida_1", "summary": [text("Hm.")]}),
    ],
)
def test_plain_reasoning_goes_to_a_model_that_writes_it(
    serve, upstream, engine, model, kept, api, turn
):
    upstream.default = saying("Yes.")
    where = {"engine": engine, "base_url": upstream.url, "model": model, "api": "responses"}
    key, cap = ("input", {}) if api == "responses" else ("messages", {"max_tokens": 50})

    serve(deployments={"d": where}).http.post(
        PATHS[api], json={key: [user("Weather?"), turn, user("Sure?")]} | cap
    )

    items = upstream.calls[0].body["input"]
    thoughts = [item["content"] for item in items if item.get("type") == "reasoning"]
    assert thoughts == [[text("Hm.", "reasoning_text")]] * kept


@pytest.mark.parametrize(
    "history",
    [
        [
            assistant([{"type": "thinking", "thinking": "", "signature": "s"}, text("\n")]),
            user("?"),
        ],
        [assistant("Dry."), user(" ")],
    ],
)
def test_a_signed_turn_and_the_last_turn_are_left_whole(serve, upstream, history):
    upstream.default = saying("Yes.")
    served = serve(deployments={"d": {"base_url": upstream.url, "model": "m", "api": "messages"}})
    messages = [user("Weather?"), *history]

    served.http.post(PATHS["messages"], json={"messages": messages, "max_tokens": 50})

    assert upstream.calls[0].body["messages"] == messages


@pytest.mark.parametrize(
    ("name", "api", "fields"),
    [
        ("haiku", "messages", {"system": [text(" ")]}),
        ("gpt-chat", "chat", {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}),
    ],
)
def test_settings_that_say_nothing_are_left_out(serve, providers, name, api, fields):
    body = {"messages": [user("Weather?")], "max_tokens": 50}

    serve(deployments={"d": providers.deployment(name)}).http.post(PATHS[api], json=body | fields)

    assert providers[name].calls[0].body.keys().isdisjoint(fields)
