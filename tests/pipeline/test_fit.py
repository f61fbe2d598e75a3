"""`fit`, through the library and the gateway. test_properties.py holds it for any history."""

import base64
import json

import openai
import pytest

import cabida
from cabida import ConfigError, RequestRejected
from tests.support.fitting.histories import call, fitting
from tests.support.gateway import cli, events
from tests.support.requests import assistant, smol, system, tool, tool_turn, user, words
from tests.support.upstream import completion

MARK = {"cache_control": {"type": "ephemeral"}}
PIXEL = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(24)).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
CLAUDE_SAYS = {"type": "message", "content": [], "stop_reason": "end_turn"}


def reading(files, size=500):
    results = ({f"c{n}": f"src/file_{n}.py {words(size)} END_{n}"} for n in range(files))
    return [system("Rules"), user("Task"), *(each for r in results for each in tool_turn(r))]


def blocks(turns, result=None, opening=()):
    """The same in Messages. `result` gives each result's blocks."""
    messages = [user("Task")]
    for n in range(turns):
        call = {"type": "tool_use", "id": f"c{n}", "name": "read", "input": {}}
        content = result(n) if result else words(500)
        answer = {"type": "tool_result", "tool_use_id": f"c{n}", "content": content}
        messages += [assistant([*opening, call]), user([answer])]
    return {"system": "Rules", "messages": messages, "max_tokens": 100}


def test_it_is_off_unless_asked_for_and_leaves_alone_what_fits(library, upstream):
    with pytest.raises(RequestRejected):
        library(**fitting(upstream, fit=False)).run(reading(10))

    result = library(**fitting(upstream)).run(reading(7))

    assert (upstream.calls[0].body["messages"], result.changes) == (reading(7), ())


@pytest.mark.parametrize(
    ("route", "said"),
    [
        ({"remedies": {"drop_oldest_turns": True}}, "Write `fit: true` in its place"),
        ({"fit": {"target": 5}}, "Did you mean 'target_tokens'"),
        ({"fit": 24000}, "must be true, false or a mapping"),
    ],
)
def test_a_wrong_setting_is_named(library, upstream, route, said):
    with pytest.raises(ConfigError, match=said):
        library(**fitting(upstream, route=route))


def test_a_key_in_the_wrong_place_is_told_where_it_belongs(library, upstream):
    with pytest.raises(ConfigError, match="It belongs on a route"):
        library(deployments={"d": smol(upstream, fit=True)})


@pytest.mark.slow
def test_it_is_never_silent(serve, library, upstream, tmp_path):
    gateway, history = serve(**fitting(upstream)), reading(10)
    gate = library(**fitting(upstream))

    reply = gateway.chat({"messages": history})
    previewed = cli("route", "-", cwd=tmp_path, input=json.dumps(history))

    (record,), whole = gateway.records(), gate.count(history).input_tokens
    change = (
        f"fitted the history from {whole} to {record.input_tokens} tokens (shortened 4 messages)"
    )
    assert whole == record.to_json()["fit"]["history_tokens"] > 5000
    assert reply.headers["x-cabida-changes"] == change
    assert record.details.changes == gate.run(history).changes == (change,)
    assert (previewed.returncode, change in " ".join(previewed.stdout.split())) == (0, True)


def test_a_note_says_what_is_gone_what_it_named_and_how_it_failed(library, upstream):
    history = reading(10)
    history[3]["content"] += "\nValueError: no such column"

    library(**fitting(upstream)).run(history)

    note = upstream.calls[0].body["messages"][3]["content"]
    assert "left out" in note and len(note) < 250
    assert all(each in note for each in ("src/file_0.py", "END_0", "ValueError: no such column"))


def test_the_prompt_changes_only_in_rare_steps_on_any_replica(library, upstream):
    replicas = [library(**fitting(upstream, 8000)) for _ in range(2)]

    for turn in range(1, 121):
        replicas[turn % 2].run(reading(turn, 200))

    sent = [each.body["messages"] for each in upstream.calls]
    steps = sum(now[: len(before)] != before for before, now in zip(sent, sent[1:], strict=False))  # noqa: RUF007
    assert 3 < steps < 10
    assert sent[-1][1]["content"].startswith("Task\n\n[") and "messages left" in str(sent[-1][1])
    assert sent[-1][-8:] == reading(120, 200)[-8:]


