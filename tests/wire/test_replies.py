import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cabida.core.conversation import ToolCall
from cabida.core.errors import RequestRejected, UpstreamError
from cabida.core.events import (
    Ended,
    Failed,
    Finished,
    PartDelta,
    PartEnded,
    PartStarted,
    Started,
    UsageReported,
    reply_events,
)
from cabida.core.reply import Usage
from cabida.wire.codecs import CODECS
from tests.support.wire.samples import APIS, REPLY, meaning, neutral, payloads, read, sse, written

every_api = pytest.mark.parametrize("api", APIS)


def chunk(delta, finish=None):
    return {"id": "c", "choices": [{"delta": delta, "finish_reason": finish}]}


@every_api
@pytest.mark.parametrize("reason", ["tool_calls", "length", "refusal"])
def test_a_reply_survives_each_protocol_whole_and_streamed(api, reason):
    reply = replace(REPLY, stop_reason=reason)
    assert neutral(CODECS[api].parse_reply(CODECS[api].encode_reply(reply, 1))) == reply
    events, said = read(api, written(api, reply_events(reply))), meaning(reply_events(reply))
    assert [e for e in meaning(events) if e != UsageReported(Usage(0, 0))] in (
        said,
        [*said[:-3], Finished(reason), UsageReported(reply.usage), Ended()],
    )
    ends = sorted((e for e in events if isinstance(e, PartEnded)), key=lambda e: e.index)
    assert tuple(neutral(end.part) for end in ends) == reply.parts


@every_api
@pytest.mark.parametrize("reason", [None, "other"])
def test_no_finish_reason_is_invented(api, reason):
    reply = replace(REPLY, stop_reason=reason, usage=None)
    assert CODECS[api].parse_reply(CODECS[api].encode_reply(reply, 1)).stop_reason in (
        None,
        "other",
    )
    events = read(api, written(api, reply_events(reply)))
    assert {e.reason for e in events if isinstance(e, Finished)} <= {"other"}


def test_cached_tokens_are_counted_once():
    usage = {"input_tokens": 900, "input_tokens_details": {"cached_tokens": 800}}
    reply = CODECS["responses"].parse_reply({"output": [], "usage": usage})
    anthropic = CODECS["messages"].encode_reply(reply, 1)["usage"]
    assert reply.usage.input_tokens == 900
    assert (anthropic["input_tokens"], anthropic["cache_read_input_tokens"]) == (100, 800)


@every_api
@given(st.data())
def test_a_stream_survives_any_split_of_its_bytes(api, data):
    stream = written(api, reply_events(REPLY))
    expected = read(api, stream)
    stream = stream.replace(b"\n", data.draw(st.sampled_from([b"\n", b"\r\n", b"\r"])))
    size = data.draw(st.integers(1, 40))
    cuts = sorted({*range(0, len(stream), size), *data.draw(st.sets(st.integers(0, len(stream))))})
    assert (
        read(api, *(stream[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True))) == expected
    )


@every_api
def test_checked_text_replaces_only_the_text(api):
    codec = CODECS[api]
    given = codec.parse_reply(codec.encode_reply(REPLY, 1) | {"novel": 1})
    thought, text, *calls = given.parts
    body = codec.encode_reply(
        replace(given, parts=(thought, replace(text, text="checked"), *calls)), 2
    )
    reply = neutral(codec.parse_reply(body))
    assert body["novel"] == 1
    assert (reply.text, reply.parts[2:]) == ("checked", REPLY.parts[2:])


@every_api
@pytest.mark.parametrize(
    "body", [{}, [], {"error": {"message": "no"}}, {"choices": [1], "content": [1], "output": [1]}]
)
def test_what_is_not_a_reply_is_an_upstream_error(api, body):
    with pytest.raises(UpstreamError):
        CODECS[api].parse_reply(body)


