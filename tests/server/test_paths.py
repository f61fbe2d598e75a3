"""The paths, headers and origins that other gateways' clients use, and the probes."""

import openai
import pytest

from tests.support.browser import tab
from tests.support.gateway import ask, gateway
from tests.support.team import SECRETS, keys, plain
from tests.support.upstream import Scripted

KEY, ADMIN = ({"x-api-key": SECRETS[name]} for name in ("KEY_A", "KEY_OPS"))
LISTED = "https://app.example.com"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Scripted() as upstream, pytest.MonkeyPatch.context() as patch:
        for name, value in SECRETS.items():
            patch.setenv(name, value)
        config = {
            "deployments": {"m": plain(upstream), "other": plain(upstream)},
            "keys": keys(),
            "allowed_hosts": ["llm.example.com"],
            "allowed_origins": ["https://App.example.com:443/", upstream.url.removesuffix("/v1")],
        }
        with gateway(tmp_path_factory.mktemp("paths"), **config) as running:
            running.page_origin = upstream.url
            yield running


def test_openais_clients_work_with_no_v1_and_as_azures(served):
    secret = SECRETS["KEY_A"]
    bare = openai.OpenAI(base_url=served.url, api_key=secret)
    azure = openai.AzureOpenAI(azure_endpoint=served.url, api_key=secret, api_version="2024-10-21")

    for client in (bare, azure):
        assert client.chat.completions.create(model="m", **ask()).choices[0].message.content
        assert client.responses.create(model="m", input="Hi").output_text == "Hello."
        assert [model.id for model in client.models.list()] == ["m", "other"]
    path = "/openai/deployments/other/chat/completions"
    reply = served.http.post(path, json=ask(), headers={"api-key": secret})
    assert reply.headers["x-cabida-deployment"] == "other"
    assert served.http.post(path, json=ask(), headers={"api-key": "wrong"}).status_code == 401
    assert served.http.post("/messages", json=ask()).json()["type"] == "error"


def test_the_consoles_page_of_models_stays_an_admins(served):
    def fetch(key, accept):
        reply = served.http.get("/models", headers=key | {"accept": accept})
        return reply.status_code, reply.headers["content-type"].partition(";")[0]

    assert fetch(ADMIN, "text/html") == (200, "text/html")
    assert fetch(KEY, "text/html") == (401, "text/html")
    assert fetch(KEY, "*/*") == fetch(ADMIN, "application/json") == (200, "application/json")
    assert fetch({}, "*/*")[0] == fetch({}, "application/json")[0] == 401


@pytest.mark.parametrize("path", ["/audio/speech", "/v1/rerank", "/key/generate"])
def test_an_unknown_path_is_a_404_for_anyone(served, path):
    assert {served.http.post(path, headers=key).status_code for key in ({}, KEY, ADMIN)} == {404}


def test_a_listed_origin_may_call_the_api_and_nothing_else(served):
    def preflight(origin):
        asking = {"origin": origin, "access-control-request-headers": "authorization,x-api-key"}
        return served.http.options("/v1/chat/completions", headers=asking)

    allowed, other = preflight(LISTED), preflight(f"{LISTED}.example.net")
    unkeyed = served.chat(ask(), origin=LISTED)

    assert (allowed.status_code, other.status_code, unkeyed.status_code) == (204, 403, 401)
    assert allowed.headers["access-control-allow-headers"] == "authorization, x-api-key"
    assert unkeyed.headers["access-control-allow-origin"] == LISTED
    assert "access-control-allow-origin" not in other.headers
    assert served.http.get("/requests", headers=ADMIN | {"origin": LISTED}).status_code == 403


def test_a_page_of_a_listed_origin_streams_an_answer(served, browser):
    call = """async ([url, key, body]) => {
      const headers = {authorization: `Bearer ${key}`, "content-type": "application/json"};
      const reply = await fetch(url, {method: "POST", headers, body: JSON.stringify(body)});
      return [reply.headers.get("x-cabida-deployment"), await reply.text()];
    }"""
    given = [f"{served.url}/chat/completions", SECRETS["KEY_A"], ask(model="m", stream=True)]
    with tab(browser, served.page_origin, refusals=[404]) as page:
        page.goto("/")
        deployment, text = page.evaluate(call, given)

    assert (deployment, text.endswith("data: [DONE]\n\n")) == ("m", True)


def test_the_probes_answer_any_host_and_tell_a_stranger_only_their_status(served, serve, upstream):
    pod = {"host": "10.1.2.3:4141"}
    keyless = serve(deployments={"m": plain(upstream)}).http

    assert served.http.get("/ready", headers=pod).json() == {"status": "ready"}
    for headers in (pod, KEY, {}):
        assert served.http.get("/health", headers=headers).json() == {"status": "ok"}
    assert keyless.get("/health", headers=pod).json() == {"status": "ok"}
    assert served.http.get("/health", headers=ADMIN).json()["records_lost"] == 0
    assert keyless.get("/health").json()["problems"] == []
