"""`--quick`: a run without real engines, agents, databases or browsers, or tests marked slow."""

import os

import pytest

from tests.support import program_cache
from tests.support.models import model_server

_quick = False


def skip_if_quick(what):
    """Whatever gives a test a real program calls this first."""
    if _quick:
        pytest.skip(f"--quick runs without {what}")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Skip real programs and slow tests.")


def pytest_configure(config):
    global _quick
    _quick = config.getoption("quick")
    config.addinivalue_line(
        "markers", "slow: installs, launches or simulates at length; --quick skips it"
    )
    if _quick:
        # Every server and model comes from this cache, whoever asks for it.
        program_cache.cached = model_server.cached = lambda *_: skip_if_quick("real servers")
        # Thousands of recorded requests take a minute to count.
        os.environ["CABIDA_RECORDINGS"] = os.devnull


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow"):
        skip_if_quick("slow tests")
