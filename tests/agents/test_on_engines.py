"""Real agents on real engines: each engine takes a second turn, with a call and its result."""

import os
from itertools import product

import pytest

from tests.support.agents.desk import HEADLESS
from tests.support.models.hollow_engines import SET_UPS, Prompter, set_ups

pytestmark = [pytest.mark.agent, pytest.mark.engine, pytest.mark.recordings]

AGENTS = ("claude", "opencode", "codex")
CELLS = (
    product(AGENTS, SET_UPS)
    if os.environ.get("CABIDA_EVERY_PAIR")
    else zip(AGENTS, SET_UPS, strict=True)
)


@pytest.fixture(scope="module")
def start():
    with set_ups() as start:
        yield start


@pytest.mark.parametrize(("agent", "set_up"), list(CELLS))
def test_the_engine_takes_a_call_and_its_result(agent, set_up, desk, start):
    desk.install(agent)
    url, model = start(set_up)

    with Prompter(url, *desk.read_new_file(agent, "note.txt", "The code is 5190.")) as engine:
        flags = ["--upstream", engine.url, "--model", model]
        done = desk.cabida_run(agent, *flags, "--", *HEADLESS[agent])

    assert (done.returncode, set(engine.statuses)) == (0, {200}), done.stdout + done.stderr
    messages = [message for call in engine.calls for message in call.body["messages"]]
    assert any("5190" in str(m["content"]) for m in messages if m["role"] == "tool")
    records = desk.records()
    assert {each.status for each in records} == {"answered"}
    reported = [each for each in records if each.reported_input]
    assert [each.input_tokens for each in reported] == [each.reported_input for each in reported]
