import copy
import json

import pytest

from cabida.core.change import Change
from cabida.core.conversation import Image, OutputFormat, Reasoning, Text, ToolResult
from cabida.core.errors import InvalidRequest, Untranslatable
from cabida.core.rewrite import Rewrite
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.detection import detect_api
from cabida.wire.history_edits import add_instructions, append_exchange, shorten_history
from cabida.wire.translation import approximate_chat, translate
from tests.support.needs import recordings
from tests.support.wire.samples import APIS, HI, IMAGE_BLOCK, PNG, REPLY, REQUESTS, SCHEMA


def meaning(request):
    c = request.conversation
    turns = [(m.role, [p.url if isinstance(p, Image) else p for p in m.parts]) for m in c.messages]
    return turns, c.tools, c.tool_choice, c.output_format.schema, c.output_cap, c.reasoning_effort


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


def after(*blocks):
    return [*HI, {"role": "assistant", "content": list(blocks)}, *HI]


@pytest.mark.parametrize("target", APIS)
@pytest.mark.parametrize("source", APIS)
def test_a_tool_conversation_means_the_same_in_every_protocol(source, target):
    request = parse_request(source, REQUESTS[source])
    translated = translate(request, target)
    assert meaning(translated) == meaning(parse_request("chat", REQUESTS["chat"]))
    assert (translated is request) == (source == target)
    assert detect_api(translated.body) == target


@pytest.mark.recordings
def test_every_recorded_request_parses_and_crosses_unless_it_says_why_not():
    lines = (recordings("usage") / "recorded-usage.jsonl").read_text("utf-8").splitlines()
    rows = [row for row in map(json.loads, lines) if row["api"] in CODECS]
    crossed = 0
    for row in rows:
        request = parse_request(row["api"], row["request"])
        assert approximate_chat(request).conversation.messages
        assert detect_api(row["request"]) in (row["api"], "chat")
        for api in set(APIS) - {row["api"]}:
            try:
                crossed += translate(request, api).api == api
            except Untranslatable as error:
                assert request.conversation.pins or "cannot carry" in error.message
    assert len(rows) > 500
    assert crossed > 800


@pytest.mark.parametrize(
    ("api", "body", "named"),
    [
        ("chat", "hi", "JSON object"),
        ("chat", {}, "`messages` is missing"),
        ("chat", [], "`messages` is empty"),
        ("chat", [*HI * 3, {"role": "user", "content": 5}], "`messages[3].content`"),
        ("chat", [{"role": ["user"], "content": "x"}], "`messages[0].role`"),
        ("chat", {"messages": HI, "max_tokens": 0}, "`max_tokens`"),
        ("chat", {"messages": HI, "max_tokens": True}, "`max_tokens`"),
        ("chat", {"messages": HI, "max_completion_tokens": 1.5}, "`max_completion_tokens`"),
        ("messages", user({"type": "image", "source": 1}), "`messages[0].content[0].source`"),
        ("messages", {"messages": HI, "tools": [{}]}, "`tools[0].name`"),
        ("responses", [{"type": "function_call"}], "`input[0].call_id`"),
        ("responses", {"input": "x", "max_output_tokens": -2}, "`max_output_tokens`"),
    ],
)
def test_a_wrong_shape_names_its_path(api, body, named):
    with pytest.raises(InvalidRequest) as raised:
        parse_request(api, body)
    assert named in raised.value.message


@pytest.mark.parametrize("cap", [-1, None])
def test_minus_one_and_null_are_no_cap(cap):
    request = parse_request("chat", {"messages": HI, "max_tokens": cap})
    assert request.conversation.output_cap is None
    assert "max_tokens" not in translate(request, "messages").body


@pytest.mark.parametrize(
    ("api", "body", "target", "reason"),
    [
        ("chat", {"messages": HI, "n": 2}, "messages", "several choices"),
        ("chat", {"messages": HI, "logprobs": True}, "responses", "logprobs"),
        ("chat", {"messages": HI, "stop": "x"}, "responses", "stop sequences"),
        (
            "chat",
            {"messages": HI, "response_format": {"type": "json_object"}},
            "messages",
            "schema",
        ),
        ("chat", user({"type": "input_audio", "input_audio": {}}), "messages", "audio"),
        ("chat", user({"type": "file", "file": {"file_id": "f"}}), "responses", "file id"),
        ("chat", user({"type": "video_url"}), "responses", "video_url"),
        ("chat", [*HI, {"role": "assistant", "content": "{"}], "messages", "prefill"),
        ("messages", [*HI, {"role": "assistant", "content": "{"}], "chat", "prefill"),
        ("messages", {"messages": HI, "tools": [{"type": "web_search_1"}]}, "chat", "web_search"),
        ("responses", {"previous_response_id": "r"}, "chat", "previous_response_id"),
        ("responses", {"input": "x", "conversation": "c"}, "chat", "stored conversation"),
        ("responses", [{"id": "msg_1"}], "chat", "item reference"),
        (
            "responses",
            user({"type": "input_file", "file_url": "https://a.test"}),
            "chat",
            "address",
        ),
    ],
)
def test_what_would_lose_meaning_is_refused_with_the_reason(api, body, target, reason):
    request = parse_request(api, body)
    with pytest.raises(Untranslatable, match=reason):
        translate(request, target)
    assert approximate_chat(request).conversation.held_history == request.conversation.held_history


