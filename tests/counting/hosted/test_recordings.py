"""Each provider is judged alone, on the recordings that its rules were not fitted on."""

from statistics import mean, median

import pytest

from cabida.tokenizers.ctok_counter import is_installed
from tests.support.counting import recorded_texts
from tests.support.counting.counters import closest, hosted
from tests.support.counting.recorded_usage import outcomes, score
from tests.support.needs import needs_ctok, recordings

pytestmark = pytest.mark.recordings

# What is measured today, in rows. Raise a figure when the counts improve.
FLOORS = {
    # group: (rows, close, bound is tight)
    "anthropic messages": (38, 34, 34) if is_installed() else (38, 34, 20),
    "claude resold": (7, 7, 7) if is_installed() else (7, 6, 5),
    "gemini": (28, 26, 16),
    "open models": (28, 20, 2),
    "openai chat": (35, 35, 35),
    "openai resold": (8, 5, 8),
    "openai responses": (22, 21, 17),
    "other models": (7, 5, 0),
}


@pytest.fixture(scope="module")
def held_out(vocabulary):
    vocabulary("o200k_base")
    found = outcomes(recordings("usage"), closest)
    return {group: rows for (group, part), rows in found.items() if part == "held out"}


@pytest.mark.parametrize("group", FLOORS)
def test_counts_match_the_usage_that_a_provider_reported(held_out, group):
    rows, close, tight = FLOORS[group]

    result = score(group, held_out[group])

    assert (result.rows, result.bound_holds) == (rows, 1)
    assert result.close >= close / rows
    assert result.bound_is_tight >= tight / rows


def test_no_provider_goes_unjudged(held_out):
    assert held_out.keys() == FLOORS.keys()


def test_the_bound_holds_with_no_vocabulary_but_openais(vocabulary):
    vocabulary("o200k_base")
    found = outcomes(recordings("usage"), hosted)

    assert {key for key, rows in found.items() if score(key[0], rows).bound_holds < 1} == set()


@pytest.mark.parametrize("model", recorded_texts.MODELS)
def test_the_estimates_bound_holds_on_every_document_that_anthropic_counted(model):
    found = list(recorded_texts.estimated(recorded_texts.read(recordings("claude-counts")), model))

    assert len(found) == 2_242
    assert [each for each in found if each.upper_bound < each.reported] == []
    assert median(each.upper_bound / each.reported for each in found) < 1.6


@needs_ctok
@pytest.mark.parametrize("model", recorded_texts.MODELS)
def test_the_library_counts_documents_as_anthropic_did(model, tmp_path):
    rows = recorded_texts.read(recordings("claude-counts"))[::8]  # The benchmark takes them all.

    found = list(recorded_texts.counted(rows, model, tmp_path))

    assert mean(each.total == each.reported for each in found) >= 0.99
    assert all(each.upper_bound >= each.reported for each in found)
    assert median(each.upper_bound / each.reported for each in found) <= 1.05
