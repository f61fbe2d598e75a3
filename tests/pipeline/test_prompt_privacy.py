"""A prompt goes only to the deployment that is asked to answer it."""

import pytest

from tests.support.requests import smol
from tests.support.upstream import failure

SECRET = "Marked text. " * 300
CLAUDE_SAYS = {"id": "msg_1", "type": "message", "content": [], "stop_reason": "end_turn"}


def saw(upstream):
    return [c.path for c in upstream.other_calls + upstream.calls if "Marked" in str(c.body)]


@pytest.fixture(params=["anthropic", "vllm"])
def counting(request, library, second_upstream, monkeypatch):
    """A deployment that counts for itself, with a limit so near that its count would matter."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", "k")
    monkeypatch.setattr("cabida.fleet.counters.ctok_counter_for", lambda *_: None)
    settings = {"engine": request.param, "model": "claude-sonnet-4-5", "margin": 0}
    settings |= {"base_url": second_upstream.url, "served_context_window": 100_000}
    size = library(deployments={"d": settings}).count(SECRET, offline=True).input_tokens
    second_upstream.paths["/v1/messages/count_tokens"] = {"input_tokens": size - 100}
    second_upstream.paths["/tokenize"] = {"count": size - 100}
    if request.param == "anthropic":
        second_upstream.default = CLAUDE_SAYS
    return settings | {"max_input_tokens": size}


def routed(**deployments):
    route = {"deployments": list(deployments), "strategy": "priority"}
    return {"deployments": deployments, "routes": {"r": route}}


def test_a_later_deployment_is_not_shown_it(library, upstream, second_upstream, counting):
    gate = library(**routed(local=smol(upstream, 9000), other=counting))

    assert gate.run(SECRET).deployment == gate.plan(SECRET).chosen == "local"
    assert gate.count(SECRET).deployment == "local"
    assert saw(second_upstream) == []


def test_it_is_asked_once_the_first_has_no_room(library, upstream, second_upstream, counting):
    result = library(**routed(local=smol(upstream, 500), other=counting)).run(SECRET)

    assert (result.deployment, result.verdict.method in ("provider", "engine")) == ("other", True)
    assert len(saw(second_upstream)) == 2


def test_it_is_asked_once_the_first_has_failed(library, upstream, second_upstream, counting):
    upstream.will(failure(401))

    result = library(**routed(local=smol(upstream, 9000), other=counting)).run(SECRET)

    assert (result.deployment, result.verdict.method in ("provider", "engine")) == ("other", True)


def test_texts_to_embed_go_only_to_the_engine_that_embeds_them(serve, upstream, second_upstream):
    def engine(server):
        server.paths["/tokenize"] = {"count": 900}
        server.paths["/v1/embeddings"] = {"data": [{"embedding": [0.5]}]}
        return {
            "engine": "vllm",
            "model": "e",
            "base_url": server.url,
            "served_context_window": 999,
        }

    served = serve(**routed(first=engine(upstream), second=engine(second_upstream)))

    assert served.http.post("/v1/embeddings", json={"input": SECRET}).status_code == 200
    assert (saw(upstream), saw(second_upstream)) == (["/tokenize", "/v1/embeddings"], [])
