"""Every key of `cabida.yaml`, typed as in LiteLLM, JavaScript, a spreadsheet or careless YAML."""

from functools import reduce
from typing import get_args

import pytest
from pydantic import BaseModel

from cabida import ConfigError
from cabida.config.loader import load_config, parse_text
from cabida.config.schema import Config
from cabida.listings.contract_copies import rewrite
from tests.support.gateway import ask, cli, write_config
from tests.support.processes import free_port

SECRET = "hunter2-hunter2"
D, R, K = "deployments.d.", "routes.r.", "keys.k."
NEEDED = {
    "deployments.d": {"engine": "generic"},
    "routes.r": {"deployments": "d"},
    "keys.k": {"key_env": "K"},
    "deployments.d.price": {"input": "1", "output": "1"},
    **{f"{D}{kind}_context_window": {"tokens": "9"} for kind in ("marketed", "served", "real")},
}


def write(key, typed):
    """Block-style YAML that gives this key this text, on its last line."""
    lines = [] if key.startswith("deployments") else ["deployments: {d: {}, e: {}}"]
    steps = key.split(".")
    for depth, step in enumerate(steps[:-1], 1):
        lines.append(f"{'  ' * (depth - 1)}{step}:")
        needed = NEEDED.get(".".join(steps[:depth]), {})
        lines += [f"{'  ' * depth}{k}: {v}" for k, v in needed.items() if k != steps[depth]]
    return "\n".join([*lines, f"{'  ' * (len(steps) - 1)}{steps[-1]}: {typed}\n"])


