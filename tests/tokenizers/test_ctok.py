"""When Claude's text is counted with ctok, and that nothing else waits for it."""

import asyncio
import sys
import uuid

import pytest

from cabida import Cabida
from cabida.tokenizers import ctok_counter
from tests.support.counting.texts import SAMPLES
from tests.support.needs import needs_ctok
from tests.support.requests import assistant, user
from tests.support.upstream import completion

pytestmark = needs_ctok

CLAUDE = {"engine": "anthropic", "model": "claude-sonnet-4-5", "margin": 0}


def fresh(times=5):
    return f"{uuid.uuid4()} " + SAMPLES["english"] * times


def truth(text, version="3.0"):
    from ctok import token_count

    return token_count(text, version)


@pytest.fixture
def sent(monkeypatch):
    """The stretches of text that reach ctok."""
    pieces, run = [], ctok_counter.COUNTERS.run

    async def watched(job):
        pieces.extend(piece for _, piece in job[1])
        return await run(job)

    monkeypatch.setattr(ctok_counter.COUNTERS, "run", watched)
    return pieces


@pytest.mark.parametrize(
    ("model", "version"),
    [("claude-haiku-4-5", "3.0"), ("claude-opus-4-7", "4.7"), ("claude-sonnet-5", "5.0")],
)
def test_a_count_is_ctoks_and_is_not_called_exact(library, model, version):
    gate = library(deployments={"d": CLAUDE | {"model": model}})
    for text in [
        *filter(str.strip, SAMPLES.values()),
        " leading",
        "trailing\n\n",
        "".join(SAMPLES.values()),
    ]:
        found = gate.count([user(text)], offline=True)

        assert (found.input_tokens, found.method) == (truth(text, version), "ctok")
        assert found.upper_bound > found.input_tokens and not found.exact


def test_the_counting_route_uses_it(serve):
    text = fresh()
    client = serve(deployments={"d": CLAUDE}).anthropic()

    assert client.messages.count_tokens(model="d", messages=[user(text)]).input_tokens == truth(
        text
    )


def test_admission_uses_it_only_in_doubt(library, sent):
    text = fresh()
    size = truth(text)

    def judged(limit):
        gate = library(deployments={"d": CLAUDE | {"max_input_tokens": limit}})
        (found,) = gate.plan([user(text)], offline=True).candidates
        return found.admitted, found.method

    assert judged(3 * size) == (True, "estimate")
    assert judged(size // 8) == (False, "estimate")
    assert sent == []
    assert judged(int(size * 1.02)) == (True, "ctok")
    assert judged(size - 1) == (False, "ctok")


def test_a_rate_is_a_limit_too(library):
    text = fresh()
    gate = library(deployments={"d": CLAUDE | {"tokens_per_minute": int(truth(text) * 1.02)}})

    assert gate.plan([user(text)], offline=True).chosen == "d"


def test_only_new_text_reaches_it(library, sent):
    gate = library(deployments={"a": CLAUDE, "b": CLAUDE | {"model": "claude-haiku-4-5"}})
    first, answer, second = fresh(1), fresh(1), fresh(1)

    gate.count([user(first)], model="a", offline=True)
    gate.count([user(first), assistant(answer), user(second)], model="b", offline=True)

    assert sent == [first, answer, second]


def test_two_claudes_of_one_vocabulary_are_ranked_by_their_estimates(library, sent):
    deployments = {
        "dear": CLAUDE | {"price": {"input": 1.01, "output": 0}},
        "cheap": CLAUDE | {"price": {"input": 1, "output": 0}},
    }
    gate = library(deployments=deployments, routes={"auto": {"deployments": list(deployments)}})

    assert gate.plan([user(fresh())], model="auto", offline=True).chosen == "cheap"
    assert sent == []


def test_reported_usage_spares_the_next_turn(library, upstream, sent):
    text = fresh(20)
    limit = {"max_input_tokens": int(truth(text) * 1.05), "margin": 0}
    gate = library(deployments={"d": {"base_url": upstream.url, "model": CLAUDE["model"]} | limit})
    upstream.will(completion(prompt_tokens=truth(text)))

    first = gate.run([user(text)]).verdict
    sent.clear()
    second = gate.run([user(text), assistant("Hello."), user("And then?")]).verdict

    assert (first.method, second.method, sent) == ("ctok", "anchored", [])
    assert truth(text) < second.input_tokens < truth(text) + 20


async def test_a_long_count_holds_up_no_other(tmp_path):
    config = {"ledger": f"sqlite:///{tmp_path}/cabida.db", "deployments": {"d": CLAUDE}}
    async with Cabida(config) as gate:
        await gate.count([user(fresh())], offline=True)
        long = asyncio.create_task(
            gate.count([user(fresh(300_000 // len(fresh(1))))], offline=True)
        )

        short = [await gate.count([user(fresh(1))], offline=True) for _ in range(3)]

        assert [each.method for each in short] == ["ctok"] * 3 and not long.done()
        assert (await long).method == "ctok"


@pytest.mark.parametrize("fault", ["too long", "no process"])
def test_without_its_count_the_estimate_stays_and_says_so(library, monkeypatch, fault):
    if fault == "too long":
        monkeypatch.setattr(ctok_counter, "MAX_CHARACTERS", 100)
    else:
        workers = ctok_counter.WorkerPool(ctok_counter.count_added_tokens, 1, 30)
        monkeypatch.setattr(ctok_counter, "COUNTERS", workers)
        monkeypatch.setattr(sys, "executable", "/absent")

    found = library(deployments={"d": CLAUDE}).count([user(fresh())], offline=True)

    assert found.method == "estimate"
    assert "ctok could not count this text, so it is estimated." in found.warnings
