"""What engines say of their models, and where they are found."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest

from cabida import CabidaError
from cabida.agents import preflight
from cabida.client.async_client import open_pipeline
from cabida.config.loader import parse_config
from cabida.engines import ENGINES
from tests.support.gateway import ask, cli
from tests.support.models import model_server
from tests.support.processes import answers, free_port, running
from tests.support.replies import saying
from tests.support.requests import sized, tool
from tests.support.upstream import completion, failure

ODD = "smol/a b+c&d"
PROPS = {"default_generation_settings": {"n_ctx": 4096}}


@pytest.fixture
def router(llama, tmp_path):
    """Real llama.cpp with two models, neither loaded. `llama` sees that it is installed."""
    weights, port = model_server.model_folder("chat") / "model.gguf", free_port()
    presets = (
        f"[{name}]\nmodel = {weights}\nctx-size = {window}\nparallel = 1\n"
        for name, window in {ODD: 512, "wide": 1024}.items()
    )
    (tmp_path / "models.ini").write_text("".join(presets))
    command = [model_server.command("chat", port)[0], "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", "--models-preset", str(tmp_path / "models.ini")]
    env = os.environ | dict.fromkeys(("LLAMA_CACHE", "HF_HOME", "HF_HUB_CACHE"), str(tmp_path))
    with running(command, answers(f"http://127.0.0.1:{port}/health"), env=env):
        yield f"http://127.0.0.1:{port}/v1"


def loaded(router):
    with urlopen(f"{router}/models") as reply:
        return [m["id"] for m in json.load(reply)["data"] if m["status"]["value"] != "unloaded"]


@pytest.mark.engine
def test_a_routers_models_are_loaded_only_when_needed(serve, router, tmp_path):
    common = {"engine": "llama.cpp", "base_url": router, "reserved_output": 16, "margin": 0}
    models = {"odd": ODD, "wide": "wide", "typo": "wdie"}
    gateway = serve(deployments={name: common | {"model": model} for name, model in models.items()})
    gateway.http.get("/v1/models")
    doctor = cli("doctor", cwd=tmp_path)
    assert loaded(router) == [] and "not loaded" in doctor.stdout

    answered = gateway.chat(sized(60, model="odd", max_tokens=2))
    too_long, typo = gateway.chat(sized(600, model="odd")), gateway.chat(ask(model="typo"))

    assert answered.json()["usage"]["prompt_tokens"] == gateway.records()[0].input_tokens == 60
    assert too_long.json()["error"]["cabida"]["window"] == 512
    assert (typo.status_code, loaded(router)) == (502, [ODD]) and "not found" in typo.text


@pytest.mark.engine
def test_with_no_model_named_a_routers_loaded_one_is_used(library, router):
    urlopen(f"{router.removesuffix('/v1')}/props?model=wide").close()

    verdict = library(deployments={"d": {"engine": "llama.cpp", "base_url": router}}).count(ask())

    assert (verdict.window, loaded(router)) == (1024, ["wide"])


def test_a_routers_models_do_not_wait_for_one_anothers_windows(serve, upstream):
    both = asyncio.Barrier(2)

    async def when_both_have_come(seen):
        await both.wait()
        return completion()

    upstream.default = when_both_have_come
    upstream.paths["/v1/models"] = {"data": [{"id": "a"}, {"id": "b"}]}
    upstream.paths["/props"] = lambda seen: (
        PROPS | {"total_slots": 4} if "model=" in seen.path else {"role": "router"}
    )
    common = {"engine": "llama.cpp", "base_url": upstream.url, "timeout": 20}
    gateway = serve(deployments={name: common | {"model": name} for name in "ab"})

    with ThreadPoolExecutor() as pool:
        replies = pool.map(gateway.chat, [ask(model=name, max_tokens=3000) for name in "ab"])

    assert [each.status_code for each in replies] == [200, 200]


@pytest.mark.parametrize("at_first_port", ["llama.cpp", "another program", "nothing"])
def test_llama_cpp_is_found_at_either_port(
    library, upstream, second_upstream, monkeypatch, at_first_port
):
    first = f"http://127.0.0.1:{free_port()}/v1" if at_first_port == "nothing" else upstream.url
    monkeypatch.setattr(ENGINES["llama.cpp"], "base_url", first)
    monkeypatch.setattr(ENGINES["llama.cpp"], "other_base_urls", (second_upstream.url,))
    second_upstream.paths["/props"] = PROPS
    upstream.paths["/props"] = PROPS if at_first_port == "llama.cpp" else {}

    library(deployments={"d": {"engine": "llama.cpp"}}).run(ask())

    calls = (len(upstream.calls), len(second_upstream.calls))
    assert calls == ((1, 0) if at_first_port == "llama.cpp" else (0, 1))


def test_a_stated_address_is_the_only_one_tried(library, upstream, second_upstream, monkeypatch):
    monkeypatch.setattr(ENGINES["llama.cpp"], "other_base_urls", (second_upstream.url,))

    with pytest.raises(CabidaError):
        library(deployments={"d": {"engine": "llama.cpp", "base_url": upstream.url}}).run(ask())

    assert second_upstream.other_calls == []


def test_lm_studios_embedding_model_is_passed_over(library, upstream):
    def entry(kind, window):
        instance = {"id": kind, "config": {"context_length": window}}
        return {"type": kind, "key": kind, "loaded_instances": [instance]}

    upstream.paths["/api/v1/models"] = {"models": [entry("embedding", 512), entry("llm", 8192)]}
    gate = library(deployments={"d": {"engine": "lmstudio", "base_url": upstream.url}})

    assert gate.count(ask()).window == 8192


@pytest.mark.parametrize(
    ("fields", "arguments", "exact"),
    [
        ({"tool_choice": "auto"}, None, True),
        (
            {"reasoning_effort": "none"},
            {"reasoning_effort": "none", "enable_thinking": False},
            True,
        ),
        (
            {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}},
            {"reasoning_effort": "low", "enable_thinking": False},
            True,
        ),
        ({"documents": [{"text": "a"}]}, {"documents": [{"text": "a"}]}, True),
        ({"response_format": {"type": "json_object"}}, None, False),
        ({"tool_choice": "none", "tools": [tool("now")]}, None, False),
    ],
)
def test_vllm_counts_with_what_its_chat_route_renders(library, upstream, fields, arguments, exact):
    upstream.paths["/v1/models"] = {"data": [{"id": "m", "max_model_len": 4000}]}
    upstream.paths["/tokenize"] = {"count": 77}
    gate = library(deployments={"d": {"engine": "vllm", "base_url": upstream.url}})

    verdict = gate.count(ask(**fields))

    assert upstream.other_calls[-1].body.get("chat_template_kwargs") == arguments
    assert (verdict.input_tokens, verdict.exact) == (77, exact)


def claude(upstream, model="claude-opus-9", **more):
    upstream.default = saying("Hello.")
    return {"d": {"engine": "anthropic", "base_url": upstream.url, "model": model, **more}}


@pytest.mark.parametrize("stated", [{}, {"marketed_context_window": 300_000}])
def test_anthropic_describes_a_model_that_the_catalogue_lacks(library, upstream, stated):
    yes, no = {"supported": True}, {"supported": False}
    effort = yes | {"low": yes, "medium": yes, "high": no, "xhigh": None, "max": no}
    upstream.paths["/v1/models/claude-opus-9"] = {
        "max_input_tokens": 300_000,
        "max_tokens": 9000,
        "capabilities": {"effort": effort, "structured_outputs": no},
    }
    gate = library(deployments=claude(upstream, **stated))
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}

    gate.run(ask(reasoning_effort="high"))

    body = upstream.calls[0].body
    assert (body["max_tokens"], body["output_config"]["effort"]) == (9000, "medium")
    assert gate.count(ask()).window == 300_000 and len(upstream.other_calls) == 1
    with pytest.raises(CabidaError, match="cannot be held to a JSON Schema"):
        gate.count(ask(response_format=schema))


@pytest.mark.parametrize("reply", [failure(404), [], {"capabilities": 3}, {"max_tokens": "many"}])
def test_a_model_that_anthropic_does_not_describe_is_still_served(library, upstream, reply):
    upstream.paths["/v1/models/claude-opus-9"] = reply

    library(deployments=claude(upstream)).run(ask())

    assert (len(upstream.calls), len(upstream.other_calls)) == (1, 1)


def test_anthropic_is_not_asked_about_a_model_in_the_catalogue(library, upstream):
    library(deployments=claude(upstream, "claude-opus-5")).run(ask())

    assert upstream.other_calls == []


@pytest.mark.parametrize("signs_in", [True, False])
async def test_an_agent_is_readied_at_the_second_port_and_not_without_a_key(
    upstream, monkeypatch, tmp_path, signs_in
):
    monkeypatch.setattr(ENGINES["llama.cpp"], "base_url", f"http://127.0.0.1:{free_port()}/v1")
    monkeypatch.setattr(ENGINES["llama.cpp"], "other_base_urls", (upstream.url,))
    upstream.paths["/props"] = PROPS
    command = [sys.executable, "-c", "print('key')" if signs_in else "exit(1)"]
    deployments = {"d": {"engine": "llama.cpp", "api_key_command": command}}
    config = parse_config({"ledger": f"{tmp_path}/cabida.db", "deployments": deployments}, None)

    async with open_pipeline(config) as pipeline:
        outcome = await preflight._check_deployment(pipeline, pipeline.fleet.deployments["d"])

    assert isinstance(outcome, float) if signs_in else "ended with status 1" in outcome.message
