"""The clouds, scripted from their SDKs' forms. None has been called live."""

import json
import socket
import sys
from base64 import b64decode
from datetime import date

import pytest

from cabida import CabidaError, ConfigError
from cabida.config import catalogue
from cabida.config.loader import parse_config
from cabida.fleet.deployment import Deployment, Services
from cabida.upstream.endpoint import Connections
from tests.support.clouds import aws_keys, entra_service, service_account
from tests.support.gateway import ask, cli, events, write_config
from tests.support.replies import Said, saying, whole
from tests.support.requests import tool, tool_turn, user
from tests.support.upstream import failure

MANTLE = "bedrock-mantle.r.api.aws"
OPUS = "claude-opus-5"
CLAUDES = "/v1/projects/p/locations/eu/publishers/anthropic/models"
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """The libraries swallow a failed look-up, so any attempt is both stopped and remembered."""
    resolve, others = socket.getaddrinfo, []

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert others == []


@pytest.fixture
def setenv(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*each) for each in variables.items()]


@pytest.fixture
def entra(setenv):
    with entra_service() as (variables, asked):
        setenv(variables)
        yield asked


@pytest.fixture
def google(setenv, tmp_path):
    with service_account(tmp_path) as (variables, asked):
        setenv(variables)
        yield asked


def endpoint_of(**settings):
    """Nothing is sent, and no token is fetched."""
    config = parse_config({"deployments": {"d": settings}}, None)
    services = Services(Connections(), None, None)
    return Deployment("d", config.deployments["d"], config, services).endpoint


def at(upstream, engine, model, **more):
    place = {"bedrock": {"region": "eu-west-1"}, "vertex": {"region": "eu", "project": "p"}}
    return (
        {"engine": engine, "base_url": upstream.url, "model": model} | place.get(engine, {}) | more
    )


@pytest.mark.parametrize(
    ("engine", "base_url", "address"),
    [
        ("azure", "r.openai.azure.com", "https://r.openai.azure.com/openai/v1"),
        ("azure", "r.services.ai.azure.com", "https://r.services.ai.azure.com/openai/v1"),
        ("azure", "https://r.openai.azure.com/openai/", "https://r.openai.azure.com/openai/v1"),
        ("azure", "https://proxy.invalid", "https://proxy.invalid/v1"),
        ("foundry", "r.services.ai.azure.com", "https://r.services.ai.azure.com/anthropic/v1"),
        ("bedrock", "bedrock-mantle.r.api.aws", "https://bedrock-mantle.r.api.aws/anthropic/v1"),
    ],
)
def test_a_bare_host_is_completed(engine, base_url, address):
    assert endpoint_of(engine=engine, base_url=base_url, model=OPUS).address == address


