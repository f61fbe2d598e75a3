"""Nothing about a request changes without a change that its caller can see."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cabida import InvalidRequest
from cabida.engines import ENGINES
from cabida.wire.codecs import CODECS
from tests.support.requests import assistant, system, user
from tests.support.tool_calls import Caller
from tests.support.wire.samples import APIS, REQUESTS

ADDRESSING = ("model", "stream_options")
THINKING = {
    "max_tokens": 32_000,
    "thinking": {"type": "enabled", "budget_tokens": 16_000},
    "messages": [user("Why?")],
}


def speaking(upstream, api, window=200_000, **more):
    Caller(upstream, *[["Yes."]] * 200)
    where = {"base_url": upstream.url, "model": "m", "api": api, "served_context_window": window}
    return {"deployments": {"d": where | more}}


def test_a_thinking_budget_that_is_cut_is_reported(serve, upstream):
    served = serve(**speaking(upstream, "messages", 8192))

    reply = served.http.post("/v1/messages", json=THINKING)

    sent = upstream.calls[0].body
    cap, budget = sent["max_tokens"], sent["thinking"]["budget_tokens"]
    changes = (
        f"lowered the output cap from 32000 to {cap}",
        f"lowered the thinking budget from 16000 to {budget}",
    )
    assert budget == cap * 3 // 4
    assert reply.headers["x-cabida-changes"] == "; ".join(changes)
    assert served.records()[0].details.changes == changes


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_is_turned_off_in_the_open_rather_than_starve_the_answer(serve, upstream, stream):
    served = serve(**speaking(upstream, "messages", 1400))

    reply = served.http.post("/v1/messages", json=THINKING | {"stream": stream})

    assert 1024 < upstream.calls[0].body["max_tokens"] < 1366
    assert upstream.calls[0].body["thinking"] == {"type": "disabled"}
    assert "turned thinking off" in reply.headers["x-cabida-changes"]


def test_a_plan_lists_the_changes_that_a_run_makes(library, upstream):
    gate = library(**speaking(upstream, "messages", 8192))

    assert gate.plan(THINKING).changes == gate.run(THINKING).changes != ()


MARKED = [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]
IMAGE = {"type": "image_url", "image_url": {"url": "https://a.test/a.png", "detail": "low"}}


@pytest.mark.parametrize(
    ("api", "target", "fields", "named"),
    [
        ("chat", "messages", {"seed": 0}, "seed"),
        ("chat", "responses", {"frequency_penalty": 1, "user": "u"}, "frequency_penalty, user"),
        ("chat", "messages", {"novel": {"a": 1}}, "novel"),
        ("chat", "messages", {"messages": [user("Hi") | {"name": "Ana"}]}, "messages.name"),
        ("chat", "messages", {"messages": [user([IMAGE])]}, "image detail"),
        ("messages", "chat", {"top_k": 5}, "top_k"),
        ("messages", "chat", {"messages": [user(MARKED)]}, "cache_control"),
        ("messages", "responses", {"system": MARKED}, "cache_control"),
        ("messages", "chat", {"thinking": {"type": "adaptive"}}, "thinking"),
        ("messages", "chat", {"tools": [{"name": "f", "input_examples": [{}]}]}, "input_examples"),
        ("responses", "chat", {"text": {"verbosity": "low"}}, "text.verbosity"),
        ("responses", "messages", {"reasoning": {"summary": "auto"}}, "reasoning.summary"),
    ],
)
def test_what_a_translation_drops_is_named(library, upstream, api, target, fields, named):
    body = {CODECS[api].list_key: [user("Hi")]} | fields

    changes = library(**speaking(upstream, target)).run(body, api=api).changes

    assert [change for change in changes if change.startswith("left out") and named in change]


def test_reasoning_that_a_translation_drops_is_named(library, upstream):
    history = [user("Hi"), assistant("Yes") | {"reasoning_content": "Hm."}, user("On")]

    result = library(**speaking(upstream, "responses")).run(history)

    assert result.changes == ("left out earlier reasoning",)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("target", ["chat", "responses"])
def test_a_translation_that_loses_nothing_reports_nothing(library, upstream, api, target):
    body = {CODECS[api].list_key: [user("Hi")], "store": False, "metadata": {}, "seed": None}

    assert library(**speaking(upstream, target)).run(body, api=api).changes == ()


@pytest.mark.parametrize(
    ("api", "target", "field"),
    [
        ("messages", "chat", {"inference_geo": "us"}),
        ("chat", "messages", {"inference_geo": "us"}),
        ("chat", "responses", {"provider": {"zdr": True}}),
    ],
)
def test_a_field_that_says_where_data_may_go_pins_the_request(
    library, upstream, api, target, field
):
    body = {"messages": [user("Hi")], **field}

    with pytest.raises(InvalidRequest, match=next(iter(field))):
        library(**speaking(upstream, target)).run(body, api=api)

    assert upstream.calls == []
    library(**speaking(upstream, api)).run(body, api=api)
    assert field.items() <= upstream.calls[0].body.items()


EXTRAS = {
    "temperature": 1.9,
    "top_p": 0.5,
    "seed": 1,
    "store": True,
    "frequency_penalty": 1,
    "reasoning_effort": "max",
    "max_tokens": 150_000,
}
HOSTED = ("openai", "gemini", "mistral", "deepseek", "groq", "xai", "openrouter", "together")


@pytest.fixture
def every_provider(library, upstream, monkeypatch):
    Caller(upstream, *[["Yes."]] * 200)
    for name in HOSTED:
        monkeypatch.setenv(ENGINES[name].key_env, "k")
    where = {"base_url": upstream.url, "model": "m", "served_context_window": 100_000}
    return library(deployments={name: where | {"engine": name} for name in HOSTED})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(HOSTED), st.sets(st.sampled_from(list(EXTRAS))), st.booleans())
def test_a_body_differs_from_the_callers_only_if_changes_say_so(
    every_provider, upstream, engine, keys, with_tools
):
    history = REQUESTS["chat"]["messages"] if with_tools else [system("Be brief."), user("Hi")]
    body = {"messages": history} | {key: EXTRAS[key] for key in keys}

    changes = every_provider.run(body, model=engine).changes

    sent = {
        key.replace("_completion", ""): value
        for key, value in upstream.calls[-1].body.items()
        if key not in ADDRESSING
    }
    assert bool(changes) == (sent != body)
