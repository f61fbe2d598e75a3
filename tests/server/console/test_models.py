"""Models and the Inspector say what the gateway would, and change nothing."""

import json

import pytest

from tests.support.console.agent import text_of
from tests.support.gateway import ask, cli
from tests.support.processes import free_port
from tests.support.requests import sized, smol, words
from tests.support.upstream import Scripted, failure


def inspect(served, body, model=""):
    form = {"body": json.dumps(body), "model": model}
    return text_of(served.http.post("/inspector", data=form))


def listing(window):
    return {"data": [{"id": "smol", "max_model_len": window}]}


@pytest.mark.slow
def test_a_deployment_is_judged_by_its_own_attempts(serve, upstream, tmp_path):
    with Scripted() as dying:
        deployments = {
            "never": smol(upstream, base_url=f"http://127.0.0.1:{free_port()}/v1"),
            "dead": smol(dying),
            "alive": smol(upstream),
            "spare": smol(upstream),
        }
        routes = {"auto": {"deployments": list(deployments), "strategy": "priority"}}
        served = serve(deployments=deployments, routes=routes)
        served.chat(ask())
    served.chat(ask())

    page = text_of(served.http.get("/models"))
    found = json.loads(cli("models", "--json", cwd=tmp_path).stdout)

    states = ["never reached", "failing", "answering", "not called yet"]
    assert [each["health"]["state"] for each in found] == states
    assert all(f"{n} smol on generic {s}" in page for n, s in zip(deployments, states, strict=True))
    assert "2 attempts, 1 failed" in page
    assert "Last error the provider could not be reached" in page
    assert "dead: the provider could not" in text_of(served.http.get("/requests?deployment=dead"))
    assert "could not be reached" in cli("models", cwd=tmp_path, env={"COLUMNS": "200"}).stdout


def test_a_refused_request_does_not_make_a_deployment_failing(serve, upstream):
    served = serve(deployments={"local": smol(upstream)})
    upstream.will(failure(400))
    served.chat(ask())

    assert "on generic some failures" in text_of(served.http.get("/models"))


def test_the_inspector_gives_the_verdict_of_the_model_that_the_body_names(serve, upstream):
    served = serve(deployments={"small": smol(upstream, 2048), "big": smol(upstream, 32_768)})

    small, unknown = (inspect(served, sized(3000, model=name)) for name in ("small", "nope"))

    assert "No deployment can take it" in small and "big would fit" in small
    assert "No route, deployment or model is named 'nope'" in unknown
    assert "would be chosen" not in small + unknown
    assert "big would be chosen" in inspect(served, sized(3000, model="small"), "big")


def test_inspecting_adds_no_deployment(serve, upstream):
    served = serve(deployments={"local": smol(upstream)}, catalogue=True)

    assert "gpt-4o would be chosen" in inspect(served, ask(), "gpt-4o")

    assert "gpt-4o" not in served.http.get("/models").text + inspect(served, ask())


def test_an_engines_window_is_the_current_one_and_has_its_age(serve, upstream, monkeypatch):
    monkeypatch.setattr("cabida.fleet.deployment.FRESH_SECONDS", 0)
    upstream.paths["/v1/models"] = listing(2048)
    served = serve(deployments={"local": smol(upstream, None, engine="vllm")})
    served.chat(ask())

    upstream.paths["/v1/models"] = listing(8192)
    assert "local would be chosen" in inspect(served, sized(3000))
    upstream.paths["/v1/models"] = listing(4096)
    assert "4,096 From the engine, read just now" in text_of(served.http.get("/models"))


@pytest.mark.parametrize("marketed", [{"marketed_context_window": 32_768}, {"model": "gpt-4o"}])
def test_a_marketed_window_does_not_hide_the_served_one(serve, upstream, marketed):
    upstream.paths["/v1/models"] = {
        "data": [{"id": marketed.get("model", "smol"), "max_model_len": 2048}]
    }
    served = serve(deployments={"local": smol(upstream, None, **marketed)})

    assert "Served in force 2,048" in text_of(served.http.get("/models"))
    assert served.chat(ask(words(3000))).status_code == 400


@pytest.mark.slow
def test_a_lower_bound_is_shown_as_one_and_limits_nothing(serve, upstream, tmp_path):
    real = {"tokens": 7819, "at_least": True, "source": "cabida probe"}
    served = serve(deployments={"local": smol(upstream, 32_768, real_context_window=real)})

    assert "Real at least 7,819" in text_of(served.http.get("/models"))
    assert "at least 7,819" in cli("models", cwd=tmp_path).stdout
    assert served.chat(sized(20_000)).status_code == 200


@pytest.mark.slow
def test_a_deployment_that_embeds_is_not_judged_as_a_chat_model(serve, upstream, tmp_path):
    upstream.paths["/v1/embeddings"] = {"data": [{"index": 0, "embedding": [0.5]}]}
    upstream.paths["/v1/models"] = listing(512)
    served = serve(deployments={"local": smol(upstream, 512)})
    assert served.http.post("/v1/embeddings", json={"input": "Hello"}).status_code == 200

    assert "Input limit 512 for each text to embed" in text_of(served.http.get("/models"))
    assert "makes embeddings, of up to 512" in cli("doctor", cwd=tmp_path).stdout
