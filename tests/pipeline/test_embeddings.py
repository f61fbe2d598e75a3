"""`/v1/embeddings`: scripted for faults and hosted providers, and on the real engines."""

import json
import struct
from base64 import b64encode

import openai
import pytest

from cabida.pipeline import failover
from tests.support.gateway import cli
from tests.support.gateway import gateway as running_gateway
from tests.support.models.model_server import MODELS
from tests.support.programs import llama_server, ollama_server
from tests.support.upstream import Scripted, failure

SMALL = "text-embedding-3-small"
TEXTS = [
    "A cat sat.",
    "Ünïcode, naïve café: 東京 🙂",
    "def f(x):\n\treturn x**2  # squared",
    "x" * 150,
]


def vectors(seen):
    given, vector = seen.body["input"], [0.5] * seen.body.get("dimensions", 1)
    count = len(given) if isinstance(given, list) else 1
    data = [{"index": index, "embedding": vector} for index in range(count)]
    return {"object": "list", "model": seen.body["model"], "data": data}


def packed(*numbers):
    return b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def listed(*embeddings, indices=None):
    pairs = zip(indices or range(len(embeddings)), embeddings, strict=True)
    return [{"embedding": each} | ({} if at is None else {"index": at}) for at, each in pairs]


def at(upstream, model=SMALL, **settings):
    upstream.paths["/v1/embeddings"] = vectors
    return {"engine": "openai", "model": model, "base_url": upstream.url} | settings


def sent(upstream):
    return [each.body for each in upstream.other_calls if each.path == "/v1/embeddings"]


def embed(gateway, given, headers=None, **more):
    return gateway.http.post("/v1/embeddings", json={"input": given, **more}, headers=headers)


@pytest.mark.slow
def test_it_is_counted_priced_and_recorded(serve, upstream):
    gateway = serve(deployments={"d": at(upstream)}, capture_days=1)

    reply = gateway.openai().embeddings.create(model="d", input=["hello world", "hi"], dimensions=8)

    (record,) = gateway.records()
    assert reply.data[0].embedding == [0.5] * 8
    assert (sent(upstream)[0]["model"], sent(upstream)[0]["dimensions"]) == (SMALL, 8)
    assert (record.api, record.input_tokens, record.exact, record.cost_nanos) == (
        "embeddings",
        3,
        True,
        60,
    )
    assert (
        cli("replay", record.id, "--config", gateway.config, cwd=gateway.config.parent).returncode
        == 0
    )
    assert sent(upstream)[1] == sent(upstream)[0]


@pytest.mark.parametrize("long", [" word" * 8193, list(range(8193))], ids=["text", "ids"])
def test_a_long_input_is_named_and_nothing_is_cut_to_fit(serve, upstream, long):
    routes = {"auto": {"deployments": ["d"], "fit": True, "contract": "etsy-listing"}}
    gateway = serve(deployments={"d": at(upstream)}, routes=routes)

    error = embed(gateway, ["a", "b", long, "c"]).json()["error"]

    assert (error["code"], error["cabida"]["largest_item"]["path"]) == (
        "context_length_exceeded",
        "input[2]",
    )
    assert ("input[2]" in error["message"], error["cabida"]["excess"], sent(upstream)) == (
        True,
        1,
        [],
    )
    assert embed(gateway, [long[: -5 if isinstance(long, str) else -1]] * 3).status_code == 200


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (None, "`input` is missing"),
        ([], "`input`"),
        (["a", 7], "`input[1]`"),
        (["a"] * 2049, "2048"),
    ],
)
def test_a_wrong_input_is_named(serve, upstream, given, named):
    reply = embed(serve(deployments={"d": at(upstream)}), given)

    assert (reply.status_code, named in reply.json()["error"]["message"]) == (400, True)


@pytest.mark.parametrize(("second", "status"), [(SMALL, 200), ("text-embedding-3-large", 503)])
def test_it_fails_over_only_to_the_same_model(serve, upstream, second_upstream, second, status):
    deployments = {"a": at(upstream), "b": at(second_upstream, second)}
    upstream.paths["/v1/embeddings"] = failure(503)
    gateway = serve(deployments=deployments, routes={"auto": {"deployments": ["a", "b"]}})

    assert embed(gateway, "hello").status_code == status
    assert len(sent(second_upstream)) == (status == 200)


@pytest.fixture(scope="module")
def answering(tmp_path_factory):
    """Ask for two vectors, of a deployment that gives `data` whatever is asked."""
    with Scripted() as upstream:
        deployments = {str(number): at(upstream) for number in range(30)}
        with running_gateway(tmp_path_factory.mktemp("vectors"), deployments=deployments) as served:

            def ask(data, **fields):
                upstream.other_calls.clear()
                upstream.paths["/v1/embeddings"] = {"data": data, "usage": {"total_tokens": 2}}
                # Each has a deployment of its own, since a failure cools one down.
                reply = embed(served, ["a", "b"], model=deployments.popitem()[0], **fields)
                return reply, served.records()[-1]

            yield ask


FLOATS = [0.5, -1.0], [0.25, 2.0]
PACKED = [packed(*vector) for vector in FLOATS]


