"""The served window of real engines. The model is too weak to help, so they are judged alone."""

import json

import pytest

from tests.support.gateway import cli, write_config
from tests.support.programs import llama_server, ollama_server

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def llama_cpp():
    # Two slots divide the context.
    with llama_server("--ctx-size", 1024, "--parallel", 2, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="module")
def ollama():
    with ollama_server(400) as server:
        yield server


def served(folder, **deployment):
    write_config(folder, deployments={"it": deployment})
    done = cli("probe", "it", "--served-only", "--json", cwd=folder)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return report["served_context_window"], report["served"]["evidence"]


@pytest.mark.parametrize("engine", ["llama.cpp", "generic"])
def test_llama_cpp_refuses_at_its_window(tmp_path, llama_cpp, engine):
    found = served(tmp_path, engine=engine, base_url=llama_cpp.url, served_context_window=4096)

    assert found == (512, "refusal")


@pytest.mark.parametrize("engine", ["ollama", "generic"])
def test_ollama_truncates_at_its_window(tmp_path, ollama, engine):
    tokens, evidence = served(tmp_path, engine=engine, base_url=ollama.url, model="smol")

    assert evidence == "usage"
    assert 392 <= tokens <= 400
