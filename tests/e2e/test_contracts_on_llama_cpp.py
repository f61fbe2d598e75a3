"""The whole loop on SmolLM2-135M and llama.cpp."""

import json
from typing import Literal

import httpx2
import pytest

from cabida.client.async_client import Cabida
from cabida.contracts import Contract
from tests.support.contracts import broken
from tests.support.gateway import ask
from tests.support.models import model_server
from tests.support.processes import answers, free_port, running
from tests.support.programs import llama_server, qwen3_vocabulary
from tests.support.tool_calls import deployment
from tests.support.upstream import Events

pytestmark = pytest.mark.engine

END_TOKEN, FILENAME_TOKEN = 2, 6
ASK = {
    "messages": [{"role": "user", "content": "Name one animal that lives in a forest."}],
    "temperature": 0,
    "max_tokens": 300,
}


@pytest.fixture(scope="module")
def engine():
    port = free_port()
    command = model_server.command("chat", port, "--ctx-size", "2048", "--parallel", "1")
    with running(command, answers(f"http://127.0.0.1:{port}/health")):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture
async def cabida(engine, tmp_path):
    local = {"engine": "llama.cpp", "base_url": engine, "model": model_server.MODELS["chat"]}
    config = {"ledger": f"sqlite:///{tmp_path}/cabida.db", "deployments": {"local": local}}
    async with Cabida(config) as opened:
        yield opened


async def test_an_answer_that_meets_the_contract_takes_one_attempt(cabida):
    contract = Contract.parse("animal: {choices: [fox, owl]}")

    outcome = (await cabida.run(ASK, contract=contract)).outcome

    assert (outcome.status, outcome.attempts) == ("valid", 1)
    assert outcome.output["animal"] in ("fox", "owl")


async def test_a_limit_is_not_met_by_cutting_and_a_second_failure_returns_the_draft(cabida):
    contract = Contract.parse("animal: {max_chars: 1, pattern: '^猫$'}", path="animal.yaml")

    outcome = (await cabida.run(ASK, contract=contract)).outcome

    assert (outcome.status, outcome.attempts) == ("invalid", 2)
    assert ("animal", "max_chars") in broken(outcome.first_errors)
    assert outcome.output["animal"]
    assert "animal.yaml" in outcome.message


async def test_a_count_of_items_and_a_date_are_met_at_once(cabida):
    contract = Contract.parse(
        "seen: {type: date}\nanimals: {count: 4, choices_per_item: [fox, owl]}"
    )

    result = await cabida.run(ASK, contract=contract)

    assert (len(result.parsed["animals"]), result.outcome.attempts) == (4, 1)


def paint(colour: Literal["red", "blue"]):
    """Paint the door."""


@pytest.fixture(scope="module")
def calling_engine(tmp_path_factory):
    """SmolLM2 has no form for calls, so it borrows Qwen3's, opened by one of its own tokens."""
    source = json.loads((qwen3_vocabulary() / "tokenizer_config.json").read_text())["chat_template"]
    template = tmp_path_factory.mktemp("template") / "tools.jinja"
    template.write_text(source.replace("<tool_call>\\n", "<filename>"))
    flags = ("--ctx-size", 2048, "--parallel", 1, "--chat-template-file", template)
    with llama_server(*flags, "--reasoning", "off", "--threads", 1) as server:
        yield server.url


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_tool_call_is_repaired(calling_engine, upstream, library, stream):
    """llama.cpp renders, samples and parses. The model is too small to choose, so biases do."""

    def choosing(colour):
        def forward(seen):
            bias = [[FILENAME_TOKEN, 100], [END_TOKEN, 200], [colour, 100]]
            body = seen.body | {"logit_bias": bias, "temperature": 0, "max_tokens": 60}
            reply = httpx2.post(f"{calling_engine}/chat/completions", json=body, timeout=120)
            reply.raise_for_status()
            return Events([reply.content]) if body.get("stream") else reply.json()

        return forward

    upstream.will(choosing("red"), choosing("blue"))
    gate = library(deployments={"d": deployment(upstream)})
    rules = Contract.parse("contract_format: 2\ntool_rules: {paint: {colour: {choices: [blue]}}}")
    asked = ask("Paint the door.", tool_choice="required")

    if stream:
        deltas = [
            e["choices"][0]["delta"] for e in gate.stream(asked, tools=[paint], contract=rules)
        ]
        calls = [
            json.loads(c["function"]["arguments"]) for d in deltas for c in d.get("tool_calls", ())
        ]
    else:
        calls = [
            call.arguments for call in gate.run(asked, tools=[paint], contract=rules).tool_calls
        ]

    assert calls == [{"colour": "blue"}]
    assert "paint.colour: 'red' is not one of" in upstream.calls[1].body["messages"][-1]["content"]
