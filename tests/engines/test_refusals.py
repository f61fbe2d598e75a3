"""What follows a refusal, and the rules that depend on more than one request."""

import json

import pytest

from cabida import load_contract
from cabida.wire.failures import classify
from tests.support.gateway import ask, events
from tests.support.requests import assistant, smol, system, tool, tool_turn, user
from tests.support.upstream import completion, failure

CLAUDE_SAYS = {"id": "msg_1", "type": "message", "content": [], "stop_reason": "end_turn"}
SIGNED = {"type": "thinking", "thinking": "Hm.", "signature": "theirs"}


@pytest.fixture
def pair(serve, upstream, second_upstream):
    def start(**first):
        deployments = {"first": smol(upstream, 64_000, **first), "second": smol(second_upstream)}
        routes = {"auto": {"deployments": ["first", "second"], "strategy": "priority"}}
        return serve(deployments=deployments, routes=routes)

    return start


def hosted(upstream, engine, model, **settings):
    return {
        "deployments": {
            "d": {"engine": engine, "model": model, "base_url": upstream.url} | settings
        }
    }


@pytest.mark.parametrize("status", [400, 422])
def test_an_unknown_refusal_moves_on_and_cools_nothing(pair, upstream, status):
    upstream.will(failure(status, "We do not like this."))
    gateway = pair()

    served_by = [gateway.chat(ask()).headers["x-cabida-deployment"] for _ in range(2)]

    assert served_by == ["second", "first"]


def test_if_all_refuse_the_caller_gets_the_first_refusal(pair, upstream, second_upstream):
    upstream.will(failure(400, "The first reason.", code="first"))
    second_upstream.will(failure(422, "The second reason.", code="second"))

    reply = pair().chat(ask())

    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (400, "first")
    assert "first reason" in error["message"] and "second reason" not in error["message"]
    assert reply.headers["x-cabida-deployment"] == "first"


def test_a_sampling_setting_that_translation_changes_is_reported(library, upstream):
    upstream.will(CLAUDE_SAYS)

    result = library(**hosted(upstream, "anthropic", "claude-sonnet-4-5")).run(
        ask(temperature=1.5, top_p=0.9)
    )

    assert result.changes == ("set the temperature to 1", "left out the setting top_p")


def test_an_outage_outranks_a_refusal(pair, upstream, second_upstream):
    upstream.will(failure(400, "No."))
    second_upstream.default = failure(503, headers={"retry-after": "600"})

    assert pair().chat(ask()).status_code == 503


@pytest.mark.parametrize(("named", "status"), [("file-gone", 404), ("file-other", 200)])
def test_a_missing_id_is_the_callers_fault_only_if_it_sent_it(pair, upstream, named, status):
    upstream.will(failure(404, f"No file with the id '{named}' was found."))
    gateway = pair()

    reply = gateway.chat(ask(metadata={"file_id": "file-gone"}))

    assert (reply.status_code, named in reply.text) == (status, status == 404)
    assert gateway.chat(ask()).headers["x-cabida-deployment"] == "first"


@pytest.mark.parametrize(
    "words",
    [
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens.",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
        "`max_tokens` must be less than or equal to `8192`, the maximum value",
    ],
)
def test_a_refused_cap_is_lowered(pair, upstream, words):
    upstream.will(failure(400, words))

    reply = pair().chat(ask(max_tokens=32_000))

    assert [each.body["max_tokens"] for each in upstream.calls] == [32_000, 8192]
    assert (reply.status_code, reply.headers["x-cabida-output-cap"]) == (200, "8192")


def test_a_refused_signature_is_left_out_once(library, upstream):
    upstream.will(failure(400, "messages.1: Invalid `signature` in `thinking` block"), CLAUDE_SAYS)
    history = [user("Hi"), assistant([SIGNED, {"type": "text", "text": "Yes?"}]), user("Go on")]

    result = library(**hosted(upstream, "anthropic", "claude-opus-5")).run(history)

    assert ["theirs" in json.dumps(each.body) for each in upstream.calls] == [True, False]
    assert result.changes == ("left out another model's reasoning",)


@pytest.mark.parametrize(
    "history",
    [
        {
            "messages": [
                user("Hi"),
                assistant([SIGNED, {"type": "text", "text": "Yes"}]),
                user("On"),
            ]
        },
        {"input": [user("Hi"), {"type": "reasoning", "id": "rs_1", "summary": []}, user("On")]},
        {"input": [user("Hi"), {"type": "reasoning", "encrypted_content": "theirs"}, user("On")]},
    ],
)
def test_signed_reasoning_does_not_hold_a_conversation_back(library, upstream, history):
    result = library(deployments={"local": smol(upstream)}).run(history)

    assert result.changes == ("left out signed reasoning",)
    assert "theirs" not in json.dumps(upstream.calls[0].body)


