import json

import openai
import pytest

from tests.support.gateway import ask
from tests.support.requests import assistant, sized, smol, system, tool, tool_turn, user, words
from tests.support.upstream import completion


def test_one_token_separates_admission_from_rejection(serve, upstream):
    local = smol(upstream, 32_768, reserved_output=4_096, margin=256)
    gateway = serve(deployments={"local": local})

    fits, over, far = (gateway.chat(sized(size)) for size in (28_416, 28_417, 35_562))

    assert (fits.status_code, over.status_code, far.status_code) == (200, 400, 400)
    assert fits.headers["x-cabida-input-tokens"] == fits.headers["x-cabida-input-limit"] == "28416"
    assert over.json()["error"]["cabida"]["excess"] == 1
    error = far.json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("prompt is too long: 35562 tokens > 28416 maximum")
    assert "exceeds the context window by 7146 tokens" in error["message"]
    assert sum(error["cabida"]["components"].values()) == 35_562
    assert far.headers["x-should-retry"] == "false"
    assert len(upstream.calls) == 1
    assert [each.verdict for each in gateway.records()] == ["admitted", "rejected", "rejected"]


def test_the_sdk_raises_a_rejection_without_repeating_it(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream)})

    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        gateway.openai().chat.completions.create(model="local", **sized(901))

    assert len(gateway.records()) == 1


@pytest.mark.parametrize(
    ("messages", "component", "item", "remedy"),
    [
        ([system(words(2000)), user("Hi")], "system", "messages[0]", "shorten the system prompt"),
        ([user(words(2000))], "instruction", "messages[0]", "shorten the latest message"),
        (
            [user(words(700)), assistant(words(800)), user("Go on")],
            "history",
            "messages[1]",
            "shorten the assistant message (messages[1])",
        ),
        (
            [user("Read it"), *tool_turn({"a": "ok", "b": words(3000)})],
            "tool_results",
            "messages[3]",
            "shorten the tool result of 'read_file' (messages[3])",
        ),
    ],
)
def test_the_remedy_suits_the_cause(library, upstream, messages, component, item, remedy):
    verdict = library(deployments={"local": smol(upstream)}).count(messages)

    assert (verdict.largest_component, verdict.largest_item.path) == (component, item)
    assert verdict.remedy.startswith(f"To save {verdict.excess} tokens, {remedy}")


def test_tools_are_counted_and_named(library):
    deployment = {"engine": "openai", "model": "gpt-4o", "served_context_window": 1000, "margin": 0}
    request = ask("hi", tools=[tool("small"), tool("huge", "word " * 2000)])

    verdict = library(deployments={"d": deployment}).count(request, offline=True)

    assert (verdict.cause, verdict.largest_component) == ("window", "tools")
    assert (verdict.largest_item.path, verdict.largest_item.name) == ("tools[1]", "huge")
    assert verdict.remedy.endswith("stop offering the tool huge.")


def test_no_room_for_output_gives_all_three_figures_and_a_cap_that_works(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream, reserved_output=250)})

    error = gateway.chat(sized(850, max_tokens=300)).json()["error"]
    message = error["message"]

    assert "850 tokens are 150 too many for its window of 1000, less 300 for output" in message
    assert "lower max_tokens to 150" in error["cabida"]["suggestions"][1]["text"]
    assert gateway.chat(sized(850, max_tokens=150)).status_code == 200
    assert gateway.chat(sized(850, max_tokens=151)).status_code == 400


def test_an_input_cap_below_the_window_is_cited(library, upstream):
    local = smol(upstream, 400, max_input_tokens=272)

    verdict = library(deployments={"local": local}).count(sized(300, max_tokens=10))

    assert (verdict.cause, verdict.input_limit, verdict.excess) == ("input_cap", 272, 28)
    assert "input cap of 272" in verdict.reason
    assert "max_tokens" not in verdict.remedy


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_a_blanket_cap_is_lowered_and_reported(serve, upstream, field):
    gateway = serve(deployments={"local": smol(upstream, 2048, margin=256)})

    reply = gateway.chat(sized(40, **{field: 32_000}))

    assert reply.headers["x-cabida-output-cap"] == str(2048 - 256 - 40)
    assert upstream.calls[0].body[field] == gateway.records()[0].output_cap == 1752
    assert 32_000 not in upstream.calls[0].body.values()


def test_a_long_prompt_with_a_blanket_cap_is_told_a_limit_that_compaction_can_meet(
    library, upstream
):
    verdict = library(deployments={"local": smol(upstream)}).count(sized(950, max_tokens=32_000))

    assert (verdict.input_limit, verdict.excess) == (900, 50)


@pytest.mark.parametrize(
    ("client", "cap", "limit"),
    [("pi/1.11.0", 5_000, 28_416), ("curl", 16_384, 28_416), ("curl", 5_000, 27_512)],
)
def test_a_cap_of_habit_does_not_lower_the_limit_that_is_stated(
    serve, upstream, client, cap, limit
):
    local = smol(upstream, 32_768, margin=256, reserved_output=4096)
    gateway = serve(deployments={"local": local})

    admitted, refused = (
        gateway.chat(sized(size, max_tokens=cap), user_agent=client) for size in (27_774, 31_516)
    )

    assert admitted.status_code == 200
    assert f"31516 tokens > {limit} maximum" in refused.json()["error"]["message"]