def test_a_target_holds_whatever_the_window(library, upstream):
    gate = library(**fitting(upstream, 100_000, {"target_tokens": 3000}))

    assert gate.run(reading(5)).changes == ()
    assert 1500 < gate.run(reading(20)).verdict.input_tokens <= 3000


def test_a_target_that_cannot_be_met_refuses_nothing(library, upstream):
    history = [system(words(3000)), *reading(40)[1:]]

    result = library(**fitting(upstream, 100_000, {"target_tokens": 2000})).run(history)

    assert 3000 < result.verdict.input_tokens <= 4000


def test_a_deployment_that_takes_it_whole_comes_first(library, upstream, second_upstream):
    config = fitting(upstream, route={"deployments": ["local", "wide"]})
    config["deployments"]["wide"] = smol(second_upstream, 9000, price={"input": 9, "output": 9})

    result = library(**config).run(reading(10))

    assert (result.deployment, result.changes) == ("wide", ())


def test_a_huge_latest_result_keeps_both_ends(library, upstream):
    history = [*reading(3), *tool_turn({"z": f"HEAD {words(9000)} TAIL"})]

    result = library(**fitting(upstream)).run(history)

    *_, made, answer = upstream.calls[0].body["messages"]
    text = answer["content"]
    assert text.startswith("HEAD") and text.endswith("TAIL") and "left out" in text
    assert made == history[-2] and result.verdict.input_tokens > 3000


def test_a_huge_latest_call_goes_with_its_result_and_is_logged(library, upstream):
    written = call("write", {"path": "a.py", "text": words(9000)}, "Wrote 9,000 words.")

    library(**fitting(upstream)).run([*reading(3), *written])

    sent = upstream.calls[0].body["messages"]
    assert "write" not in str(sent[-2]) and "Changed: a.py" in sent[-1]["content"]
    assert "Wrote 9,000 words." in sent[-1]["content"]


def test_a_large_latest_result_stays_whole_if_it_can(library, upstream):
    history = [*reading(40), *tool_turn({"z": words(3500)})]

    library(**fitting(upstream)).run(history)

    assert upstream.calls[0].body["messages"][-1] == history[-1]


@pytest.mark.parametrize(("at", "cause"), [(0, "system"), (-1, "instruction")])
def test_what_no_cut_can_help_is_rejected_with_the_true_cause(library, upstream, at, cause):
    history = [*reading(30), assistant("Done."), user("Next")]
    history[at]["content"] = words(4000)

    with pytest.raises(RequestRejected, match="prompt is too long") as raised:
        library(**fitting(upstream)).run(history)

    found = raised.value.details
    assert (found["largest_component"], upstream.calls) == (cause, [])
    assert found["largest_item"]["path"] == f"messages[{at % len(history)}]"


def test_old_images_go_and_the_latest_stay(library, upstream):
    upstream.default = CLAUDE_SAYS
    gate = library(**fitting(upstream, api="messages", image_tokens=1000))

    gate.run(blocks(8, lambda n: [IMAGE]))

    results = [each["content"][0]["content"] for each in upstream.calls[0].body["messages"][2::2]]
    assert results[-1] == [IMAGE] and "1 attached left out" in results[0][0]["text"]


@pytest.mark.parametrize("turns", [10, 100])
def test_a_cache_marker_outlives_its_block(library, upstream, turns):
    upstream.default = CLAUDE_SAYS
    body = blocks(
        turns, lambda n: [{"type": "text", "text": words(500), **(MARK if n == 1 else {})}]
    )

    library(**fitting(upstream, api="messages")).run(body)

    sent = upstream.calls[0].body["messages"]
    assert (
        json.dumps(sent).count("cache_control") == json.dumps(sent[:5]).count("cache_control") == 1
    )


