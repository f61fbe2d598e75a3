"""An engine from another package, which is installed beside cabida."""

import sys

import pytest

from cabida import ConfigError
from cabida.engines import ENGINES
from tests.support.docs import blocks
from tests.support.gateway import ask
from tests.support.needs import ROOT


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a package out as an installer does."""
    known = dict(ENGINES)

    def lay_out(source, entry="acme = cabida_acme:ENGINE"):
        info = tmp_path / "site" / "cabida_acme-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: cabida-acme\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[cabida.engines]\n{entry}\n")
        (info.parent / "cabida_acme.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)

    yield lay_out
    sys.modules.pop("cabida_acme", None)
    ENGINES.clear()
    ENGINES.update(known)


@pytest.mark.parametrize("target", ["cabida_acme:ENGINE", "cabida_acme:Acme", "cabida_acme"])
def test_the_documented_engine_works_from_another_package(install, serve, upstream, target):
    install(blocks(ROOT / "docs" / "architecture.md", "python")[-1], f"acme = {target}")

    reply = serve(deployments={"d": {"engine": "acme", "base_url": upstream.url}}).chat(
        ask(store=True)
    )

    assert reply.headers["x-cabida-changes"] == "left out the setting store"
    assert "store" not in upstream.calls[0].body


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import absent_library", "could not be loaded from cabida_acme:ENGINE.*absent_library"),
        ("ENGINE = 5", "is not a cabida.engines.Engine"),
    ],
)
def test_a_broken_package_harms_only_those_who_name_it(install, library, upstream, source, said):
    install(source)

    assert library(deployments={"d": {"base_url": upstream.url}}).run("Hi").text
    with pytest.raises(ConfigError, match=said):
        library(deployments={"d": {"engine": "acme"}})


def test_a_misspelt_name_is_offered_the_packages_engine(install, library):
    install("raise SystemExit")

    with pytest.raises(ConfigError, match="Did you mean 'acme'"):
        library(deployments={"d": {"engine": "acmee"}})


def test_a_package_cannot_replace_a_built_in_engine(install, library):
    source = "from cabida.engines import Engine\nclass Other(Engine):\n    name = 'openai'\n"
    install(source, "openai = cabida_acme:Other\nacme = cabida_acme:Other")
    built_in = ENGINES["openai"]

    library(
        deployments={
            "a": {"engine": "acme", "base_url": "http://127.0.0.1"},
            "o": {"engine": "openai"},
        }
    )

    assert ENGINES["openai"] is built_in
