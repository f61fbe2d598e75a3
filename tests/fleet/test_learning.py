"""What is learned from reported usage, from refusals, and by asking."""

import json
import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from cabida import RequestRejected
from tests.support.gateway import ask, events
from tests.support.processes import eventually
from tests.support.programs import SMOL
from tests.support.requests import assistant, sized, smol, tool, user, words
from tests.support.upstream import chat_stream, completion, failure


def unknown(upstream, window=100_000, **settings):
    return smol(upstream, window, tokenizer=None, **settings)


def test_truncation_reaches_the_caller_and_stays_out_of_calibration(serve, upstream):
    gateway = serve(deployments={"local": smol(upstream, 8000)})
    upstream.will(completion(prompt_tokens=514))

    reply = gateway.chat(sized(3000))

    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (400, "context_length_exceeded")
    assert "truncated the prompt: it read 514 of 3000 tokens" in error["message"]
    gateway.chat(sized(3000))
    cut, after = gateway.records()
    assert (cut.truncated, cut.calibrates) == (True, False)
    assert (after.exact, after.input_tokens, after.input_limit) == (True, 3000, 7900)


def test_truncation_in_a_stream_goes_in_band_before_any_finish(serve, upstream):
    upstream.will(chat_stream("Non", "sense", prompt_tokens=514))
    upstream.queue[0].items.insert(1, 0.1)

    reply = serve(deployments={"local": smol(upstream, 8000)}).chat(sized(3000, stream=True))

    assert events(reply)[-1]["error"]["code"] == "context_length_exceeded"
    assert '"stop"' not in reply.text


@pytest.mark.parametrize(
    ("size", "reported", "cut"), [(1000, 850, 0), (1000, 849, 1), (200, 136, 0), (200, 135, 1)]
)
def test_a_shortfall_must_pass_both_15_percent_and_64_tokens(serve, upstream, size, reported, cut):
    upstream.will(completion(prompt_tokens=reported))

    reply = serve(deployments={"local": smol(upstream, 8000)}).chat(sized(size))

    assert reply.status_code == (400 if cut else 200)


def test_a_paid_answer_is_kept_where_only_the_estimate_may_be_wrong(library, upstream):
    upstream.will(completion(prompt_tokens=2200))

    assert library(deployments={"d": unknown(upstream)}).run(sized(3000)).text == "Hello."


