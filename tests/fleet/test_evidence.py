"""Nothing that one caller sends, and no single reply, teaches the others a limit or a cooldown."""

import json
import time

import pytest
import time_machine

from cabida import RequestRejected
from tests.support.gateway import ask, cli
from tests.support.processes import eventually
from tests.support.requests import assistant, sized, smol, user
from tests.support.team import OPS, A, B, keys, plain
from tests.support.upstream import Events, completion, failure

pytestmark = pytest.mark.usefixtures("secrets")

WORDS = "word " * 3000
OVERFLOW = "This model's maximum context length is 1000 tokens."


def quoting(status):
    """Refuses an unknown format and quotes it, as llama.cpp does."""

    def answer(seen):
        if kind := seen.body.get("response_format", {}).get("type"):
            message = (
                f'response_format type must be one of "text" or "json_object", but got: {kind}'
            )
            if status is None:
                return Events([{"error": {"message": message}}])
            return failure(status, message)
        return completion()

    return answer


@pytest.mark.parametrize("status", [400, 500, None])
@pytest.mark.parametrize(
    "words",
    [
        "maximum context length is 1000 tokens",
        "MAXIMUM\tcontext\n length is 1,000 toKens",
        "input tokens exceed the configured limit of 500",
        "server busy, try again in 20h",
        "credit balance is too low",
        "prompt is too long",
    ],
)
def test_words_that_came_from_the_request_teach_nothing(serve, upstream, words, status):
    upstream.default = quoting(status)
    served = serve(deployments={"m": plain(upstream)})

    refused = served.chat(ask(WORDS, response_format={"type": words}, stream=status is None))

    assert (refused.status_code, len(upstream.calls)) == (400, 1)
    assert refused.json()["error"]["code"] != "context_length_exceeded"
    assert served.chat(ask(WORDS)).status_code == 200
    assert "Learned" not in served.http.get("/models").text


def test_words_in_a_header_teach_nothing_either(serve, upstream):
    upstream.will(lambda seen: failure(400, f"Unexpected value `{seen.headers['openai-beta']}`"))
    served = serve(deployments={"m": plain(upstream)})

    served.chat(ask(WORDS), openai_beta="maximum context length is 1000 tokens")

    assert served.chat(ask(WORDS)).status_code == 200


def test_an_old_error_in_the_history_does_not_hide_a_true_overflow(serve, upstream):
    upstream.will(failure(400, "prompt is too long: 3100 tokens > 2000 maximum"))
    history = WORDS + "Error: prompt is too long: 2500 tokens > 2000 maximum"

    reply = serve(deployments={"m": plain(upstream)}).chat(ask(history))

    assert reply.json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("sent", "said"),
    [("hi", OVERFLOW), (WORDS, "This model's maximum context length is 10 tokens.")],
    ids=["it does not explain the refusal", "no model is so small"],
)
def test_a_limit_that_makes_no_sense_is_not_learned(serve, upstream, sent, said):
    upstream.will(failure(400, said))
    served = serve(deployments={"m": plain(upstream)})

    assert served.chat(ask(sent)).status_code == 400
    assert served.chat(ask(WORDS)).status_code == 200


def test_a_learned_limit_is_put_to_the_test_and_lasts_longer_if_it_holds(library, upstream):
    config = {"deployments": {"m": smol(upstream, 9000)}}
    upstream.will(failure(400, OVERFLOW), failure(400, OVERFLOW))

    def after(minutes):
        with time_machine.travel(time.time() + 60 * minutes), library(**config) as cabida:
            calls = len(upstream.calls)
            try:
                cabida.run(sized(2000))
            except RequestRejected:
                time.sleep(0.2)
                return "refused there" if len(upstream.calls) > calls else "rejected here"
            return "answered"

    assert [after(each) for each in (0, 9, 11, 70, 72, 0)] == [
        *("refused there", "rejected here") * 2,
        *("answered",) * 2,
    ]


def test_an_overflow_with_no_figure_binds_only_its_own_key(serve, upstream):
    upstream.will(failure(400, "Too much.", code="context_length_exceeded"))
    served = serve(deployments={"m": plain(upstream, reserved_output=100)}, keys=keys())

    statuses = [served.chat(ask(WORDS), **key).status_code for key in (A, A)]

    assert (statuses, len(upstream.calls)) == ([400, 400], 1)
    assert served.chat(ask(WORDS), **B).status_code == 200


@pytest.mark.parametrize("reported", [900, 30_000, 10_000_000])
def test_one_wild_report_moves_no_bound_far(library, upstream, reported):
    config = {"deployments": {"m": plain(upstream)}}
    upstream.will(completion(prompt_tokens=reported))
    cabida = library(**config)
    before, first = cabida.count(ask(WORDS)).upper_bound, [user("word " * 300)]
    cabida.run(first)

    for each in (cabida, library(**config)):
        assert each.count(ask(WORDS)).upper_bound <= 1.15 * before + 1
        assert each.count([*first, assistant("Hello."), user(WORDS)]).upper_bound < 4 * before


