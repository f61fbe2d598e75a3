import pytest

from cabida import ConfigError
from cabida.config.loader import load_config

CLEAN = """\
ledger: sqlite:///data/cabida.db
deployments:
  local:
    engine: llama.cpp
    base_url: http://127.0.0.1:8080/v1
    real_context_window: {tokens: 64000, verified_date: 2026-07-11}
    reserved_output: 20%
routes:
  auto: {deployments: [local]}
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "cabida.yaml").write_bytes(text.encode())
        return load_config(tmp_path / "cabida.yaml")

    return loaded


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("ledger", "\ufeffledger"),
        ("2026-07-11", '"2026-07-11"'),
        ("64000", '"64,000"'),
        ("64000", "64_000"),
        ("20%", "20 %"),
        ("llama.cpp", "LlamaCpp"),
        ("http://127.0.0.1:8080/v1", "127.0.0.1:8080"),
        ("/v1", "/v1/chat/completions"),
        ("[local]", "local"),
        ("sqlite:///", ""),
        ("routes:", "keys:\nroutes:"),
    ],
)
def test_a_file_as_people_type_it_reads_the_same(load, old, new):
    assert load(CLEAN.replace(old, new)) == load(CLEAN)


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load(CLEAN).ledger == f"sqlite:///{tmp_path}/data/cabida.db"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reserved_output", "reserve_output", "line 7: .* Did you mean 'reserved_output'"),
        ("tokens:", "token:", "line 6: .* Did you mean 'tokens'"),
        ("routes", "rotues", "line 8: .* Did you mean 'routes'"),
        ("[local]", "[locl]", "line 9: .* no deployment 'locl'. Did you mean 'local'"),
        ("llama.cpp", "olama", "line 4: .* Did you mean 'ollama'"),
        ("64000", "64K", "line 6: .* write it in full"),
        ("64000", "-1", "line 6: .* greater than 0"),
        ("20%", "lots", "line 7: .* such as 20%"),
        ("    engine", "\tengine", "line 4: .* not tabs"),
        ("ledger", "```yaml\nledger", "line 1: .* Remove any code fence"),
        ("  local", "\xa0\xa0local", "line 3: .* it has a no-break space"),
        ("output: ", "output:\xa0", "line 7: .* it has a no-break space"),
        ("/v1", "/v1\u200b", "line 5: .* zero-width space"),
        ("routes:", f"#{'.' * 2**20}", "larger than the limit of 1 MiB"),
        ("2026-07-11", "2026-13-45", "not valid YAML"),
        ("routes:", "deployments:", "line 8: .* duplicate key"),
        (CLEAN, "- a list", "must be a mapping"),
        ("sqlite:///data/cabida.db", "postgresql://u:${UNSET_PASSWORD}@h/d", "not set"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_given_with_its_line(load, old, new, message):
    with pytest.raises(ConfigError, match=message):
        load(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    "line", ["api_key_env: sk-proj-hunter2", "api_key: sk-hunter2", "base_url: http://u:hunter2@h"]
)
def test_a_pasted_secret_is_refused_without_being_echoed(load, line):
    with pytest.raises(ConfigError) as raised:
        load(f"deployments:\n  d:\n    {line}\n")

    assert "api_key_env" in raised.value.message
    assert "hunter2" not in raised.value.message


def test_aliases_cannot_multiply_without_end(load):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 12)]

    with pytest.raises(ConfigError, match="more than 200000 values"):
        load("\n".join(["k0: &k0 [x]", *levels]))


def test_the_other_spelling_of_the_extension_is_found(tmp_path, monkeypatch):
    (tmp_path / "cabida.yml").write_text(CLEAN)
    monkeypatch.chdir(tmp_path)

    assert list(load_config().deployments) == ["local"]
