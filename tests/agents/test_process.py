"""The terminal, the signals and the exit status are the agent's."""

import fcntl
import json
import os
import pty
import signal
import sqlite3
import subprocess
import termios
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.support.gateway import CABIDA, write_config
from tests.support.processes import accepts, eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stand_in")]


@pytest.fixture(autouse=True)
def configured(desk, upstream):
    local = {"base_url": upstream.url, "served_context_window": 32_768}
    write_config(desk.project, deployments={"local": local})


@contextmanager
def started(desk, *prefix, **options):
    command = [*prefix, *CABIDA, "run", "claude"]
    with desk.start(*command, **{"stdin": subprocess.PIPE} | options) as process:
        try:
            process.start = hear(process)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def hear(process):
    return json.loads(process.stdout.readline())


def tell(process, line):
    print(line, file=process.stdin, flush=True)


@pytest.mark.parametrize(("order", "status"), [("exit 0", 0), ("exit 7", 7), ("kill SIGKILL", 137)])
def test_the_status_is_the_agents_and_nothing_outlives_it(order, status, desk):
    with started(desk) as process:
        children = psutil.Process(process.pid).children()
        stdout, _ = process.communicate(f"{order}\n")

    assert (process.returncode, stdout) == (status, "")
    assert not any(each.is_running() for each in children)
    assert not Path(process.start["arguments"][1]).parent.exists()
    with pytest.raises(ConnectionRefusedError):
        accepts(int(process.start["env"]["ANTHROPIC_BASE_URL"].rpartition(":")[2]))()


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to us", "to the group"])
def test_each_signal_reaches_the_agent_once(send, desk):
    names = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"]
    with started(desk) as process:
        heard = []
        for name in names:
            send(process.pid, getattr(signal, name))
            heard.append(hear(process))
        stdout, _ = process.communicate("ask cabida\nexit 3\n")

    assert heard == names
    assert (process.returncode, json.loads(stdout)["status"]) == (3, 200)


def test_ctrl_c_and_ctrl_backslash_at_a_terminal_reach_the_agent_once(desk):
    keyboard, terminal = pty.openpty()

    def take_the_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    own = {"start_new_session": True, "process_group": None, "preexec_fn": take_the_terminal}
    with started(desk, stdin=terminal, **own) as process:
        heard = []
        for key in (b"\x03", b"\x1c"):
            os.write(keyboard, key)
            heard.append(hear(process))
        os.write(keyboard, b"ask cabida\nexit 4\n")
        stdout, _ = process.communicate()
    os.close(keyboard)
    os.close(terminal)

    assert heard == ["SIGINT", "SIGQUIT"]
    assert (process.returncode, json.loads(stdout)["status"]) == (4, 200)


@pytest.mark.parametrize("how", ["Ctrl-Z", "by itself", "through us"])
def test_we_stop_when_the_agent_does_and_both_carry_on(how, desk):
    with started(desk) as process:
        if how == "by itself":
            tell(process, "kill SIGSTOP")
        else:
            (os.killpg if how == "Ctrl-Z" else os.kill)(process.pid, signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        agent = psutil.Process(process.pid).children()
        assert psutil.STATUS_STOPPED in [each.status() for each in agent]
        (os.kill if how == "through us" else os.killpg)(process.pid, signal.SIGCONT)
        stdout, _ = process.communicate("ask cabida\nexit 5\n")

    assert (process.returncode, json.loads(stdout)["status"]) == (5, 200)


def test_a_signal_ignored_by_nohup_stays_ignored(desk):
    with started(desk, "nohup") as process:
        os.killpg(process.pid, signal.SIGHUP)
        stdout, _ = process.communicate("still here\n")

    assert (process.returncode, stdout) == (0, '"still here"\n')


def test_a_ctrl_c_too_many_costs_neither_the_summary_nor_the_status(desk):
    with started(desk) as process:
        tell(process, "ask cabida\nexit 8")
        eventually(lambda: not psutil.Process(process.pid).children())
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate()

    assert process.returncode == 8
    assert "1 turn." in stderr


def test_the_status_survives_the_loss_of_standard_error(desk):
    with started(desk) as process:
        process.stderr.close()
        tell(process, "exit 6")

        assert process.wait() == 6


def test_the_gateways_warnings_wait_until_the_agent_has_ended(desk, tmp_path):
    with (tmp_path / "stderr").open("w") as log, started(desk, stderr=log) as process:
        opening = (tmp_path / "stderr").read_text()
        health = f"{process.start['env']['ANTHROPIC_BASE_URL']}/health"
        with closing(sqlite3.connect(desk.ledger, isolation_level=None, timeout=30)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            tell(process, "ask cabida")
            eventually(lambda: "degraded" in httpx2.get(health, trust_env=False).text)
        during = (tmp_path / "stderr").read_text()
        process.communicate("exit 0\n")

    assert during == opening
    assert f"The console is at {health.removesuffix('health')}" in opening
    assert "locked" in (tmp_path / "stderr").read_text()