@pytest.mark.parametrize(
    ("engine", "model", "variables", "address"),
    [
        (
            "azure",
            "m",
            {"AZURE_OPENAI_ENDPOINT": "r.openai.azure.com"},
            "r.openai.azure.com/openai/v1",
        ),
        (
            "foundry",
            "m",
            {"ANTHROPIC_FOUNDRY_RESOURCE": "r"},
            "r.services.ai.azure.com/anthropic/v1",
        ),
        ("bedrock", OPUS, {"AWS_REGION": "r"}, "bedrock-mantle.r.api.aws/anthropic/v1"),
        *(
            ("bedrock", model, {"AWS_DEFAULT_REGION": "r"}, f"bedrock-mantle.r.api.aws{path}")
            for path, models in [
                ("/v1", ["qwen.x", "openai.gpt-oss-120b", "google.gemma-3-27b-it"]),
                (
                    "/openai/v1",
                    ["openai.gpt-5.5", "us.openai.gpt-6", "xai.g", "google.gemma-4-31b"],
                ),
            ]
            for model in models
        ),
        *(
            ("bedrock", model, {"AWS_BEDROCK_BASE_URL": MANTLE + stated}, MANTLE + path)
            for model, stated, path in [
                ("openai.gpt-5.5", "", "/openai/v1"),
                ("openai.gpt-5.5", "/v1", "/v1"),
                ("qwen.x", "/", "/v1"),
                ("qwen.x", "/openai/v1", "/openai/v1"),
            ]
        ),
        *(
            (
                "vertex",
                OPUS,
                {"CLOUD_ML_REGION": region},
                f"{host}/v1/projects/p/locations/{region}",
            )
            for region, host in [
                ("global", "aiplatform.googleapis.com"),
                ("us", "aiplatform.us.rep.googleapis.com"),
                ("us-east5", "us-east5-aiplatform.googleapis.com"),
            ]
        ),
    ],
)
def test_the_makers_variables_say_where_it_is(setenv, engine, model, variables, address):
    setenv(variables | {"GOOGLE_CLOUD_PROJECT": "p"})

    assert endpoint_of(engine=engine, model=model).address == f"https://{address}"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"engine": "bedrock"}, "needs a region.*AWS_REGION"),
        ({"engine": "vertex", "region": "eu"}, "needs a project.*GOOGLE_CLOUD_PROJECT"),
        ({"engine": "bedrock", "region": "x.invalid/"}, "region must be a name such as"),
        ({"engine": "foundry"}, "needs a base_url"),
        ({"engine": "openai", "region": "eu"}, "region means nothing"),
        *(
            ({"engine": engine, "base_url": "http://proxy.invalid"}, "plain http")
            for engine in ("foundry", "vertex")
        ),
        ({"engine": "bedrock", "region": "r", "base_url": "proxy.invalid"}, "plain http"),
    ],
)
def test_a_wrong_place_is_a_configuration_error(settings, words):
    with pytest.raises(ConfigError, match=words):
        endpoint_of(**settings)


