import pytest

from cabida.probe import sender
from tests.support.probe.endpoints import configure, probe


@pytest.fixture
def measure(tmp_path, upstream, monkeypatch):
    """Probe a scripted endpoint, with the waits between tries shortened."""
    monkeypatch.setattr(sender, "WAITS", (0.001,) * len(sender.WAITS))

    def run(endpoint, settings=None, **options):
        upstream.default = endpoint
        return probe(configure(tmp_path, upstream, **settings or {}), **options)

    return run
