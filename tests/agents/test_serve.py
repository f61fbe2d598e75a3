"""The real agents against a plain gateway, told only its address and a model's name."""

import json

import pytest

from tests.support.agents.desk import HEADLESS, NOTES, heading
from tests.support.agents.model import DONE, tools_of
from tests.support.gateway import gateway_process
from tests.support.programs import qwen3_vocabulary

pytestmark = pytest.mark.agent

each_agent = pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])
HELPERS_REPORT = "The helper has looked."


@pytest.fixture
def work(desk, model, tmp_path):
    """Run an agent to its end, and give its outcome and the ledger."""

    def run(agent, **route):
        local = {"base_url": model.url, "tokenizer": qwen3_vocabulary()}
        routes = {"auto": {"deployments": ["local"], **route}}
        with gateway_process(tmp_path, deployments={"local": local}, routes=routes) as served:
            desk.point(agent, served.url)
            done = desk.run(agent, *HEADLESS[agent])
        return done, served.records()

    return run


def _special_steps(agent):
    errand = {"description": "Look", "prompt": "Look around."}
    return {
        "claude": [
            ("ToolSearch", {"query": "select:NotebookEdit"}),
            ("Agent", errand | {"subagent_type": "general-purpose", "run_in_background": False}),
            HELPERS_REPORT,
        ],
        "codex": [("get_goal", {})],
        "opencode": [("task", errand | {"subagent_type": "general"}), HELPERS_REPORT],
    }[agent]


@each_agent
def test_a_short_tool_loop_is_one_conversation(agent, desk, model, work, note_figures):
    model.steps.extend(_special_steps(agent) + desk.short_task(agent))

    done, records = work(agent)

    assert (done.returncode, desk.edited, desk.ran_a_command) == (0, True, True), done.stderr
    assert model.refusals == []
    assert {each.status for each in records} == {"answered"}
    assert len({each.conversation for each in records}) == 1
    kinds, first, last = {e.details.kind for e in records}, model.calls[0], model.calls[-1]
    if agent == "claude":
        assert "NotebookEdit" in set(tools_of(last.body)) - set(tools_of(first.body))
        assert kinds == {"main", "subagent"}
    elif agent == "codex":
        call, result = model.calls[1].body["messages"][-2:]
        assert call["tool_calls"][0]["function"]["name"] == "goals__get_goal"
        assert "goal" in json.loads(result["content"])
    else:
        assert kinds == {"main", "subagent", "title"}
    note_figures(records)


@each_agent
def test_fit_carries_an_agent_that_knows_nothing_of_the_window(
    agent, desk, model, work, note_figures
):
    model.steps.extend(desk.long_task(agent))

    done, records = work(agent, fit=True)

    assert (done.returncode, desk.edited, desk.ran_a_command) == (0, True, True), done.stderr
    assert DONE in done.stdout
    assert all(model.saw(heading(number)) for number in range(NOTES))
    assert model.refusals == []
    assert {each.status for each in records} == {"answered"}
    assert any(each.details.fit for each in records)
    assert len({each.conversation for each in records}) == 1
    note_figures(records)


@each_agent
def test_a_window_too_small_for_its_own_prompt_stops_the_agent(agent, model, work):
    model.window = 4096

    done, records = work(agent)

    assert done.returncode != 0
    assert "Compacting will not help" in done.stdout + done.stderr
    assert 0 < [each.status for each in records].count("rejected") <= 5
