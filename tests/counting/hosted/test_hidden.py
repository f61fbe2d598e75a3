"""Hidden prompts, and what widens the bound for those that we do not know."""

import pytest

from tests.support.requests import assistant, system, tool, tool_turn, user


def slack(count):
    return count.upper_bound - count.total


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        ("gpt-4o-2024-08-06", "gpt-4o-2027-01-15"),
        ("gpt-3.5-turbo-0125", "gpt-3.5-turbo-0301"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "gpt-4o-mini-search-preview"),
        ("openai/gpt-5.4-mini", "gpt-5.9"),
        ("o3-2025-04-16", "o3-deep-research"),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5-20270101"),
        ("claude-sonnet-4-5@20250929", "claude-ballad-4-5"),
        ("gemini-2.5-flash-preview-05-20", "gemini-2.5-flash-computer-use"),
    ],
)
def test_a_name_that_we_do_not_know_widens_the_bound(count, known, unknown):
    assert slack(count(known, "hi")) < 40
    assert slack(count(unknown, "hi")) > 100
    assert slack(count(unknown, "hi", tools=[tool("f")])) > 500


def test_a_generation_that_we_do_not_know_may_have_another_vocabulary(count):
    counted = count("gpt-7", "word " * 50_000)

    assert counted.upper_bound > 1.1 * counted.total


@pytest.mark.parametrize(
    ("model", "api", "setting", "name", "least"),
    [
        ("gpt-5", "chat", {"persona": "terse " * 300}, "persona", 400),
        ("gpt-5", "responses", {"reasoning": {"mode": "pro"}}, "reasoning.mode", 100),
        ("claude-opus-5", "messages", {"thinking": {"type": "novel"}}, "thinking.type", 100),
        ("claude-opus-5", "messages", {"output_config": {"pace": 1}}, "output_config.pace", 100),
        ("gpt-5", "chat", {"plugins": [{"enabled": False}, {"id": "web"}]}, "plugins", 4_500),
        ("claude-opus-5", "messages", {"mcp_servers": [{"name": "a"}]}, "mcp_servers", 4_500),
    ],
)
def test_a_setting_that_we_do_not_know_widens_the_bound(count, model, api, setting, name, least):
    plain, with_it = count(model, "hi", api), count(model, "hi", api, **setting)

    assert with_it.total == plain.total
    assert with_it.upper_bound - plain.upper_bound >= least
    assert f"'{name}'" in with_it.warnings[-1]


def test_ordinary_settings_widen_nothing(count):
    settings = {"temperature": 0, "user": "u", "reasoning_effort": "low", "audio": None}
    # The first is what cabida itself sends to OpenRouter.
    settings |= {"plugins": [{"id": "context-compression", "enabled": False}], "mcp_servers": []}

    assert count("gpt-5", "hi", **settings) == count("gpt-5", "hi")


@pytest.mark.parametrize(
    ("texts", "reported"),
    [
        (["What is the capital of Sweden"], 14),
        (["You are a helpful assistant.", "What's the capital of France?"], 30),
    ],
)
def test_the_first_reasoning_models_frame_messages_at_greater_length(count, texts, reported):
    counted = count("o1-mini-2024-09-12", list(map(user, texts)))

    assert reported <= counted.total <= reported + 1


def test_a_name_can_turn_thinking_on(count):
    name = "anthropic/claude-3.7-sonnet"

    assert count(f"{name}:thinking", "hi").total - count(name, "hi").total == 29


def test_claude_is_given_a_turn_before_an_opening_answer(count):
    first, second = [assistant("hi"), user("hi")], [user("hi"), assistant("hi")]

    totals = [count("claude-opus-4-5", [system("hi"), *each]).total for each in (first, second)]

    assert totals[0] - totals[1] == 12


def test_vertex_counts_less_of_a_tool_loop_than_the_gemini_api_and_its_bound_covers_both(
    count, counter
):
    turns, tools = [user("hi"), *tool_turn({"a": '{"sky": "clear"}'})], [tool("read_file")]

    vertex, api = (
        count(counter("gemini-3-flash-preview", each), turns, tools=tools)
        for each in ("vertex", "gemini")
    )

    assert vertex.total + 30 < api.total < vertex.upper_bound


@pytest.mark.parametrize("model", ["gemini-2.0-flash", "gemini-2.5-flash", "gemini-3-pro-preview"])
@pytest.mark.parametrize("odd", [None, 5, "a", [1, [2]], {"a": {"$ref": 3}}, {"$ref": "#/no"}])
def test_gemini_counts_a_schema_of_any_shape(count, model, odd):
    keywords = ("type", "properties", "items", "anyOf", "required", "enum", "description")
    schema = dict.fromkeys(keywords, odd) | {"properties": {k: {k: odd} for k in keywords}}
    function = {"type": "function", "function": {"name": "f", "parameters": schema}}

    counted = count(model, "hi", tools=[function])

    assert 0 < counted.tools[0] < counted.total < counted.upper_bound
