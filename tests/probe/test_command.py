import asyncio
import json
import os
import pty
import signal
import subprocess
from datetime import date, timedelta
from xml.etree import ElementTree

import pytest

from cabida import SyncCabida
from cabida.config.key_edits import prepare_edit
from cabida.config.loader import load_config
from tests.support.gateway import CABIDA, ask, cli, gateway, write_config
from tests.support.probe.endpoints import Endpoint, configure
from tests.support.processes import eventually

pytestmark = pytest.mark.slow

PRICED = {"price": {"input": 2, "output": 8}}


@pytest.fixture
def endpoint(upstream):
    upstream.default = Endpoint(8000, accuracy=lambda size: size <= 3000)
    return upstream.default


def reported(*flags, cwd):
    done = cli("probe", "it", "--json", *flags, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("stated", "sent"), [({}, "listed"), ({"served_context_window": 9000}, "it")]
)
def test_saving_does_not_change_the_model_that_is_asked(tmp_path, upstream, endpoint, stated, sent):
    upstream.paths["/v1/models"] = {"data": [{"id": "listed"}, {"id": "other"}]}
    write_config(tmp_path, deployments={"it": {"base_url": upstream.url, **stated}})

    reported("--save", cwd=tmp_path)
    with SyncCabida(tmp_path / "cabida.yaml") as cabida:
        cabida.run(ask(max_tokens=9))

    assert load_config(tmp_path / "cabida.yaml").deployments["it"].served_context_window.is_measured
    assert {call.body["model"] for call in upstream.calls} == {sent}


def test_saving_writes_no_variables_value(tmp_path, upstream, endpoint, monkeypatch):
    monkeypatch.setenv("MODEL", "private-model")
    path = write_config(tmp_path, deployments={"it": {"base_url": upstream.url, "model": "$MODEL"}})

    reported("--save", cwd=tmp_path)

    assert "private-model" not in path.read_text()
    assert load_config(path).deployments["it"].served_context_window.model == "private-model"


def test_the_curve_is_drawn_with_the_three_windows(tmp_path, upstream, endpoint):
    configure(tmp_path, upstream, marketed_context_window=32_768, model="<b>&\x1b")

    done = cli("probe", "it", "--svg", "curve.svg", cwd=tmp_path)

    assert "at most 1,000,000 tokens" in done.stderr and "tokens spent; real window" in done.stderr
    drawing = " ".join(ElementTree.parse(tmp_path / "curve.svg").getroot().itertext())
    for label in ("marketed 32,768", "served 7,9", "real ", "90% interval"):
        assert label in done.stdout and label in drawing
    assert "●" in done.stdout and "<b>&" in drawing


@pytest.mark.slow
def test_a_running_gateway_routes_by_a_saved_measurement(tmp_path, upstream, endpoint):
    long = ask("word " * 4000, max_tokens=10)
    deployment = {"base_url": upstream.url, "model": "scripted-model"}
    with gateway(tmp_path, deployments={"it": deployment}) as served:
        served.config.write_text(f"# ours\n{served.config.read_text()}# end\n")
        assert [served.chat(body).status_code for body in (long, ask(max_tokens=9))] == [200, 200]

        report = reported("--save", cwd=tmp_path)

        assert (report["saved"]["recent_requests"], report["saved"]["refused"]) == (2, 1)
        eventually(lambda: served.chat(long).status_code == 400)
        probes = [each for each in served.records() if each.purpose == "probe"]
        assert len(probes) == report["calls"]
        # No caller can lift the windows as the probe does.
        lifted = served.chat(long | {"probing": True}, x_cabida_probing="true")
        assert lifted.status_code == 400

    text, real = served.config.read_text(), report["real_context_window"]
    assert text.startswith("# ours\n") and text.endswith("# end\n")
    saved = load_config(served.config).deployments["it"]
    window = saved.real_context_window
    assert saved.served_context_window.tokens == report["served_context_window"]
    assert (window.tokens, window.interval) == (real["low"], (real["low"], real["high"]))
    assert window.task.startswith("lookup, en") and window.method and window.curve[0] == (512, 1)


