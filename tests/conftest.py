import os
import signal
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from hypothesis import settings

APIS = ("chat", "messages", "responses")
pytest_plugins = ["tests.support.tiers"]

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
    # An engine whose threads spin while they wait crawls beside any other test.
    OMP_WAIT_POLICY="PASSIVE",
    CABIDA_DOWNLOAD_VOCABULARIES="0",
)
for name in list(os.environ):
    if name.endswith(("_API_KEY", "_BASE_URL", "_API_BASE")) or name.startswith(
        (*CLOUD_VARIABLES, "CABIDA_CONFIG", "OLLAMA_HOST")
    ):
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
    os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(tmp_path_factory.mktemp("vocabularies")))


@pytest.fixture
def upstream():
    from tests.support.upstream import Scripted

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


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.database)])
def address(request, tmp_path):
    """A new ledger's, of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").database()


@pytest.fixture
def second_upstream():
    from tests.support.upstream import Scripted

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


@pytest.fixture(params=APIS)
def api(request):
    """The caller's protocol."""
    return request.param


@pytest.fixture(params=APIS, ids=lambda api: f"to-{api}")
def spoken(request):
    """The upstream's protocol."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="module")
def _hub(tmp_path_factory):
    from tests.support.gateway import gateway
    from tests.support.replies import RULES, deployment, forecaster
    from tests.support.upstream import Scripted

    folder = tmp_path_factory.mktemp("hub")
    (folder / "rules.yaml").write_text(RULES)
    with Scripted(forecaster) as upstream:
        keys = {
            "deployments": {api: deployment(upstream, api, 8000) for api in APIS},
            "routes": {"auto": {"deployments": APIS, "strategy": "priority"}},
            "contracts": {"short": "rules.yaml"},
        }
        with gateway(folder, **keys) as served:
            yield SimpleNamespace(gateway=served, upstream=upstream)


@pytest.fixture
def hub(_hub):
    """A gateway with one deployment for each protocol, named after it, on one scripted upstream."""
    _hub.upstream.queue.clear()
    _hub.upstream.calls.clear()
    return _hub


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """A running gateway that has served the story, and the story's ids."""
    from tests.support.console.story import configuration, play
    from tests.support.gateway import gateway
    from tests.support.upstream import Scripted

    folder = tmp_path_factory.mktemp("story")
    with Scripted() as upstream, gateway(folder, **configuration(folder, upstream)) as served:
        yield served, play(served, upstream), upstream


@pytest.fixture(scope="session")
def running():
    from tests.support.providers.roster import roster

    with roster() as providers:
        yield providers


@pytest.fixture
def providers(running):
    """Every strict provider, with nothing remembered of earlier tests."""
    running.reset()
    return running


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder."""
    from tests.support.contracts import Cli

    monkeypatch.chdir(tmp_path)
    return Cli(monkeypatch, capsys)


@pytest.fixture
def secrets(monkeypatch):
    """The keys of tests/support/team.py, in the environment."""
    from tests.support.team import SECRETS

    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def vocabulary():
    """Load a hosted model's vocabulary by its name."""
    from tests.support.counting import counters
    from tests.support.needs import missing

    def load(name):
        try:
            return counters.encoding(name)
        except LookupError as error:
            missing(str(error))

    return load


@pytest.fixture(scope="session")
def smol():
    """SmolLM2's tokenizer and chat template."""
    from cabida.core.errors import ConfigError
    from cabida.tokenizers.loader import load_tokenizer
    from tests.support.needs import missing

    try:
        return load_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    except ConfigError as error:
        missing(error.message)


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium

    with chromium() as launched:
        yield launched
