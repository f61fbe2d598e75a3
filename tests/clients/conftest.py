from types import SimpleNamespace

import pytest

from tests.clients.providers import APIS, deployment, forecaster
from tests.support.gateway import gateway
from tests.support.scripted import Scripted

RULES = 'verified_date: "2026-01-01"\ntitle:\n  max_chars: 10\n'


@pytest.fixture(params=APIS)
def api(request):
    """The client's protocol."""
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
