"""What `fit` promises, for any history in any protocol."""

import json
import re
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cabida import RequestRejected
from cabida.core.change import Change
from cabida.core.conversation import Text, ToolCall, ToolResult
from cabida.fitting.cuts import Space, fit, ladder
from cabida.fitting.history import History
from cabida.fitting.layout import Layout
from cabida.fitting.notes import NoteWriter
from cabida.fitting.search import find_least
from cabida.wire.codecs import parse_request
from cabida.wire.history_edits import append_exchange, shorten_history
from cabida.wire.translation import translate
from tests.support.replies import saying
from tests.support.requests import assistant, smol, system, tool, tool_turn, user

SEEDED = settings(suppress_health_check=list(HealthCheck), derandomize=True, deadline=None)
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
    for n, kind in enumerate(draw(st.lists(st.sampled_from("uutttsr+"), min_size=3, max_size=25))):
        if kind == "u":
            messages += [assistant(text(f"A{n}")), user(text(f"Now I want U{n}"))]
        elif kind in "tr":
            turn = tool_turn({f"c{n}_{k}": text("R") for k in range(draw(st.integers(1, 3)))})
            turn[0]["tool_calls"][0]["function"]["arguments"] = json.dumps({"text": text("W")})
            reminder = f"<system-reminder>{text('N')}</system-reminder>"
            messages += [*turn, *[user(reminder)] * (kind == "r")]
        else:
            more = user(text(f"And I want MORE{'x' * n}"))
            messages.append(system(f"NOTICE{n}.") if kind == "s" else more)
    return messages


@pytest.fixture
def gate(library, upstream):
    upstream.default = saying("Ok.")
    deployments = {
        api: smol(upstream, LIMIT + 100, api=api, tokenizer="o200k_base") for api in APIS
    }
    routes = {f"to {api}": {"deployments": [api], "fit": True} for api in APIS}
    return library(deployments=deployments, routes=routes)


def parts(request, kind, role=None):
    messages = (m for m in request.conversation.messages if role in (None, m.role))
    return [part for message in messages for part in message.parts if type(part) is kind]


def neighbours(request):
    roles = [message.role for message in request.conversation.messages]
    return set(pairwise(role for role in roles if role != "system"))


def list_paths(request):
    return set(re.findall(r"\w*/[\w.]*\w", str(request.body).replace("\\n", " ")))


def list_trials(request, limit):
    """Every form that a search would try, if none fitted."""
    search = fit(request, Space(limit, 0, 2 * limit, False), offers_recall=True, tries_whole=False)
    with suppress(StopIteration):
        yield next(search)
        while True:
            yield search.send(False)


@pytest.mark.slow
@settings(SEEDED, max_examples=60)
@given(histories(), st.sampled_from(APIS), st.sampled_from(APIS))
def test_what_is_sent_fits_and_keeps_what_must_stay(gate, upstream, messages, api, target):
    asked = translate(parse_request("chat", {"messages": messages, "tools": [tool("read")]}), api)
    said = [m["content"] for m in messages if m["role"] == "user" and m["content"][0] != "<"]
    upstream.calls.clear()
    try:
        result = gate.run(asked.body, api=api, model=f"to {target}")
    except RequestRejected:
        # In Messages, neighbouring messages of the user's are one.
        users = [m for m in asked.conversation.messages if m.role == "user"]
        whole = [m for m in users if any(p.text in (said[0], said[-1]) for p in m.parts)]
        must_stay = [user(part.text) for message in whole for part in message.parts]
        assert gate.count(must_stay, model="chat").upper_bound > LIMIT / 3
        return

    sent = parse_request(target, upstream.calls[0].body)
    texts = "\n".join(part.text for part in parts(sent, Text))
    recounted = gate.count(sent.body | {"max_tokens": 100}, api=target, model=target)
    assert recounted.input_tokens == result.verdict.input_tokens <= LIMIT
    assert all(text in texts for text in (messages[0]["content"], said[0], said[-1]))
    if api != "messages":
        rules = [message["content"] for message in messages[1:] if message["role"] == "system"]
        assert re.findall(r"NOTICE\d+\.", texts) == rules
    assert [call.id for call in parts(sent, ToolCall)] == [
        result.call_id for result in parts(sent, ToolResult)
    ]
    fits_whole = gate.count(asked.body, api=api, model=target).admitted
    assert any("fitted" in change for change in result.changes) == ("left out" in str(sent.body))
    assert ("left out" in str(sent.body)) != fits_whole


@settings(SEEDED, max_examples=40)
@given(histories(), st.sampled_from(APIS), st.integers(300, 4000), st.booleans())
def test_no_cut_writes_as_the_model_or_breaks_the_order_of_roles(messages, api, limit, repairs):
    asked = translate(parse_request("chat", messages), api)
    if repairs:
        asked = append_exchange(asked, "WRONG " * 300, "AGAIN " * 300, Change("follow_up", ""))
    names = list_paths(asked)

    for trial in list_trials(asked, limit):
        sent = shorten_history(asked, trial.kept, [], trial.notes, joins=True)

        for kind in (Text, ToolCall):
            assert set(parts(sent, kind, "assistant")) <= set(parts(asked, kind, "assistant"))
        assert [call.id for call in parts(sent, ToolCall)] == [
            result.call_id for result in parts(sent, ToolResult)
        ]
        if not any(message["role"] == "system" for message in messages[1:]):
            assert neighbours(sent) <= neighbours(asked) | {("user", "assistant")}
        assert all(json.dumps(note)[1:-1] in json.dumps(sent.body) for note in trial.notes.values())
        assert list_paths(sent) <= names
        if repairs:
            assert parts(sent, Text)[-2:] == parts(asked, Text)[-2:]


@settings(SEEDED, max_examples=40)
@given(histories(), st.integers(2, 60), st.integers(200, 4000))
def test_a_longer_history_has_the_same_cuts_and_more(messages, length, limit):
    earlier, later = (
        Layout(History(parse_request("chat", history).conversation), NoteWriter(True), limit, 0)
        for history in (messages[:length], messages)
    )
    rungs = ladder(earlier)[:-1]

    assert rungs == ladder(later)[: len(rungs)]
    for rung in rungs:
        before, after = earlier.apply(rung), later.apply(rung)
        end = earlier.history.turns[rung.noted - 1].start
        # Only a message too large to be kept for any other reason goes when it is not the latest.
        if earlier.history.sizes[earlier.history.persons[-1]] < earlier.room / 3:
            cuts = [{at: cut for at, cut in t.kept.items() if at < end} for t in (before, after)]
            assert cuts[0] == cuts[1]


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