@pytest.mark.slow
def test_a_saved_measurement_goes_stale(tmp_path, upstream, endpoint):
    config = configure(tmp_path, upstream)
    reported("--served-only", "--save", cwd=tmp_path)

    def warnings():
        done = cli("count", "-", "--json", cwd=tmp_path, input=json.dumps(ask()))
        return " ".join(json.loads(done.stdout)["warnings"])

    assert "stale" not in warnings()
    window = ("deployments", "it", "served_context_window")
    verified: date = load_config(config).deployments["it"].served_context_window.verified_date
    prepare_edit(config, {(*window, "verified_date"): verified - timedelta(days=91)}).write()
    assert "verified 91 days ago" in warnings()
    prepare_edit(config, {("deployments", "it", "model"): "another"}).write()
    assert "measured on scripted-model, and the endpoint now serves another" in warnings()


@pytest.mark.slow
def test_nothing_is_saved_from_an_unsettled_probe(tmp_path, upstream, endpoint):
    before = configure(tmp_path, upstream).read_text()

    report = reported("--save", "--budget", "3k", cwd=tmp_path)

    assert (report["saved"], report["served_context_window"]) == (None, None)
    assert report["real_context_window"]["status"] == "inconclusive"
    assert (tmp_path / "cabida.yaml").read_text() == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_probe_resumes_within_its_budget(tmp_path, upstream, endpoint, stop):
    configure(tmp_path, upstream, served_context_window=8000)

    async def stalled(seen):
        endpoint(seen)
        await asyncio.sleep(60)

    upstream.will(*[endpoint] * 12, stalled)
    command = [*CABIDA, "probe", "it", "--budget", "45000"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(upstream.calls) == 13)
        process.send_signal(stop)
        assert ("again to resume" in process.communicate()[1]) == (stop == signal.SIGINT)
    with next((tmp_path / ".cabida").glob("*.jsonl")).open("a") as journal:
        journal.write('{"type": "sett')

    report = reported("--budget", "45000", cwd=tmp_path)

    assert report["calls"] == len(upstream.calls)
    assert all("start code" not in str(seen.body) for seen in upstream.calls[13:])
    assert 35_000 < endpoint.received <= report["tokens_spent"] * 1.01 <= 45_000 * 1.01
    assert endpoint.received <= 45_000


@pytest.mark.slow
def test_a_finished_probe_is_reused_only_on_request(tmp_path, upstream, endpoint):
    configure(tmp_path, upstream)
    first = reported(cwd=tmp_path)

    again = reported("--resume", "--save", cwd=tmp_path)

    assert len(upstream.calls) == first["calls"]
    assert again["real_context_window"] == first["real_context_window"] and again["saved"]
    endpoint.window = 2000
    assert 1960 <= reported("--served-only", cwd=tmp_path)["served_context_window"] <= 2000


def test_money_is_not_spent_unasked(tmp_path, upstream, endpoint):
    configure(tmp_path, upstream, **PRICED)

    done = cli("probe", "it", "--budget", "500,000", cwd=tmp_path)

    assert (done.returncode, upstream.calls) == (2, [])
    assert "500,000 tokens, or $4.00" in done.stderr and "--yes" in done.stderr
    assert 0 < reported("--yes", "--served-only", cwd=tmp_path)["cost_usd"] < 0.2


@pytest.mark.parametrize(("answer", "status"), [(b"n\n", 1), (b"y\n", 0)])
def test_a_terminal_is_asked(tmp_path, upstream, endpoint, answer, status):
    configure(tmp_path, upstream, **PRICED)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)

    command = [*CABIDA, "probe", "it", "--served-only"]
    done = subprocess.run(command, cwd=tmp_path, stdin=terminal, capture_output=True)

    os.close(keyboard)
    os.close(terminal)
    assert (done.returncode, bool(upstream.calls)) == (status, not status)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["itt"], "Did you mean 'it'"),
        (["it", "--budget", "lots"], "give a number of tokens"),
        (["it", "--budget", "10"], "at least 1,000"),
        (["it", "--filler", "wide.txt"], "Save it as UTF-8"),
        (["it", "--svg", "absent/curve.svg"], "folder that exists"),
        (["it", "--resume"], "no earlier probe"),
        (["gpt-4o", "--save"], "a deployment in the configuration"),
    ],
)
def test_bad_input_is_refused_before_any_call(tmp_path, upstream, arguments, cause):
    configure(tmp_path, upstream)
    (tmp_path / "wide.txt").write_text("Notes", encoding="utf-16")

    done = cli("probe", *arguments, cwd=tmp_path)

    assert (done.returncode, upstream.calls) == (2, [])
    assert cause in done.stderr
