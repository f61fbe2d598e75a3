"""The ledger's cost is the provider's bill. Each figure is worked from its published rates."""

import pytest

from tests.support.gateway import ask
from tests.support.upstream import Events, chunk, completion

SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-5"
SMALL = {"input_tokens": 1000, "output_tokens": 100}
HOURLY = {
    "input_tokens": 20,
    "output_tokens": 5,
    "cache_creation_input_tokens": 10_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 10_000, "ephemeral_5m_input_tokens": 0},
}


def run(kind, given, written, **more):
    return {"type": kind, "input_tokens": given, "output_tokens": written, **more}


def claude_says(usage, reason, streamed):
    message = {"id": "msg_1", "type": "message", "content": [], "usage": usage}
    if not streamed:
        return message | {"stop_reason": reason}
    opening = {"type": "message_start", "message": message | {"usage": {"input_tokens": 1}}}
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return Events([opening, ending, {"type": "message_stop"}])


@pytest.fixture
def at(serve, upstream, monkeypatch):
    monkeypatch.setenv("TEAM", "team-secret-1234")

    def start(engine, model, budget=None, **settings):
        deployment = {"engine": engine, "model": model, "base_url": upstream.url} | settings
        keys = {"team": {"key_env": "TEAM", "budget_usd": budget}} if budget else {}
        return serve(deployments={"d": deployment}, keys=keys)

    return start


def billed(gateway):
    return gateway.records()[-1].cost_nanos / 1e9


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("model", "usage", "reason", "usd"),
    [
        (SONNET, HOURLY, "end_turn", 0.060135),
        (SONNET, HOURLY | {"cache_creation": None}, "end_turn", 0.037635),
        (OPUS, SMALL | {"speed": "standard", "inference_geo": "global"}, "end_turn", 0.0075),
        (OPUS, SMALL | {"speed": "fast"}, "end_turn", 0.015),
        (OPUS, SMALL | {"speed": "fast", "inference_geo": "us"}, "end_turn", 0.0165),
        (OPUS, SMALL | {"server_tool_use": {"web_search_requests": 3}}, "end_turn", 0.0375),
        (OPUS, SMALL | {"output_tokens": 0}, "refusal", 0),
        (OPUS, SMALL | {"output_tokens": 0}, "max_tokens", 0.005),
        (OPUS, SMALL | {"iterations": [run("compaction", 2000, 200)]}, "end_turn", 0.0225),
        (
            SONNET,
            SMALL
            | {
                "iterations": [
                    run("advisor_message", 2000, 200, model=OPUS),
                    run("message", 1000, 100),
                ]
            },
            "end_turn",
            0.015 + 0.0045,
        ),
        (
            OPUS,
            SMALL
            | {
                "iterations": [
                    run("message", 1000, 0, model=OPUS),
                    run("fallback_message", 1000, 100, model=SONNET),
                ]
            },
            "end_turn",
            0.0045,
        ),
    ],
)
def test_claudes_bill(at, upstream, model, usage, reason, usd, streamed):
    upstream.will(claude_says(usage, reason, streamed))
    gateway = at("anthropic", model)

    gateway.http.post("/v1/messages", json=ask(max_tokens=100, stream=streamed)).raise_for_status()

    assert billed(gateway) == pytest.approx(usd)


def test_a_loop_at_the_provider_is_billed_whole_and_measured_by_its_last_run(at, upstream):
    runs = [run("message", 1000, 50), run("message", 1500, 50), run("compaction", 10, 10)]
    usage = {"input_tokens": 2500, "output_tokens": 100, "iterations": runs}
    upstream.will(claude_says(usage, "end_turn", False))
    gateway = at("anthropic", OPUS)

    reply = gateway.chat(ask())

    assert (reply.json()["usage"]["prompt_tokens"], gateway.records()[0].reported_input) == (
        2500,
        1500,
    )
    assert billed(gateway) == pytest.approx(0.0153)


