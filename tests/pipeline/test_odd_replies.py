"""Replies that real providers give, though their protocol does not describe them."""

import typing

import pytest
from openai.types.responses import ResponseError

from cabida.core.reply import Usage
from cabida.wire.codecs import CODECS
from cabida.wire.failures import classify_event
from tests.support.callers import API_ERRORS, caller
from tests.support.gateway import ask
from tests.support.upstream import Events, chunk, completion

DONE = b"data: [DONE]\n\n"
BLANK = {"function_call": {"name": "", "arguments": ""}, "audio": {"id": "", "expires_at": 0}}
CALL = {
    "index": 0,
    "id": "call_1",
    "type": "function",
    "custom": {"name": "", "input": ""},
    "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
}


def usage(written=2):
    return completion(prompt_tokens=30, completion_tokens=written)["usage"]


def unexplained(message, stream, written=2):
    """As Snowflake Cortex answers: no finish reason, and blank objects for absent ones."""
    message = {"role": "assistant"} | BLANK | message
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": ""}
        return completion(choices=[choice], usage=usage(written))
    closing = chunk(choices=[], usage=usage(written))
    return Events([chunk(choices=[{"index": 0, "delta": message}]), closing, DONE])


@pytest.mark.parametrize(
    ("message", "written", "stop"),
    [
        ({"content": "Sunny."}, 2, "end_turn"),
        ({"content": "Sunny, and"}, 50, "max_tokens"),
        ({"content": "", "tool_calls": [CALL]}, 9, "tool_use"),
    ],
)
def test_a_finished_reply_with_no_reason_is_given_one(hub, stream, message, written, stop):
    hub.upstream.will(unexplained(message, stream, written))

    heard = caller("messages", hub.gateway, stream=stream, model="chat", tools=True).say("Oslo?")

    assert (heard.text, heard.stop) == (message["content"], stop)
    assert heard.calls == ({"call_1": {"city": "Oslo"}} if stop == "tool_use" else {})


@pytest.mark.parametrize(
    "ending",
    [[DONE], [chunk(choices=[], usage=usage())], [chunk("n", usage=usage()), chunk("y"), DONE]],
    ids=["no usage", "no [DONE]", "text after the usage"],
)
def test_a_stream_that_merely_stops_is_still_broken(hub, api, ending):
    hub.upstream.will(Events([chunk("Sun"), 0.01, *ending]))

    with pytest.raises((*API_ERRORS, RuntimeError)):
        caller(api, hub.gateway, stream=True, model="chat").say("Oslo?")

    assert hub.gateway.records()[-1].status == "failed"


def test_a_call_whose_id_and_name_come_with_every_piece_is_one_call(hub, api):
    pieces = [
        CALL | {"function": {"name": "weather", "arguments": text}}
        for text in ('{"city":', ' "Oslo"}')
    ]
    chunks = [chunk(choices=[{"index": 0, "delta": {"tool_calls": [each]}}]) for each in pieces]
    chunks[0]["choices"][0]["delta"]["role"] = "assistant"
    hub.upstream.will(Events([*chunks, chunk(finish="tool_calls", usage=usage()), DONE]))
    asker = caller(api, hub.gateway, stream=True, model="chat", tools=True)

    assert asker.say("Oslo?").calls == {"call_1": {"city": "Oslo"}}
    assert "weatherweather" not in str(asker.history)


def test_a_blank_call_sent_back_in_the_history_pins_nothing(hub):
    earlier = {"role": "assistant", "content": "Hello."} | BLANK
    messages = [*ask()["messages"], earlier, *ask("And?")["messages"]]

    assert hub.gateway.chat({"model": "messages", "messages": messages}).status_code == 200


@pytest.mark.parametrize("detail", [{"text": "Hm."}, {"summary": "Hm."}])
def test_reasoning_is_read_from_its_details_once(detail):
    for also in ({}, {"reasoning": "Hm."}):
        message = {"content": "4", "reasoning_details": [detail, {"data": "sealed"}]} | also
        reply = CODECS["chat"].parse_reply(completion(choices=[{"message": message}]))

        assert [part.text for part in reply.parts] == ["Hm.", "4"]


@pytest.mark.parametrize("code", typing.get_args(ResponseError.model_fields["code"].annotation))
def test_of_the_codes_in_openais_sdk_only_passing_faults_are_retried(code):
    passing = code in ("server_error", "rate_limit_exceeded", "vector_store_timeout")

    failure = classify_event({"error": {"code": code, "message": "No."}})

    assert (failure.kind != "caller") == passing


def test_a_response_that_failed_on_policy_is_sent_once(hub, stream):
    failed = {"id": "r", "status": "failed", "error": {"code": "bio_policy", "message": "No."}}
    event = {"type": "response.failed", "response": failed}
    hub.upstream.will(Events([event]) if stream else failed)

    reply = hub.gateway.chat(ask(model="responses", stream=stream))

    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "bio_policy")
    assert len(hub.upstream.calls) == 1


@pytest.mark.parametrize(
    ("fields", "read", "written"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 25, "cache_write_tokens": 25}}, 25, 5),
        ({"prompt_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 20}}, 5, 20),
        ({"num_cached_tokens": 16}, 16, 0),
        ({"cached_tokens": 16}, 16, 0),
    ],
)
def test_cached_tokens_are_found_and_never_exceed_the_prompt(fields, read, written):
    found = CODECS["chat"].parse_reply(completion(usage=usage() | fields)).usage

    assert found == Usage(30, 2, read, written)


def test_openais_own_account_of_its_tools_is_charged():
    output = [{"type": "web_search_call"}, {"type": "image_generation_call"}]
    used = {
        "web_search": {"num_requests": 3},
        "image_gen": {"input_tokens": 100, "output_tokens": 272},
    }
    body = {"status": "completed", "output": output, "usage": {"input_tokens": 9}}

    stated, assumed = (
        CODECS["responses"].parse_reply(each).usage.charges
        for each in (body | {"tool_usage": used}, body)
    )

    assert (stated.web_searches, stated.tool_usd) == (3, pytest.approx(0.01188))
    assert (assumed.web_searches, assumed.tool_usd) == (1, 0.25)


@pytest.mark.parametrize(
    ("answered_by", "settings", "cost"),
    [
        ("gpt-4o-mini-2024-07-18", {}, 30 * 150 + 2 * 600),
        ("gpt-4o-2024-08-06", {}, 30 * 2500 + 2 * 10_000),
        ("unheard-of", {}, 30 * 150 + 2 * 600),
        ("gpt-4o", {"price": {"input": 1, "output": 1}}, 32 * 1000),
    ],
)
def test_the_model_that_answered_is_priced(library, upstream, answered_by, settings, cost):
    upstream.will(completion(prompt_tokens=30, model=answered_by))
    deployment = {"engine": "openai", "model": "gpt-4o-mini", "base_url": upstream.url} | settings

    result = library(deployments={"d": deployment | {"api": "chat"}}).run(ask("Hi " * 22))

    assert result.cost_usd == pytest.approx(cost / 1e9)


def test_the_bound_covers_what_openai_reported_for_pro_mode(library, upstream):
    deployment = {"engine": "openai", "model": "gpt-5.6-sol", "base_url": upstream.url}
    gate = library(deployments={"d": deployment})
    body = {"input": "What is the capital of France? Answer in one word."}

    assert gate.count(body).upper_bound < 100
    assert gate.count(body | {"reasoning": {"mode": "pro"}}).upper_bound >= 1549
