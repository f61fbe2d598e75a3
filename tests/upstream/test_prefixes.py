import pytest

from tests.support.gateway import ask


@pytest.mark.parametrize("path", ["/gpu", "/gpu/v1"])
def test_an_engine_behind_a_prefix_is_asked_below_it(library, upstream, path):
    upstream.paths["/gpu/props"] = {"default_generation_settings": {"n_ctx": 7000}}
    local = {"engine": "llama.cpp", "base_url": upstream.url.replace("/v1", path), "model": "m"}

    assert library(deployments={"local": local}).run(ask()).verdict.window == 7000
