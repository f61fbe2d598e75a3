"""Real providers' recorded replies, through a real gateway, to a caller in every protocol."""

import json
from dataclasses import replace

import anthropic
import openai
import pytest

from tests.support.replay import load_recordings, replaying
from tests.support.replay_checks import (
    answer_differences,
    embedding_differences,
    error_differences,
    expected_answer,
    replay,
)

pytestmark = [
    pytest.mark.recordings,
    # OpenAI's SDK warns of every chunk in which Mistral's content is a list.
    pytest.mark.filterwarnings("ignore:Pydantic serializer warnings"),
]

PROTOCOLS = ("chat", "messages", "responses")
# The model really did call `stock_lookup` with `ticker`, where the schema has `symbol`.
BAD_CALL = "test_tool_search/test_tool_search_eval[anthropic]#4"
CHAT_STREAM = "test_deepseek/test_deepseek_model_thinking_stream#0"
MESSAGES_STREAM = "test_tool_search/test_anthropic_native_tool_search_streaming#0"
RESPONSES_STREAM = "test_openai_responses/test_responses_tool_use_streaming#0"
SIGNED_STREAM = "test_anthropic/test_anthropic_model_web_search_tool_stream#0"


def named(name):
    (recording,) = [recording for recording in load_recordings() if recording.name == name]
    return recording


def uses_tools(recording):
    """Whether the reply has a call, be it for the caller or one that the provider ran."""
    parts = recording.reply.get("content") or recording.reply.get("output") or ()
    kinds = [part["type"] for part in parts]
    return expected_answer(recording).calls or any(
        kind.endswith(("tool_use", "_call")) for kind in kinds
    )


def cases_of(recording):
    """Each caller's protocol, and whether the route checks tools."""
    if recording.api == "embeddings":
        return [("embeddings", False)]
    cases = [(api, False) for api in PROTOCOLS]
    if recording.status == 200 and (recording.streams or uses_tools(recording)):
        cases += [(api, True) for api in PROTOCOLS]
    if recording.name == BAD_CALL:
        cases.remove((recording.api, True))
    return cases


def pytest_generate_tests(metafunc):
    # Read here and not on import, where a skip for absent recordings would be an error.
    if metafunc.function is not test_a_recording_reaches_the_caller_and_the_ledger:
        return
    cases = []
    for recording in load_recordings():
        for api, check_tools in cases_of(recording):
            name = f"{recording.name}-{recording.api}-to-{api}{'-checked' if check_tools else ''}"
            cases.append(pytest.param(recording, api, check_tools, id=name))
    metafunc.parametrize(("recording", "api", "check_tools"), cases)


@pytest.fixture(scope="module")
def replayer(tmp_path_factory):
    with replaying(tmp_path_factory.mktemp("replay")) as replayer:
        yield replayer


def test_a_recording_reaches_the_caller_and_the_ledger(replayer, recording, api, check_tools):
    fetched = replay(replayer, recording, api, check_tools)

    if recording.status != 200:
        found = error_differences(recording, api, fetched)
    elif api == "embeddings":
        found = embedding_differences(recording, fetched)
    else:
        found = answer_differences(recording, api, fetched)
    assert found == {}


def test_the_bound_covers_prompts_that_load_tools_or_hold_a_summary(library, upstream):
    kinds = ('"type": "additional_tools"', '"type": "compaction"')
    chosen = [r for r in load_recordings() if any(kind in json.dumps(r.request) for kind in kinds)]
    gate = library(
        deployments={
            r.route(): {"engine": r.engine, "model": r.request["model"], "api": r.api}
            | {"base_url": upstream.url}
            for r in chosen
        }
    )

    assert len(chosen) > 10
    for recording in chosen:
        request = recording.request | {"model": recording.route()}
        bound = gate.count(request, api=recording.api, offline=True).upper_bound
        assert expected_answer(recording).input_tokens <= bound, recording.name


def test_a_recorded_call_that_breaks_its_schema_is_refused_after_one_repair(replayer):
    fetched = replay(replayer, named(BAD_CALL), "messages", check_tools=True)

    assert fetched.response.status_code == 422
    assert "stock_lookup.symbol" in fetched.response.json()["error"]["message"]
    assert len(fetched.upstream_requests) == 2


@pytest.mark.parametrize("api", PROTOCOLS)
@pytest.mark.parametrize("source", PROTOCOLS)
def test_a_checked_stream_never_shows_a_call_to_an_unknown_tool(replayer, source, api):
    recording = next(
        recording
        for recording in load_recordings()
        if recording.api == source
        and recording.streams
        and expected_answer(recording).calls
        and '"namespace"' not in recording.body
    )
    call = expected_answer(recording).calls[0]
    tampered = recording.body.replace(f'"name":"{call.name}"', '"name":"never_offered"')

    fetched = replay(replayer, recording, api, check_tools=True, served=tampered)

    assert isinstance(fetched.error, openai.APIError | anthropic.APIError)
    assert "no tool named 'never_offered'" in str(fetched.error)
    assert call.id not in fetched.response.text


@pytest.mark.parametrize(
    ("name", "api", "old", "new", "noticed"),
    [
        (CHAT_STREAM, "messages", '"content":"?"', '"content":"!"', "text"),
        (CHAT_STREAM, "responses", '"reasoning_content":"', '"reasoning_content":"x', "reasoning"),
        (CHAT_STREAM, "messages", '"finish_reason":"stop"', '"finish_reason":"length"', "stop"),
        (CHAT_STREAM, "responses", '"prompt_tokens":6', '"prompt_tokens":7', "input_tokens"),
        (CHAT_STREAM, "chat", '_tokens":212', '_tokens":213', "ledger reported_output"),
        (CHAT_STREAM, "chat", '"logprobs":null', '"logprobs": null', "bytes"),
        (MESSAGES_STREAM, "chat", "USD", "GBP", "text"),
        (MESSAGES_STREAM, "responses", "toolu_", "other_", "calls"),
        (RESPONSES_STREAM, "responses", '"delta":"a"', '"delta":"c"', "streamed calls"),
        (RESPONSES_STREAM, "chat", "response.completed", "response.unheard_of", "error"),
        (SIGNED_STREAM, "messages", '"signature":"E', '"signature":"F', "bytes"),
    ],
)
def test_a_tampered_reply_is_noticed(replayer, name, api, old, new, noticed):
    recording = named(name)

    fetched = replay(replayer, recording, api, served=recording.body.replace(old, new))

    assert noticed in answer_differences(recording, api, fetched)


def test_a_lost_request_field_is_noticed(replayer):
    recording = named(CHAT_STREAM)
    expecting_more = replace(recording, request=recording.request | {"never_sent": 1})

    fetched = replay(replayer, recording, "chat")

    assert answer_differences(expecting_more, "chat", fetched).keys() == {"request never_sent"}
