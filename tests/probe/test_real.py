import pytest

from cabida.probe.tasks import Task
from tests.support.probe import simulated_models as simulation
from tests.support.probe.endpoints import Endpoint, solve
from tests.support.upstream import completion, failure


@pytest.mark.parametrize("multiple", simulation.TARGETS)
@pytest.mark.parametrize(
    "model", [simulation.Model(1.5, 0.88), simulation.Model(simulation.CLIFF, 0.88)], ids=str
)
@pytest.mark.slow
def test_simulated_models_are_measured_within_the_targets(model, multiple):
    found = simulation.simulate(model, multiple, runs=20)

    assert found.error <= simulation.TARGETS[multiple]
    assert found.coverage >= simulation.COVERAGE
    assert found.error < found.grid_error


def cliff(size):
    return size <= 3000


@pytest.mark.parametrize(
    "task",
    [
        Task(),
        Task(family="multi-step", language="es"),
        Task(questions=1, documents="Dear Ann, the harvest came early this year. " * 40),
    ],
    ids=str,
)
def test_a_cliff_is_found_through_the_pipeline(measure, task):
    report = measure(Endpoint(16_000, accuracy=cliff), task=task)

    real = report.real
    assert real.status == "measured"
    assert real.low <= 3000 <= real.high and real.high / real.low >= 1.56
    assert real.estimate == pytest.approx(3000, rel=0.2)


def test_a_perfect_model_has_at_least_nearly_its_served_window(measure):
    report = measure(Endpoint(8000))

    assert (report.real.status, report.real.estimate, report.real.high) == ("at_least", None, None)
    assert 6000 < report.real.low < 8000
    assert report.tokens_spent < 400_000


def test_a_model_that_never_answers_cannot_do_the_task(measure):
    report = measure(Endpoint(8000, accuracy=lambda size: 0))

    assert (report.real.status, report.real.low) == ("unable", None)
    assert [each.tokens for each in report.real.curve] == [256, 512]
    assert "cannot do the task at any length" in report.real_in_words


def test_a_model_that_fails_at_the_short_length_is_tried_on_a_shorter(measure):
    real = measure(Endpoint(8000, accuracy=lambda size: size < 420)).real

    assert real.low <= 420 <= real.high


def test_a_starved_search_is_inconclusive(measure):
    real = measure(Endpoint(accuracy=cliff), budget=5000).real

    assert (real.status, real.low) == ("inconclusive", None)


def test_faults_are_not_wrong_answers(measure, upstream):
    endpoint = Endpoint(4000)

    def flaky(seen):
        turn = len(upstream.calls) % 5
        return {1: failure(429), 3: failure(504)}.get(turn, endpoint)

    real = measure(flaky).real

    assert real.status == "at_least"
    assert {each.accuracy for each in real.curve} == {1}


def test_a_model_that_thinks_is_given_room(measure):
    endpoint = Endpoint(16_000, accuracy=cliff)

    def thinking(seen):
        answer = endpoint(seen)
        if callable(answer) or seen.body["max_tokens"] > 500:
            return answer
        size = answer["usage"]["prompt_tokens"]
        return completion("<think>Let me see", prompt_tokens=size, finish="length")

    real = measure(thinking).real

    assert real.low <= 3000 <= real.high


def test_no_two_prompts_begin_alike(measure, upstream):
    measure(Endpoint(4000))

    openings = [seen.body["messages"][0]["content"][:14] for seen in upstream.calls]
    assert len(set(openings)) == len(openings) > 20


@pytest.mark.parametrize("language", ["en", "es"])
@pytest.mark.parametrize("family", ["lookup", "multi-step"])
def test_an_item_is_reproducible_and_keeps_its_facts_at_any_length(family, language):
    task = Task(family=family, language=language)
    short, long = task.writer(7, 3, 0)(500), task.writer(7, 3, 1)(40_000)

    assert short == task.writer(7, 3, 0)(500) != task.writer(8, 3, 0)(500)
    assert tuple(solve(long.text)) == tuple(solve(short.text)) == short.answers
    assert all(long.text.count(answer) == 1 for answer in long.answers)
    depths = sorted(long.text.index(answer) / len(long.text) for answer in long.answers)
    assert depths[0] < 0.4 and depths[-1] > 0.6


def test_only_whole_numbers_outside_the_thinking_are_answers():
    prompt = Task().writer(1, 0, 0)(0)
    first, second, third, _ = prompt.answers

    assert prompt.grade(f"<think>{first}</think>**{second}**, {third}9") == (
        False,
        True,
        False,
        False,
    )
