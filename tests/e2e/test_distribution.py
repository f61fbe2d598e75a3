"""The package as a user gets it: installed elsewhere."""

import json
import subprocess

import pytest

from tests.support.gateway import gateway_process
from tests.support.needs import ROOT, missing
from tests.support.requests import sized, smol
from tests.support.virtualenvs import install, uv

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
        pages = ("/", "/drafts", "/rules", "/metrics", "/static/console.css", "/static/drafts.js")
        statuses += [served.http.get(page).status_code for page in pages]
    counted = subprocess.run(
        [*cabida, "count", "-", "--json"],
        input=json.dumps(sized(77)).encode(),
        cwd=tmp_path,
        capture_output=True,
    )

    assert statuses == [200, 400, *[200] * len(pages)]
    assert json.loads(counted.stdout)["input_tokens"] == 77
    installed = {path.name for path in packages.iterdir()}
    assert not installed & {"torch", "transformers", "tools"}
    assert size < LARGEST_INSTALL_BYTES
