"""The real agents on a model that makes a weak model's mistakes, with and without cabida."""

import json

import pytest

from tests.support.agents import mistakes
from tests.support.agents.desk import HEADLESS
from tests.support.agents.model import DONE, NAME, Habit
from tests.support.gateway import write_config

pytestmark = pytest.mark.agent

AGENTS = ["claude", "codex", "opencode"]
RECOVERED = [mistakes.as_text, mistakes.in_reasoning, mistakes.parse_error]
MENDED = [
    mistakes.number_as_text,
    mistakes.null_for_optional,
    mistakes.encoded_twice,
    mistakes.name_in_other_case,
]
SILENT = [mistakes.empty, mistakes.only_thought]
PASSED_ON = [mistakes.after_think_tags, mistakes.unknown_argument, mistakes.no_arguments]
NOTICE = "[cabida:"


def habit(desk, agent, mistake):
    """Read a file wrongly, and again when asked. Only silence ends at the first asking."""
    secret = f"The secret of {mistake.__name__} is known."
    call = desk.read_new_file(agent, f"{mistake.__name__}.txt", secret)
    return Habit(mistake, call, until=secret, times=1 if mistake in SILENT else 2)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_task_is_finished_through_every_mistake(agent, desk, model):
    desk.install(agent)
    habits = [habit(desk, agent, m) for m in (*RECOVERED, *MENDED, *SILENT, *PASSED_ON)]
    loop = Habit(mistakes.right, desk.read_new_file(agent, "loop.txt", "Again."), NOTICE, times=6)
    model.steps.extend([*habits, loop, *desk.short_task(agent)])

    done = desk.cabida_run(agent, "--upstream", model.url, "--", *HEADLESS[agent])

    assert (done.returncode, desk.edited, desk.ran_a_command) == (0, True, True), done.stderr
    assert DONE in done.stdout and "<think>" not in done.stdout
    assert [one.until for one in (*habits, loop) if not model.saw(one.until)] == []
    assert {one.made for one in habits if one.mistake in (*RECOVERED, *MENDED)} == {1}
    assert model.refusals == []
    assert "Passed on with a fault" in done.stderr and "Not answered" not in done.stderr
    assert "3 tool calls recovered, 4 mended, 2 repaired." in done.stderr


@pytest.mark.parametrize("agent", AGENTS)
def test_a_model_with_no_tools_finishes_a_task(agent, desk, model):
    desk.install(agent)
    model.has_tools = False
    model.steps.extend(desk.short_task(agent))
    write_config(desk.project, deployments={"local": {"base_url": model.url, "tools": "prompt"}})

    done = desk.cabida_run(agent, "--", *HEADLESS[agent])

    assert (done.returncode, desk.edited, desk.ran_a_command) == (0, True, True), done.stderr
    assert DONE in done.stdout and model.refusals == []


@pytest.mark.parametrize("agent", AGENTS)
def test_an_endless_loop_is_ended_and_not_retried(agent, desk, model):
    desk.install(agent)
    call = desk.read_new_file(agent, "loop.txt", "Again.")
    model.steps.append(loop := Habit(mistakes.right, call, until="What never comes.", times=20))
    route = {"deployments": ["local"], "max_repeated_calls": 4}
    write_config(desk.project, deployments={"local": {"base_url": model.url}}, routes={"r": route})

    done = desk.cabida_run(agent, "--", *HEADLESS[agent])

    causes = [record.cause for record in desk.records() if record.status != "answered"]
    assert causes == ["repeated_calls"]
    assert loop.made == 4
    assert done.returncode != 0 and "The model is stuck" in done.stdout + done.stderr


def run_opencode_alone(desk, model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": model.url, "apiKey": "unused"},
        "models": {NAME: {"limit": {"context": model.window, "output": 4096}}},
    }
    config = {"model": f"local/{NAME}", "enabled_providers": ["local"]}
    desk.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config | {"provider": {"local": provider}})
    desk.install("opencode")
    return desk.run(desk.bin / "opencode", *HEADLESS["opencode"])


@pytest.mark.parametrize("fatal", [mistakes.as_text, mistakes.in_reasoning, *SILENT])
def test_without_cabida_opencode_exits_0_with_nothing_done(fatal, desk, model):
    model.steps.extend([habit(desk, "opencode", fatal), *desk.short_task("opencode")])

    assert (run_opencode_alone(desk, model).returncode, desk.edited) == (0, False)


def test_without_cabida_opencode_gets_past_some_mistakes_and_waits_out_the_rest(desk, model):
    habits = [habit(desk, "opencode", m) for m in (mistakes.parse_error, *MENDED, *PASSED_ON)]
    loop = [desk.read_new_file("opencode", "loop.txt", "Again.")] * 6
    model.steps.extend([*habits, *loop, *desk.short_task("opencode")])

    done = run_opencode_alone(desk, model)

    assert (done.returncode, desk.edited) == (0, True), done.stderr
    assert {one.mistake for one in habits if one.made == 1} == {
        mistakes.name_in_other_case,
        mistakes.after_think_tags,
        mistakes.unknown_argument,
    }


def test_without_cabida_opencode_cannot_use_a_model_with_no_tools(desk, model):
    model.has_tools = False

    assert "does not support tools" in run_opencode_alone(desk, model).stderr
