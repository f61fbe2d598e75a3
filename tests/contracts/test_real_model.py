"""The whole loop on SmolLM2-135M and llama.cpp."""

import pytest

from cabida.app import Cabida
from cabida.contracts import Contract
from tests.contracts.samples import broken
from tools import model_server
from tools.processes import answers, free_port, running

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
