"""Whole conversations through the gateway: on recordings, and on a real engine's prompt cache."""

from dataclasses import replace

import pytest

from tests.support.fitting.histories import call
from tests.support.fitting.long_conversations import (
    FIRST_TURNS,
    Turn,
    generated,
    recorded_on_llama_cpp,
    recorded_turns,
    sent_upstream,
    turns_of,
)
from tests.support.fitting.measures import engine_cache_hits, judge, score
from tests.support.models import hollow_model
from tests.support.needs import missing, recordings
from tests.support.requests import assistant, system, tool, tool_turn, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def qwen():
    try:
        hollow_model.vocabulary_folder()
    except OSError as error:
        missing(f"Qwen3's vocabulary could not be installed: {error}")


def test_the_measures_see_each_kind_of_loss():
    made = {"function": {"name": "read", "arguments": '{"paths": ["a/b.py", "c/d.py", "new.py"]}'}}
    history = [system("Rules"), user("Mend a/b.py"), *tool_turn({"c1": "See c/d.py " * 50})]
    turn = Turn("one", 1, history, [], assistant("") | {"tool_calls": [made]})
    turns = [replace(turn, number=number) for number in range(1, 7)]
    sent = [history[:2], history[:2], history[:3], history[:1], history, None]
    sent = [messages and {"messages": messages, "tools": []} for messages in sent]

    judged = judge(turns, sent, limit=100)

    assert [(each.within_limit, each.paired, each.keeps_task) for each in judged] == [
        (True, True, True),
        (True, True, True),
        (True, False, True),
        (True, True, False),
        (False, True, True),
        (False, False, False),
    ]
    assert [each.retained for each in judged] == [1, 1, 1, 0, 2, 0]
    assert [each.cached for each in judged[:2]] == [0, judged[1].tokens]
    assert (score(judged).served, score(judged).retained) == (2, 5 / 12)
    assert score(judge(turns, sent, limit=1000)).changed == 5


def test_the_measures_see_lost_words_and_forged_or_invented_ones():
    edit = call("edit", {"path": "a/b.py", "new": "\tsetTheme()"}, "Changed oldName.")
    history = [user("Task"), *edit, user("Never push"), assistant("No."), user("Go")]
    turn = Turn("one", 1, history, [], call("grep", {"for": "oldName"}, "")[0])
    forged = [history[0], assistant("It named tsetTheme"), history[-1]]
    bodies = [{"messages": messages, "tools": []} for messages in (history, forged)]
    bodies.append(bodies[1] | {"tools": [tool("recall_context")]})

    judged = judge([turn] * 3, bodies, limit=1)

    assert [(j.said_kept, j.edited_kept, j.forged, j.invented, j.recalled) for j in judged] == [
        (3, 1, False, False, 0),
        (2, 0, True, True, 0),
        (2, 0, True, True, 1),
    ]


@pytest.mark.recordings
def test_recorded_conversations_are_served_and_keep_their_cache_and_their_names():
    turns = recorded_turns(recordings("conversations"), FIRST_TURNS)

    found = score(judge(turns, sent_upstream(turns, "fit")))

    assert (found.overflowing, found.served, found.changed) == (200, 200, 0)
    assert found.cache_hits >= 0.88
    assert found.retained >= 0.96
    assert min(found.users_words, found.edited_files) >= 0.99
    assert (found.forged, found.invented) == (0, 0)


@pytest.mark.engine
def test_llama_cpp_takes_every_fitted_turn_and_reads_most_of_it_from_its_cache():
    turns = turns_of(generated(60, 6))
    # This leaves 3,840 tokens for the prompt.
    window, limit = 6144, 3840
    judged = judge(turns, [turn.body("fit") for turn in turns], limit)

    fitted = recorded_on_llama_cpp(turns, "fit", window)

    assert {(each.status, each.input_limit) for each in fitted} == {("answered", limit)}
    assert [each.reported_input for each in fitted] == [each.input_tokens for each in fitted]
    assert sum(each.details.fit is not None for each in fitted) > 20
    assert engine_cache_hits(judged, fitted) > 0.7
