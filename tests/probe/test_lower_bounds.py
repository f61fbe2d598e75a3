import json
from pathlib import Path

import pytest

from cabida.config.loader import load_config
from tests.support.gateway import ask, gateway
from tests.support.probe.endpoints import Endpoint, configure

pytestmark = pytest.mark.slow


def saved(cli, folder, upstream, **settings):
    upstream.default = Endpoint(32_768)
    config = configure(folder, upstream, **settings)
    done = cli("probe", "it", "--budget", "60k", "--seed", "1", "--save", "--json")
    (report,) = done.results
    assert report["real_context_window"]["status"] == "at_least"
    return report, load_config(config).deployments["it"].real_context_window


def admits_a_long_request(cli):
    Path("long.json").write_text(json.dumps(ask("word " * 15_000)))
    return cli("count", "long.json", "--offline").status == 0


@pytest.mark.parametrize("stated", [None, 1000])
def test_a_lower_bound_is_kept_and_limits_nothing(cli, tmp_path, upstream, stated):
    report, window = saved(cli, tmp_path, upstream, real_context_window=stated)

    assert window.at_least and window.tokens == report["real_context_window"]["low"] < 15_000
    assert "at_least: true" in (tmp_path / "cabida.yaml").read_text()
    assert admits_a_long_request(cli)


def test_the_models_page_draws_a_lower_bound(tmp_path, upstream):
    window = {"tokens": 7819, "at_least": True, "curve": [[512, 1], [9000, 1]]}
    deployment = {"base_url": upstream.url, "real_context_window": window}

    with gateway(tmp_path, deployments={"it": deployment}) as served:
        page = served.http.get("/models", headers={"accept": "text/html"})

    assert page.status_code == 200 and "at least" in page.text


def test_a_lower_bound_leaves_a_larger_limit_alone(cli, tmp_path, upstream):
    _, window = saved(cli, tmp_path, upstream, real_context_window=14_000)

    assert (window.tokens, window.at_least) == (14_000, False)
    assert not admits_a_long_request(cli)


@pytest.mark.parametrize(
    ("more", "admitted"),
    [({}, True), ({"interval": [7819, 12_000]}, False), ({"at_least": False}, False)],
)
def test_a_bound_that_the_first_release_saved_is_no_limit(cli, tmp_path, upstream, more, admitted):
    window = {"tokens": 7819, "source": "cabida probe", "interval": [7819, None]} | more
    configure(tmp_path, upstream, real_context_window=window)

    assert admits_a_long_request(cli) == admitted
