"""A deployment's dialect comes from the template that it is said to have."""

import pytest

from cabida.config.schema import Config
from cabida.engines.generic import Facts
from cabida.fleet.deployment import Deployment, Services
from cabida.fleet.dialects import find_dialect
from cabida.fleet.snapshot import build_snapshot
from tests.support.text_calls import DIALECTS, FRAME, derive_made_up


def build_template(dialect):
    return FRAME.replace("CALL", DIALECTS[dialect])


async def find(served=None, **stated):
    settings = {"engine": "llamacpp", "base_url": "http://127.0.0.1:9/v1", **stated}
    config = Config.model_validate({"deployments": {"d": settings}})
    settings = config.deployments["d"]
    deployment = Deployment("d", settings, config, Services(None, None, None))
    snapshot = build_snapshot("d", settings, config, Facts(template=served), {})
    return await find_dialect(deployment, snapshot)


async def test_it_follows_the_template_that_the_engine_serves():
    assert await find() is None
    for dialect in ("own keys", "id first"):
        assert await find(build_template(dialect)) == derive_made_up(dialect)


@pytest.mark.parametrize("exists", [True, False])
async def test_a_stated_template_comes_first_and_a_missing_one_raises_nothing(tmp_path, exists):
    path = tmp_path / "chat.jinja"
    if exists:
        path.write_text(build_template("padded tags"))
    found = await find(build_template("own keys"), chat_template=str(path), tokenizer=str(tmp_path))
    assert found == (derive_made_up("padded tags") if exists else None)
