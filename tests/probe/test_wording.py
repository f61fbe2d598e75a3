import json
import shutil
from pathlib import Path

import pytest

from cabida.config.loader import load_config
from cabida.probe.tasks import Task
from cabida.probe.wording_choice import WordingRace
from tests.support.gateway import cli
from tests.support.probe.endpoints import Endpoint, configure, probe, probe_of, solve

RELEASED = Path(__file__).parent / "journals" / "0.1.0"
"""Written by that release, with `cabida probe it --seed 1 --json`."""


def text_of(seen):
    return seen.body["messages"][0]["content"]


def model(can_do, cliff=3000, window=16_000):
    """Right up to its cliff, but only on prompts that it can do."""
    able = Endpoint(window, accuracy=lambda size: size <= cliff)
    unable = Endpoint(window, accuracy=lambda size: 0)
    return lambda seen: (able if can_do(text_of(seen)) else unable)(seen)


def has_no_closing_line(text):
    return text.endswith("?")


@pytest.mark.parametrize("language", ["en", "es"])
@pytest.mark.parametrize(
    ("can_do", "wording"), [(has_no_closing_line, "plain"), (lambda t: "..." in t, "sentence")]
)
def test_the_wording_that_works_is_the_one_measured(measure, can_do, wording, language):
    report = measure(model(can_do), task=Task(language=language))

    assert report.real.low <= 3000 <= report.real.high
    assert (report.wording, report.eased) == (wording, False)


def test_a_model_that_makes_no_mistake_pays_for_one_wording(measure):
    (trial,) = measure(Endpoint(4000)).trials

    assert (trial.right, trial.questions) == (16, 16) and "terse" in trial.task


def test_a_wording_that_is_good_enough_loses_to_a_better():
    scores = {"terse": [4, 4, 4, 2], "plain": [3, 4, 4, 4], "sentence": [2, 4, 4, 4]}
    race = WordingRace(Task())

    while step := race.next_prompt():
        race.observe(step[0], scores[step[0].wording][step[1]])

    assert (race.best.wording, race.lost) == ("plain", False)


@pytest.mark.parametrize(
    ("can_do", "task"),
    [
        (lambda text: text.count("?") == 1, "multi-step, en, 1 question a prompt, terse"),
        (lambda text: "same code" not in text, "lookup, en, 1 question a prompt, terse"),
        (lambda text: text.count(" is ") == 2, "lookup, en, 1 question a prompt, no distractors"),
    ],
)
def test_the_task_is_eased_no_further_than_needed(measure, can_do, task):
    report = measure(model(can_do), task=Task(family="multi-step"))

    assert report.eased and report.task.startswith(task)
    assert report.real.low <= 3000 <= report.real.high


def test_a_task_that_passed_its_trial_by_luck_is_still_eased(measure):
    lucky = iter(range(4))

    def can_do(text):
        return text.count("?") == 1 or ("?" in text and next(lucky, None) is not None)

    report = measure(model(can_do))

    assert (report.trials[0].right, report.eased, report.real.status) == (16, True, "measured")


def test_own_filler_stays_when_the_distractors_go():
    easiest = Task(documents="Dear Ann, the harvest came early. " * 40).ever_easier()[-1]

    prompt = easiest.writer(1, 0, 0)(5000)

    assert prompt.text.count("The code for") == 1 and prompt.text.count("harvest") > 100
    assert tuple(solve(prompt.text)) == prompt.answers


def test_a_budget_that_ends_in_the_trials_is_built_on(measure, upstream):
    endpoint = model(lambda text: "..." in text, cliff=1000, window=2000)
    settings = {"served_context_window": 2000}
    served = measure(endpoint, settings, served_only=True).tokens_spent

    starved = measure(endpoint, settings, budget=served + 1600, resume=True)
    report = measure(endpoint, settings, resume=True)
    again = measure(endpoint, settings, resume=True)

    assert starved.real.status == "inconclusive" and "before a wording" in starved.real.notes[0]
    assert starved.trials and [each.questions for each in report.trials] == [4, 4, 16]
    assert again.to_json() == report.to_json() and report.calls == len(upstream.calls)


@pytest.mark.slow
def test_what_was_used_is_recorded_everywhere(tmp_path, upstream):
    upstream.default = model(lambda text: text.count("?") == 1 and has_no_closing_line(text))
    config, used = configure(tmp_path, upstream), "lookup, en, 1 question a prompt, plain wording"

    shown = cli("probe", "it", "--svg", "curve.svg", cwd=tmp_path).stdout
    done = cli("probe", "it", "--resume", "--save", "--json", cwd=tmp_path)

    assert f"Task: {used}" in shown and "eased" in shown and f"16 of 16 right: {used}" in shown
    assert used in (tmp_path / "curve.svg").read_text()
    real = json.loads(done.stdout)["real_context_window"]
    assert (real["task"], real["wording"], real["eased"]) == (used, "plain", True)
    assert real["trials"][-1] == {"task": used, "right": 16, "questions": 16}
    assert load_config(config).deployments["it"].real_context_window.task == used
    (journal,) = (tmp_path / ".cabida").glob("*.jsonl")
    assert '"questions":1,"distractors":true,"wording":"plain"' in journal.read_text()


def released(name, folder, upstream):
    """A journal's name holds the endpoint's address, which differs from run to run."""
    config = configure(folder, upstream, served_context_window=4000)
    path = probe_of(config).journal.path
    path.parent.mkdir()
    shutil.copy(next((RELEASED / name).glob("*.jsonl")), path)
    return config, json.loads((RELEASED / name / "report.json").read_text())


def test_a_released_journal_is_found_under_its_name(tmp_path):
    config = shutil.copy(RELEASED / "cliff" / "cabida.yaml", tmp_path)
    shutil.copytree(RELEASED / "cliff", tmp_path / ".cabida")

    assert probe_of(config, resume=True).journal.spent == 46_614


def test_a_released_journal_gives_its_result_with_no_call(tmp_path, upstream):
    config, then = released("cliff", tmp_path, upstream)

    now = json.loads(json.dumps(probe(config, resume=True).to_json()))

    real = then["real_context_window"]
    assert now["real_context_window"].items() > (real | {"task": str(Task())}).items()
    assert [now[key] for key in ("served", "calls")] == [then["served"], then["calls"]]
    assert upstream.calls == []


def test_a_released_probe_that_gave_up_goes_on_to_other_wordings(tmp_path, upstream):
    upstream.default = model(has_no_closing_line, cliff=1500, window=4000)
    config, then = released("unable", tmp_path, upstream)

    report = probe(config, resume=True)

    assert then["real_context_window"]["status"] == "unable"
    assert report.wording == "plain" and report.real.low <= 1500 <= report.real.high
    assert report.calls == then["calls"] + len(upstream.calls)
