"""What each engine is sent of a contract's structure."""

import json

import pytest

from cabida import Contract
from tests.support.tool_calls import Caller, definition

CONTRACT = Contract.parse("day: {type: date}\ntags: {count: 2, max_chars_per_tag: 17}")


@pytest.fixture
def sent(library, upstream, monkeypatch):
    def schema(engine, model, tools=None):
        monkeypatch.setenv("KEY", "k")
        settings = {"engine": engine, "model": model, "base_url": upstream.url}
        settings |= {"api_key_env": "KEY", "served_context_window": 9000}
        Caller(upstream, [json.dumps({"day": "2027-01-31", "tags": ["a", "b"]})])
        assert library(deployments={"d": settings}).run("Hi", tools=tools, contract=CONTRACT).parsed
        match upstream.calls[-1].body:
            case {"response_format": {"json_schema": form}} | {"output_config": {"format": form}}:
                return form["schema"]["properties"]
        return None

    return schema


@pytest.mark.parametrize(
    ("engine", "model", "counts"),
    [
        ("openai", "gpt-4.1", {"minItems": 2, "maxItems": 2}),
        ("groq", "openai/gpt-oss-20b", {"minItems": 2, "maxItems": 2}),
        ("sglang", "m", {"minItems": 2, "maxItems": 2}),
        ("openai", "ft:gpt-4.1:acme::1", {}),
        ("anthropic", "claude-haiku-4-5", {"description": "(minItems: 2, maxItems: 2)"}),
    ],
)
def test_counts_go_where_they_are_taken_and_lengths_nowhere(sent, engine, model, counts):
    assert sent(engine, model)["tags"] == {"type": "array", "items": {"type": "string"}, **counts}


@pytest.mark.parametrize(
    ("engine", "model", "beside_tools"),
    [("openai", "gpt-4.1", True), ("groq", "openai/gpt-oss-20b", False), ("sglang", "m", False)],
)
def test_a_structure_never_keeps_a_model_from_its_tools(sent, engine, model, beside_tools):
    assert bool(sent(engine, model, [definition("chat")])) == beside_tools
