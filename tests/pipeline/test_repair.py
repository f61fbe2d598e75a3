"""What a repair asks of a model, and how its answer is read."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.gateway import gateway
from tests.support.requests import smol, tool_turn, user
from tests.support.tool_calls import definition, deployment
from tests.support.upstream import Scripted, completion, failure
from tests.support.weak_model import READ, WeakModel, call, hear, question, self_hosted, tagged

BAD = call(path="a.txt", limit="many")
GOOD = {"name": "read", "arguments": {"path": "a.txt"}}
A_CALL = (("read", {"path": "a.txt"}),)
NO_USER_AFTER_TOOL = """\
{%- for message in messages -%}
{%- if message.role == "user" and not loop.first -%}{{ raise_exception("Must alternate") }}
{%- endif -%}{{ message.content }}
{%- endfor -%}{{ tools | tojson }}"""


def calls(*listed):
    return json.dumps({"tool_calls": listed})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    (folder / "strict.jinja").write_text(NO_USER_AFTER_TOOL)
    with Scripted() as upstream, Scripted() as paid:
        deployments = {
            "local": self_hosted(upstream),
            "prompted": self_hosted(upstream, tools="prompt"),
            "generic": deployment(upstream),
            "alternating": smol(upstream, 4000, chat_template="strict.jinja"),
            "paid": deployment(paid) | {"price": {"input": 1, "output": 1}},
        }
        routes = {
            "both": {"deployments": ["local", "paid"]},
            "plain": {"deployments": ["generic"], "check_tools": "lenient"},
            "strict": {"deployments": ["alternating"], "check_tools": True},
        }
        with gateway(folder, deployments=deployments, routes=routes) as served:
            yield served, upstream, paid


@pytest.fixture
def model(shared):
    shared[1].calls.clear()
    shared[1].queue.clear()
    return shared[1]


@pytest.fixture
def ask(shared):
    def ask(name="local", api="chat", stream=False, **fields):
        return hear(shared[0], api, question(api, name, stream, **fields))

    return ask


def grammar(model, number=1):
    wanted = model.calls[number].body.get("response_format")
    return wanted and Draft202012Validator(wanted["json_schema"]["schema"])


@pytest.mark.parametrize("name", ["local", "prompted"])
def test_calls_written_under_the_grammar_reach_the_caller(ask, model, name, api, stream):
    WeakModel(model, tagged(path="a.txt", limit="many"), calls(GOOD))

    heard = ask(name, api, stream)

    assert (heard.text, heard.calls) == ("", A_CALL)
    assert grammar(model).is_valid({"tool_calls": [GOOD]})
    assert not grammar(model).is_valid({"tool_calls": [GOOD | {"arguments": {}}]})


@pytest.mark.parametrize("form", ["{}", "<think>Hm.</think>\n```json\n{}\n```"])
def test_the_grammar_lets_the_model_answer_in_words(ask, model, api, stream, form):
    WeakModel(model, BAD, form.format('{"answer": "I cannot."}'))

    heard = ask("local", api, stream)

    assert (heard.text, heard.calls, heard.stop_reason) == ("I cannot.", (), "stop")
    assert grammar(model).is_valid({"answer": "I cannot."})


def test_the_prompt_begins_as_it_did_and_no_words_are_put_in_the_models_mouth(ask, model):
    WeakModel(model, BAD, calls(GOOD))

    ask()

    first, second = (seen.body for seen in model.calls)
    (only,) = second["messages"]
    assert second["tools"] == first["tools"]
    assert only["content"].startswith("Read a.txt.\n\nYou made these tool calls")
    assert "read(path, limit)\n  - path (string, required)" in only["content"]


def test_roles_alternate_after_a_result_where_the_template_demands_it(ask, model):
    WeakModel(model, BAD, call(path="a.txt"))

    heard = ask("strict", messages=[user("Read."), *tool_turn({"a": "One."})])

    assert heard.calls == A_CALL
    assert [m["role"] for m in model.calls[1].body["messages"]] == ["user", "assistant", "tool"]


@pytest.mark.parametrize(("name", "turn"), [("local", call("open")), ("local", ""), ("plain", BAD)])
def test_no_grammar_for_an_unknown_tool_an_empty_answer_or_an_unknown_server(
    ask, model, name, turn
):
    WeakModel(model, turn, '{"answer": "Mine."}')

    assert ask(name).text == '{"answer": "Mine."}'
    assert grammar(model) is None


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_grammar_costs_neither_the_repair_nor_the_deployment(ask, model, shared, status):
    model.will(WeakModel(model, BAD), failure(status, "Failed to compile the grammar."))
    WeakModel(model, call(path="a.txt"))

    assert (ask("both").calls, ask("both").calls) == (A_CALL, A_CALL)
    assert [bool(grammar(model, number)) for number in range(4)] == [False, True, False, False]
    assert not shared[2].calls


@pytest.mark.parametrize(("first", "wanted"), [([BAD, call(path="a.txt")], 1), ([BAD, BAD], 2)])
def test_a_call_is_repeated_only_if_the_model_had_repeated_it(ask, model, first, wanted):
    WeakModel(model, first, calls(GOOD, GOOD))

    assert ask().calls == A_CALL * wanted


def test_half_of_the_grammars_json_never_reaches_the_caller(ask, model):
    model.will(completion("<tool_call>\nread it"))
    model.will(completion('{"answer": "I', finish="length"))

    assert "answer" not in ask().text
    assert grammar(model)


def test_a_prompted_model_that_calls_nothing_answers_in_words(ask, model, api, stream):
    WeakModel(model, "<tool_call>[]</tool_call>", '{"answer": "No tool does that."}')

    heard = ask("prompted", api, stream)

    assert (heard.text, heard.calls) == ("No tool does that.", ())
    assert not grammar(model).is_valid({"tool_calls": [GOOD]})


@pytest.mark.parametrize("first", ["Surely.", tagged("list", path=".")])
def test_a_named_tool_is_the_one_that_a_prompted_model_calls(ask, model, stream, first):
    WeakModel(model, first, calls(GOOD))
    tools = [definition("chat", name, READ) for name in ("read", "list")]

    heard = ask("prompted", "chat", stream, tools=tools, tool_choice={"function": {"name": "read"}})

    assert heard.calls == A_CALL
    assert not grammar(model).is_valid({"answer": "No."})
    assert not grammar(model).is_valid({"tool_calls": [GOOD | {"name": "list"}]})


@pytest.mark.parametrize(("parallel", "wanted"), [(True, 2), (False, 1)])
def test_a_prompted_model_makes_one_call_where_only_one_is_allowed(
    ask, model, stream, parallel, wanted
):
    WeakModel(model, f"{tagged(path='a.txt')}\n{tagged(path='b.txt')}")

    heard = ask("prompted", "chat", stream, parallel_tool_calls=parallel)

    assert (heard.calls[:1], len(heard.calls), len(model.calls)) == (A_CALL, wanted, 1)
