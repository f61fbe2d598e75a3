"""Whole conversations through the gateway: on recordings, and on a real engine's prompt cache."""

from dataclasses import replace

import pytest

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
from tests.support.requests import assistant, system, tool_turn, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def qwen():
    try:
        hollow_model.vocabulary_folder()
    except OSError as error:
        missing(f"Qwen3's vocabulary could not be installed: {error}")


def test_the_measures_see_each_kind_of_loss():
    call = {"function": {"name": "read", "arguments": '{"paths": ["a/b.py", "c/d.py", "new.py"]}'}}
    history = [system("Rules"), user("Mend a/b.py"), *tool_turn({"c1": "See c/d.py " * 50})]
    turn = Turn("one", 1, history, [], assistant("") | {"tool_calls": [call]})
    turns = [replace(turn, number=number) for number in range(1, 7)]
    sent = [history[:2], history[:2], history[:3], history[:1], history, None]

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


@pytest.mark.recordings
def test_recorded_conversations_are_served_and_keep_their_cache_and_their_names():
    turns = recorded_turns(recordings("conversations"), FIRST_TURNS)

    found = score(judge(turns, sent_upstream(turns, "fit")))

    assert (found.overflowing, found.served, found.changed) == (200, 200, 0)
    assert found.cache_hits >= 0.88
    assert found.retained >= 0.96


@pytest.mark.engine
def test_llama_cpp_takes_every_fitted_turn_and_reads_most_of_it_from_its_cache():
    turns = turns_of(generated(60, 6))
    # This leaves 3,840 tokens for the prompt.
    window, limit = 6144, 3840
    judged = judge(turns, [each.messages for each in turns], limit)

    fitted = recorded_on_llama_cpp(turns, "fit", window)

    assert {(each.status, each.input_limit) for each in fitted} == {("answered", limit)}
    assert [each.reported_input for each in fitted] == [each.input_tokens for each in fitted]
    assert sum(each.details.fit is not None for each in fitted) > 20
    assert engine_cache_hits(judged, fitted) > 0.7