AUDIO = {
    "prompt_tokens_details": {"audio_tokens": 600},
    "completion_tokens_details": {"audio_tokens": 80},
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("engine", "model", "reply", "usage", "usd"),
    [
        ("openai", "gpt-5.5", {"service_tier": "default"}, {}, 0.008),
        ("openai", "gpt-5.5", {"service_tier": "flex"}, {}, 0.004),
        ("openai", "gpt-5.5", {"service_tier": "priority"}, {}, 0.02),
        ("openai", "gpt-audio", {}, AUDIO, 0.001 + 0.0192 + 0.0002 + 0.00512),
        ("openrouter", "openai/gpt-4o", {}, {"cost": 0.123}, 0.123),
        ("openrouter", "openai/gpt-4o", {}, {"cost": 0.0001, "is_byok": True}, 0.0035),
    ],
)
def test_a_chat_bill(at, upstream, engine, model, reply, usage, usd, streamed):
    figures = reply | {"usage": {"prompt_tokens": 1000, "completion_tokens": 100} | usage}
    last = chunk("Hi", finish="stop") | figures
    upstream.will(Events([last, b"data: [DONE]\n\n"]) if streamed else completion() | figures)
    gateway = at(engine, model, api="chat")

    gateway.chat(ask(stream=streamed)).raise_for_status()

    assert billed(gateway) == pytest.approx(usd)


def test_searches_in_a_response_are_billed_and_opened_pages_are_not(at, upstream):
    output = [
        {"type": "web_search_call", "action": {"type": action}, "status": "completed"}
        for action in ("search", "open_page", "search")
    ] + [{"type": "file_search_call", "status": "completed"}]
    upstream.will({"id": "resp_1", "status": "completed", "output": output, "usage": SMALL})
    gateway = at("openai", "gpt-5.5", api="responses")

    gateway.http.post("/v1/responses", json={"input": "Hi"}).raise_for_status()

    assert billed(gateway) == pytest.approx(0.008 + 0.02 + 0.0025)


def test_generated_images_and_containers_are_billed(at, upstream):
    output = [{"type": "image_generation_call", "status": "completed"}] * 2
    output += [{"type": "code_interpreter_call", "container_id": "cntr_1"}] * 3
    upstream.will({"id": "resp_1", "status": "completed", "output": output, "usage": SMALL})
    gateway = at("openai", "gpt-5.5", api="responses")

    gateway.http.post("/v1/responses", json={"input": "Hi"}).raise_for_status()

    assert billed(gateway) == pytest.approx(0.008 + 2 * 0.25 + 0.03)


def test_a_stated_price_outranks_the_upstreams_figure(at, upstream):
    upstream.will(
        completion() | {"usage": {"prompt_tokens": 1000, "completion_tokens": 0, "cost": 9}}
    )
    gateway = at("openrouter", "openai/gpt-4o", price={"input": 1, "output": 1})

    gateway.chat(ask())

    assert billed(gateway) == pytest.approx(0.001)


@pytest.mark.parametrize(
    "dearer",
    [
        {"speed": "fast"},
        {"inference_geo": "us"},
        {"cache_control": {"type": "ephemeral", "ttl": "1h"}},
        {"tools": [{"type": "web_search_20250305", "name": "web_search", "max_uses": 5}]},
        {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": OPUS}]},
        {"fallbacks": [{"model": SONNET}]},
        {"context_management": {"edits": [{"type": "compact_20260112"}]}},
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_budget_reserves_the_dearest_that_the_request_allows(at, dearer):
    gateway = at("anthropic", OPUS, budget=0.001)

    def could_cost(**more):
        body, key = ask("word " * 20_000, max_tokens=100, **more), {"x-api-key": "team-secret-1234"}
        refusal = gateway.http.post("/v1/messages", json=body, headers=key).json()["error"]
        return float(refusal["message"].rpartition("$")[2].rstrip("."))

    assert could_cost(**dearer) > 1.09 * could_cost()
