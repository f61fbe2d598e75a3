"""A learned limit binds only what met it: that key, that kind of request and those betas."""

import json
from contextlib import closing

import pytest

from cabida.fleet.learned_limits import MAX_LIMITS_PER_KEY
from cabida.store.database import Database
from cabida.store.limits import read_limits
from tests.support.gateway import ask, cli
from tests.support.processes import eventually
from tests.support.requests import sized, smol
from tests.support.team import A, B, keys, plain
from tests.support.upstream import failure

WORDS = "word " * 3000
pytestmark = pytest.mark.usefixtures("secrets")


def overflow(seen):
    return failure(400, "This model's maximum context length is 1000 tokens.")


def stored(served):
    with closing(Database(f"sqlite:///{served.config.parent}/cabida.db")) as database:
        return [limit for limits in read_limits(database).values() for limit in limits]


def test_it_costs_each_key_one_refusal(serve, upstream):
    served = serve(deployments={"m": smol(upstream, 9000)}, keys=keys())
    upstream.will(overflow)

    statuses = [served.chat(sized(2000), **key).status_code for key in (A, A, B, A)]

    assert (statuses, len(upstream.calls)) == ([400, 400, 200, 400], 2)
    windows = [
        served.http.get("/v1/models/m", headers={"x-api-key": key["x_api_key"]}).json()
        for key in (A, B)
    ]
    assert [window["context_window"] for window in windows] == [1000, 9000]


def test_an_embeddings_refusal_does_not_limit_chat(serve, upstream):
    served = serve(deployments={"m": plain(upstream)})
    upstream.paths["/v1/embeddings"] = lambda _: failure(
        400, "maximum context length is 128 tokens"
    )

    for _ in range(2):
        assert served.http.post("/v1/embeddings", json={"input": WORDS}).status_code == 400

    assert [call.path for call in upstream.other_calls].count("/v1/embeddings") == 1
    assert served.chat(ask(WORDS)).status_code == 200


def test_a_limit_met_without_a_beta_does_not_bind_requests_that_send_it(serve, upstream):
    served = serve(deployments={"m": smol(upstream, 9000)})
    upstream.will(overflow)

    def status(**headers):
        return served.chat(sized(2000), **headers).status_code

    assert [status(), status(openai_beta="long-context"), status()] == [400, 200, 400]
    # Another protocol's header never reaches this upstream, so it can lift nothing.
    assert (status(anthropic_beta="long-context"), len(upstream.calls)) == (400, 2)


def test_betas_in_another_order_are_the_same_scope(serve, upstream):
    served = serve(deployments={"m": smol(upstream, 9000)})
    upstream.will(overflow)

    for betas in ("a,b", "b, a"):
        assert served.chat(sized(2000), openai_beta=betas).status_code == 400

    assert len(upstream.calls) == 1


def test_a_key_cannot_make_limits_without_end(serve, upstream):
    served = serve(deployments={"m": smol(upstream, 9000)})
    upstream.default = overflow

    for number in range(MAX_LIMITS_PER_KEY + 5):
        served.chat(sized(2000), openai_beta=f"beta-{number}")

    eventually(lambda: len(stored(served)) == MAX_LIMITS_PER_KEY)


@pytest.mark.slow
def test_the_commands_know_a_limit_below_what_the_server_lists(serve, upstream, tmp_path):
    def lists(window):
        upstream.paths["/v1/models"] = {"data": [{"id": "m", "max_model_len": window}]}

    def commands_say():
        request = json.dumps(ask(WORDS))
        (tmp_path / "request.json").write_text(request)
        routed = json.loads(cli("route", "request.json", "--json", cwd=tmp_path).stdout)
        return routed["chosen"], json.loads(cli("models", "--json", cwd=tmp_path).stdout)[0][
            "window"
        ]

    lists(90_000)
    served = serve(deployments={"m": {"base_url": upstream.url, "model": "m"}})
    upstream.will(overflow)
    assert [served.chat(ask(WORDS)).status_code for _ in range(2)] == [400, 400]
    eventually(lambda: stored(served))

    assert commands_say() == (None, 1000)
    lists(160_000)  # It was started again with another window.
    assert commands_say() == ("m", 160_000)
