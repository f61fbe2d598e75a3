import pytest

from cabida.listings.reducer import UnusableFile, reduce
from tests.support.listings.drafts import answer, seeing


@pytest.fixture
def start(serve, upstream):
    upstream.default = answer()
    return lambda **config: serve(**{"deployments": {"v": seeing(upstream)}} | config)


@pytest.fixture
def quickly(monkeypatch):
    """Reduce pictures in this process, where a test is not about that."""

    async def run_here(work, job, file, limits):
        try:
            return reduce(file, *job)
        except UnusableFile as problem:
            return problem

    monkeypatch.setattr("cabida.listings.images.run_on_file", run_here)
