import asyncio
import random

import pytest

from cabida.core.errors import UpstreamError
from tests.support.probe.endpoints import BYTES, PIECES, WORDS, Endpoint, refuse
from tests.support.upstream import DISCONNECT, Events, failure

NAMED = refuse(400, "This model's maximum context length is {window} tokens.")
SIZED = refuse(400, "prompt is too long: {size} tokens > {window} maximum")
REFUSALS = {
    "named": NAMED,
    "sized": SIZED,
    "code only": refuse(400, "no room", code="context_length_exceeded"),
    "unfamiliar": refuse(422, "Entrada demasiado larga"),
    "413": refuse(413, "Payload Too Large"),
    "500": refuse(500, "CUDA out of memory"),
    "dropped": lambda size, window: Events([b"{", DISCONNECT]),
    "wrong figure": refuse(400, "The maximum context length is 32768 tokens."),
}


def useless(size):
    return 0


def assert_found(report, window, evidence):
    assert (report.served.status, report.served.evidence) == ("measured", evidence)
    assert window * 0.98 <= report.served.tokens <= window * 1.005


@pytest.mark.slow
@pytest.mark.parametrize("window", [700, 4096, 11_111])
@pytest.mark.parametrize("wording", REFUSALS)
def test_a_refusal_in_any_words_marks_the_window(measure, wording, window):
    endpoint = Endpoint(window, REFUSALS[wording], counts_output=window != 4096)

    assert_found(measure(endpoint, served_only=True), window, "refusal")


@pytest.mark.parametrize("window", [256, 512, 3000, 8192])
@pytest.mark.parametrize("tokens", [WORDS, PIECES], ids=["words", "pieces"])
@pytest.mark.parametrize("cut", ["start", "half"])
def test_a_weak_model_s_truncation_is_found_from_usage(measure, cut, tokens, window):
    endpoint = Endpoint(window, cut, tokens=tokens, accuracy=useless)

    assert_found(measure(endpoint, served_only=True), window, "usage")


@pytest.mark.parametrize("cut", ["start", "end", "middle", "half"])
def test_without_usage_the_codes_show_truncation(measure, cut):
    endpoint = Endpoint(3000, cut, usage=None, tokens=WORDS)

    report = measure(endpoint, {"tokenizer": "o200k_base"}, served_only=True)

    assert (report.served.status, report.served.evidence) == ("measured", "codes")
    assert report.served.tokens == pytest.approx(3000, rel=0.05)
    assert "estimate" in report.served.notes[0]


@pytest.mark.parametrize("cut", ["start", "end", "half"])
def test_codes_show_truncation_that_the_usage_hides(measure, cut):
    report = measure(Endpoint(3000, cut, usage="sent"), served_only=True)

    assert report.served.evidence == "codes"
    assert report.served.tokens == pytest.approx(3000, rel=0.02)


@pytest.mark.parametrize("usage", [None, "constant"])
@pytest.mark.parametrize("refusal", [NAMED, SIZED])
def test_without_usage_a_refusal_s_own_figure_gives_the_unit(measure, usage, refusal):
    assert measure(Endpoint(5000, refusal, usage=usage), served_only=True).served.tokens == 5000


def test_a_poor_first_calibration_is_not_taken_for_truncation(measure, upstream):
    endpoint = Endpoint(6000, accuracy=useless)

    def a_little_short(seen):
        answer = endpoint(seen)
        answer["usage"]["prompt_tokens"] -= 22
        return answer

    upstream.will(a_little_short)

    report = measure(endpoint, {"served_context_window": 3600}, served_only=True)

    assert_found(report, 6000, "refusal")


def test_no_usage_and_no_codes_is_inconclusive(measure):
    endpoint = Endpoint(2000, "start", usage=None, accuracy=useless)

    served = measure(endpoint, served_only=True, budget=50_000).served

    assert (served.status, served.tokens, served.low) == ("inconclusive", None, None)
    assert "could not be seen" in served.notes[0]


def test_a_model_that_fades_is_not_taken_for_truncation(measure):
    endpoint = Endpoint(9000, accuracy=lambda size: size < 2000)

    assert_found(measure(endpoint, served_only=True), 9000, "refusal")


