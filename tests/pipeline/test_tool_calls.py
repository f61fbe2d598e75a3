"""Tool calls are checked before the caller sees them, as the official SDKs find it."""

import asyncio
import json
import threading
from itertools import pairwise

import anthropic
import openai
import pytest

import cabida
from tests.support.gateway import ask, events, gateway
from tests.support.tool_calls import (
    APIS,
    RULES,
    Caller,
    definition,
    deployment,
    refund,
    through_sdk,
)
from tests.support.upstream import DISCONNECT, Events, Scripted, chunk, failure

SDK_ERRORS = (openai.APIError, anthropic.APIError)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
each_pair = pytest.mark.parametrize(
    ("api", "spoken"),
    [*zip(APIS, APIS, strict=True), *pairwise([*APIS[::-1], "responses"]), ("responses", "chat")],
)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One gateway, with a route for each way of checking and each protocol that a model speaks."""
    folder = tmp_path_factory.mktemp("tools")
    (folder / "refunds.yaml").write_text(RULES)
    (folder / "both.yaml").write_text(RULES + "title: {max_chars: 10}\n")
    ways = {
        "ruled": {"contract": "refunds.yaml"},
        "checked": {"check_tools": True},
        "both": {"contract": "both.yaml"},
        "returned": {"contract": "refunds.yaml", "on_invalid": "return"},
    }
    routes = {f"{way}-{api}": {"deployments": [api], **ways[way]} for way in ways for api in APIS}
    with Scripted() as upstream:
        deployments = {api: deployment(upstream, api) for api in APIS}
        with gateway(folder, deployments=deployments, routes=routes) as served:
            yield served, upstream


@pytest.fixture
def served(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    shared[1].calls.clear()
    shared[1].queue.clear()
    return shared[1]


def last(served):
    return max(served.records(), key=lambda record: record.id)


def found(served):
    return [(each.attempt, each.path, each.rule) for each in last(served).details.findings]


def with_refund(route, **fields):
    return ask(model=route, tools=[definition("chat")], **fields)


def call_chunk(**call):
    return chunk(choices=[{"index": 0, "delta": {"tool_calls": [{"index": 0, **call}]}}])


@streamed_or_not
@each_pair
@pytest.mark.parametrize("said", [[], ["One moment."]], ids=["silent", "speaking"])
def test_one_bad_call_of_two_gets_both_made_again(served, model, api, spoken, stream, said):
    Caller(model, [*said, refund(5), refund(500)], [*said, refund(5), refund(100)])

    answer = through_sdk(api, served.url, f"ruled-{spoken}", stream)

    assert answer == ("".join(said), [refund(5), refund(100)])
    assert "at most 100" in json.dumps(model.calls[0].body)
    assert "refund.amount: In call 2: 500 is outside" in json.dumps(model.calls[1].body)
    assert (last(served).status, found(served)) == ("answered", [(1, "refund.amount", "maximum")])
    assert [each.repair for each in last(served).details.attempts] == [False, True]


@streamed_or_not
@each_pair
def test_good_calls_cost_one_request(served, model, api, spoken, stream):
    Caller(model, ["On it.", refund(5), refund(500)])

    answer = through_sdk(api, served.url, f"checked-{spoken}", stream)

    assert (answer, len(model.calls)) == (("On it.", [refund(5), refund(500)]), 1)


@streamed_or_not
@each_pair
@pytest.mark.parametrize("said", [[], ["One moment."]], ids=["silent", "speaking"])
def test_a_second_failure_is_an_error_that_the_sdk_reads(served, model, api, spoken, stream, said):
    Caller(model, [*said, refund("all")], [("wire_money", {})])
    texts = []

    with pytest.raises(SDK_ERRORS, match="no tool named") as raised:
        through_sdk(api, served.url, f"checked-{spoken}", stream, texts)

    body = raised.value.body
    assert body.get("error", body)["code"] == "contract_failed"
    assert "".join(texts) == ("".join(said) if stream else "")
    assert (stream and said) or raised.value.status_code == 422
    assert (len(model.calls), last(served).status) == (2, "output_invalid")
    assert found(served) == [(1, "refund.amount", "type"), (2, "$", "unknown_tool")]
    assert "wire_money" not in str(last(served).to_row())


@streamed_or_not
@each_pair
def test_a_model_may_answer_a_repair_in_words(served, model, api, spoken, stream):
    Caller(model, ["One moment.", refund(500)], ["That is over my limit."])

    text, calls = through_sdk(api, served.url, f"ruled-{spoken}", stream)

    assert (text.endswith("That is over my limit."), calls) == (True, [])


def test_but_not_where_a_call_is_required(served, model):
    Caller(model, [refund(500)], ["No."])

    assert served.chat(with_refund("ruled-chat", tool_choice="required")).status_code == 422


@streamed_or_not
def test_tool_rules_alone_leave_text_free(served, model, stream):
    Caller(model, ["Just words."])

    assert through_sdk("chat", served.url, "ruled-chat", stream) == ("Just words.", [])
    assert model.calls[0].body.get("stream", False) == stream
    assert "response_format" not in model.calls[0].body


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
def test_a_contract_may_have_fields_too(served, model, api, stream):
    Caller(
        model, ["Words.", refund(500)], ["Words.", refund(50)], [refund(500)], ['{"title": "a"}']
    )

    assert through_sdk(api, served.url, f"both-{api}", stream) == ("", [refund(50)])
    assert through_sdk(api, served.url, f"both-{api}", stream) == ('{"title":"a"}', [])


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("arguments", "repaired"),
    [
        ('{"order": "A\n1", "amount": 1}', False),
        ('{"order": "A1", "amount": 1', True),
        ('{"order": "A1", "amount": 500, "amount": 1}', True),
        ('{"order": "A1", "amount": NaN}', True),
        ("[1]", True),
    ],
)
def test_arguments_that_are_not_strict_json(served, model, api, stream, arguments, repaired):
    Caller(model, ["So.", ("refund", arguments)], ["So.", refund(1)])

    answer = through_sdk(api, served.url, "ruled-chat", stream)

    assert answer == ("So.", [refund(1) if repaired else refund(1, order="A\n1")])
    assert len(model.calls) == 1 + repaired


def test_a_call_cut_off_at_the_cap_is_not_run(served, model):
    Caller(model, [refund(1)], [refund(10)], stop_reason="length")

    assert through_sdk("chat", served.url, "checked-chat", True) == ("", [refund(10)])
    assert found(served) == [(1, "refund", "cut_off")]


def test_text_flows_while_the_call_is_held_from_its_first_byte(served, model):
    seen = threading.Event()

    named = call_chunk(id="bad_call", type="function", function={"name": "refund"})
    rest = [call_chunk(function={"arguments": "{}"}), chunk(finish="tool_calls")]
    model.will(Events([chunk("Hel"), 0.02, chunk("lo."), 0.02, named, 0.02, *rest]))

    async def repair(request):
        assert await asyncio.to_thread(seen.wait, 30)
        return Caller(model, [refund(1)])(request)

    model.will(repair)
    text = ""
    body = with_refund("checked-chat", stream=True)
    with served.http.stream("POST", f"{served.url}/v1/chat/completions", json=body) as reply:
        for piece in reply.iter_text():
            if "lo." in (text := text + piece):
                seen.set()

    assert "call_2_0" in text
    assert "bad_call" not in text


@pytest.mark.parametrize("api", APIS)
def test_text_in_the_same_chunk_as_a_bad_call_is_kept(served, model, api):
    both = call_chunk(id="c", function={"name": "refund", "arguments": "{}"})
    both["choices"][0]["delta"] |= {"role": "assistant", "content": "So."}
    model.will(Events([both, chunk(finish="tool_calls")]))
    Caller(model, [refund(1)])

    assert through_sdk(api, served.url, "checked-chat", True) == ("So.", [refund(1)])


def test_a_good_stream_goes_on_byte_for_byte(served, model):
    function = {"name": "refund", "arguments": json.dumps(refund(1)[1])}
    said = [
        chunk("Hi."),
        call_chunk(id="c", function=function, novel=1),
        chunk(finish="tool_calls"),
    ]
    model.will(Events(said))

    assert events(served.chat(with_refund("checked-chat", stream=True))) == said


def test_a_call_with_no_name_or_a_broken_stream_lets_no_call_through(served, model):
    half = call_chunk(id="bad_call", function={"arguments": "{}"})
    model.will(Events([chunk("Hi."), 0.02, half, chunk(finish="tool_calls")]), failure(400))
    model.will(Events([chunk("Hi."), 0.02, half, 0.02, DISCONNECT]))

    for code in ("contract_failed", "upstream"):
        reply = served.chat(with_refund("checked-chat", stream=True))
        assert "bad_call" not in reply.text
        assert code in events(reply)[-1]["error"]["code"]


def test_a_built_in_call_is_reported_as_unchecked(served, model):
    call = {"type": "shell_call", "id": "sh_1", "call_id": "c1", "action": {"commands": ["ls"]}}
    model.will({"id": "resp_1", "status": "completed", "output": [call]})
    body = {"model": "ruled-responses", "input": "List it.", "tools": [{"type": "shell"}]}

    assert served.http.post("/v1/responses", json=body).json()["output"] == [call]
    assert (1, "shell", "unchecked") in found(served)


def test_a_route_that_returns_invalid_output_still_withholds_the_calls(served, model):
    Caller(model, *[["Hm.", refund(500)]] * 4)

    whole = served.chat(with_refund("returned-chat"))
    streamed = served.chat(with_refund("returned-chat", stream=True))

    assert (whole.status_code, whole.headers["x-cabida-contract-status"]) == (200, "invalid")
    assert whole.json()["choices"][0]["message"] == {"role": "assistant", "content": "Hm."}
    assert events(streamed)[-1]["error"]["code"] == "contract_failed"


def test_only_one_answer_can_be_checked(served):
    assert served.chat(with_refund("checked-chat", n=2)).status_code == 400


CODEX_TOOLS = [
    {"type": "custom", "name": "apply_patch"},
    {"type": "namespace", "name": "shop", "tools": [definition("responses")]},
    {"type": "web_search"},
]


@streamed_or_not
@pytest.mark.parametrize("spoken", ["chat", "responses"])
def test_free_form_and_namespaced_tools(served, model, spoken, stream):
    patch = ("apply_patch", "*** Begin Patch")
    bad, good = (("shop__refund", refund(amount)[1]) for amount in (500, 50))
    Caller(model, ["So.", patch, bad], ["So.", patch, good])

    answer = through_sdk("responses", served.url, f"ruled-{spoken}", stream, tools=CODEX_TOOLS)

    assert answer == ("So.", [patch, refund(50)])
    assert found(served) == [(1, "shop__refund.amount", "maximum")]


def test_a_chat_free_form_call_must_name_its_tool(served, model):
    tools = [{"type": "custom", "custom": {"name": "grep"}}]
    for name in ("grep", "sed"):
        first = call_chunk(id="c", type="custom", custom={"name": name, "input": "a"})
        model.will(Events([first, call_chunk(custom={"input": "b"}), chunk(finish="tool_calls")]))
    model.will(failure(400))

    replies = [served.chat(ask(model="checked-chat", tools=tools, stream=True)) for _ in range(2)]

    assert [reply.status_code for reply in replies] == [200, 422]


def test_a_providers_own_tools_and_signed_thoughts_pass_through_a_repair(served, model):
    def block(index, opening, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": opening}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}

    usage = {"input_tokens": 1, "output_tokens": 1}
    said = [
        {
            "type": "message_start",
            "message": {"id": "m", "model": "m", "content": [], "usage": usage},
        },
        *block(
            0, {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "S"}
        ),
        *block(1, {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}),
        *block(2, {"type": "tool_use", "id": "t", "name": "bsah", "input": {}}),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]
    model.will(Events(said))
    Caller(model, [("bash", {"command": "ls"})])
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "web_search_20250305", "name": "web_search"},
    ]

    with anthropic.Anthropic(base_url=served.url, api_key="k") as sdk:
        asked = ask(model="checked-messages", max_tokens=99, tools=tools)
        with sdk.messages.stream(**asked) as stream:
            thought, search, call = stream.get_final_message().content

    assert (thought.signature, search.name, call.name) == ("S", "web_search", "bash")
    assert "Did you mean 'bash'" in json.dumps(model.calls[1].body)


def test_a_repaired_response_is_continued_under_the_id_that_the_caller_saw(served, model):
    Caller(model, ["So.", refund(500)], [refund(50)], ["Done."])
    with openai.OpenAI(base_url=f"{served.url}/v1", api_key="k") as sdk:
        asked = {"model": "ruled-responses", "tools": [definition("responses")]}
        with sdk.responses.stream(input="Refund.", **asked) as stream:
            first = stream.get_final_response()
        result = {
            "type": "function_call_output",
            "call_id": first.output[-1].call_id,
            "output": "ok",
        }
        sdk.responses.create(input=[result], previous_response_id=first.id, **asked)

    assert (first.id, model.calls[2].body["previous_response_id"]) == ("reply_1", "reply_2")


def test_a_repaired_response_is_continued_after_a_restart(tmp_path, upstream):
    Caller(upstream, ["So.", refund("all")], [refund(50)], ["Done."])
    config = {
        "deployments": {"d": deployment(upstream, "responses")},
        "routes": {"r": {"deployments": ["d"], "check_tools": True}},
    }
    asked = {"model": "r", "tools": [definition("responses")], "input": "Refund."}

    for fields in ({"stream": True}, {"previous_response_id": "reply_1"}):
        with gateway(tmp_path, **config) as served:
            served.http.post("/v1/responses", json=asked | fields).raise_for_status()

    assert upstream.calls[2].body["previous_response_id"] == "reply_2"


def test_a_stream_that_has_begun_is_repaired_by_its_own_model_alone(
    serve, upstream, second_upstream
):
    Caller(upstream, ["So.", refund("all")])
    upstream.will(upstream.default, failure(401))
    deployments = {"a": deployment(upstream), "b": deployment(second_upstream)}
    route = {"deployments": ["a", "b"], "strategy": "priority", "check_tools": True}

    reply = serve(deployments=deployments, routes={"r": route}).chat(with_refund("r", stream=True))

    assert events(reply)[-1]["error"]["code"] == "contract_failed"
    assert second_upstream.calls == []


@streamed_or_not
@pytest.mark.parametrize("api", APIS)
def test_the_sdk_transports_check_calls_to_a_clients_own_address(upstream, tmp_path, api, stream):
    Caller(upstream, ["So.", refund("all")], ["So.", refund(1)], [refund("all")], [refund("all")])

    def asked():
        client = cabida.http_client({"ledger": f"sqlite:///{tmp_path}/l.db"}, check_tools=True)
        return through_sdk(api, upstream.url, "m", stream, http_client=client)

    assert asked() == ("So.", [refund(1)])
    with pytest.raises((openai.UnprocessableEntityError, anthropic.UnprocessableEntityError)):
        asked()


@pytest.mark.parametrize("capture_days", [None, 1])
def test_a_key_that_the_model_made_up_is_recorded_only_with_capture(
    serve, upstream, tmp_path, capture_days
):
    (tmp_path / "c.yaml").write_text("title:")
    schema = {"properties": {"notes": {"additionalProperties": {"type": "string"}}}}
    Caller(upstream, [("f", {"notes": {"Jane's PIN": []}})], ['{"title": "a", "Jane.s PIN": 1}'])
    route = {"deployments": ["d"], "check_tools": True, "contract": "c.yaml"}
    served = serve(
        deployments={"d": deployment(upstream)}, routes={"r": route}, capture_days=capture_days
    )

    served.chat(ask(model="r", tools=[definition("chat", "f", schema)]))

    paths = ["f.notes.Jane's PIN", "Jane.s PIN"] if capture_days else ["f.notes.*", "*"]
    assert [path for _, path, _ in found(served)] == paths
    assert (
        paths[0].replace("'", "&#39;")
        in served.http.get(f"{served.url}/requests/{last(served).id}").text
    )


@pytest.mark.parametrize("as_objects", [False, True])
def test_calls_that_a_client_would_run_together_are_sent_apart(served, model, as_objects):
    given = [{"order": order, "amount": 5} for order in "AB"]
    calls = [
        {"name": "refund", "arguments": each if as_objects else json.dumps(each)} for each in given
    ]
    chunks = [
        call_chunk(index=n * as_objects, id=f"c{n}", type="function", function=each)
        for n, each in enumerate(calls)
    ]
    model.will(Events([*chunks, chunk(finish="tool_calls"), b"data: [DONE]\n\n"]))

    with served.openai().chat.completions.stream(**with_refund("checked-chat")) as stream:
        made = stream.get_final_completion().choices[0].message.tool_calls

    assert [json.loads(each.function.arguments) for each in made] == given
