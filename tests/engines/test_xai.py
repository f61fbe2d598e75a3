"""xAI, scripted from its published forms. It has not been called live."""

import pytest
from aiohttp import web

from cabida import RequestRejected
from tests.support.gateway import ask
from tests.support.requests import smol


def refusal(words):
    body = {"code": "Client specified an invalid argument", "error": words}
    return lambda seen: web.json_response(body, status=400)


def xai(upstream):
    return {"engine": "xai", "base_url": upstream.url, "model": "grok-4.5", "priority": 1}


def test_with_only_its_key_its_models_are_offered(serve, monkeypatch):
    monkeypatch.setenv("XAI_API_KEY", "xai-unused")

    windows = {each.id: each.context_window for each in serve().openai().models.list()}

    assert windows["grok-4.5"] == 500_000 and all(name.startswith("grok") for name in windows)


def test_its_overflow_is_recognised_and_corrects_the_input_cap(library, upstream):
    upstream.default = refusal(
        "This model's maximum prompt length is 4000 but the request contains 5010 tokens."
    )
    gate = library(deployments={"d": xai(upstream)})

    with pytest.raises(RequestRejected, match="prompt is too long"):
        gate.run(ask("word " * 5000))

    assert gate.count(ask()).input_limit == 4000 - 256


def test_a_wrong_key_is_not_the_callers_mistake(serve, upstream, second_upstream):
    upstream.default = refusal("Incorrect API key provided: xa***ed.")
    deployments = {"grok": xai(upstream), "local": smol(second_upstream)}
    routes = {"auto": {"deployments": list(deployments), "strategy": "priority"}}
    gateway = serve(deployments=deployments, routes=routes)

    assert gateway.chat(ask()).status_code == 200
    attempts = gateway.records()[0].details.attempts
    assert [each.outcome for each in attempts] == ["authentication", "answered"]
