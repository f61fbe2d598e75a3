"""The markers put each test in its tier, and a test that lacks its marker fails."""

import shutil
import subprocess
import sys

import pytest

from tests.support import program_cache
from tests.support.browser import chromium
from tests.support.needs import ROOT, recordings
from tests.support.programs import Postgres, coding_agent, llama_server, qwen3_vocabulary

SAMPLE_TESTS = """
import pytest

def test_plain(): ...

def test_on_an_engine(llama): ...

@pytest.mark.slow
def test_slow(): ...

@pytest.mark.stress
def test_stress(): ...
"""


@pytest.mark.parametrize(
    ("use", "marker"),
    [
        (lambda: llama_server().__enter__(), "engine"),
        (lambda: Postgres().__enter__(), "database"),
        (lambda: chromium().__enter__(), "browser"),
        (lambda: coding_agent("claude"), "agent"),
        (lambda: recordings("usage"), "recordings"),
        (qwen3_vocabulary, "slow"),
    ],
)
def test_a_test_is_told_which_marker_it_lacks(use, marker):
    with pytest.raises(pytest.fail.Exception, match=f"needs @pytest.mark.{marker}"):
        use()


@pytest.mark.slow
def test_another_marker_does_not_stand_in_for_a_programs_own():
    with pytest.raises(pytest.fail.Exception, match=r"needs @pytest\.mark\.database"):
        program_cache.program("valkey-server")


@pytest.mark.parametrize(
    ("tier", "selected", "collected"),
    [
        ("pure", ["wire plain"], "1/4"),
        ("quick", ["server plain", "server stress", "wire plain", "wire stress"], "4/8"),
    ],
)
def test_a_tier_is_chosen_by_marker_fixture_and_folder(
    tmp_path, monkeypatch, tier, selected, collected
):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for folder in ("support", "server", "wire"):
        (tmp_path / "tests" / folder).mkdir(parents=True)
    for file in ("__init__.py", "support/__init__.py", "support/markers.py", "support/tiers.py"):
        shutil.copy(ROOT / "tests" / file, tmp_path / "tests" / file)
    for folder in ("server", "wire"):
        (tmp_path / "tests" / folder / "test_sample.py").write_text(SAMPLE_TESTS)
    plugins = ["--disable-plugin-autoload", "-p", "tests.support.tiers"]

    output = subprocess.check_output(
        [sys.executable, "-m", "pytest", *plugins, "--collect-only", "-q", "-m", tier],
        cwd=tmp_path,
        text=True,
    )

    assert [line for line in output.splitlines() if "::" in line] == [
        "tests/{}/test_sample.py::test_{}".format(*name.split()) for name in selected
    ]
    assert f"{collected} tests collected" in output
