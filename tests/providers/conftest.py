import pytest

from tests.clients.providers import APIS
from tests.providers.roster import roster


@pytest.fixture(params=APIS)
def api(request):
    """The caller's protocol."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(scope="package")
def running():
    with roster() as providers:
        yield providers


@pytest.fixture
def providers(running):
    """Every strict provider, with nothing remembered of earlier tests."""
    running.reset()
    return running