def test_reasoning_that_we_wrote_comes_back_without_pinning():
    thinking = CODECS["messages"].encode_reply(REPLY, 1)["content"]
    items = CODECS["responses"].encode_reply(REPLY, 1)["output"]
    local = {
        "type": "reasoning",
        "id": "rs_x",
        "encrypted_content": "",
        "content": [{"text": "Hmm."}],
    }
    for api, body in [
        ("messages", after(*thinking)),
        ("responses", [*HI, *items]),
        ("responses", [*HI, local]),
    ]:
        chat = translate(parse_request(api, body), "chat")
        assert chat.conversation.messages[1].parts[0] == Reasoning("Hmm.")


def test_moving_a_cache_mark_changes_nothing():
    def parsed(mark):
        blocks = user(
            {"type": "text", "text": "a", **mark}, {"type": "new", "content": [{**mark}], **mark}
        )
        return parse_request(
            "messages", {"messages": blocks, "tools": [{"type": "bash_1", **mark}]}
        )

    assert parsed({"cache_control": {"type": "ephemeral"}}).conversation == parsed({}).conversation


def test_sources_point_into_the_body():
    def sources(api):
        return [m.sources for m in parse_request(api, REQUESTS[api]).conversation.messages]

    assert sources("messages") == [(), (0,), (1,), (2,), (2,), (2,)]
    assert sources("responses") == [(), (0,), (1, 2, 3), (4,), (5,), (6,)]


def test_an_image_in_a_failed_result_reaches_both_other_protocols():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE_BLOCK], "is_error": True}
    request = parse_request("messages", user(result))
    tool, follower = translate(request, "chat").conversation.messages
    assert (tool.parts, follower.parts[-1]) == ((ToolResult("a", (Text("Error:"),)),), Image(PNG))
    assert translate(request, "responses").body["input"][0]["output"][1]["image_url"] == PNG


def test_a_legacy_result_is_tied_to_its_call():
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
    body = {
        "messages": [call, {"role": "function", "name": "f", "content": "1"}],
        "functions": [{"name": "f"}],
    }
    conversation = parse_request("chat", body).conversation
    asked, answered = conversation.messages
    assert answered.parts[0].call_id == asked.parts[0].id != ""
    assert conversation.tools[0].name == "f"


@pytest.mark.parametrize("api", APIS)
def test_edits_change_only_what_they_name(api):
    codec, body = CODECS[api], {**REQUESTS[api], "unknown": 1}
    before = copy.deepcopy(body)
    turns = codec.parse(body).messages

    kept = {0: None} | {at: Rewrite(text="cut") if at == 3 else None for at in range(2, len(turns))}
    change = Change("fit", "cut")
    request = shorten_history(parse_request(api, body), kept, [change])
    request = add_instructions(request, "Use JSON.", OutputFormat({**SCHEMA, "title": "T"}))
    request = append_exchange(request, "bad", "Again.", change)
    request = append_exchange(request, " ", "Once more.", change)
    edited = codec.retarget(request.body, "x", 7, "max_tokens", True)

    now = codec.parse(edited)
    assert [m.parts for m in now.messages] == [
        (Text("Be brief.\n\nUse JSON."),),
        turns[2].parts,
        (ToolResult("a", (Text("cut"),)),),
        turns[4].parts,
        *((Text(text),) for text in ("So?", "bad", "Again.", "Once more.")),
    ]
    assert (now.model, now.output_cap, now.stream, edited["unknown"]) == ("x", 7, True, 1)
    assert (now.output_format.schema["title"], now.reasoning_effort) == ("T", "low")
    assert body == before


def test_chat_moves_the_cap_and_asks_for_usage_only_in_a_stream():
    def sent(cap, stream):
        body = {"max_tokens": 9, "stream_options": {"x": 1}}
        return CODECS["chat"].retarget(body, "m", cap, "max_completion_tokens", stream)

    assert sent(None, False) == {"model": "m", "max_completion_tokens": 9}
    assert sent(4, True) == {
        "model": "m",
        "max_completion_tokens": 4,
        "stream": True,
        "stream_options": {"x": 1, "include_usage": True},
    }


@pytest.mark.parametrize(
    ("cap", "budget"), [(11_000, 8000), (8010, 6007), (4000, 3000), (1366, 1024), (1025, None)]
)
def test_the_thinking_budget_leaves_the_answer_a_quarter_of_a_lowered_cap(cap, budget):
    body = {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 8000}}
    edit = CODECS["messages"].fit_reasoning(body, cap)
    assert (edit.body if edit else body)["thinking"].get("budget_tokens") == budget
