"""The README's demo."""

import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.needs import ROOT
from tools import demo_conversation


@pytest.mark.slow
def test_the_demo_needs_only_what_it_installs():
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--isolated", "--no-project"]
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    wanted = [f"--with={each}" for each in (ROOT, *groups["demo"])]

    done = subprocess.run(
        [*command, *wanted, "python", "-m", "tools.demo_conversation", "--help"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr


def test_the_demo_answers_rejects_and_then_answers_with_fit(tmp_path, llama):
    command = [
        sys.executable,
        "-m",
        "tools.demo_conversation",
        "--exit",
        "--folder",
        tmp_path,
        "--port",
        "0",
    ]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    before, again = done.stdout.split("Turn 5 again")
    assert before.count("llama.cpp reported") == 4
    assert "prompt is too long" in before
    assert "shorten the tool result of 'read_log'" in before
    assert demo_conversation.FIT in before
    assert "fitted the history from" in again
    assert re.search(r"model: \w.*\n +counted (\d+) of \d+ tokens; llama.cpp reported \1\n", again)