@pytest.fixture
def read(tmp_path, monkeypatch):
    for name, value in {"WORD": "abc", "N": "7", "SECRET": SECRET, "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)

    def value_of(key, typed):
        config = parse_text(write(key, typed), tmp_path / "cabida.yaml")
        return reduce(dict.get, key.split("."), config.model_dump())

    return value_of


def list_keys(section=Config, prefix=""):
    members = {"deployments": "d.", "routes": "r.", "keys": "k.", "teams": "t."}
    for name, field in section.model_fields.items():
        kinds = list(unwrap(field.annotation))
        if inner := [kind for kind in kinds if issubclass(kind, BaseModel)]:
            member = members.get(prefix + name, "")
            yield from list_keys(inner[0], f"{prefix}{name}.{member}")
        else:
            yield prefix + name, set(kinds) - {type(None)}


def unwrap(annotation):
    if get_args(annotation):
        yield from [tuple] if getattr(annotation, "__origin__", None) is tuple else []
        yield from (kind for inner in get_args(annotation) for kind in unwrap(inner))
    elif isinstance(annotation, type):
        yield annotation


NUMBERS = [key for key, kinds in list_keys() if kinds in ({int}, {float}) and "price" not in key]
FLAGS = [key for key, kinds in list_keys() if kinds == {bool}]


def test_the_sweep_reaches_every_section():
    assert {"ledger_days", f"{K}budget_usd", "limits.lease", f"{R}fit.target_tokens"} < {*NUMBERS}
    assert {"catalogue", f"{D}tools", f"{K}admin", f"{R}sticky"} < {*FLAGS}


@pytest.mark.parametrize("key", NUMBERS)
def test_every_number_is_read_as_typed_or_refused(read, key):
    for typed in ("1200", '"1200"', "1,200", "1 200", "1_200", "01200", "1.2e3", "1200.0", "1'200"):
        assert read(key, typed) == 1200, typed
    assert read(key, "${N}00") == 700
    for typed in (
        "1.200",
        "128.000",
        "1:30",
        "0x100",
        "TRUE",
        "off",
        "20 %",
        "8k",
        "1.2.3",
        ".inf",
    ):
        with pytest.raises(ConfigError, match=rf"line \d+: {key} "):
            read(key, typed)


@pytest.mark.parametrize("key", [*NUMBERS, f"{D}base_url", f"{R}contract", f"{R}tools.deny"])
def test_what_a_template_prints_for_a_missing_value_lifts_nothing(read, key):
    for typed in ("undefined", "NaN", "nil", "None", "N/A", "<no value>", "${UNSET:-undefined}"):
        with pytest.raises(ConfigError, match=rf"line \d+: {key} .*missing value"):
            read(key, typed)


@pytest.mark.parametrize("key", FLAGS)
def test_every_flag_is_read_as_typed_or_refused(read, key):
    assert {read(key, typed) for typed in ("TRUE", '"true"', "yes", "On", "1")} == {True}
    assert {read(key, typed) for typed in ("FALSE", '"false"', "no", "off", "0")} == {False}
    with pytest.raises(ConfigError, match=rf"line \d+: {key} "):
        read(key, "false,")


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        *((f"{D}model", text, text) for text in ("3.10", "0123", "1e3", "1:30", "no", "1_000")),
        *((f"{D}model", text, "abc") for text in ("${WORD}", "$WORD", "os.environ/WORD")),
        *((f"{D}model", text, None) for text in ("null", "none", "~", '""')),
        (f"{D}model", "process.env.WORD", "abc"),
        *((f"{D}model", text, "abc") for text in ("${process.env.WORD}", "${env:WORD}")),
        (f"{K}key_env", "${process.env.SECRET}", "SECRET"),
        (f"{D}model", "$${a.b}", "${a.b}"),
        (f"{K}budget_usd", "none", None),
        (f"{D}model", "${UNSET:-x}", "x"),
        (f"{D}model", "$${WORD}", "${WORD}"),
        (f"{D}model", "|\n      abc", "abc"),
        ("drafts.model", "3.10", "3.10"),
        (f"{D}base_url", "https://${WORD}.example", "https://abc.example/v1"),
        (f"{D}api", "Responses", "responses"),
        *((f"{D}api_key_env", text, "SECRET") for text in ("os.environ/SECRET", "${SECRET}")),
        (f"{K}key_env", "$SECRET", "SECRET"),
        (f"{D}api_key_command", '[get, 1.10, "${WORD}"]', ("get", "1.10", "abc")),
        (f"{D}headers", "{v: 1.10, id: 007}", {"v": "1.10", "id": "007"}),
        (f"{D}reserved_output", "12,5 %", "12.5%"),
        (f"{D}reserved_output", "4,096", 4096),
        (f"{D}prompt_cache", "no", "off"),
        (f"{D}prompt_cache", "TRUE", "auto"),
        *((f"{D}timeout", text, 90) for text in ("90s", "1,5 min", "90000ms", "90 seconds")),
        *((f"{D}price.input", text, 2.5) for text in ("$2.50", "2,5", "2.500", "2.5 USD")),
        (f"{D}price.cached_input", "0,075", 0.075),
        (f"{D}price.output", "0", 0),
        (f"{K}budget_usd", "$1,000.50", 1000.5),
        (f"{K}budget_usd", "null", None),
        (f"{K}budget_period", "Monthly", "month"),
        (f"{K}routes", "d, e", ("d", "e")),
        (f"{K}routes", "none", ("none",)),
        (f"{R}deployments", "d, e", ("d", "e")),
        (f"{R}strategy", "Cheapest", "cheapest"),
        (f"{R}fit", "off", None),
        (f"{R}fit", '"true"', {"target_tokens": None, "recall": True}),
        (f"{R}tools.deny", "Bash, Web*", ("Bash", "Web*")),
        (f"{R}contract", "none", None),
        ("allowed_hosts", "https://llm.example/", ("llm.example",)),
        ("limits.body_bytes", "10 MiB", 10 * 2**20),
        ("ledger_days", "30 days", 30),
        ("redis", "off", None),
        ("redis", "localhost:6379", "redis://localhost:6379"),
        ("version", '"1"', 1),
        ("log_format", "JSON", "json"),
    ],
)
def test_what_has_one_plain_meaning_is_read_so(read, key, typed, meant):
    assert read(key, typed) == meant


