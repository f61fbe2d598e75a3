"""Each provider is judged alone, on recordings that no rule was fitted on."""

import pytest

from tests.support.needs import recordings
from tools.recorded_usage import outcomes, score

# What is measured today, in rows. Raise a figure when the counts improve.
FLOORS = {
    # group: (rows, close, bound holds, bound is tight)
    "anthropic messages": (38, 33, 37, 22),
    "claude resold": (7, 5, 6, 5),
    "gemini": (28, 20, 28, 6),
    "openai chat": (35, 35, 35, 35),
    "openai resold": (8, 5, 8, 8),
    "openai responses": (22, 21, 22, 17),
    "other models": (35, 13, 35, 4),
}


@pytest.fixture(scope="module")
def held_out(vocabulary):
    vocabulary("o200k_base")
    found = outcomes(recordings("usage"))
    return {group: rows for (group, part), rows in found.items() if part == "held out"}


@pytest.mark.parametrize("group", FLOORS)
def test_counts_match_the_usage_that_a_provider_reported(held_out, group):
    rows, close, holds, tight = FLOORS[group]

    result = score(group, held_out[group])

    assert result.rows == rows
    assert result.close >= close / rows
    assert result.bound_holds >= holds / rows
    assert result.bound_is_tight >= tight / rows


def test_no_provider_goes_unjudged(held_out):
    assert held_out.keys() == FLOORS.keys()
