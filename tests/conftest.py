import os
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

# Set before any library reads them: nothing but model downloads may leave loopback.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OLLAMA_NO_CLOUD="1",
    DO_NOT_TRACK="1",
)
for name in list(os.environ):
    if name.endswith("_API_KEY") or name == "CABIDA_CONFIG":
        del os.environ[name]

# A background job starts with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture
def upstream():
    from tests.support.scripted import Scripted

    with Scripted() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def llama():
    """SmolLM2 on real llama.cpp, with a window of 2,048."""
    from tests.support.programs import llama_server

    with llama_server("--ctx-size", 2048, "--parallel", 1) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    from tests.support.programs import Postgres

    with Postgres() as cluster:
        yield cluster


@pytest.fixture
def second_upstream():
    from tests.support.scripted import Scripted

    with Scripted() as scripted:
        yield scripted


@pytest.fixture
def serve(tmp_path):
    """Start a gateway with these configuration keys, for the rest of the test."""
    from tests.support.gateway import gateway

    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(gateway(tmp_path, **config))


@pytest.fixture
def library(tmp_path):
    """Open the synchronous library with these configuration keys, for the rest of the test."""
    from cabida import SyncCabida

    ledger = f"sqlite:///{tmp_path}/cabida.db"
    with ExitStack() as stack:
        yield lambda **config: stack.enter_context(SyncCabida({"ledger": ledger, **config}))