@pytest.mark.parametrize(
    ("settings", "module", "extra"),
    [
        ({"engine": "azure", "base_url": "r.openai.azure.com"}, "azure.identity", "azure"),
        ({"engine": "foundry", "base_url": "https://proxy.invalid"}, "azure.identity", "azure"),
        ({"engine": "bedrock", "region": "r"}, "aws_bedrock_token_generator", "bedrock"),
        ({"engine": "vertex", "region": "r", "project": "p"}, "google.auth", "vertex"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, settings, module, extra):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(ConfigError, match=rf"pip install 'cabida\[{extra}\]'"):
        endpoint_of(**settings)


def test_a_keyless_proxy_before_azure_needs_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)

    assert endpoint_of(engine="azure", base_url="https://proxy.invalid").credential is None


def test_a_keyless_proxy_before_azure_still_works_once_the_extra_is_installed(library, upstream):
    upstream.will(saying("Hello."), failure(401))
    gate = library(deployments={"d": at(upstream, "azure", "gpt-4o")})

    gate.run(ask())

    with pytest.raises(CabidaError, match="azure-identity gave no credential"):
        gate.run(ask())
    assert "authorization" not in upstream.calls[0].headers
    assert endpoint_of(engine="azure", base_url="http://proxy.invalid").credential is None


@pytest.mark.parametrize(
    ("engine", "model", "resource"),
    [("azure", "gpt-4o", "cognitiveservices.azure.com"), ("foundry", OPUS, "ai.azure.com")],
)
def test_entra_gives_a_token_and_another_after_a_401(
    library, upstream, entra, engine, model, resource
):
    upstream.default = saying("Hello.")
    upstream.will(saying("Hello."), saying("Hello."), failure(401))
    gate = library(deployments={"d": at(upstream, engine, model)})

    for _ in range(3):
        gate.run(ask())

    tokens = [call.headers["authorization"] for call in upstream.calls]
    assert tokens == ["Bearer entra-token-1"] * 3 + ["Bearer entra-token-2"]
    assert resource in entra[0] and not {"api-key", "x-api-key"} & set(upstream.calls[0].headers)


@pytest.mark.parametrize(
    ("engine", "variable", "header", "value"),
    [
        ("azure", "AZURE_OPENAI_API_KEY", "api-key", "k"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY", "x-api-key", "k"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "authorization", "Bearer k"),
    ],
)
def test_a_key_is_used_before_an_identity(
    library, upstream, entra, setenv, engine, variable, header, value
):
    setenv({variable: "k"})
    upstream.default = saying("Hello.")

    library(deployments={"d": at(upstream, engine, OPUS)}).run(ask())

    assert (upstream.calls[0].headers[header], entra) == (value, [])


@pytest.mark.parametrize(
    ("model", "path"),
    [(f"anthropic.{OPUS}", "/v1/messages"), ("openai.gpt-oss-120b", "/v1/chat/completions")],
)
def test_bedrock_signs_a_token_for_its_region(library, upstream, setenv, model, path):
    setenv(aws_keys())
    upstream.default = saying("Hello.")

    library(deployments={"d": at(upstream, "bedrock", model)}).run(ask(temperature=0.5))

    (seen,) = upstream.calls
    signed = b64decode(seen.headers["authorization"].removeprefix("Bearer bedrock-api-key-"))
    assert b"STANDIN" in signed and b"eu-west-1" in signed
    assert (seen.path, seen.body["model"]) == (path, model)
    assert ("temperature" in seen.body) == ("claude" not in model)


def test_claude_on_vertex_is_called_whole_streamed_and_to_count(serve, library, upstream, google):
    model, said = "claude-haiku-4-5@20251001", Said("Hello.")
    upstream.paths[f"{CLAUDES}/{model}:rawPredict"] = whole("messages", said)
    upstream.paths[f"{CLAUDES}/{model}:streamRawPredict"] = lambda seen: saying("Hello.")(
        type(seen)("/v1/messages", seen.headers, seen.body)
    )
    upstream.paths[f"{CLAUDES}/count-tokens:rawPredict"] = {"input_tokens": 7}
    deployment = at(upstream, "vertex", model, margin=0)
    gateway = serve(deployments={"d": deployment})

    answer, stream = gateway.chat(ask()), gateway.chat(ask(stream=True))
    bound = library(deployments={"d": deployment}).count(ask("word " * 500)).upper_bound
    near = library(deployments={"d": deployment | {"max_input_tokens": bound - 1}})

    assert answer.json()["choices"][0]["message"]["content"] == "Hello."
    deltas = [choice["delta"] for event in events(stream) for choice in event["choices"]]
    assert "".join(delta.get("content") or "" for delta in deltas) == "Hello."
    assert near.count(ask("word " * 500)).input_tokens == 7
    assert [call.body.get("model") for call in upstream.other_calls] == [None, None, model]
    assert {call.body["anthropic_version"] for call in upstream.other_calls} == {
        "vertex-2023-10-16"
    }
    assert upstream.other_calls[1].headers["authorization"] == "Bearer google-token-1"


@pytest.mark.parametrize("model", ["gemini-3.5-flash", "google/gemini-3.5-flash"])
def test_gemini_on_vertex_has_geminis_habits(library, upstream, google, model):
    request = {"messages": [user("Hi"), *tool_turn({"a": "1"})], "tools": [tool("read_file")]}

    library(deployments={"d": at(upstream, "vertex", model)}).run(request | {"store": True})

    (seen,) = upstream.calls
    assert seen.path == "/v1/projects/p/locations/eu/endpoints/openapi/chat/completions"
    assert seen.body["model"] == "google/gemini-3.5-flash" and "store" not in seen.body
    assert "skip_thought_signature_validator" in json.dumps(seen.body)


@pytest.mark.parametrize(
    ("engine", "more", "admitted"),
    [
        ("bedrock", {}, False),
        ("foundry", {}, False),
        ("foundry", {"structured_output": True}, True),
        ("vertex", {}, True),
    ],
)
def test_only_some_clouds_hold_claude_to_a_schema(library, upstream, engine, more, admitted):
    gate = library(deployments={"d": at(upstream, engine, OPUS, **more)})

    if admitted:
        assert gate.count(ask(response_format=FORMAT), offline=True).admitted
    else:
        with pytest.raises(CabidaError, match="cannot be held to a JSON Schema"):
            gate.count(ask(response_format=FORMAT), offline=True)


@pytest.mark.parametrize("engine", ["foundry", "bedrock", "vertex"])
def test_with_no_identity_the_library_is_named_and_nothing_is_sent(library, upstream, engine):
    with pytest.raises(CabidaError, match=r"d: \S+ gave no credential: it raised \w+Error"):
        library(deployments={"d": at(upstream, engine, OPUS)}).run(ask())

    assert upstream.calls == upstream.other_calls == []


def test_a_caller_cannot_borrow_the_machines_identity(library, upstream, entra, setenv):
    setenv({"AZURE_OPENAI_ENDPOINT": upstream.url.removesuffix("/v1")})

    with pytest.raises(ConfigError, match="needs a key"):
        library().run(ask(model="azure/gpt-4o"))

    assert entra == []


@pytest.mark.parametrize(
    ("model", "engine", "window", "output", "price"),
    [
        ("anthropic.claude-opus-5", "bedrock", 1_000_000, 128_000, 5.5),
        ("us.anthropic.claude-opus-5", None, 1_000_000, 128_000, 5.5),
        ("global.anthropic.claude-opus-5-v1", "bedrock", 1_000_000, 128_000, 5),
        ("anthropic.claude-haiku-4-5", "bedrock", 200_000, 64_000, 1.1),
        ("eu.anthropic.claude-haiku-4-5-20251001-v1:0", "bedrock", 200_000, 64_000, 1.1),
        ("openai.gpt-oss-120b", "bedrock", 128_000, None, 0.15),
        ("claude-haiku-4-5@20251001", "vertex", 200_000, 64_000, 1),
        ("google/gemini-2.5-flash", "vertex", 1_048_576, 65_536, 0.3),
        ("claude-opus-5", "foundry", 1_000_000, 128_000, 5),
    ],
)
def test_the_clouds_names_are_in_the_catalogue(model, engine, window, output, price):
    found = catalogue.lookup(model, engine, date(2026, 12, 26))

    assert (found.context_window, found.max_output_tokens) == (window, output)
    assert found.price.rates.input == price
    assert found.output_shares_window == ("gemini" not in model)


def test_a_misspelt_name_is_not_priced_as_its_neighbour():
    assert catalogue.lookup("anthropic.claude-opus-55", "bedrock", date(2026, 12, 26)) is None


@pytest.mark.slow
def test_doctor_tries_each_cloud_where_that_is_free(tmp_path, upstream, google, setenv):
    setenv(aws_keys())
    upstream.paths[f"{CLAUDES}/count-tokens:rawPredict"] = {"input_tokens": 7}
    upstream.paths["/v1/messages/count_tokens"] = failure(403, "Denied.")
    deployments = {
        "counted": at(upstream, "vertex", OPUS),
        "untried": at(upstream, "vertex", "gemini-2.5-pro"),
        "unlisted": at(upstream, "bedrock", "qwen.qwen3-32b"),
        "denied": at(upstream, "bedrock", f"anthropic.{OPUS}"),
        "nobody": at(upstream, "foundry", OPUS),
    }
    write_config(tmp_path, deployments=deployments)

    checks = json.loads(cli("doctor", "--json", cwd=tmp_path).stdout)["checks"]

    first = {check["subject"]: check for check in reversed(checks)}
    assert [first[name]["status"] for name in deployments] == ["ok"] * 3 + ["error"] * 2
    assert "takes the key" in first["counted"]["message"]
    assert "no free route" in first["untried"]["message"]
    assert "signed in" in first["denied"]["fix"] and "az login" in first["nobody"]["message"]
    assert upstream.calls == []
