"""Rules of the source's shape that the import linter cannot hold."""

import ast
import shutil

import pytest

from cabida.engines import ENGINES
from tests.e2e.test_docs import blocks
from tests.support.gateway import ask, gateway_process
from tests.support.needs import ROOT

PACKAGE = ROOT / "src" / "cabida"


def engine_names_in(source):
    strings = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return {node.value for node in strings} & set(ENGINES)


def test_no_engine_is_named_outside_its_package():
    outside = (file for file in PACKAGE.rglob("*.py") if file.parent.name != "engines")
    named = {file.name: engine_names_in(file.read_text(encoding="utf-8")) for file in outside}

    assert {file: names for file, names in named.items() if names} == {}


@pytest.mark.parametrize("source", ['engine == "ollama"', 'QUIRKS = {"ollama": 1}'])
def test_a_name_would_be_found(source):
    assert engine_names_in(source) == {"ollama"}


def test_every_engine_is_documented():
    page = (ROOT / "docs" / "routing.md").read_text(encoding="utf-8")

    assert [name for name in ENGINES if f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_documented_provider_needs_only_its_file(tmp_path, upstream):
    shutil.copytree(PACKAGE, tmp_path / "cabida")
    (source,) = blocks(ROOT / "docs" / "architecture.md", "python")
    (tmp_path / "cabida" / "engines" / "acme.py").write_text(source)
    acme = {"engine": "acme", "base_url": upstream.url}

    with gateway_process(tmp_path, deployments={"d": acme}) as served:
        reply = served.chat(ask(store=True))

    assert reply.headers["x-cabida-changes"] == "left out the setting store"
    assert "store" not in upstream.calls[0].body