@pytest.mark.parametrize(("model", "told"), [("claude-fable-5-1", True), ("claude-opus-5", False)])
def test_signed_thinking_is_left_whole_or_left_out(serve, upstream, model, told):
    upstream.default, thought = (
        CLAUDE_SAYS,
        {"type": "thinking", "thinking": "Hm.", "signature": "s"},
    )
    gateway = serve(**fitting(upstream, api="messages", model=model))
    body = blocks(100, opening=[thought]) | {"thinking": {"type": "adaptive"}}

    gateway.http.post("/v1/messages", json=body, headers={"anthropic-beta": "theirs"})

    sent = upstream.calls[0]
    assert "signature" not in json.dumps(sent.body["messages"][1])
    assert sent.body["messages"][-2:] == body["messages"][-2:]
    assert ("drop_block" in json.dumps(sent.body["thinking"])) == told
    assert (
        sent.headers["anthropic-beta"] == "theirs" + ",thinking-binding-controls-2026-08-01" * told
    )


def test_a_responses_call_loses_its_id_with_its_reasoning(library, upstream):
    upstream.default, items = {"output": [], "status": "completed"}, [user("Task")]
    for n in range(10):
        items += [
            {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "x"},
            {
                "type": "custom_tool_call",
                "id": f"ctc_{n}",
                "call_id": f"c{n}",
                "name": "patch",
                "input": "A Z",
            },
            {"type": "custom_tool_call_output", "call_id": f"c{n}", "output": words(500)},
        ]

    library(**fitting(upstream, api="responses")).run({"input": items})

    sent = upstream.calls[0].body["input"]
    oldest = next(each for each in sent if "type" in each)
    assert oldest.keys() == items[2].keys() - {"id"} and sent[-3:] == items[-3:]
    assert oldest["input"] == "A Z"


def test_a_loaded_tool_stays_loaded(library, upstream):
    loaded = [{"type": "tool_reference", "tool_name": "Notebook"}]
    body = blocks(100, lambda n: words(300) if n else loaded)
    body["tools"] = [{"name": "Notebook", "input_schema": {}, "defer_loading": True}]

    library(**fitting(upstream)).run(body)

    assert upstream.calls[0].body["tools"][0]["function"]["name"] == "Notebook"


def test_a_repair_is_fitted_too_and_keeps_its_question(library, upstream, tmp_path):
    (tmp_path / "short.yaml").write_text("title: {max_chars: 5}\n")
    wordy = json.dumps({"title": words(700)})
    upstream.will(completion(wordy), completion('{"title": "Bees"}'))
    question = user(f"Name it. {words(600)}")
    gate = library(**fitting(upstream, route={"contract": str(tmp_path / "short.yaml")}))

    result = gate.run([*reading(5), assistant("Read."), question])

    *_, asked, answered, repair = upstream.calls[1].body["messages"]
    assert (result.outcome.status, asked, answered) == ("valid", question, assistant(wordy))
    assert "characters" in repair["content"] and result.changes[1].endswith("for the repair")


def test_it_works_in_a_stream_and_in_an_sdk(serve, upstream):
    gateway = serve(**fitting(upstream))
    client = openai.OpenAI(
        base_url=upstream.url, api_key="unused", http_client=cabida.http_client(gateway.config)
    )

    streamed = gateway.http.post("/v1/messages", json=blocks(10) | {"stream": True})
    with client:
        attached = client.chat.completions.with_raw_response.create(
            model="auto", messages=reading(10), tools=[tool("read_file")]
        )

    assert all("fitted" in each.headers["x-cabida-changes"] for each in (streamed, attached))
    assert events(streamed)[0]["message"]["usage"]["input_tokens"] < 3900
    assert upstream.calls[1].body["tools"][0] == tool("read_file")


def test_a_rejection_names_a_message_by_its_place_in_the_callers_request(library, upstream):
    turns = [each for _ in range(9) for each in (user(words(300)), assistant(words(300)))]

    with pytest.raises(RequestRejected, match=r"largest item is messages\[18\]"):
        library(**fitting(upstream)).run([*turns, user(words(6000))])


def test_a_follow_up_begins_as_the_request_did_where_there_is_room(library, upstream, tmp_path):
    (tmp_path / "short.yaml").write_text("title: {max_chars: 5}\n")
    upstream.will(completion('{"title": "Too long"}'), completion('{"title": "Bees"}'))
    gate = library(**fitting(upstream, route={"contract": str(tmp_path / "short.yaml")}))

    gate.run({"messages": reading(30), "tools": [tool("read_file")]})

    first, second = (seen.body for seen in upstream.calls)
    assert second["messages"][:-2] == first["messages"] and second["tools"] == first["tools"]
    assert "left out" in str(first)
