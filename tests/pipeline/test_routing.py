import base64
import logging
from datetime import date, timedelta

import pytest

from cabida import ConfigError, RequestRejected, SyncCabida
from cabida.engines import ENGINES
from tests.support.counting.vocabulary_cache import at_hand
from tests.support.gateway import ask
from tests.support.needs import ROOT
from tests.support.requests import assistant, sized, smol, tool, user, words
from tests.support.upstream import completion, failure

PIXEL = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(24)).decode()


def price(per_million):
    return {"input": per_million, "output": per_million}


@pytest.fixture
def three(upstream):
    return {
        "cheap": smol(upstream, 1000, price=price(1), priority=3),
        "middle": smol(upstream, 2000, price=price(2), priority=1),
        "wide": smol(upstream, 4000, price=price(3), priority=2),
    }


@pytest.mark.parametrize(
    ("strategy", "size", "chosen"),
    [
        ("cheapest", 100, "cheap"),
        ("cheapest", 1500, "middle"),
        ("largest", 100, "wide"),
        ("priority", 100, "middle"),
        ("priority", 3000, "wide"),
    ],
)
def test_strategies(library, three, strategy, size, chosen):
    routes = {"auto": {"deployments": list(three), "strategy": strategy}}

    plan = library(deployments=three, routes=routes).plan(sized(size))

    assert plan.chosen == chosen
    assert all(each.reason for each in plan.candidates[1:])


def test_cheapest_means_this_request_and_priority_breaks_a_tie(library, upstream):
    cabida = library(
        deployments={
            "reads": smol(upstream, 9000, price={"input": 1, "output": 20}),
            "writes": smol(upstream, 9000, price={"input": 2, "output": 1}, priority=2),
            "twin": smol(upstream, 9000, price={"input": 2, "output": 1}, priority=1),
        }
    )

    assert (cabida.plan(sized(50)).chosen, cabida.plan(sized(5000)).chosen) == ("twin", "reads")


@pytest.mark.parametrize(
    ("settings", "fields", "cause"),
    [
        ({"max_output_tokens": 50}, {"max_tokens": 80}, "output_cap"),
        ({"max_input_tokens": 20}, {}, "input_cap"),
        ({"tokens_per_minute": 20}, {}, "tokens_per_minute"),
        ({"tools": False}, {"tools": [tool("now")]}, "tools"),
        (
            {"images": False},
            {"messages": [user([{"type": "image_url", "image_url": {"url": PIXEL}}])]},
            "images",
        ),
    ],
)
def test_a_candidate_is_ruled_out_with_its_cause(library, upstream, settings, fields, cause):
    deployments = {"first": smol(upstream, 9000, **settings), "second": smol(upstream, 9000)}

    plan = library(deployments=deployments).plan(ask() | fields)

    assert plan.chosen == "second"
    assert plan.candidates[1].cause == cause


def test_a_missing_capability_is_not_worded_as_overflow(library, upstream):
    with pytest.raises(RequestRejected, match="it takes no tools") as raised:
        library(deployments={"local": smol(upstream, tools=False)}).run(ask(tools=[tool("now")]))

    assert raised.value.code == "no_capable_deployment"


def test_a_template_that_drops_stated_tools_warns_and_is_tried_last(library, upstream):
    hosted = {"engine": "openai", "model": "gpt-4o", "base_url": upstream.url}
    free = smol(upstream, price=price(0), tools=True)
    cabida = library(deployments={"free": free, "paid": hosted})

    plan = cabida.plan(ask(tools=[tool("now")]))

    assert (cabida.plan(ask()).chosen, plan.chosen) == ("free", "paid")
    assert plan.candidates[1].admitted
    assert "tools" in plan.candidates[1].warnings[0]


def test_when_none_fits_every_reason_and_the_largest_capacity_are_given(library, three):
    with pytest.raises(RequestRejected) as raised:
        library(deployments=three).run(sized(5000))

    message = raised.value.message
    assert message.startswith("prompt is too long: 5000 tokens > 3900 maximum")
    assert "largest real capacity on offer is 4000 tokens, on wide" in message
    assert all(f"{name}: 5000 tokens are" in message for name in three)
    assert len(raised.value.details["candidates"]) == 3