@pytest.mark.parametrize(
    ("given", "fields", "wanted"),
    [
        (listed(*FLOATS), {"dimensions": 2}, listed(*FLOATS)),
        (listed(*FLOATS), {"encoding_format": "base64"}, listed(*PACKED)),
        (listed(*PACKED), {"encoding_format": "base64", "dimensions": 2}, listed(*PACKED)),
        (listed(*PACKED), {}, listed(*FLOATS)),
        (listed(*FLOATS)[::-1], {}, listed(*FLOATS)),
        (listed(*FLOATS, indices=[None, 1]), {}, listed(*FLOATS)),
        (listed(*FLOATS, indices=[0, 0]), {}, listed(*FLOATS)),
        (listed("AQI=", "AwQ="), {"output_dtype": "int8"}, listed("AQI=", "AwQ=")),
    ],
)
def test_vectors_come_in_order_and_in_the_encoding_asked_for(answering, given, fields, wanted):
    reply, record = answering(given, **fields)

    assert reply.json() == {"data": wanted, "usage": {"total_tokens": 2}}
    assert ("x-cabida-changes" in reply.headers) == (given != wanted)
    assert record.reported_input == 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (listed(FLOATS[0]), "1 vectors for 2 inputs"),
        (listed(*FLOATS, indices=[1, 1]), "indices are not one for each input"),
        (listed([0.5], [0.5, 1]), "differ in length"),
        (listed([0.5], [None]), "data[1] of its reply is not a vector"),
        (listed([[0.5]], [[0.5]]), "data[0] of its reply is not a vector"),
        (listed([], []), "data[0] of its reply is not a vector"),
        (listed(packed(0.5), packed(float("nan"))), "data[1] of its reply is not a vector"),
        (listed("AQI=", "AQI="), "data[0] of its reply is not a vector"),
    ],
)
def test_a_reply_that_does_not_answer_its_request_is_not_passed_on(
    answering, given, cause, monkeypatch
):
    monkeypatch.setattr(failover, "MAX_RETRIES", 0)

    reply, _ = answering(given)

    assert (reply.status_code, cause in reply.text) == (502, True)
    assert "The upstream gave no usable reply." in reply.text


def test_a_server_that_ignores_the_dimensions_is_asked_once_and_paid(answering):
    reply, record = answering(listed(*FLOATS), dimensions=1)

    assert (reply.status_code, "ignores `dimensions`" in reply.text) == (400, True)
    assert [attempt.cost_nanos for attempt in record.details.attempts] == [40]


def test_keys_and_budgets_hold(serve, upstream, monkeypatch):
    monkeypatch.setenv("TEAM", "team-secret-1234")
    priced = at(upstream, price={"input": 1000, "output": 1000})
    gateway = serve(deployments={"d": priced}, keys={"t": {"key_env": "TEAM", "budget_usd": 0.15}})
    key, text = {"x-api-key": "team-secret-1234"}, " word" * 100

    assert [embed(gateway, text, each).status_code for each in (None, key, key)] == [401, 200, 429]


def test_an_engine_that_cuts_an_input_is_found_out(serve, upstream):
    deployment = at(upstream)
    upstream.paths["/v1/embeddings"] = lambda seen: (
        vectors(seen) | {"usage": {"prompt_tokens": 512}}
    )

    reply = embed(serve(deployments={"d": deployment}), " word" * 2000)

    assert (reply.status_code, "silently truncated" in reply.text) == (400, True)


@pytest.fixture(scope="module", params=["llama.cpp", "ollama"])
def engine(request):
    """all-MiniLM-L6-v2, whose window is 512."""
    if request.param == "ollama":
        with ollama_server(2048, kind="embeddings") as server:
            yield {"engine": "ollama", "base_url": server.url, "model": "smol"}
    else:
        with llama_server("--embeddings", kind="embeddings") as server:
            yield {"engine": "llama.cpp", "base_url": server.url}


def shown_limits(gateway):
    """The input limit that `models` gives, and whether `doctor` gives the same."""
    models, doctor = (
        cli(name, "--json", "--config", gateway.config, cwd=gateway.config.parent).stdout
        for name in ("models", "doctor")
    )
    limit = json.loads(models)[0]["input_limit"]
    return limit, f"embeddings, of up to {limit} tokens" in doctor


@pytest.mark.engine
def test_a_real_engine_embeds_what_we_counted(serve, engine):
    gateway = serve(deployments={"d": engine})
    client = gateway.openai()
    assert shown_limits(gateway) == (512, True)

    reply = client.embeddings.create(model="d", input=["A kitten sat.", *TEXTS])

    kitten, *others = (each.embedding for each in reply.data)
    nearness = [sum(a * b for a, b in zip(kitten, other, strict=True)) for other in others]
    assert max(nearness) == nearness[0] > 0.7
    assert gateway.records()[0].input_tokens == reply.usage.prompt_tokens
    assert (
        client.embeddings.create(model="d", input=["word " * 510] * 3).usage.prompt_tokens == 1536
    )
    with pytest.raises(openai.BadRequestError, match=r"input\[1\] is over its limit of 512"):
        client.embeddings.create(model="d", input=["short", "word " * 511])
    assert gateway.records()[-1].details.attempts == []


@pytest.mark.engine
def test_llama_cpps_batch_size_is_learned_as_its_limit(serve):
    with llama_server("--embeddings", "--ubatch-size", 64, kind="embeddings") as server:
        gateway = serve(deployments={"d": {"engine": "llama.cpp", "base_url": server.url}})

        reply = embed(gateway, ["short", "word " * 100])

        assert (reply.status_code, "input[1] is over its limit of 64" in reply.text) == (400, True)
        assert embed(gateway, "word " * 62).status_code == 200
        assert shown_limits(gateway) == (64, True)


def test_a_named_tokenizer_counts_past_its_own_truncation(serve, upstream):
    named = at(
        upstream,
        "mini",
        engine="generic",
        tokenizer=MODELS["embeddings"],
        served_context_window=512,
    )

    reply = embed(serve(deployments={"d": named}), ["a", "word " * 511])

    assert reply.json()["error"]["cabida"]["input_tokens"] == 513
