"""A suggestion names the fields of the caller's own request, whatever its protocol."""

import pytest

from tests.support.requests import user, words


@pytest.fixture
def judge(library):
    config = {
        "deployments": {"small": {"tokenizer": "o200k_base", "served_context_window": 2000}},
        "routes": {"auto": {"deployments": ["small"], "lower_output_cap": "never"}},
    }
    client = library(**config)
    return lambda body, api: client.count(body, api=api, offline=True)


@pytest.mark.parametrize(
    ("api", "entries", "field"),
    [("messages", "messages", "system"), ("responses", "input", "instructions")],
)
def test_a_system_prompt_has_the_path_of_its_field(judge, api, entries, field):
    body = {entries: [user("Hello.")], field: words(3000)}

    verdict = judge(body, api)

    assert verdict.largest_item.path == verdict.suggestions[0].shorten[0].path == field
    assert f"({field})" in verdict.remedy


@pytest.mark.parametrize(
    ("api", "entries", "field"),
    [
        ("chat", "messages", "max_tokens"),
        ("chat", "messages", "max_completion_tokens"),
        ("messages", "messages", "max_tokens"),
        ("responses", "input", "max_output_tokens"),
    ],
)
def test_a_lower_cap_is_asked_for_in_the_field_that_holds_it(judge, api, entries, field):
    body = {entries: [user(words(200))], field: 1900}

    first = judge(body, api).suggestions[0]

    assert first.text.endswith(f"lower {field} to {first.max_tokens}.")
    assert judge(body | {field: first.max_tokens}, api).admitted
