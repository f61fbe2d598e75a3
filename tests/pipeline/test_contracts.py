import json

import pytest

from cabida import OutputRejected, load_contract
from tests.support.gateway import ask, events
from tests.support.requests import smol, tool, words
from tests.support.upstream import completion, failure

RULES = 'verified_date: "2999-01-01"\ntitle:\n  max_chars: 10\n'
GOOD, BAD = completion('{"title": "Bees"}'), completion('{"title": "A very long title"}')


@pytest.fixture
def checked(serve, upstream, tmp_path):
    def start(window=4000, route=None, **settings):
        (tmp_path / "rules.yaml").write_text(RULES.replace("2999", "2026"))
        return serve(
            deployments={"local": smol(upstream, window, **settings)},
            routes={"auto": {"deployments": ["local"], "contract": "short", **(route or {})}},
            contracts={"short": "rules.yaml"},
        )

    return start


def test_one_repair_gets_the_previous_answer_and_the_exact_failures(checked, upstream):
    upstream.will(BAD, completion('Here:\n```json\n{"title": "Bees"}\n```'))
    gateway = checked()

    reply = gateway.chat(ask())

    assert json.loads(reply.json()["choices"][0]["message"]["content"]) == {"title": "Bees"}
    *_, previous, repair = upstream.calls[1].body["messages"]
    assert previous["content"] == '{"title": "A very long title"}'
    assert "17 characters" in repair["content"]
    (record,) = gateway.records()
    assert [each.repair for each in record.details.attempts] == [False, True]
    assert [
        (each.attempt, each.path) for each in record.details.findings if each.severity == "error"
    ] == [(1, "title")]
    assert record.contract_version == load_contract(gateway.config.with_name("rules.yaml")).version
    assert "A very long" not in str(record.to_row())


def test_a_second_failure_is_a_422_with_the_draft(checked, upstream):
    upstream.default = BAD
    gateway = checked()

    reply = gateway.chat(ask())

    found = reply.json()["error"]["cabida"]
    assert (reply.status_code, found["status"], found["attempts"]) == (422, "invalid", 2)
    assert found["output"] == {"title": "A very long title"}
    assert "rules.yaml" in reply.json()["error"]["message"]
    assert (len(upstream.calls), gateway.records()[0].status) == (2, "output_invalid")


def test_a_route_may_return_an_invalid_draft_marked(checked, upstream):
    upstream.default = BAD

    reply = checked(route={"on_invalid": "return"}).chat(ask())

    assert (reply.status_code, reply.headers["x-cabida-contract-status"]) == (200, "invalid")


def test_a_repair_that_does_not_fit_is_not_sent_and_the_draft_is_kept(checked, upstream):
    upstream.default = completion(json.dumps({"title": words(300)}))

    reply = checked(window=800).chat(ask(words(300)))

    found = reply.json()["error"]["cabida"]
    assert (reply.status_code, found["attempts"], len(upstream.calls)) == (422, 1, 1)
    assert "prompt is too long" in found["warnings"][-1]["message"]


def test_the_draft_survives_a_failed_repair(checked, upstream):
    upstream.will(BAD, failure(401))

    assert checked().chat(ask()).json()["error"]["cabida"]["output"] == {
        "title": "A very long title"
    }


def test_reasoning_that_used_the_whole_cap_is_named_and_not_repeated(checked, upstream):
    spent = completion("", finish="length", prompt_tokens=0, completion_tokens=63)
    spent["usage"]["completion_tokens_details"] = {"reasoning_tokens": 63}
    upstream.default = spent

    reply = checked().chat(ask(max_tokens=64))

    assert reply.json()["error"]["cabida"]["cause"] == "reasoning_exhausted"
    assert len(upstream.calls) == 1


def test_a_stream_is_held_checked_and_replayed(checked, upstream):
    upstream.will(BAD, GOOD)

    reply = checked().chat(ask(stream=True))

    deltas = [each["choices"][0]["delta"].get("content") or "" for each in events(reply)]
    assert json.loads("".join(deltas)) == {"title": "Bees"}
    assert "A very long" not in reply.text


def test_an_edit_applies_to_the_next_request(checked, upstream, tmp_path):
    upstream.default = BAD
    gateway = checked()
    assert gateway.chat(ask()).status_code == 422

    (tmp_path / "rules.yaml").write_text(RULES.replace("2999", "2026").replace("10", "100"))

    assert gateway.chat(ask()).status_code == 200


@pytest.mark.parametrize("supported", [True, False])
def test_structured_output_is_asked_only_of_those_that_have_it(checked, upstream, supported):
    upstream.default = GOOD

    checked(structured_output=supported).chat(ask())

    assert ("response_format" in upstream.calls[0].body) == supported


def test_a_header_names_a_contract_but_never_a_file(checked, upstream, tmp_path):
    upstream.default = BAD
    gateway = checked()

    named = gateway.chat(ask(model="local"), x_cabida_contract="short")
    path = gateway.chat(ask(model="local"), x_cabida_contract=str(tmp_path / "rules.yaml"))

    assert (named.status_code, path.json()["error"]["code"]) == (422, "contract_not_found")


def test_a_stop_returns_no_text_anywhere(serve, library, upstream):
    upstream.default = completion('{"stop_reason": "It shows a brand.", "title": "Secret words"}')
    config = {
        "deployments": {"local": smol(upstream, 9000)},
        "routes": {"lenient": {"deployments": ["local"], "on_invalid": "return"}},
    }
    gateway = serve(**config)

    strict = gateway.chat(ask(model="local"), x_cabida_contract="etsy")
    lenient = gateway.chat(ask(model="lenient"), x_cabida_contract="etsy")
    result = library(**config).run(ask(), contract="etsy")

    assert (strict.status_code, lenient.status_code, result.outcome.status) == (422, 200, "stopped")
    assert "Secret" not in strict.text + lenient.text + result.text + str(result.body)
    assert len(upstream.calls) == 3
    with pytest.raises(OutputRejected):
        list(library(**config).stream(ask(model="local"), contract="etsy"))


def test_a_tool_call_is_not_yet_the_output(checked, upstream):
    calling = completion("Unchecked words", finish="tool_calls")
    call = {"id": "c", "type": "function", "function": {"name": "now", "arguments": "{}"}}
    calling["choices"][0]["message"]["tool_calls"] = [call]
    upstream.will(calling)

    message = checked().chat(ask(tools=[tool("now")])).json()["choices"][0]["message"]

    assert (message["tool_calls"], message["content"] or "") == ([call], "")
