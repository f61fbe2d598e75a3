"""The model can have back what `fit` cut, and the caller sees none of that."""

import json

import pytest

from cabida.core.conversation import Reasoning
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.translation import translate
from tests.support.fitting import histories
from tests.support.gateway import gateway
from tests.support.requests import system, user, words
from tests.support.tool_calls import APIS, definition
from tests.support.upstream import Scripted, failure
from tests.support.weak_model import READ, WeakModel, call, hear, self_hosted, tagged

SECRET = "the harbour code is quayside-7731"
RECALL = call("recall_context", query="src/m_2.py")
A_CALL = (("read", {"path": "a.txt"}),)
PRICE = {"input": 1, "output": 1}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Scripted() as upstream:
        small = {"served_context_window": 8192, "price": PRICE}
        deployments = {api: self_hosted(upstream, api, engine="generic", **small) for api in APIS}
        deployments["local"] = self_hosted(upstream, **small)
        routes = {f"fit-{name}": {"deployments": [name], "fit": True} for name in deployments}
        routes["withheld"] = {"deployments": ["chat"], "fit": {"recall": False}}
        folder = tmp_path_factory.mktemp("recall")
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


def long_task(api, route, stream=False, tools=()):
    messages = [system("Rules"), user("Port the exporter.")]
    for n in range(30):
        text = f"{words(200)}\n{SECRET if n == 2 else ''}\n{words(200)}"
        messages += histories.call("read", {"path": f"src/m_{n}.py"}, text)
    body = {"messages": messages, "tools": [definition("chat", "read", READ), *tools]}
    body = translate(parse_request("chat", body | {"max_tokens": 500}), api).body
    return body | {"model": route, "stream": stream}


def sent(model):
    return [json.dumps(seen.body) for seen in model.calls]


@pytest.mark.parametrize("ending", ["It is 7731.", call(path="a.txt")], ids=["words", "call"])
def test_a_recall_is_answered_and_hidden(served, model, api, spoken, stream, ending):
    WeakModel(model, [Reasoning("Hm."), RECALL], ending)

    heard = hear(served, api, long_task(api, f"fit-{spoken}", stream))

    assert (heard.text, heard.calls) == ((ending, ()) if isinstance(ending, str) else ("", A_CALL))
    assert "recall_context" not in heard.response.text
    assert [SECRET in body for body in sent(model)] == [False, True]
    (record,) = served.records(limit=1)
    assert [attempt.purpose for attempt in record.details.attempts] == [None, "recall"]
    assert record.cost_nanos == sum(attempt.cost_nanos for attempt in record.details.attempts)


def test_a_response_repeats_only_the_callers_own_tools(served, model, stream):
    weak, body = WeakModel(model, "Done."), long_task("responses", "fit-responses", stream)
    if not stream:
        model.default = lambda seen: weak(seen) | {"tools": seen.body["tools"]}

    text = hear(served, "responses", body).response.text

    assert "recall_context" in sent(model)[0]
    assert '"name":"read"' in text and "recall_context" not in text


def test_only_the_prompts_end_differs_for_it(served, model):
    WeakModel(model, RECALL, "Done.")

    hear(served, "chat", long_task("chat", "fit-chat"))

    first, second = (seen.body for seen in model.calls)
    assert (second["messages"][:-2], second["tools"]) == (first["messages"], first["tools"])


def test_the_usage_is_that_of_the_callers_own_prompt(served, model):
    weak = WeakModel(model, RECALL, "Done.")
    sizes = iter((4000, 5000))
    model.default = lambda seen: (
        weak(seen) | {"usage": {"prompt_tokens": next(sizes), "completion_tokens": 9}}
    )

    heard = hear(served, "chat", long_task("chat", "fit-chat"))

    assert heard.response.json()["usage"]["prompt_tokens"] == 4000
    attempts = served.records(limit=1)[0].details.attempts
    assert [attempt.input_tokens for attempt in attempts] == [4000, 5000]


def test_a_recall_written_as_text_is_answered_too(served, model, api, stream):
    WeakModel(model, f"Looking.\n{tagged('recall_context', query='m_2.py')}", "It is 7731.")

    heard = hear(served, api, long_task(api, "fit-local", stream))

    assert heard.text.split() == ["Looking."] * stream + ["It", "is", "7731."]
    assert SECRET in sent(model)[1]


def test_a_call_beside_a_recall_waits_for_it(served, model, stream):
    WeakModel(model, [call(path="b.txt"), RECALL], call(path="a.txt"))

    assert hear(served, "chat", long_task("chat", "fit-chat", stream)).calls == A_CALL
    assert "were not run" in sent(model)[1]