def prose(tokens):
    """Ten tokens a sentence, in each of these models' vocabularies."""
    return ask("The quick brown fox jumps over the lazy dog. " * (tokens // 10))


@pytest.mark.slow
def test_the_example_routes_by_real_windows(tmp_path, monkeypatch):
    at_hand(monkeypatch, tmp_path, "deepseek3", "gemma3")
    example = (ROOT / "examples" / "real-windows.yaml").read_text()
    dearer = example.replace("{input: 0, output: 0}", "{input: 2, output: 2}")
    (tmp_path / "cabida.yaml").write_text(dearer)

    with SyncCabida(tmp_path / "cabida.yaml") as cabida:
        plans = [cabida.plan(prose(size), offline=True) for size in (50_000, 100_000, 250_000)]
        with pytest.raises(RequestRejected, match="capacity on offer is 200000 tokens, on gemini"):
            cabida.run(prose(250_000))

    assert [plan.chosen for plan in plans] == ["deepseek", "gemini", None]


def test_a_conversation_stays_where_it_was_answered_while_it_fits(
    library, upstream, second_upstream
):
    deployments = {
        "cheap": smol(upstream, 2000, price=price(1)),
        "dear": smol(second_upstream, 1000, price=price(2)),
    }
    cabida, opening = library(deployments=deployments), [user("Hello")]
    cabida.run(opening, model="dear")
    turn = [*opening, assistant("Hello."), user("And then?")]

    assert cabida.run(turn).deployment == "dear"
    assert cabida.run([user("Another one")]).deployment == "cheap"
    assert cabida.run([*turn, assistant("Hello."), user(words(1200))]).deployment == "cheap"


def test_a_named_conversation_stays_although_its_history_is_rewritten(library, three):
    routes = {
        "sticky": {"deployments": list(three)},
        "free": {"deployments": list(three), "sticky": False},
    }
    cabida = library(deployments=three, routes=routes)
    cabida.run(sized(1500), model="sticky", conversation="c")

    assert cabida.run(ask("A summary"), model="sticky", conversation="c").deployment == "middle"
    assert cabida.run(ask("A summary"), model="free", conversation="c").deployment == "cheap"


def test_without_sticky_a_conversation_is_ranked_as_a_new_one_is(library, three):
    cabida = library(deployments=three, routes={"r": {"deployments": list(three), "sticky": False}})
    opening = [user("Hello")]
    cabida.run(opening, model="middle")
    turn = [*opening, assistant("Hello."), user("And then?")]

    followed, fresh = cabida.plan(turn, model="r"), cabida.plan(turn, model="r", offline=True)

    assert followed.chosen == "cheap"
    assert [c.reason for c in followed.candidates] == [c.reason for c in fresh.candidates]


def test_every_decision_is_logged_and_recorded(serve, upstream, caplog):
    small = smol(upstream, price=price(1))
    large = smol(
        upstream, 9000, price=price(2), marketed_context_window=16_000, real_context_window=4000
    )
    gateway = serve(deployments={"small": small, "large": large}, log_format="json")
    upstream.will(completion(prompt_tokens=1500, completion_tokens=500, model="smol-2026"))

    with caplog.at_level(logging.INFO, "cabida.decisions"):
        gateway.chat(sized(1500))

    (logged,) = caplog.records
    for fact in ("1500 of 3900 tokens on large", "real window 4000, marketed 16000, 25% usable"):
        assert fact in logged.message
    for fact in ("not small: 1500 tokens are 600 too many", "answered by 'smol-2026'", "$0.004000"):
        assert fact in logged.message
    (record,) = gateway.records()
    assert logged.cabida == record.to_json()
    assert (record.rerouted, record.cost_nanos) == (True, 4_000_000)


def test_an_old_figure_warns(library, upstream):
    def warnings(days):
        real = {"tokens": 500, "verified_date": date.today() - timedelta(days)}  # noqa: DTZ011
        cabida = library(deployments={"local": smol(upstream, real_context_window=real)})
        return cabida.count(ask()).warnings

    assert warnings(90) == ()
    assert warnings(91) == ("The real window of local is stale: it was verified 91 days ago.",)


@pytest.mark.parametrize(
    ("engine", "path", "header", "cap"),
    [
        ("openai", "/v1/chat/completions", "authorization", "max_completion_tokens"),
        ("azure", "/v1/chat/completions", "api-key", "max_completion_tokens"),
        ("anthropic", "/v1/messages", "x-api-key", "max_tokens"),
        ("groq", "/v1/chat/completions", "authorization", "max_completion_tokens"),
        *(
            (engine, "/v1/chat/completions", "authorization", "max_tokens")
            for engine in ("gemini", "deepseek", "mistral", "openrouter", "lmstudio", "sglang")
        ),
    ],
)
def test_presets_send_our_key_and_never_the_callers(
    serve, upstream, monkeypatch, engine, path, header, cap
):
    monkeypatch.setenv("OUR_KEY", "ours-123456")
    settings = {"engine": engine, "base_url": upstream.url, "model": "m", "api_key_env": "OUR_KEY"}
    gateway = serve(deployments={"d": settings | {"served_context_window": 8000}})
    upstream.will(failure(400))

    gateway.chat(
        ask(max_tokens=9), authorization="Bearer theirs", x_api_key="theirs", cookie="theirs"
    )

    (seen,) = upstream.calls
    assert (seen.path, seen.body[cap]) == (path, 9)
    assert seen.headers[header].endswith("ours-123456")
    assert "theirs" not in str([each.headers for each in (seen, *upstream.other_calls)])
    assert ("plugins" in seen.body) == (engine == "openrouter")


def test_with_no_configuration_the_providers_with_keys_are_offered(serve, monkeypatch):
    monkeypatch.setenv(ENGINES["anthropic"].key_env, "sk-ant-unused")

    names = [model.id for model in serve().openai().models.list()]

    assert names
    assert all(name.startswith("claude") for name in names)


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4o-2024-08-06", "openai/gpt-4o"])
def test_a_catalogue_model_needs_no_figures_but_running_it_needs_a_key(library, model):
    cabida = library()

    assert cabida.count(ask(), model=model).input_limit == 128_000 - 4_096 - 256
    with pytest.raises(ConfigError, match="set OPENAI_API_KEY"):
        cabida.run(ask(), model=model)


def test_a_stated_figure_outranks_the_catalogue(library):
    stated = {"engine": "openai", "model": "gpt-4o", "marketed_context_window": 200_000}

    assert library(deployments={"d": stated}).count(ask()).window == 200_000


def test_a_measurement_of_an_alias_is_not_stale_for_being_one(library, upstream):
    upstream.paths["/v1/models"] = {"data": [{"id": "listed"}]}
    unmeasured = library(deployments={"d": smol(upstream, None)})
    unmeasured.count(ask())
    serving = unmeasured._cabida._pipeline.fleet.deployment("d").snapshot.serving

    measured = library(deployments={"d": smol(upstream, {"tokens": 900, "model": serving})})

    assert measured.count(ask()).warnings == ()


def test_what_cannot_be_translated_goes_to_a_provider_that_speaks_its_protocol(library, upstream):
    hosted = {"engine": "openai", "model": "gpt-4o", "base_url": upstream.url}
    cabida = library(deployments={"free": smol(upstream, price=price(0)), "hosted": hosted})
    upstream.will({"id": "resp_1", "status": "completed", "output": []})
    request = {"input": "Any news?", "tools": [{"type": "web_search"}]}

    assert cabida.run(request).deployment == "hosted"
    assert (upstream.calls[0].path, upstream.calls[0].body["tools"]) == (
        "/v1/responses",
        request["tools"],
    )
    assert cabida.plan(request).candidates[1].cause == "protocol"
