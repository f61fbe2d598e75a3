"""The seller's guide: its commands work, and the buttons that it names are there."""

import re
import shlex
from pathlib import Path

import pytest

from cabida.config.loader import load_config
from cabida.listings.pages.workbench import HERE
from tests.support.needs import ROOT

GUIDE = (ROOT / "docs" / "sellers.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("engine", ["openai", "anthropic", "ollama"])
def test_each_providers_line_writes_a_configuration(cli, engine):
    (line,) = re.findall(rf"`cabida (init --engine {engine} [^`]*)`", GUIDE)

    assert cli(*shlex.split(line)).status == 0
    (deployment,) = load_config(Path("cabida.yaml")).deployments.values()
    assert (deployment.engine, deployment.model) == (engine, line.split()[-1])


def test_every_button_that_it_names_is_on_a_page():
    pages = "".join(file.read_text(encoding="utf-8") for file in HERE.rglob("*.html"))
    named = re.findall(r"\*\*(.+?)\*\*", GUIDE)

    assert named
    assert [words for words in named if words not in pages] == []
