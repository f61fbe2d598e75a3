"""Together, scripted from its published forms. It has not been called live."""

import pytest

from cabida import RequestRejected
from tests.support.gateway import ask, cli, write_config
from tests.support.upstream import failure

TOO_LONG = (
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. "
    "Given: 5125 `inputs` tokens and 100 `max_new_tokens`"
)


@pytest.fixture
def together(upstream):
    # Its list of models is bare, with no `data` around it.
    upstream.paths["/v1/models"] = [{"id": "new/Model", "context_length": 9000}, {"id": "other"}]
    settings = {"engine": "together", "base_url": upstream.url, "model": "new/Model"}
    return {"deployments": {"d": settings}}


def test_its_models_are_named_with_its_prefix(library):
    verdict = library().count(ask(), model="together/Qwen/Qwen3.5-9B")

    assert verdict.window == 262_144 and verdict.expected_nanos


@pytest.mark.slow
def test_a_model_that_the_catalogue_lacks_takes_its_window_from_the_list(
    library, together, tmp_path
):
    write_config(tmp_path, **together)

    assert library(**together).count(ask()).window == 9000
    assert cli("doctor", cwd=tmp_path).returncode == 0


def test_its_overflow_is_recognised_and_corrects_the_window(library, together, upstream):
    upstream.default = failure(400, TOO_LONG, type="invalid_request_error", param="max_tokens")
    gate = library(**together)

    with pytest.raises(RequestRejected, match="prompt is too long"):
        gate.run(ask("word " * 3000, max_tokens=100))

    assert gate.count(ask()).window == 4097
