import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from tests.support.gateway import ask, cli, gateway_process, write_config
from tests.support.processes import eventually
from tests.support.requests import sized, smol
from tests.support.team import workers_of
from tests.support.upstream import Events, chat_stream, chunk


@pytest.mark.slow
def test_a_reload_drops_nothing_and_a_bad_edit_keeps_the_old(serve, upstream, tmp_path):
    served = serve(deployments={"local": smol(upstream, 1000)})
    statuses, done = [], threading.Event()

    def keep_asking():
        while not done.is_set():
            statuses.append(served.chat(ask()).status_code)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            assert served.chat(sized(1500)).status_code == 400
            write_config(tmp_path, deployments={"local": smol(upstream, 2000)})
            eventually(lambda: served.chat(sized(1500)).status_code == 200)
            write_config(tmp_path, deployments={"local": smol(upstream, 500, margn=1)})
            eventually(lambda: served.http.get("/health").json()["status"] == "degraded")
        finally:
            done.set()
        asking.result()

    assert "Did you mean 'margin'?" in served.http.get("/health").json()["problems"][0]
    assert served.chat(sized(1500)).status_code == 200
    assert set(statuses) == {200}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_sigterm_drains_streams(tmp_path, upstream, workers):
    upstream.will(Events([chunk("Begun"), 2, *chat_stream("Ended").items]))
    with gateway_process(
        tmp_path, "--workers", workers, deployments={"local": smol(upstream)}
    ) as served:
        with served.http.stream("POST", "/v1/chat/completions", json=ask(stream=True)) as reply:
            lines = reply.iter_lines()
            next(lines)
            served.process.send_signal(signal.SIGTERM)
            rest = list(lines)

        assert "data: [DONE]" in rest
        assert served.process.wait(60) == 0
        assert [each.status for each in served.records()] == ["answered"]


@pytest.mark.slow
def test_after_kill_9_every_answered_request_is_in_the_ledger(tmp_path, upstream):
    answered = []
    with gateway_process(tmp_path, deployments={"local": smol(upstream)}) as served:

        def hammer(number):
            with suppress(httpx2.TransportError):
                for _ in range(2000):
                    answered.append(
                        served.chat(ask(stream=number % 2 == 0)).headers["x-cabida-request-id"]
                    )

        with ThreadPoolExecutor(8) as pool:
            hammering = pool.map(hammer, range(8))
            eventually(lambda: len(answered) > 300)
            served.process.kill()
            list(hammering)

        assert set(answered) <= {each.id for each in served.records() if each.status == "answered"}


@pytest.mark.slow
def test_workers_share_limits_and_a_dead_one_is_replaced(tmp_path, upstream):
    config = {
        "deployments": {"local": smol(upstream)},
        "keys": {"k": {"key_env": "K", "requests_per_minute": 12}},
    }
    with gateway_process(tmp_path, "--workers", 2, env={"K": "secret"}, **config) as served:

        def statuses(count):
            fresh = {"x_api_key": "secret", "connection": "close"}
            return [served.chat(ask(), **fresh).status_code for _ in range(count)]

        eventually(lambda: "is serving" in served.process.output())
        first, second = workers_of(served)
        time.sleep(1)  # a worker stopped in its first pruning would keep the ledger locked
        # Each is stopped in turn, so that the other must be the one that answers.
        second.suspend()
        assert statuses(8) == [200] * 8
        second.resume()
        first.kill()
        assert statuses(6) == [200] * 4 + [429] * 2
        eventually(lambda: len([each for each in workers_of(served) if each != first]) == 2)
        assert len(served.records()) == 14


@pytest.mark.slow
def test_a_port_in_use_and_nothing_to_serve_are_named(tmp_path, upstream):
    empty = cli("serve", "--port", 0, cwd=tmp_path)
    write_config(tmp_path, deployments={"local": smol(upstream)})
    busy = cli("serve", "--port", httpx2.URL(upstream.url).port, cwd=tmp_path)

    assert (empty.returncode, "nothing to serve" in empty.stderr) == (2, True)
    assert (busy.returncode, "Cannot listen" in busy.stderr) == (2, True)


@pytest.mark.slow
def test_what_outlasts_the_drain_ends_with_an_error(tmp_path, upstream):
    upstream.will(Events([chunk("Begun"), 600]))
    config = {"deployments": {"local": smol(upstream)}, "limits": {"drain_timeout": 1}}
    with gateway_process(tmp_path, **config) as served:
        with served.http.stream("POST", "/v1/chat/completions", json=ask(stream=True)) as reply:
            lines = reply.iter_lines()
            next(lines)
            served.process.send_signal(signal.SIGTERM)
            rest = "".join(lines)

        assert "limits.drain_timeout" in rest
        assert served.process.wait(60) == 0
        assert [(each.status, each.cause) for each in served.records()] == [
            ("failed", "shutting_down")
        ]


@pytest.mark.slow
def test_after_a_bad_edit_replacements_start_on_the_configuration_in_force(tmp_path, upstream):
    with gateway_process(tmp_path, "--workers", 2, deployments={"local": smol(upstream)}) as served:
        eventually(lambda: "is serving" in served.process.output())
        path = write_config(tmp_path, deployments={"local": smol(upstream, 2000)})
        eventually(lambda: served.process.output().count("was reloaded") == 2)
        path.write_text(path.read_text() + "rotes: {}\n")
        eventually(lambda: served.process.output().count("stays in force") == 2)

        for each in workers_of(served):
            each.kill()

        assert served.chat(sized(1500), connection="close").status_code == 200
        eventually(lambda: served.http.get("/health").json()["configuration"] == "degraded")
