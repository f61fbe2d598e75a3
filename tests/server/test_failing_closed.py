"""What a gateway serves, and where it sends it, when its configuration is lost or silent."""

import re
from contextlib import suppress

import pytest

from cabida import ConfigError
from cabida.config.loader import parse_text
from cabida.config.losses import refuse_losses, remember_retired
from cabida.engines import ENGINES
from tests.support.gateway import ask, write_config
from tests.support.processes import eventually
from tests.support.team import SECRETS, A, B, keys, plain

WHOLE = """\
deployments:
  local:
    base_url: http://127.0.0.1:8080/v1
    price:
      input: 10
      output: 25
routes:
  local:
    deployments: [local]
    contract: etsy
    tools:
      deny:
        - Bash
        - Web*
allowed_hosts: [llm.example]
keys:
  a:
    key_env: KEY_A
    routes:
      - local
    requests_per_minute: 60
    budget_usd: 50
"""


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


def statuses(served, *callers, **fields):
    return [served.chat(ask(**fields), **caller).status_code for caller in callers]


def wait_for_problem(served):
    eventually(lambda: served.http.get("/health").json()["status"] == "degraded")


@pytest.mark.parametrize("last", ["keys", "routes", "allowed_hosts", "deployments"])
def test_no_cut_of_the_file_is_taken_up(tmp_path, last):
    section = re.search(rf"(?m)^{last}:.*\n( .*\n)*", WHOLE)[0]
    text = WHOLE.replace(section, "") + section
    whole = parse_text(text, tmp_path / "cabida.yaml")
    taken = []

    for end in range(len(text) - len(section), len(text) + 1):
        with suppress(ConfigError):
            refuse_losses(whole, parse_text(text[:end], whole.path))
            taken.append(text[end:])

    assert taken == ["\n", ""]


@pytest.mark.parametrize(
    ("section", "entry"),
    [
        ("keys", "  c:\n    key_env: KEY_C\n    budget_usd: 50\n"),
        ("routes", "  c:\n    deployments: [local]\n    contract: etsy\n"),
        ("deployments", "  c:\n    engine: openai\n    base_url: https://llm.example/v1\n"),
    ],
)
def test_what_one_cut_removed_comes_back_only_whole(tmp_path, section, entry):
    def read(text):
        return parse_text(text, tmp_path / "cabida.yaml")

    last = re.search(rf"(?m)^{section}:.*\n( .*\n)*", WHOLE)[0]
    short = WHOLE.replace(last, "") + last
    in_force = remember_retired(remember_retired(read(short + entry), read(short)), read(short))
    taken = []

    for end in range(len("  c:"), len(entry) + 1):
        with suppress(ConfigError):
            refuse_losses(in_force, read(short + entry[:end]))
            taken.append(entry[end:])

    assert taken == ["\n", ""]


def test_a_key_that_comes_back_without_its_budget_is_not_served(serve, upstream, tmp_path):
    deployments = {"d": plain(upstream)}
    served = serve(deployments=deployments, keys=keys(b={"budget_usd": 1}))
    write_config(tmp_path, deployments=deployments, keys={"a": keys()["a"]})
    eventually(lambda: statuses(served, B) == [401])
    write_config(tmp_path, deployments=deployments, keys=keys())
    wait_for_problem(served)

    assert statuses(served, A, B) == [200, 401]
    write_config(tmp_path, deployments=deployments, keys=keys(b={"budget_usd": "none"}))
    eventually(lambda: statuses(served, B) == [200])


def test_a_limit_is_lifted_by_stating_it(tmp_path):
    def read(text):
        return parse_text(text, tmp_path / "cabida.yaml")

    refuse_losses(read(WHOLE), read(WHOLE.replace("budget_usd: 50", "budget_usd: null")))
    with pytest.raises(ConfigError, match=r"lost keys\.a\.requests_per_minute"):
        refuse_losses(read(WHOLE), read(WHOLE.replace("    requests_per_minute: 60\n", "")))