@every_api
def test_a_malformed_frame_fails_and_a_comment_is_nothing(api):
    (event,) = read(api, b"\n\n: keep-alive\n\ndata: {nope\n\n")
    assert event.failure.kind == "unreachable"


def test_broken_arguments_are_not_passed_off_as_a_call():
    with pytest.raises(UpstreamError, match="not a JSON object"):
        CODECS["messages"].encode_reply(replace(REPLY, parts=(ToolCall("a", "f", '{"x'),)), 1)


def test_chat_sends_usage_only_when_asked():
    assert not any("usage" in c for c in payloads(written("chat", reply_events(REPLY), {})))


def test_calls_without_an_index_and_with_a_plain_stop_are_still_calls():
    calls = [
        {"tool_calls": [{"id": key, "function": {"name": "f", "arguments": "{}"}}]} for key in "ab"
    ]
    last = {**chunk({}, "stop"), "x_groq": {"usage": {"prompt_tokens": 3}}}
    assert meaning(read("chat", sse({"id": "", "choices": []}, *map(chunk, calls), last))) == [
        Started("c", ""),
        PartStarted(0, ToolCall("a", "f", "")),
        PartDelta(0, "{}"),
        PartStarted(1, ToolCall("b", "f", "")),
        PartDelta(1, "{}"),
        Finished("tool_calls"),
        UsageReported(Usage(3, tells_of_cache=False)),
    ]


def test_messages_usage_accumulates_and_a_bare_call_gets_empty_arguments():
    events = read(
        "messages",
        sse(
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": 1, "cache_read_input_tokens": 8}},
            },
            {
                "type": "content_block_start",
                "index": 1,
                "content_block": {"type": "tool_use", "id": "a", "name": "f"},
            },
            {"type": "content_block_stop", "index": 1},
            {
                "type": "message_delta",
                "delta": {},
                "usage": {"input_tokens": None, "output_tokens": 4},
            },
        ),
    )
    assert meaning(events)[2:] == [
        PartStarted(0, ToolCall("a", "f", "")),
        PartDelta(0, "{}"),
        UsageReported(Usage(9, 4, 8)),
    ]


def test_responses_items_need_no_index_and_no_deltas():
    call = {"type": "function_call", "call_id": "a", "name": "f"}
    events = read(
        "responses",
        sse(
            {
                "type": "response.output_item.done",
                "item": {"type": "message", "content": [{"text": "hi"}]},
            },
            {"type": "response.output_item.added", "item": call},
            {"type": "response.function_call_arguments.delta", "item_id": "a", "delta": "{}"},
            {"type": "response.output_item.done", "item": {**call, "arguments": "{}"}},
        ),
    )
    assert meaning(events) == [
        PartDelta(0, "hi"),
        PartStarted(1, ToolCall("a", "f", "")),
        PartDelta(1, "{}"),
    ]


@every_api
def test_a_rejection_has_its_code_and_verdict_whole_and_in_a_stream(api):
    error = RequestRejected("no room", details={"excess": 7})
    fields = CODECS[api].error_body(error)["error"]
    assert (fields["type"], fields["code"], fields["cabida"]) == (
        "invalid_request_error",
        "context_length_exceeded",
        {"excess": 7},
    )
    (event,) = read(api, CODECS[api].writer({}, 1).fail(error))
    assert isinstance(event, Failed)
    assert event.failure.kind == "overflow"


def test_a_failed_response_has_the_code_where_codex_looks():
    (event,) = payloads(CODECS["responses"].writer({}, 1).fail(RequestRejected("no room")))
    assert event["type"] == "response.failed"
    assert event["response"]["error"]["code"] == "context_length_exceeded"


def test_reasoning_found_only_in_the_total_counts_as_output():
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 74}
    reply = CODECS["chat"].parse_reply({"choices": [{"message": {"content": ""}}], "usage": usage})
    assert (reply.parts, reply.usage) == (
        (),
        Usage(10, 64, reasoning_tokens=63, tells_of_cache=False),
    )
