"""What callers usually set is made right for each deployment, or the request goes elsewhere."""

import base64
import json

import pytest

from tests.support.callers import CITY
from tests.support.gateway import gateway
from tests.support.providers.roster import DEPLOYMENTS
from tests.support.providers.strict import nodes
from tests.support.replies import PATHS

STAND_IN = "stand-in"
CAP = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}
HOUR = {"type": "integer", "minimum": 0, "maximum": 23}
BOUNDED = {
    "type": "object",
    "properties": {"hour": HOUR, "tags": {"type": "array", "items": HOUR, "maxItems": 3}},
    "required": ["hour", "tags"],
    "additionalProperties": False,
}
PIXELS = {
    "png": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9aw"
    "AAAABJRU5ErkJggg==",
    "gif": base64.b64encode(b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\0;").decode(),
}
SETTINGS = {
    "chat": [
        {"temperature": 0},
        {"temperature": 1.5},
        {"temperature": 0.2, "top_p": 0.9, "reasoning_effort": "high"},
        *({"reasoning_effort": each} for each in ("none", "minimal", "low", "xhigh", "max")),
        {"frequency_penalty": 0, "presence_penalty": 0, "n": 1},
        {"store": False, "user": "ana", "seed": 7},
        {"max_tokens": None, "max_completion_tokens": 500},
        {"max_tokens": None},
        {"parallel_tool_calls": False},
    ],
    "messages": [
        {"temperature": 0},
        {"temperature": 0.2, "top_p": 0.9},
        {"top_k": 40},
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "adaptive"}, "temperature": 1},
        *({"output_config": {"effort": each}} for each in ("low", "xhigh", "max")),
        {"thinking": {"type": "enabled", "budget_tokens": 199_000}, "max_tokens": 200_000},
        {"metadata": {"user_id": "user_" + "a" * 150}},
    ],
    "responses": [
        {"temperature": 0},
        {"temperature": 0.2, "top_p": 0.9, "reasoning": {"effort": "high"}},
        *({"reasoning": {"effort": each}} for each in ("none", "minimal", "low", "xhigh", "max")),
        {"store": False, "prompt_cache_key": "thread-1", "parallel_tool_calls": False},
        {"text": {"verbosity": "low"}},
        {"max_output_tokens": None},
    ],
}