def test_a_reload_to_no_keys_is_refused(serve, upstream, tmp_path):
    served = serve(deployments={"d": plain(upstream)}, keys=keys())
    write_config(tmp_path, deployments={"d": plain(upstream)})
    wait_for_problem(served)

    assert statuses(served, {}, A) == [401, 200]
    assert served.http.get("/").status_code == 401


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ({"keys": {"b": {"key_env": "KEY_B"}, "c": {"key_env": "UNSET"}}}, [401, 401, 200]),
        ({"keys": {"b": {"key_env": "KEY_B"}}, "rotes": {}}, [401, 401, 200]),
        ({"keys": {"c": {"key_env": "UNSET"}}}, [401, 401, 401]),
        ({"keys": {"c": {"key_env": "UNSET"}}, "rotes": {}}, [401, 401, 401]),
    ],
)
def test_a_removed_key_stops_whatever_else_is_wrong(serve, upstream, tmp_path, edit, expected):
    served = serve(deployments={"d": plain(upstream)}, keys=keys())
    write_config(tmp_path, deployments={"d": plain(upstream)}, **edit)
    wait_for_problem(served)

    eventually(lambda: statuses(served, {}, A, B) == expected)


def test_allowed_hosts_needs_keys(serve, upstream):
    with pytest.raises(ConfigError, match="Add `keys:`"):
        serve(deployments={"d": plain(upstream)}, allowed_hosts=["llm.example"])


def test_hosts_and_a_keys_routes_take_wildcards_and_aliases(serve, upstream):
    served = serve(
        deployments=dict.fromkeys(("team-1", "other", "quick"), plain(upstream)),
        aliases={"fast": "quick", "team-2": "other"},
        allowed_hosts=["*.llm.example"],
        keys=keys(a={"routes": ["team-*", "fast"]}),
    )
    hosts = [A | {"host": host} for host in ("eu.llm.example", "llm.example.org")]
    names = ("fast", "other", "team-2", "team-9")

    assert statuses(served, *hosts, model="team-1") == [200, 403]
    assert [statuses(served, A, model=name)[0] for name in names] == [200, 403, 403, 404]


@pytest.mark.parametrize(("stated", "status"), [({}, 404), ({"catalogue": True}, 200)])
def test_the_catalogue_is_served_only_if_stated_and_at_the_sdks_address(
    serve, upstream, second_upstream, monkeypatch, stated, status
):
    monkeypatch.setenv("OPENAI_API_KEY", "the-companys")
    monkeypatch.setenv("OPENAI_BASE_URL", second_upstream.url)
    served = serve(deployments={"d": plain(upstream, model="local")}, **stated)

    assert statuses(served, {}, model="gpt-4o") == [status]
    keys_seen = [call.headers["authorization"] for call in second_upstream.calls]
    assert keys_seen == ["Bearer the-companys"] * (status == 200)


@pytest.mark.parametrize(
    ("engine", "variable", "value", "address"),
    [
        ("openai", "OPENAI_API_BASE", "https://p.example/x/", "https://p.example/x"),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://p.example/x", "https://p.example/x/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "https://p.example/v1/", "https://p.example/v1"),
        ("groq", "GROQ_BASE_URL", "https://p.example", "https://p.example/openai/v1"),
        ("ollama", "OLLAMA_HOST", "0.0.0.0", "127.0.0.1:11434"),
        ("ollama", "OLLAMA_HOST", "box:81", "box:81"),
        ("mistral", "OPENAI_BASE_URL", "https://p.example", "https://api.mistral.ai/v1"),
        ("bedrock", "OPENAI_BASE_URL", "https://p.example", None),
    ],
)
def test_each_sdks_address_variable_is_honoured(monkeypatch, engine, variable, value, address):
    monkeypatch.setenv(variable, value)

    assert ENGINES[engine].serving("m").usual_address() == address


def test_an_address_that_leads_back_is_refused(serve, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key")
    served = serve()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://localhost:{served.port}/v1")
    assert "leads back to this gateway" in served.chat(ask(model="gpt-4o")).text

    # Behind a proxy, only the request itself can show it.
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    assert statuses(served, {}, model="gpt-4o-mini") == [200]
    returned = served.chat(ask(model="gpt-4o-mini"), via=upstream.calls[0].headers["via"])
    assert (returned.status_code, len(upstream.calls)) == (508, 1)