@pytest.mark.parametrize("overflow", [NAMED, "half"])
@pytest.mark.parametrize("claimed", [1024, 5800, 6200, 128_000])
def test_a_claimed_window_is_only_a_first_guess(measure, upstream, claimed, overflow):
    upstream.paths["/v1/models"] = {"data": [{"id": "scripted-model", "max_model_len": claimed}]}
    settings = {"engine": "sglang", "served_context_window": claimed}

    report = measure(Endpoint(6000, overflow), settings, served_only=True)

    assert 5880 <= report.served.tokens <= 6000
    assert report.tokens_spent < 90_000


def test_a_right_guess_costs_under_three_windows(measure):
    report = measure(
        Endpoint(64_000, NAMED),
        {"served_context_window": 64_000},
        served_only=True,
        budget=3 * 64_000,
    )

    assert report.served.tokens == 64_000


@pytest.mark.parametrize("tokens", [WORDS, BYTES], ids=["words", "bytes"])
@pytest.mark.parametrize("budget", [1000, 2500, 9000, 30_000])
@pytest.mark.parametrize("window", [3000, 10**9])
def test_the_budget_holds_however_the_endpoint_counts(measure, window, budget, tokens):
    endpoint = Endpoint(window, "half", tokens=tokens)

    report = measure(endpoint, budget=budget)

    assert 0 < endpoint.received <= budget
    assert report.tokens_spent == pytest.approx(endpoint.received, rel=0.05)
    assert report.tokens_spent <= budget


def test_an_endpoint_that_takes_everything_has_at_least_what_was_tried(measure):
    served = measure(Endpoint(), served_only=True, budget=100_000).served

    assert (served.status, served.tokens) == ("at_least", None)
    assert 30_000 < served.low < 100_000


def test_rate_limits_and_passing_faults_change_nothing(measure, upstream):
    endpoint, busy = Endpoint(3000), failure(429, headers={"retry-after": "0.01"})
    upstream.will(busy, busy, endpoint, endpoint, failure(500), endpoint, *[failure(503)] * 5)

    assert_found(measure(endpoint, served_only=True), 3000, "refusal")


def test_an_endpoint_that_often_fails_by_chance_is_still_measured(measure, upstream):
    endpoint, rng = Endpoint(3000), random.Random(1)
    upstream.will(*[failure(429, headers={"retry-after": "0.0001"})] * 12, failure(502))

    report = measure(
        lambda seen: failure(502) if rng.random() < 0.4 else endpoint, served_only=True
    )

    assert_found(report, 3000, "refusal")


async def stall(seen):
    await asyncio.sleep(30)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [refuse(413, "Limit 3000, Requested 4000", code="rate_limit_exceeded"), lambda *_: stall],
)
def test_a_rate_cap_or_a_timeout_is_not_a_window(measure, fault):
    served = measure(Endpoint(3000, fault), {"timeout": 0.7}, served_only=True).served

    assert (served.status, served.tokens, served.high) == ("at_least", None, None)
    assert "got no answer" in served.notes[0]


@pytest.mark.parametrize("fault", [failure(429), failure(500), failure(401)])
def test_an_outage_is_not_a_window(measure, upstream, fault):
    endpoint = Endpoint()
    upstream.will(endpoint, endpoint, endpoint)

    with pytest.raises(UpstreamError):
        measure(fault, served_only=True)


def test_an_endpoint_that_refuses_everything_is_an_error(measure):
    with pytest.raises(UpstreamError, match="does not take even 80 tokens: No"):
        measure(Endpoint(10))


def test_cached_tokens_are_not_taken_for_truncation(measure, upstream):
    endpoint = Endpoint(3000, NAMED)

    def claude(seen):
        content = seen.body["messages"][0]["content"]
        seen.body["messages"][0]["content"] = (
            content if isinstance(content, str) else content[0]["text"]
        )
        answer = endpoint(seen)
        if callable(answer):
            return answer
        cached = answer["usage"]["prompt_tokens"] - 5
        return {
            "type": "message",
            "content": [{"type": "text", "text": answer["choices"][0]["message"]["content"]}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 5, "cache_creation_input_tokens": cached, "output_tokens": 9},
        }

    assert_found(measure(claude, {"engine": "anthropic"}, served_only=True), 3000, "refusal")
