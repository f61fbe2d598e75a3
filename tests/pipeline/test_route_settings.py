"""A route's `defaults` and `overrides` are written once, and reach every protocol."""

import pytest

from cabida.config.loader import parse_text
from cabida.core.errors import ConfigError
from tests.support.gateway import ask, gateway
from tests.support.replies import deployment, forecaster
from tests.support.upstream import Scripted

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
SILENT = {"chat": ask(), "messages": ask(), "responses": {"input": "Hello"}}
STATED = {"max_tokens": 300, "reasoning_effort": "low", "temperature": 0.2}
OTHER = {"seed": 7, "stop": "END", "chat_template_kwargs": {"enable_thinking": False}}


def spell(api, cap, effort, temperature):
    return {"temperature": temperature} | {
        "chat": {"max_tokens": cap, "reasoning_effort": effort},
        "messages": {"max_tokens": cap, "output_config": {"effort": effort}},
        "responses": {"max_output_tokens": cap, "reasoning": {"effort": effort}},
    }[api]


@pytest.fixture(scope="module")
def send(tmp_path_factory):
    settings = {
        "defaults": {"defaults": STATED},
        "overrides": {"overrides": STATED, "raise_output_cap": True},
        "other": {"defaults": OTHER, "overrides": {"temperature": None}},
        "beyond": {"overrides": {"temperature": 1.5, "reasoning_effort": "none"}},
        "long": {"defaults": {"max_tokens": 7990}, "lower_output_cap": "never"},
    }
    routes = {
        f"{name}-{api}": {"deployments": [api], **stated}
        for name, stated in settings.items()
        for api in PATHS
    }
    with Scripted(forecaster) as upstream:
        deployments = {api: deployment(upstream, api, 8000) for api in PATHS}
        upstream.paths["/v1/embeddings"] = {"data": [{"index": 0, "embedding": [0.5]}]}
        folder = tmp_path_factory.mktemp("settings")
        with gateway(folder, deployments=deployments, routes=routes) as served:

            def post(api, route, **fields):
                upstream.calls.clear()
                body = SILENT.get(api, {"input": "a"}) | fields | {"model": route}
                reply = served.http.post(PATHS.get(api, "/v1/embeddings"), json=body)
                calls = upstream.calls if api in PATHS else upstream.other_calls
                return reply, calls[-1].body if calls else None

            yield post


def test_a_default_yields_to_the_caller_and_an_override_does_not(send, api, spoken):
    own, routes = spell(api, 500, "high", 0.9), spell(spoken, 300, "low", 0.2)

    reply, sent = send(api, f"defaults-{spoken}")
    assert routes.items() <= sent.items()
    assert "applied the route's defaults max_tokens, reas" in reply.headers["x-cabida-changes"]

    reply, sent = send(api, f"defaults-{spoken}", **own)
    assert spell(spoken, 500, "high", 0.9).items() <= sent.items()
    assert "route's" not in reply.headers.get("x-cabida-changes", "")

    assert routes.items() <= send(api, f"overrides-{spoken}", **own)[1].items()


def test_either_spelling_of_a_cap_is_the_callers_word(send):
    for route, cap in (("defaults-chat", 500), ("overrides-chat", 300)):
        sent = send("chat", route, max_completion_tokens=500)[1]
        assert (sent.get("max_tokens"), sent["max_completion_tokens"]) == (None, cap)


def test_an_engines_own_field_survives_translation(send, api):
    sent = send(api, "other-chat", temperature=1)[1]

    assert (OTHER | {"stop": ["END"]}).items() <= sent.items()
    assert "temperature" not in sent


def test_a_mapping_is_merged_with_the_callers(send):
    sent = send("chat", "other-chat", chat_template_kwargs={"a": 1})[1]

    assert sent["chat_template_kwargs"] == {"a": 1, "enable_thinking": False}


def test_a_protocol_gets_only_the_fields_and_values_that_it_has(send):
    reply, sent = send("chat", "other-messages")
    assert (sent["stop_sequences"], "seed" in sent) == (["END"], False)
    assert "left out the route's settings seed, chat_t" in reply.headers["x-cabida-changes"]

    sent = send("messages", "beyond-messages")[1]
    assert (sent["temperature"], "output_config" in sent) == (1, False)
    assert send("messages", "beyond-chat")[1]["reasoning_effort"] == "none"


def test_a_thinking_budget_is_brought_within_an_overridden_cap(send):
    thinking = {"type": "enabled", "budget_tokens": 2000}

    sent = send("messages", "overrides-messages", max_tokens=4000, thinking=thinking)[1]

    assert (sent["max_tokens"], sent["thinking"]) == (300, {"type": "disabled"})


def test_they_are_set_before_counting_and_never_on_embeddings(send):
    reply, sent = send("chat", "long-chat")
    assert (reply.status_code, sent) == (400, None)

    assert send("embeddings", "overrides-chat")[1].keys() == {"input", "model"}


def read(tmp_path, settings):
    text = f"deployments: {{d: {{}}}}\nroutes:\n  r: {{deployments: d, defaults: {settings}}}"
    return parse_text(text, tmp_path / "cabida.yaml").routes["r"].defaults


def test_they_are_read_as_meant(tmp_path):
    typed = (
        '{temperature: 0.20, max_output_tokens: "1,000", effort: none, stop: "\\n\\n", user: 7,'
        " extra_body: {min_p: 0.05, top_k: 40}}"
    )

    assert read(tmp_path, typed) == {
        "temperature": 0.2,
        "max_tokens": 1000,
        "reasoning_effort": "none",
        "stop": ["\n\n"],
        "user": "7",
        "min_p": 0.05,
        "top_k": 40,
    }


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("{temprature: 1}", "Did you mean 'temperature'"),
        ("{temperature: hot}", "temperature that must be a number"),
        ("{top_p: 95}", "from 0 to 1"),
        ("{max_tokens: 0}", "above 0"),
        ("{max_tokens: 1,000}", "without a comma"),
        ("{max_tokens: 1, max_completion_tokens: 2}", "max_tokens twice"),
        ("{stream: true}", "cannot set stream"),
        ("[a]", "must be a mapping"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, typed, cause):
    with pytest.raises(ConfigError, match=f"line 3.*{cause}"):
        read(tmp_path, typed)