def test_the_rounds_are_bounded_and_the_tool_is_then_withdrawn(served, model, stream):
    asking, done = WeakModel(model, RECALL), WeakModel(model, "Done.")
    model.default = lambda seen: (
        asking if "recall_context" in json.dumps(seen.body["tools"]) else done
    )

    heard = hear(served, "chat", long_task("chat", "fit-chat", stream))

    assert (heard.text, len(model.calls)) == ("Done.", 5)


def test_a_model_that_never_stops_asking_is_never_shown_to_the_caller(served, model, api, stream):
    WeakModel(model, [RECALL, call(path="a.txt")])

    heard = hear(served, api, long_task(api, "fit-chat", stream))

    assert (heard.calls, len(model.calls)) == (A_CALL, 5)


def test_a_failure_after_a_recall_is_the_callers_error(served, model):
    model.will(WeakModel(model, RECALL), failure(400, "No."))

    response = hear(served, "chat", long_task("chat", "fit-chat")).response

    assert (response.status_code, len(model.calls)) == (400, 2)


def test_the_callers_own_tool_of_that_name_is_its_own(served, model):
    WeakModel(model, RECALL)
    own = definition("chat", "recall_context", {"type": "object"})

    heard = hear(served, "chat", long_task("chat", "fit-chat", tools=[own]))

    assert (heard.calls[0][0], len(model.calls)) == ("recall_context", 1)


@pytest.mark.parametrize("route", ["fit-chat", "fit-local", "withheld"])
def test_a_call_that_holds_a_note_is_never_passed_on(served, model, stream, route):
    def copy_a_note(seen):
        texts = (message["content"] or "" for message in seen.body["messages"])
        note = next(text for text in texts if "to fit the context window" in text)
        return WeakModel(Scripted(), call(path=note[note.rindex("[") :]))(seen)

    model.default = copy_a_note

    heard = hear(served, "chat", long_task("chat", route, stream))

    assert (heard.calls, len(model.calls)) == ((), 2)
    assert "contract_failed" in heard.response.text


def test_a_shortened_tool_is_checked_by_its_real_schema_and_shown_whole(served, model):
    schema = {"properties": {"berth_number": {"type": "integer"}}, "required": ["berth_number"]}
    schema["properties"]["remark"] = {"type": "string", "description": words(150)}
    tools = [definition("chat", f"moor_{n}", schema | {"type": "object"}) for n in range(20)]
    WeakModel(model, call("moor_3"), call("moor_3", berth_number=4))

    heard = hear(served, "chat", long_task("chat", "fit-chat", tools=tools))

    assert heard.calls == (("moor_3", {"berth_number": 4}),)
    assert ["remark" in body for body in sent(model)] == [False, True]


def ask_for_summary(served, api, body):
    agent = {"x-claude-code-session-id": "s", "x-claude-code-request-class": "compaction"}
    return served.http.post(f"/v1{CODECS[api].path}", json=body, headers=agent)


@pytest.mark.parametrize("as_one_message", [False, True])
def test_a_compaction_reads_everything_in_pieces(served, model, api, stream, as_one_message):
    body, key = long_task(api, "fit-chat", stream), CODECS[api].list_key
    asked = json.dumps(body[key]) * as_one_message + "\nSummarise all of the above."
    body[key] = [*body[key][: 0 if as_one_message else None], {"role": "user", "content": asked}]
    model.default = lambda seen: WeakModel(Scripted(), f"Summary {len(model.calls)}.")(seen)

    response = ask_for_summary(served, api, body)

    *pieces, final = sent(model)
    read = "".join(sent(model))
    assert (response.status_code, 2 <= len(pieces) <= 5) == (200, True)
    assert SECRET in read and all(f"src/m_{n}.py" in read for n in range(30))
    assert "to fit the context window" not in read and '"tools"' not in read
    assert all(f"Summary {n + 1}." in final for n in range(len(pieces)))
    assert "Summarise all of the above." in final
    attempts = served.records(limit=1)[0].details.attempts
    assert [attempt.purpose for attempt in attempts] == ["summary"] * len(pieces) + [None]


def test_an_empty_piece_is_asked_for_again_and_thoughts_are_left_out(served, model):
    WeakModel(model, "", "<think>Pondering.</think>Brief.")
    body = long_task("chat", "fit-chat")
    body["messages"].append(user("Summarise."))

    assert ask_for_summary(served, "chat", body).status_code == 200
    assert sent(model)[0] == sent(model)[1]
    assert "Brief." in sent(model)[-1] and "Pondering" not in sent(model)[-1]


def test_summaries_that_do_not_shrink_end_in_a_rejection(served, model):
    WeakModel(model, words(5000))
    body = long_task("chat", "fit-chat")
    body["messages"].append(user("Summarise."))

    response = ask_for_summary(served, "chat", body)

    assert (response.status_code, len(model.calls) <= 8) == (400, True)
    assert served.records(limit=1)[0].cost_nanos
