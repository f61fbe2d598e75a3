import os
import signal
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.quick"]

CLOUD_VARIABLES = (
    *("AWS_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_", "GOOGLE_", "GCLOUD_", "GCE_", "CLOUD_ML_"),
    *("ANTHROPIC_VERTEX_", "ANTHROPIC_FOUNDRY_"),
)

# Set before any library reads them: nothing but model downloads may leave loopback.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OLLAMA_NO_CLOUD="1",
    DO_NOT_TRACK="1",
    CABIDA_DOWNLOAD_VOCABULARIES="0",
)
for name in list(os.environ):
    if name.endswith("_API_KEY") or name == "CABIDA_CONFIG" or name.startswith(CLOUD_VARIABLES):
        del os.environ[name]
# The clouds' libraries find no identity, and never look for a metadata service.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
    AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
    NO_GCE_CHECK="true",
    CLOUDSDK_CONFIG=os.devnull,
    # Releases of google-auth that lack the switch stop at a file that holds no credentials.
    GOOGLE_APPLICATION_CREDENTIALS=os.devnull,
)

# A job in the background or under nohup ignores these, and programs under test would inherit that.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_state_folder(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def upstream():
    from tests.support.scripted import Scripted

    with Scripted() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def llama():
    """SmolLM2 on real llama.cpp, with a window of 2,048."""
    from tests.support.programs import llama_server

    with llama_server("--ctx-size", 2048, "--parallel", 1, "--temp", 0) as server:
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


@pytest.fixture
def collected(monkeypatch):
    """The bodies that an OTLP collector on loopback receives."""
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    for name in [each for each in os.environ if each.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield bodies
        server.shutdown()
