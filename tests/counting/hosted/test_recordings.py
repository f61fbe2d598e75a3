import pytest

from benchmarks.hosted_accuracy import outcomes, score
from tests.support.needs import recordings


@pytest.fixture(scope="module")
def recorded(vocabulary):
    vocabulary("o200k_base")
    return outcomes(recordings("usage"))


@pytest.mark.parametrize(
    ("group", "close"),
    [("openai chat", 0.9), ("openai responses", 0.9), ("anthropic messages", 0.85)],
)
def test_counts_match_the_usage_that_providers_reported(recorded, group, close):
    result = score(group, recorded[group, "fitted"] + recorded[group, "held out"])

    assert result.close >= close
    assert result.bound_holds >= 0.98
    assert result.bound_is_tight > 0.5


def test_the_bound_holds_across_every_provider_on_rows_never_fitted(recorded):
    unseen = [row for (_, part), rows in recorded.items() if part == "held out" for row in rows]

    assert score("all", unseen).bound_holds >= 0.98