def test_where_the_reserve_is_a_floor_a_large_cap_takes_nothing_from_the_input(library, upstream):
    route = {"deployments": ["local"], "lower_output_cap": "first", "raise_output_cap": True}
    cabida = library(deployments={"local": smol(upstream)}, routes={"auto": route})

    verdict = cabida.count(sized(40, max_tokens=500))

    assert (verdict.input_limit, verdict.reserved_output) == (900, 100)


@pytest.mark.parametrize(("policy", "chosen"), [("last", "large"), ("first", "small")])
def test_a_route_chooses_when_to_lower(library, upstream, policy, chosen):
    cabida = library(
        deployments={"small": smol(upstream), "large": smol(upstream, 64_000)},
        routes={"auto": {"deployments": ["small", "large"], "lower_output_cap": policy}},
    )

    assert cabida.plan(sized(40, max_tokens=32_000)).chosen == chosen


def test_a_route_may_never_lower(library, upstream):
    routes = {"auto": {"deployments": ["small"], "lower_output_cap": "never"}}
    cabida = library(deployments={"small": smol(upstream)}, routes=routes)

    verdict = cabida.count(sized(40, max_tokens=32_000))

    assert (verdict.cause, verdict.remedy) == (
        "window",
        "To save 31040 tokens, lower max_tokens to 960.",
    )


@pytest.mark.parametrize(
    ("settings", "cap"),
    [
        ({}, None),
        ({"real_context_window": 600}, 500),
        ({"real_context_window": 600, "max_output_tokens": 200}, None),
    ],
)
def test_a_cap_is_added_only_where_the_reply_could_outrun_the_window(
    library, upstream, settings, cap
):
    library(deployments={"local": smol(upstream, **settings)}).run(sized(100))

    assert upstream.calls[0].body.get("max_tokens") == cap


@pytest.mark.parametrize(("window", "reserve"), [(128_000, 4_096), (2_048, 512)])
def test_the_default_reserve_and_margin(library, upstream, window, reserve):
    local = smol(upstream, window, reserved_output=None, margin=None)

    verdict = library(deployments={"local": local}).count(sized(50))

    assert (verdict.reserved_output, verdict.input_limit) == (reserve, window - reserve - 256)


def test_unknown_fields_pass_through_both_ways(serve, upstream):
    reply = completion(novel={"kept": [1, 2.5, None]})
    upstream.will(reply)
    request = {"model": "local", "messages": [user("Hi") | {"mood": "calm"}], "top_a": 10**30}

    answered = serve(deployments={"local": smol(upstream)}).chat(request)

    assert upstream.calls[0].body == request | {"model": "smol"}
    assert answered.json() == reply


def test_a_lone_surrogate_and_a_bom_are_accepted(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream)})
    body = b"\xef\xbb\xbf" + json.dumps(ask("cut \ud83d here")).encode()

    assert gateway.http.post("/v1/chat/completions", content=body).status_code == 200
    assert upstream.calls[0].body["messages"][0]["content"] == "cut \ufffd here"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b'{"messages": [', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        (b"\xff\xfe\xfa", 400, "not"),
        (b'"text"', 400, "must be a JSON object"),
        (b'{"messages": [{"role": "user", "content": 5}]}', 400, "messages[0].content"),
        (json.dumps(ask(model="locl")).encode(), 404, "Did you mean 'local'?"),
        (json.dumps(ask(max_tokens=10**12)).encode(), 400, "output cap"),
    ],
)
def test_bad_input_gets_one_clear_message(serve, upstream, body, status, words):
    gateway = serve(deployments={"local": smol(upstream)})

    reply = gateway.http.post("/v1/chat/completions", content=body)

    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]
    assert not upstream.calls
    assert [each.status for each in gateway.records()] == ["invalid"]


def test_a_template_that_refuses_is_quoted(serve, upstream, tmp_path):
    (tmp_path / "strict.jinja").write_text("{{ raise_exception('Roles must alternate') }}")
    gateway = serve(deployments={"local": smol(upstream, chat_template="strict.jinja")})

    reply = gateway.chat(ask())

    assert reply.status_code == 400
    assert "Roles must alternate" in reply.json()["error"]["message"]


def test_a_request_near_its_limit_is_warned(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream, 1100)})

    assert "x-cabida-warning" not in gateway.chat(sized(800)).headers
    assert gateway.chat(sized(801)).headers["x-cabida-warning"].startswith("80% of the input")


def test_models_shows_the_usable_window(serve, upstream):
    local = smol(upstream, 8000, marketed_context_window=128_000, real_context_window=4000)
    client = serve(deployments={"local": local}).openai()

    (model,) = client.models.list().data

    assert (model.id, model.context_window, model.max_input_tokens) == ("local", 4000, 3900)
    assert client.models.retrieve("local").marketed_context_window == 128_000


def test_a_window_with_no_room_for_any_input_blames_the_settings(library, upstream):
    local = smol(upstream, 256, margin=256, reserved_output=None)

    assert "margin or reserve" in library(deployments={"local": local}).count(ask()).remedy