def test_a_signature_that_a_chat_client_drops_is_remembered_for_its_key(
    serve, upstream, monkeypatch
):
    calling, (turn, result) = completion(None, finish="tool_calls"), tool_turn({"c1": "Read."})
    signed = {"extra_content": {"google": {"thought_signature": "real"}}}
    calling["choices"][0]["message"]["tool_calls"] = [turn["tool_calls"][0] | signed]
    upstream.will(calling)
    for name in "AB":
        monkeypatch.setenv(name, name)
    keys = {name: {"key_env": name} for name in "AB"}
    gateway = serve(**hosted(upstream, "gemini", "gemini-3-flash-preview"), keys=keys)

    gateway.chat(ask(tools=[tool("read_file")]), x_api_key="A")
    for key in "AB":
        gateway.chat({"messages": [user("Hello"), turn, result]}, x_api_key=key)

    calls = [each.body["messages"][1]["tool_calls"][0] for each in upstream.calls[1:]]
    signatures = [each["extra_content"]["google"]["thought_signature"] for each in calls]
    assert signatures == ["real", "skip_thought_signature_validator"]


def test_cache_markers_are_placed_once_a_translated_conversation_continues(library, upstream):
    upstream.default = CLAUDE_SAYS
    history = [system("Rules"), user("Go"), *tool_turn({"a": "Read."})]
    gate = library(**hosted(upstream, "anthropic", "claude-opus-5"))
    own = {"messages": [user("Go"), assistant("Ok"), user("On")], "max_tokens": 9, "system": "S"}

    gate.run(history[:2])
    changes = gate.run(history).changes
    gate.run(own)
    library(**hosted(upstream, "anthropic", "claude-opus-5", prompt_cache="off")).run(history)

    assert [json.dumps(each.body).count("cache_control") for each in upstream.calls] == [0, 3, 0, 0]
    assert "cache_control" in upstream.calls[1].body["messages"][-1]["content"][-1]
    assert changes == ("placed cache markers",)


def test_a_thread_stays_with_its_holder_and_is_counted(serve, upstream, second_upstream):
    upstream.default = CLAUDE_SAYS | {"usage": {"input_tokens": 5000, "output_tokens": 10}}
    claude = hosted(upstream, "anthropic", "claude-opus-5")["deployments"]
    gateway = serve(deployments={"free": smol(second_upstream), **claude})
    continued = {"thread": {"type": "continue", "previous_message_id": "msg_1"}}

    gateway.http.post("/v1/messages", json=ask(thread={"type": "create"}))
    reply = gateway.http.post("/v1/messages", json=ask("On", **continued))
    elsewhere = gateway.http.post("/v1/messages", json=ask("On", model="free", **continued))

    assert upstream.calls[1].body["thread"] == continued["thread"]
    assert int(reply.headers["x-cabida-input-tokens"]) > 5010
    assert (elsewhere.json()["error"]["code"], second_upstream.calls) == ("untranslatable", [])


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_broke_its_schema_gives_no_call(serve, upstream, stream):
    call = {"type": "tool_use", "id": "c", "name": "refund", "input": {}}
    upstream.default = CLAUDE_SAYS | {"content": [call], "stop_reason": "schema_enforcement_failed"}
    gateway = serve(**hosted(upstream, "anthropic", "claude-opus-5"))

    reply = gateway.chat(ask(stream=stream, tools=[tool("refund")]))

    assert (reply.json()["error"]["code"], events(reply)) == ("schema_enforcement_failed", [])


@pytest.mark.parametrize(
    ("field", "enforced"), [({"type": "integer", "maximum": 9}, True), ({"type": "object"}, False)]
)
def test_a_contracts_schema_is_sent_to_claude_where_it_can_be(
    library, upstream, tmp_path, field, enforced
):
    schema = {"type": "object", "properties": {"n": field}}
    (tmp_path / "n.yaml").write_text(json.dumps({"schema": schema}))
    upstream.default = CLAUDE_SAYS | {"content": [{"type": "text", "text": "{}"}]}

    library(**hosted(upstream, "anthropic", "claude-opus-5")).run(
        ask(), contract=load_contract(tmp_path / "n.yaml")
    )

    assert ("output_config" in upstream.calls[0].body) == enforced
    assert '"maximum"' not in json.dumps(upstream.calls[0].body.get("output_config"))


@pytest.mark.parametrize(
    ("words", "limit", "size"),
    [
        (
            "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
            8192,
            9000,
        ),
        (
            "The prompt (total length 900) is too long to fit into the model (context length 512).",
            512,
            900,
        ),
        (
            "This model's maximum prompt length is 4000 but the request contains 5010 tokens.",
            4000,
            5010,
        ),
        ("prompt token count of 70000 exceeds the limit of 64000", 64_000, 70_000),
        ("Invalid request: Your request exceeded model token limit: 8192", 8192, None),
        ("InvalidParameter: Range of input length should be [1, 30720]", 30_720, None),
        ("The prompt is too long: 9000, model maximum context length: 8191", 8191, None),
        ("Input is too long for requested model.", None, None),
        ("invalid params, context window exceeds limit", None, None),
        ("Prompt exceeds max length", None, None),
    ],
)
def test_other_providers_overflows_are_recognised(words, limit, size):
    found = classify(400, {}, json.dumps({"error": {"message": words}}).encode())

    assert (found.kind, found.limit, found.input_tokens) == ("overflow", limit, size)