def test_cached_tokens_are_read_as_each_provider_means_them(serve, upstream):
    chat = completion(prompt_tokens=900)
    chat["usage"]["prompt_tokens_details"] = {"cached_tokens": 800}
    usage = {"input_tokens": 100, "cache_read_input_tokens": 800, "output_tokens": 2}
    upstream.will(
        chat, {"type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}
    )
    price = {"input": 10, "output": 0, "cached_input": 1}
    gateway = serve(
        deployments={
            api: smol(upstream, 9000, api=api, price=price) for api in ("chat", "messages")
        }
    )

    for model in ("chat", "messages"):
        assert gateway.chat(sized(900, model=model)).status_code == 200

    seen = [
        (each.reported_input, each.reported_cached, each.cost_nanos) for each in gateway.records()
    ]
    assert seen == [(900, 800, 1_800_000)] * 2


def test_drift_widens_the_bound_across_restarts(library, upstream):
    config = {"deployments": {"local": smol(upstream, 9000)}}
    upstream.will(completion(prompt_tokens=130), completion(prompt_tokens=1130))
    with library(**config) as cabida:
        assert cabida.run(sized(100)).verdict.exact
        cabida.run(sized(1000))

    verdict = library(**config).count(sized(2000))
    changed = library(deployments={"local": smol(upstream, 9000, model="other")}).count(sized(2000))

    assert (verdict.input_tokens, verdict.upper_bound, verdict.exact) == (2000, 2230, False)
    assert "wider by 230" in verdict.warnings[0]
    assert changed.exact


def test_an_overflow_corrects_our_window_for_good(library, upstream):
    config = {"deployments": {"local": smol(upstream, 9000)}}
    upstream.will(failure(400, "This model's maximum context length is 1000 tokens."))
    with library(**config) as cabida:
        for _ in range(2):
            with pytest.raises(
                RequestRejected, match="prompt is too long: 2000 tokens > 900 maximum"
            ):
                cabida.run(sized(2000))

    assert len(upstream.calls) == 1
    eventually(lambda: library(**config).count(sized(2000)).window == 1000)


def test_a_bound_in_an_error_is_never_taken_for_the_size(library, upstream):
    wording = (
        "This model's maximum context length is 1000 tokens. However, you requested 500 output "
        "tokens and your prompt contains at least 501 input tokens."
    )
    upstream.will(failure(400, wording))

    result = library(deployments={"local": smol(upstream, 9000)}).run(sized(900, max_tokens=500))

    assert [each.body["max_tokens"] for each in upstream.calls] == [500, 100]
    assert (result.verdict.input_tokens, result.verdict.exact) == (900, True)


def test_a_throughput_cap_is_remembered(library, upstream, second_upstream):
    message = "Request too large on tokens per minute (TPM): Limit 500, Requested 640"
    upstream.will(failure(413, message, type="tokens", code="rate_limit_exceeded"))
    cabida = library(deployments={"groq": smol(upstream), "other": smol(second_upstream)})

    assert cabida.run(sized(640)).deployment == "other"
    assert cabida.plan(sized(640)).candidates[1].cause == "tokens_per_minute"
    assert cabida.plan(sized(400)).chosen == "groq"


def test_a_call_for_a_summary_keeps_its_anchor_though_it_sheds_the_tools(library, upstream):
    upstream.default = completion(prompt_tokens=12_000)
    cabida, history = (
        library(deployments={"closed": unknown(upstream)}),
        [user("x = f(y[2]) + 1\n" * 900)],
    )
    cabida.run({"messages": history, "tools": [tool("read", words(1000))]})
    turn = [*history, assistant("Done."), user("Summarise.")]

    verdict = cabida.count(turn)

    assert verdict.method == "anchored"
    assert verdict.input_tokens < 11_500 < 12_000 < verdict.upper_bound < 12_500


def test_the_next_turn_starts_from_reported_usage(library, upstream):
    hidden = Tokenizer.from_file(hf_hub_download(SMOL, "tokenizer.json"))
    hidden = hidden.compile() if hasattr(hidden, "compile") else hidden

    def true_size(messages):
        return sum(4 + len(hidden.encode(each["content"]).ids) for each in messages)

    upstream.default = lambda seen: completion(prompt_tokens=true_size(seen.body["messages"]))
    rng = random.Random(1)
    kinds = [
        "The build failed again today. ",
        "¿Cuántos días faltan? ",
        "请检查订单。",
        "x = f(y[2]) + 1\n",
    ]

    def text():
        return "".join(
            rng.choice(kinds) + json.dumps({"id": rng.getrandbits(24)}) for _ in range(25)
        )

    history = [role(text()) for _ in range(100) for role in (user, assistant)] + [user(text())]
    config = {"deployments": {"closed": unknown(upstream, 400_000)}}
    with library(**config) as cabida:
        first = cabida.run(history).verdict
    turn = [*history, assistant(text()), user(text())]

    verdict = library(**config).count(turn)

    truth = true_size(turn)
    print(f"truth {truth}, first {first.input_tokens}, anchored {verdict.input_tokens}")
    assert truth > 100_000
    assert (first.method, verdict.method, verdict.exact) == ("estimate", "anchored", False)
    assert abs(verdict.input_tokens - truth) / truth < 0.01
    assert truth <= verdict.upper_bound < truth * 1.02
    assert sum(verdict.components.values()) == verdict.input_tokens


@pytest.mark.parametrize(
    ("settings", "path", "answer"),
    [
        (
            {"engine": "anthropic", "model": "claude-sonnet-4-5"},
            "/v1/messages/count_tokens",
            "input_tokens",
        ),
        (
            {"engine": "gemini", "model": "gemini-2.5-pro"},
            "/models/gemini-2.5-pro:countTokens",
            "totalTokens",
        ),
        (
            {"engine": "openai", "model": "gpt-5", "api": "responses"},
            "/v1/responses/input_tokens",
            "input_tokens",
        ),
    ],
)
def test_near_the_limit_the_provider_is_asked(library, upstream, settings, path, answer):
    request = ask(
        [{"type": "text", "text": words(2000)}],
        tools=[{"type": "function", "function": {"name": "f"}}],
    )
    deployment = settings | {"base_url": upstream.url, "margin": 0}
    far = library(deployments={"d": deployment}).count(request)
    assert not upstream.other_calls
    near = {"deployments": {"d": deployment | {"max_input_tokens": far.upper_bound - 1}}}

    unanswered = library(**near).count(request)
    upstream.paths[path] = {answer: 1990}
    answered, offline = library(**near).count(request), library(**near).count(request, offline=True)

    assert (unanswered.admitted, unanswered.excess) == (False, 1)
    assert (answered.admitted, answered.input_tokens, answered.method) == (True, 1990, "provider")
    assert (offline.admitted, len(upstream.other_calls)) == (False, 2)


def test_vllm_gives_its_window_and_counts(library, upstream):
    upstream.paths["/v1/models"] = {
        "data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4000}]
    }
    upstream.paths["/tokenize"] = {"count": 77}
    cabida = library(deployments={"d": {"engine": "vllm", "base_url": upstream.url}})
    thought = [user("Hi"), assistant("Yes") | {"reasoning_content": words(200)}, user("Why?")]

    verdict = cabida.count(ask())

    assert (verdict.window, verdict.input_tokens, verdict.exact) == (4000, 77, True)
    assert not cabida.count(thought).exact


def test_lm_studio_gives_the_loaded_window_not_the_largest(library, upstream):
    loaded = [{"id": "m", "config": {"context_length": 1024}}]
    upstream.paths["/api/v1/models"] = {
        "models": [{"key": "m", "max_context_length": 131_072, "loaded_instances": loaded}]
    }
    deployment = {"engine": "lmstudio", "base_url": upstream.url, "model": "m"}

    verdict = library(deployments={"d": deployment}).count(ask())

    assert (verdict.window, verdict.marketed_context_window) == (1024, 131_072)


def test_one_wild_report_does_not_lock_every_request_out(library, upstream):
    upstream.will(completion(prompt_tokens=90_000))
    cabida = library(deployments={"local": smol(upstream, 2000)})
    cabida.run(sized(40))

    assert cabida.count(sized(40)).admitted


@pytest.mark.parametrize(("reported", "status"), [(2400, 200), (514, 400)])
def test_an_engine_known_to_truncate_is_judged_even_on_an_estimate(
    serve, upstream, reported, status
):
    upstream.will(completion(prompt_tokens=reported))
    gateway = serve(deployments={"d": unknown(upstream, engine="lmstudio")})

    assert gateway.chat(sized(3000)).status_code == status
