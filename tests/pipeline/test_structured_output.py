"""How a contract's schema goes to a provider, and where its answer is looked for."""

import json

import pytest
from pydantic import BaseModel, Field

from tests.support.team import plain
from tests.support.upstream import completion


class Berth(BaseModel):
    number: int = 1


class Notice(BaseModel):
    port: str = Field(max_length=40, description="Where it docks")
    berth: Berth = Field(Berth(), description="Its place there")
    note: str | None = None


def thought(reasoning):
    reply = completion("")
    reply["choices"][0]["message"]["reasoning_content"] = reasoning
    return reply


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_optional_fields_keep_strict_mode_and_the_schema_goes_once(library, providers, api):
    gate = library(deployments={"d": providers.deployment("gpt-4.1", api=api)})

    gate.run("Read.", contract=Notice)

    sent = json.dumps(providers["gpt-4.1"].calls[0].body)
    assert not providers.refusals and '"strict": true' in sent
    assert [sent.count(w) for w in ("Where it docks", "Its place there", "maxLength: 40")] == [
        1
    ] * 3


def test_a_schema_that_cannot_be_strict_is_reported(library, upstream):
    upstream.will(completion('{"a": 1}'))
    gate = library(deployments={"d": plain(upstream) | {"structured_output": True}})

    result = gate.run("Count.", contract=dict[str, int])

    assert result.parsed == {"a": 1} and "without strict mode" in result.changes[-1]


def test_an_answer_that_was_filed_as_reasoning_is_taken(library, upstream):
    upstream.will(thought('{"port": "Alder"}'))

    result = library(deployments={"d": plain(upstream)}).run("Read.", contract=Notice)

    assert (result.parsed.port, result.text, len(upstream.calls)) == (
        "Alder",
        '{"port":"Alder"}',
        1,
    )
    assert "took the answer from the reasoning" in result.changes[-1]


def test_a_model_that_only_thought_is_asked_again(library, upstream):
    upstream.will(thought('Perhaps {"port": "Elm"}? No.'), completion('{"port": "Alder"}'))

    result = library(deployments={"d": plain(upstream)}).run("Read.", contract=Notice)

    assert result.parsed.port == "Alder"
    assert "only reasoning" in upstream.calls[1].body["messages"][-1]["content"]
