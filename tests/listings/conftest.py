import pytest

from tests.support.listings.drafts import answer, seeing


@pytest.fixture
def start(serve, upstream):
    upstream.default = answer()
    return lambda **config: serve(**{"deployments": {"v": seeing(upstream)}} | config)