@pytest.fixture(params=DEPLOYMENTS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def served(running, tmp_path_factory):
    deployments = {name: running.deployment(name) for name in DEPLOYMENTS}
    deployments[STAND_IN] = running.deployment("gpt-4.1")
    routes = {
        f"{name}-first": {"deployments": [name, STAND_IN], "strategy": "priority", "sticky": False}
        for name in DEPLOYMENTS
    }
    with gateway(tmp_path_factory.mktemp("set"), deployments=deployments, routes=routes) as served:
        yield served


@pytest.fixture
def send(served, providers, api, name):
    """Returns the body that the named deployment got, or None if the stand-in answered."""

    def send(fields, history=None, *, may_move=False, may_fail_check=False, refusals=0):
        history = history or [{"role": "user", "content": "When is sunset?"}]
        body = {"input" if api == "responses" else "messages": history, CAP[api]: 2048}
        body |= {"model": f"{name}-first" if may_move else name, "tools": [tool(api)]} | fields
        reply = served.http.post(PATHS[api], json={k: v for k, v in body.items() if v is not None})
        assert len(providers.refusals) <= refusals, providers.refusals
        # The scripted answer keeps to no schema, and one that we loosen is checked.
        assert reply.status_code in (200, 422 if may_fail_check else 200), reply.text
        stayed = reply.headers["x-cabida-deployment"] == name
        return providers[name].calls[-1].body if stayed else None

    return send


def tool(api, schema=CITY, **fields):
    if api == "messages":
        return {"name": "weather", "input_schema": schema, **fields}
    function = {"name": "weather", "parameters": schema, **fields}
    return {"type": "function"} | ({"function": function} if api == "chat" else function)


def image(api, kind):
    url = f"data:image/{kind};base64,{PIXELS[kind]}"
    source = {"type": "base64", "media_type": f"image/{kind}", "data": PIXELS[kind]}
    return {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "messages": {"type": "image", "source": source},
        "responses": {"type": "input_image", "image_url": url},
    }[api]


def called(api, call_id, result):
    if api == "messages":
        use = {"type": "tool_use", "id": call_id, "name": "weather", "input": {"city": "Lima"}}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    function = {"name": "weather", "arguments": '{"city": "Lima"}'}
    if api == "responses":
        answer = {"type": "function_call_output", "call_id": call_id, "output": result}
        return [{"type": "function_call", "call_id": call_id, **function}, answer]
    calls = [{"id": call_id, "type": "function", "function": function}]
    answer = {"role": "tool", "tool_call_id": call_id, "content": result}
    return [{"role": "assistant", "content": None, "tool_calls": calls}, answer]


def user(content):
    return {"role": "user", "content": content}


def test_sampling_effort_and_bookkeeping_are_taken(send, api):
    for fields in SETTINGS[api]:
        assert send(fields)
        assert send(fields | {"tools": None, "parallel_tool_calls": None})


@pytest.mark.parametrize(("api", "name"), [("chat", "astra")])
def test_the_highest_effort_is_not_lowered(send):
    assert send({"reasoning_effort": "max", "tools": None})["reasoning"] == {"effort": "max"}


@pytest.mark.parametrize("cap", [1, 500_000])
def test_a_cap_is_brought_into_range(send, api, cap):
    sent = send({CAP[api]: cap})

    (given,) = (sent[key] for key in {*CAP.values(), "max_completion_tokens"} if key in sent)
    assert 1 <= given <= max(cap, 16)


@pytest.mark.parametrize(("api", "field"), [("chat", "stop"), ("messages", "stop_sequences")])
def test_stop_sequences_reach_the_models_that_take_them(send, name, field):
    sent = send({field: ["END"]}, may_move=True)

    takes_none = name in ("astra", "gpt-chat", "azure", "codex", "xai")
    assert ("END" in json.dumps(sent)) != takes_none


def test_the_bounds_of_a_strict_tool_reach_the_model(send, api):
    sent = send({"tools": [tool(api, BOUNDED, strict=True)]}, may_fail_check=True)

    assert "23" in json.dumps(sent["tools"])


def test_the_bounds_of_an_output_schema_reach_the_model(send, api):
    named = {"name": "sunset", "schema": BOUNDED, "strict": True}
    fields = {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": BOUNDED}}},
        "responses": {"text": {"format": {"type": "json_schema", **named}}},
    }[api]

    sent = send(fields | {"tools": None}, may_move=True, may_fail_check=True)

    assert sent is None or "23" in json.dumps(sent)


def test_a_forced_call_stays_forced_or_the_request_moves(send, api, name):
    sent = send(
        {"tool_choice": {"type": "any"} if api == "messages" else "required"}, may_move=True
    )

    if name in ("opus", "deepseek"):
        assert sent is None
    else:
        assert sent["tool_choice"] in ("required", "any", {"type": "any"})


@pytest.mark.parametrize("kind", PIXELS)
def test_an_image_arrives_or_the_request_moves(send, api, name, kind):
    sent = send({}, [user([image(api, kind)])], may_move=True)

    if name in ("deepseek", "groq") or (name, kind) == ("xai", "gif"):
        assert sent is None
    else:
        assert PIXELS[kind] in json.dumps(sent)


@pytest.mark.parametrize("api", ["messages", "responses"])
def test_an_image_in_a_result_arrives_or_the_request_moves(send, api, name):
    history = [user("Show me."), *called(api, "call_1", [image(api, "png")])]

    sent = send({}, history, may_move=True)

    assert sent is None if name in ("deepseek", "groq") else PIXELS["png"] in json.dumps(sent)


def test_late_system_text_reaches_the_model(send, api, name):
    late = {"role": "system" if api == "messages" else "developer", "content": "Use kelvins."}
    history = [user("Hi"), {"role": "assistant", "content": "Hello"}, user("And Lima?"), late]

    # Only its refusal can say what a template that we do not have will take.
    sent = send({}, history, refusals=int((name, api) == ("local", "chat")))

    assert "Use kelvins." in json.dumps(sent)


def test_a_user_may_interrupt_a_loop(send, api):
    history = [user("Lima?"), *called(api, "call_1", "21°"), user("Stop, and be brief.")]

    assert "Stop, and be brief." in json.dumps(send({}, history))


def test_a_call_id_may_come_twice(send, api):
    """Some local servers number each reply's calls from 0."""
    history = [user("Lima?"), *called(api, "call_0", "21°"), *called(api, "call_0", "22°")]

    texts = [value for node in nodes(send({}, history)) for value in node.values()]

    assert "21°" in texts and "22°" in texts


def test_an_empty_reply_and_an_empty_result_can_be_sent_back(send, api):
    silent = {"role": "assistant", "content": [] if api == "messages" else ""}
    history = [user("Hi"), silent, user("Lima?"), *called(api, "call_1", "")]

    assert "Lima?" in json.dumps(send({}, history))
