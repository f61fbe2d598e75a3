"""The documentation's examples run, its configurations load, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from cabida.config.access import AlertSettings, KeySettings
from cabida.config.loader import load_config, parse_config
from cabida.config.schema import (
    Config,
    DeploymentSettings,
    LimitSettings,
    RouteSettings,
)
from tests.support.docs import PAGES, blocks
from tests.support.gateway import cli, gateway
from tests.support.needs import ROOT
from tests.support.programs import llama_server

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def llama():
    """Its answers are capped, since shown tools, a model this small rambles to its window's end."""
    with llama_server("--ctx-size", 2048, "--parallel", 1, "--temp", 0, "--predict", 96) as server:
        yield server


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, llama):
    """The addresses that the docs use for llama.cpp and the gateway lead to real ones."""
    (tmp_path / "gateway").mkdir()
    local = {"engine": "llama.cpp", "base_url": llama.url}
    with gateway(tmp_path / "gateway", deployments={"local": local}) as served:
        code = "\n".join(blocks(page, "python")).replace("http://127.0.0.1:4141", served.url)
        code = code.replace("http://127.0.0.1:8080", llama.url.removesuffix("/v1"))
        done = subprocess.run(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            env=os.environ,
            capture_output=True,
            text=True,
        )

    assert done.returncode == 0, done.stderr


@each_page
def test_configurations_load_and_links_lead_somewhere(page, monkeypatch):
    for document in map(YAML().load, blocks(page, "yaml")):
        if set(document) & (set(Config.model_fields) - {"version", "stale_after_days"}):
            assert parse_config(document, None)
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        linked = page.parent / name if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]


@pytest.mark.slow
def test_the_piped_commands_run(tmp_path):
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    piped = re.findall(r"^(?:\$ )?echo '(.*)' \| cabida (count .*)$", text, re.M)

    assert piped
    for request, arguments in piped:
        assert cli(*shlex.split(arguments), cwd=tmp_path, input=request).returncode == 0


def test_every_configuration_key_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    sections = (Config, DeploymentSettings, RouteSettings, KeySettings, LimitSettings)
    sections += (AlertSettings,)

    assert [
        key for section in sections for key in section.model_fields if f"`{key}`" not in text
    ] == []


def test_the_compose_file_sets_all_that_its_configuration_reads(monkeypatch):
    environment = YAML().load(ROOT / "compose.yaml")["services"]["cabida"]["environment"]
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    config = load_config(ROOT / "deploy/cabida.yaml")

    assert (config.ledger[:11], config.redis[:6]) == ("postgresql:", "redis:")
    assert config.keys["admin"].key_env in environment
