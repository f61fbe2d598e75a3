"""The package as a user gets it: installed elsewhere, and through the README's demo."""

import json
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support.gateway import gateway_process
from tests.support.needs import ROOT, missing
from tests.support.requests import sized, smol
from tests.support.virtualenvs import install, uv
from tools import demo_conversation

LARGEST_INSTALL_BYTES = 175 * 2**20


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_counts_and_serves(source, tmp_path, upstream):
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        missing("this copy is not a git checkout")
    packages = install(tmp_path / "env", package)
    # Before anything runs, so that no bytecode is counted.
    size = sum(path.stat().st_size for path in packages.rglob("*") if path.is_file())
    cabida = [tmp_path / "env" / "bin" / "cabida"]

    with gateway_process(tmp_path, command=cabida, deployments={"local": smol(upstream)}) as served:
        statuses = [served.chat(sized(size)).status_code for size in (900, 901)]
        statuses += [
            served.http.get(page).status_code for page in ("/", "/drafts", "/rules", "/metrics")
        ]
    counted = subprocess.run(
        [*cabida, "count", "-", "--json"],
        input=json.dumps(sized(77)).encode(),
        cwd=tmp_path,
        capture_output=True,
    )

    assert statuses == [200, 400, 200, 200, 200, 200]
    assert json.loads(counted.stdout)["input_tokens"] == 77
    installed = {path.name for path in packages.iterdir()}
    assert not installed & {"torch", "transformers", "tools"}
    assert size < LARGEST_INSTALL_BYTES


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
    assert "Shorten the tool result of 'read_log'" in before
    assert demo_conversation.FIT in before
    assert "fitted the history from" in again
    assert re.search(r"model: \w.*\n +counted (\d+) of \d+ tokens; llama.cpp reported \1\n", again)
