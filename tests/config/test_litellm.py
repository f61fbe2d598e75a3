"""`cabida init --from-litellm`, and the gateway that its file makes."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

from cabida.config.loader import load_config
from tests.support.gateway import ask
from tests.support.upstream import failure

TEAM = """\
shared: &shared
  model: openai/house-model
  api_key: os.environ/FIRST_KEY
  api_base: os.environ/FIRST
  temperature: 0.2
model_list:
  - model_name: chat
    litellm_params: {<<: *shared, rpm: 600}
  - model_name: chat
    litellm_params: {<<: *shared, max_parallel_requests: 4}
  - model_name: spare
    litellm_params:
      model: openai/spare-model
      api_base: os.environ/SECOND
      api_key: sk-written-in-the-file
      timeout: 90
      extra_headers: {X-Team: search, X-Auth: also-written-in-the-file}
      extra_body: {source: {password: nested-and-written-in-the-file}}
    model_info: {input_cost_per_token: 2.5e-06, output_cost_per_token: 0.00001}
  - model_name: listen
    litellm_params: {model: openai/whisper-1}
  - model_name: rank
    litellm_params: {model: cohere/command-r, api_key: os.environ/COHERE_API_KEY}
router_settings:
  fallbacks: [{chat: [spare, gone]}]
  model_group_alias: {gpt-4: chat}
  redis_password: redis-written-in-the-file
litellm_settings: {success_callback: [langfuse], request_timeout: 30}
general_settings:
  master_key: os.environ/MASTER
  database_url: postgresql://u:db-written-in-the-file@db/litellm
environment_variables: {OTHER: env-written-in-the-file}
"""


@pytest.fixture
def convert(cli):
    def run(text):
        Path("litellm.yaml").write_text(text)
        (report,) = cli("init", "--from-litellm", "litellm.yaml", "--json").results
        notes = report.get("not_carried_over", ())
        return report, {note["setting"]: note["reason"] for note in notes}

    return run


def test_the_converted_file_serves_the_same_names(
    convert, serve, upstream, second_upstream, monkeypatch
):
    named = {"FIRST": upstream.url, "SECOND": second_upstream.url, "MASTER": "only-named-1"}
    for name, value in (named | {"FIRST_KEY": "only-named-2"}).items():
        monkeypatch.setenv(name, value)
    report, left_out = convert(TEAM)
    text = Path("cabida.yaml").read_text()
    for name in set(report["variables"]) - {*named, "FIRST_KEY"}:
        monkeypatch.setenv(name, f"moved-{name}")
    deployments = load_config("cabida.yaml").deployments
    served = serve(**YAML(typ="safe").load(text))

    answered = served.chat(ask(model="gpt-4"), x_api_key="only-named-1")
    upstream.default = failure(503)
    fell_back = served.chat(ask("Other", model="chat"), x_api_key="only-named-1")

    assert (answered.status_code, fell_back.headers["x-cabida-deployment"]) == (200, "spare")
    assert served.chat(ask(model="chat")).status_code == 401
    first, second = upstream.calls[0], second_upstream.calls[0]
    assert (first.body["model"], first.body["temperature"]) == ("house-model", 0.2)
    assert first.headers["authorization"] == "Bearer only-named-2"
    assert second.headers["authorization"] == "Bearer moved-CABIDA_SPARE_KEY"
    assert second.headers["x-team"] == "search"
    one, two, spare = deployments.values()
    assert (one.requests_per_minute, two.max_concurrent, one.priority, two.priority) == (
        600,
        4,
        1,
        1,
    )
    assert (one.idle_timeout, spare.idle_timeout, spare.price.input) == (30, 90, 2.5)
    assert not any(part in text + str(report) for part in ("only-named", "written-in-the-file"))
    assert "are not served" in left_out["model_list[3: listen]"]
    assert "no engine for 'cohere'" in left_out["model_list[4: rank]"]
    assert "no model 'gone'" in left_out["router_settings.fallbacks.chat"]
    assert left_out.keys() > {"litellm_settings.success_callback", "general_settings.database_url"}


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ("model: gpt-4o", {"engine": "openai", "model": "gpt-4o", "api_key_env": None}),
        ("model: openai/responses/gpt-5", {"model": "gpt-5", "api": "responses"}),
        ("model: together_ai/openai/gpt-oss-20b", {"model": "openai/gpt-oss-20b"}),
        (
            "model: ollama_chat/qwen3:14b, api_key: ollama",
            {"engine": "ollama", "api_key_env": None},
        ),
        ("model: openai/x, api_base: 'https://api.groq.com/openai/v1'", {"engine": "groq"}),
        ("model: cerebras/x", {"engine": "generic", "api_key_env": "CEREBRAS_API_KEY"}),
        ("model: bedrock/converse/x, aws_region_name: eu-west-1", {"region": "eu-west-1"}),
        (
            "model: anthropic/x, api_base: 'https://proxy.example/a', api_key: none",
            {"base_url": "https://proxy.example/a/v1", "api_key_env": "CABIDA_M_KEY"},
        ),
        (
            "model: azure/x, api_base: 'https://r.openai.azure.com/openai/deployments/x'",
            {"base_url": "https://r.openai.azure.com/v1", "api_key_env": "AZURE_API_KEY"},
        ),
    ],
)
def test_each_provider_gets_its_engine(convert, params, expected):
    convert(f"model_list: [{{model_name: m, litellm_params: {{{params}}}}}]")

    assert load_config("cabida.yaml").deployments["m"].model_dump(include={*expected}) == expected


@pytest.mark.parametrize("circle", [False, True])
def test_replicas_never_come_before_the_model_that_was_asked_for(convert, circle):
    models = ", ".join(f"{{model_name: {n}, litellm_params: {{model: gpt-4o}}}}" for n in "bba")
    rules = "{a: [b]}, {b: [a]}" if circle else "{a: [b]}"

    _, left_out = convert(f"model_list: [{models}]\nrouter_settings: {{fallbacks: [{rules}]}}")

    config = load_config("cabida.yaml")
    ranks = [config.deployments[name].priority for name in config.routes["a"].deployments]
    assert ranks == ([None] * 3 if circle else [1, 2, 2])
    assert bool(left_out) == circle


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no model"),
        ("- a", "must be a mapping"),
        ("model_list: {a: b}", "must be a list"),
        ("model_list: [", "not valid YAML"),
        ("include: [other.yaml]", "Cannot read"),
        (
            "model_list: [{model_name: m, litellm_params: {model: openai/x, api_base: 'ftp://h'}}]",
            "http",
        ),
    ],
)
def test_a_file_that_cannot_be_converted_writes_nothing(convert, text, words):
    report, _ = convert(text)

    assert words in report["error"]
    assert not Path("cabida.yaml").exists()


def test_a_base_model_gives_a_deployment_its_window_and_price(convert):
    entry = (
        "  - model_name: %s\n    model_info: {base_model: azure/%s}\n"
        "    litellm_params: {model: azure/prod-eu, api_base: 'https://mine.openai.azure.com'}\n"
    )

    _, left_out = convert("model_list:\n" + entry % ("a", "gpt-4o") + entry % ("b", "unheard-of"))

    known, unknown = load_config("cabida.yaml").deployments.values()
    assert (known.price.input, known.price.output) == (2.5, 10)
    assert known.marketed_context_window.tokens == 128_000
    assert unknown.price is None
    assert "not in the catalogue" in left_out["model_list[1: b].base_model"]