@pytest.mark.parametrize(
    ("key", "typed", "cause"),
    [
        *(("ledger", text, "on or off") for text in ("off", "false", "null", "none", "':memory:'")),
        ("ledger", "mysql://h/d", "sqlite:///FILE"),
        ("redis", "true", "redis://HOST"),
        (f"{D}price.input", "0.0000025", "for one token.* write 2.5"),
        (f"{D}price.cache_write", "3e-6", "for one token"),
        (f"{D}price", "{input: 1,5, output: 2}", "a comma ends a value"),
        (f"{K}budget_usd", "5 €", "US dollars"),
        (f"{K}budget_usd", "", "blank `budget_usd`"),
        (f"{K}routes", "", "blank `routes`"),
        (f"{R}tools.allow", "", "blank `allow`"),
        (f"{D}timeout", "60000", "milliseconds"),
        (f"{D}model", "${UNSET}", "UNSET}, which is not set"),
        (f"{D}model", "${EMPTY}", "not set"),
        *(
            (f"{D}model", text, r"is not \$\{NAME}")
            for text in ("${a.b}", "${}", "${WORD", "${{ env.WORD }}", "${A:?x}", "${A:-${WORD}}")
        ),
        ("aliases", "{'${WORD}': d}", "only values"),
        (f"{D}tokens_per_minute", '""', "blank `tokens_per_minute`"),
        (f"{R}contract", '""', "blank `contract`"),
        (f"{D}model", '"a\\b"', "control character"),
        (f"{D}tokenizer", '"C:\\tokenizers"', "control character"),
        (f"{D}model", "“gpt-4o”", "curly quote"),
        (f"{D}model", "gpt-4o,", "comma"),
        (f"{D}model", "gpt-4o // best", "comment"),
        (f"{D}base_url", "off", "http or https"),
        (f"{D}base_url", "http:/localhost", "http or https"),
        (f"{D}base_url", "http://{{HOST}}/v1", "http or https"),
        (f"{D}reserved_output", "0.2", "such as 20%"),
        ("deployments.x", "{engine: openai, model: openai/gpt-4o}", "leave out openai/"),
        ("deployments.x", "{model: ${WORD}}", "in quotes"),
        (f"{D}api_base", "x", "write `base_url`"),
        ("model_list", "[]", "write `deployments`"),
        (f"{K}routes", "/gpt-.*/i", "not regular expressions"),
        ("aliases", "{'claude-.*': d}", "not regular expressions"),
        (f"{R}tools.deny", "Web.*", "only tools' names"),
        (f"{R}tools.deny", "Bash(rm:*)", "only tools' names"),
        ("allowed_hosts", "10.0.0.0/8", "hosts' names"),
        ("allowed_hosts", ".example.com", "hosts' names"),
        (f"{R}deployments", "${SECRET}", r"no deployment '\$\{SECRET\}'"),
    ],
)
def test_the_rest_is_refused_with_its_line_and_cause(read, key, typed, cause):
    with pytest.raises(ConfigError, match=rf"line \d+: .*{cause}"):
        read(key, typed)


def test_a_variable_in_an_address_is_used_and_never_shown(serve, upstream, monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", SECRET)
    closed = f"http://127.0.0.1:{free_port()}"
    settings = {"model": "m", "served_context_window": 9000}
    served = serve(
        deployments={
            "up": settings | {"base_url": f"{upstream.url}/${{SECRET}}"},
            "down": settings | {"base_url": f"{closed}/${{SECRET}}"},
        }
    )

    assert served.chat(ask(model="up")).status_code == 200
    assert upstream.calls[0].path == f"/v1/{SECRET}/chat/completions"
    shown = served.chat(ask(model="down")).text + cli("doctor", cwd=tmp_path).stdout
    assert "${SECRET}" in shown and SECRET not in shown


def test_the_file_that_the_rules_page_makes_keeps_the_ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = load_config()

    rewrite(before, "etsy", lambda text, contract: text)

    assert (load_config().path.name, load_config().ledger) == ("cabida.yaml", before.ledger)


def test_with_no_file_the_ledger_is_the_users_unless_one_is_here(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    beside = f"sqlite:///{tmp_path}/cabida.db"

    assert load_config().ledger == f"sqlite:///{tmp_path}/state/cabida/cabida.db"
    write_config(tmp_path)
    assert load_config().ledger == beside
    (tmp_path / "cabida.yaml").rename(tmp_path / "cabida.db")
    assert load_config().ledger == beside
