"""What `fit` promises, for any history in any protocol."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cabida import RequestRejected
from cabida.core.conversation import Text, ToolCall, ToolResult
from cabida.fitting.cuts import ladder
from cabida.fitting.history import History
from cabida.fitting.search import find_least
from cabida.wire.codecs import parse_request
from cabida.wire.translation import translate
from tests.support.replies import saying
from tests.support.requests import assistant, smol, system, tool, tool_turn, user

LIMIT = 1900
APIS = ["chat", "messages", "responses"]
FILLERS = st.sampled_from(["a ", "7,", "請", "src/a_b.py ", "x", '"\\\n'])
SIZES = st.one_of(st.integers(0, 60), st.integers(0, 400), st.just(3000))


@st.composite
def histories(draw):
    def text(name, sizes=SIZES):
        return f"{name} {draw(FILLERS) * draw(sizes)}."

    short = st.integers(0, 60)
    messages = [system(text("SYSTEM", short)), user(text("FIRST", short))]
    for n, kind in enumerate(draw(st.lists(st.sampled_from("uttts+"), min_size=3, max_size=25))):
        if kind == "u":
            messages += [assistant(text(f"A{n}")), user(text(f"U{n}"))]
        elif kind == "t":
            turn = tool_turn({f"c{n}_{k}": text("R") for k in range(draw(st.integers(1, 3)))})
            turn[0]["tool_calls"][0]["function"]["arguments"] = json.dumps({"text": text("W")})
            messages += turn
        else:
            messages.append(system(f"NOTICE{n}") if kind == "s" else user(text(f"MORE{n}")))
    return messages


@pytest.fixture
def gate(library, upstream):
    upstream.default = saying("Ok.")
    deployments = {
        api: smol(upstream, LIMIT + 100, api=api, tokenizer="o200k_base") for api in APIS
    }
    routes = {f"to {api}": {"deployments": [api], "fit": True} for api in APIS}
    return library(deployments=deployments, routes=routes)


def parts(request, kind):
    return [p for each in request.conversation.messages for p in each.parts if type(p) is kind]


@pytest.mark.slow
@settings(suppress_health_check=list(HealthCheck), max_examples=120)
@given(histories(), st.sampled_from(APIS), st.sampled_from(APIS))
def test_what_is_sent_fits_and_keeps_what_must_stay(gate, upstream, messages, api, target):
    asked = translate(parse_request("chat", {"messages": messages, "tools": [tool("read")]}), api)
    users = [each for each in asked.conversation.messages if each.role == "user"]
    upstream.calls.clear()
    try:
        result = gate.run(asked.body, api=api, model=f"to {target}")
    except RequestRejected:
        must_stay = [user(part.text) for each in {users[0], users[-1]} for part in each.parts]
        assert gate.count(must_stay, model="chat").upper_bound > LIMIT / 3
        return

    sent = parse_request(target, upstream.calls[0].body)
    texts = "\n".join(part.text for part in parts(sent, Text))
    recounted = gate.count(sent.body | {"max_tokens": 100}, api=target, model=target)
    assert recounted.input_tokens == result.verdict.input_tokens <= LIMIT
    assert all(part.text in texts for each in (users[0], users[-1]) for part in each.parts)
    assert messages[0]["content"] in texts
    if api != "messages":
        assert all(each["content"] in texts for each in messages if each["role"] == "system")
    assert [each.name for each in sent.conversation.tools] == ["read"]
    calls = parts(sent, ToolCall)
    assert [each.id for each in calls] == [each.call_id for each in parts(sent, ToolResult)]
    assert all(isinstance(json.loads(each.arguments), dict) for each in calls)
    fits_whole = gate.count(asked.body, api=api, model=target).admitted
    assert any("fitted" in each for each in result.changes) == ("left out" in str(sent.body))
    assert ("left out" in str(sent.body)) != fits_whole


@settings(suppress_health_check=list(HealthCheck))
@given(histories(), st.integers(2, 60), st.integers(200, 4000))
def test_a_longer_history_has_the_same_cuts_and_more(messages, length, room):
    earlier, later = (
        ladder(History(parse_request("chat", each)).turns, room)
        for each in (messages[:length], messages)
    )

    assert earlier[:-1] == later[: len(earlier) - 1]


@given(st.integers(1, 40), st.integers(0, 41), st.integers(-2, 45))
def test_the_search_finds_the_first_that_fits_from_any_guess(steps, first, guess):
    search, fitted, tried = find_least(steps, int, guess), [None], []
    with pytest.raises(StopIteration) as ended:
        tried.append(next(search))
        while True:
            fitted += [tried[-1]] if tried[-1] >= first else []
            tried.append(search.send(tried[-1] >= first))

    assert (ended.value.value, fitted[-1]) == ((True, first) if first < steps else (False, None))
    assert len(tried) == len(set(tried)) <= (2 if guess == first else 12)
