import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cabida import RequestRejected
from cabida.wire.codecs import parse_request
from cabida.wire.translation import translate
from tests.support.requests import assistant, sized, smol, system, tool_turn, user, words
from tests.support.upstream import completion

ALL = {"lower_output_to": 20, "shorten_results_to_chars": 60, "drop_oldest_turns": True}


def routed(upstream, window=1000, **remedies):
    routes = {"auto": {"deployments": ["local"], "remedies": remedies}}
    return {"deployments": {"local": smol(upstream, window)}, "routes": routes}


def test_remedies_are_off_by_default(library, upstream):
    history = [user("Task"), assistant(words(900)), user("More"), assistant("Ok"), user("Last")]

    assert library(**routed(upstream)).plan(history).chosen is None


def test_the_output_is_lowered_no_further_than_its_floor(serve, upstream):
    gateway = serve(**routed(upstream, lower_output_to=20))

    reply = gateway.chat(sized(980))

    assert reply.headers["x-cabida-output-cap"] == "20"
    assert reply.headers["x-cabida-changes"] == "lowered the output cap"
    assert upstream.calls[0].body["max_tokens"] == 20
    assert gateway.chat(sized(981)).status_code == 400


def test_only_as_many_old_results_as_needed_are_shortened(serve, upstream):
    turns = [each for id in "abc" for each in tool_turn({id: f"{id}-start {words(350)} {id}-end"})]
    gateway = serve(**routed(upstream, shorten_results_to_chars=60))

    reply = gateway.chat({"messages": [user("Task"), *turns]})

    sent = upstream.calls[0].body["messages"]
    assert sent[2]["content"].startswith("a-start")
    assert sent[2]["content"].endswith("a-end")
    assert "characters removed" in sent[2]["content"]
    assert sent[3:] == turns[2:]
    assert reply.headers["x-cabida-changes"] == "shortened the tool results at position 2"
    assert gateway.records()[0].details.changes == (reply.headers["x-cabida-changes"],)


def test_a_call_and_all_its_results_go_together(library, upstream):
    group = tool_turn({"a": words(500), "b": words(500)})
    messages = [user("Task"), *group, assistant("Both are read."), user("Next")]

    library(**routed(upstream, drop_oldest_turns=True)).run(messages)

    assert upstream.calls[0].body["messages"] == [messages[0], *messages[-2:]]


def test_what_must_stay_is_rejected_rather_than_cut(library, upstream):
    with pytest.raises(RequestRejected):
        library(**routed(upstream, **ALL)).run([system(words(500)), user(words(600))])


@st.composite
def conversations(draw):
    size = st.integers(1, 200).map(words)
    messages = [system(f"SYSTEM {draw(size)}"), user(f"FIRST {draw(size)}")]
    for number, kind in enumerate(draw(st.lists(st.sampled_from("uut"), min_size=2, max_size=9))):
        if kind == "u":
            messages += [assistant(f"A{number} {draw(size)}"), user(f"U{number} {draw(size)}")]
        else:
            ids = [f"c{number}_{each}" for each in range(draw(st.integers(1, 3)))]
            messages += tool_turn({id: draw(size) for id in ids})
    return messages


@pytest.fixture
def trimming(library, upstream):
    upstream.default = completion()
    return library(**routed(upstream, 800, **ALL))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(conversations(), st.sampled_from(["chat", "messages", "responses"]))
def test_a_trimmed_request_fits_and_is_still_a_valid_conversation(
    trimming, upstream, messages, api
):
    body = translate(parse_request("chat", messages), api).body
    upstream.calls.clear()
    users = [each for each in messages if each["role"] == "user"]
    try:
        result = trimming.run(body, api=api)
    except RequestRejected:
        last_turn = max(at for at, each in enumerate(messages) if each["role"] == "assistant")
        tail = messages[last_turn:] if messages[-1]["role"] == "tool" else []
        least = [messages[0], *users[:1], *users[1:][-1:], *tail]
        assert trimming.count(least, model="local").input_tokens > 780
        assert not upstream.calls
        return

    sent = upstream.calls[0].body
    recounted = trimming.count(sent["messages"], model="local").input_tokens
    assert recounted == result.verdict.input_tokens
    assert recounted + sent.get("max_tokens", 100) <= 800
    assert sent.get("max_tokens", 100) >= 20
    texts = [each["content"] for each in sent["messages"]]
    assert texts[:2] == [messages[0]["content"], users[0]["content"]]
    assert {users[-1]["content"], messages[-1]["content"]} <= set(texts)
    calls = [call["id"] for each in sent["messages"] for call in each.get("tool_calls", ())]
    assert calls == [each["tool_call_id"] for each in sent["messages"] if each["role"] == "tool"]
    unchanged = [text or "" for text in texts] == [each["content"] for each in messages]
    assert bool(result.changes) == (not unchanged or "max_tokens" in sent)
