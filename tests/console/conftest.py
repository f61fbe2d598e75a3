import pytest

from tests.console.story import configuration, play
from tests.support.gateway import gateway
from tests.support.scripted import Scripted


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """A running gateway that has served the story, and the story's ids."""
    folder = tmp_path_factory.mktemp("story")
    with Scripted() as upstream, gateway(folder, **configuration(folder, upstream)) as served:
        yield served, play(served, upstream), upstream
