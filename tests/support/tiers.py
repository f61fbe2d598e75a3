"""A pytest plugin that puts tests in the tiers `quick` and `pure`, by their markers and folders."""

from pathlib import Path

import pytest

from tests.support import markers

TESTS = Path(__file__).resolve().parents[1]
PURE_LAYERS = ("core", "wire", "contracts", "counting", "fitting", "toolcalls", "yamltext")
FIXTURE_MARKERS = {"llama": "engine", "postgres": "database", "browser": "browser"}


def in_pure_layer(path):
    return any(path.is_relative_to(TESTS / layer) for layer in PURE_LAYERS)


def pytest_ignore_collect(collection_path, config):
    """Importing the other tests would take much of the pure tier's time."""
    if config.getoption("markexpr") == "pure" and collection_path.parent == TESTS:
        return not in_pure_layer(collection_path) or None
    return None


def pytest_itemcollected(item):
    for fixture, marker in FIXTURE_MARKERS.items():
        if fixture in item.fixturenames:
            item.add_marker(marker)
    if not any(map(item.get_closest_marker, markers.COSTLY)):
        item.add_marker("quick")
        if in_pure_layer(item.path) and not item.get_closest_marker("stress"):
            item.add_marker("pure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    markers.running_test = item
    try:
        return (yield)
    finally:
        markers.running_test = None