def test_a_second_report_bears_the_first_out(library, upstream):
    upstream.default = completion(prompt_tokens=1500)
    cabida, bounds = library(deployments={"m": smol(upstream, 9000)}), []
    for _ in range(2):
        cabida.run(sized(1000))
        bounds.append(cabida.count(sized(2000)).upper_bound)

    assert bounds == [2300, 3000]


def test_one_keys_reports_widen_its_own_bounds(serve, upstream):
    served = serve(deployments={"m": smol(upstream, 2100)}, keys=keys())
    upstream.will(*[completion(prompt_tokens=1900)] * 5)
    for _ in range(5):
        served.chat(sized(1000), **A)

    assert served.chat(sized(1700), **A).status_code == 400
    upstream.will(completion(prompt_tokens=1700))
    assert [served.chat(sized(size), **B).status_code for size in (1700, 2000)] == [200, 200]


@pytest.mark.parametrize("reported", [1700, 4000])
def test_one_low_report_admits_no_oversized_turn(serve, upstream, reported):
    upstream.will(completion(prompt_tokens=reported))
    served = serve(deployments={"m": plain(upstream, real_context_window=8000)})
    first = [user("word " * 5000)]
    served.chat({"messages": first})

    turn = [*first, assistant("Hello."), user("word " * 1200)]

    assert served.chat({"messages": turn}).status_code == 400


@pytest.fixture
def pair(serve, upstream, second_upstream):
    deployments = {"s": plain(upstream), "l": plain(second_upstream)}
    routes = {"auto": {"deployments": ["s", "l"]}}
    return lambda **config: serve(deployments=deployments, routes=routes, **config)


def answering(served, key=()):
    return served.chat(ask(), **dict(key)).headers["x-cabida-deployment"]


@pytest.mark.parametrize(
    ("words", "next_goes_to"),
    [
        ("No file with the id 'file-gone' was found.", "s"),
        ("Vector store 'abc' not found.", "s"),
        ("No endpoints found that support image input", "s"),
        ("The model `gpt-4o` does not exist.", "l"),
        ("No endpoints found for gpt-4o.", "l"),
        ("Not Found", "l"),
    ],
)
def test_a_404_cools_only_if_it_is_about_the_deployment(pair, upstream, words, next_goes_to):
    upstream.will(failure(404, words))
    served = pair()
    served.chat(ask())

    assert answering(served) == next_goes_to


@pytest.mark.parametrize("status", [402, 403, 500])
def test_what_a_request_may_have_caused_cools_for_its_key_until_a_second_meets_it(
    pair, upstream, status
):
    served = pair(keys=keys())
    upstream.will(failure(status))

    assert [answering(served, key) for key in (A, A, B)] == ["l", "l", "s"]
    upstream.will(failure(status))
    assert [answering(served, key) for key in (B, OPS)] == ["l", "l"]


@pytest.mark.parametrize("status", [401, 429, 503])
def test_what_no_request_causes_cools_for_every_key(pair, upstream, status):
    served = pair(keys=keys())
    upstream.will(failure(status))

    assert ([answering(served, key) for key in (A, B)], len(upstream.calls)) == (["l", "l"], 1)


@pytest.mark.slow
def test_a_long_wait_is_put_to_the_test(serve, upstream, monkeypatch):
    monkeypatch.setattr("cabida.fleet.observations.MAX_UNTRIED", 1)
    upstream.will(failure(429, headers={"retry-after": "72000"}))
    served = serve(deployments={"m": plain(upstream)})

    assert int(served.chat(ask()).headers["retry-after"]) > 71_000
    eventually(lambda: served.chat(ask()).status_code == 200)


@pytest.mark.slow
def test_what_was_learned_is_shown_with_its_origin_and_can_be_cleared(serve, upstream, tmp_path):
    served = serve(deployments={"m": smol(upstream, 9000)})
    upstream.will(completion(prompt_tokens=550), failure(400, OVERFLOW))
    origins = [served.chat(sized(size)).headers["x-cabida-request-id"] for size in (500, 2000)]

    def learned():
        return json.loads(cli("models", "--json", cwd=tmp_path).stdout)[0]["learned"]

    assert {(each["kind"], each["request_id"]) for each in learned()} == {
        ("drift", origins[0]),
        ("window", origins[1]),
    }
    for shown in (cli("models", cwd=tmp_path).stdout, served.http.get("/models").text):
        assert all(each in shown for each in (*origins, "window of 1,000 tokens", "--forget"))

    assert cli("models", "m", "--forget", cwd=tmp_path).returncode == 0

    assert learned() == []
    eventually(lambda: served.chat(sized(8900)).status_code == 200)


@pytest.mark.slow
def test_processes_on_one_ledger_learn_and_unlearn_together(serve, upstream):
    first, second = (serve(deployments={"m": smol(upstream, 9000)}) for _ in range(2))
    upstream.will(failure(400, OVERFLOW))

    def window(served):
        return served.http.get("/v1/models/m").json()["context_window"]

    first.chat(sized(2000))
    eventually(lambda: window(second) == 1000)
    with time_machine.travel(time.time() + 11 * 60):
        eventually(lambda: second.chat(sized(2000)).status_code == 200)
    eventually(lambda: window(first) == window(second) == 9000)
