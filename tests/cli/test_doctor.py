"""`cabida doctor --live`."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.gateway import CABIDA, cli, write_config
from tests.support.needs import ROOT
from tests.support.programs import SMOL, llama_server
from tests.support.upstream import completion, failure

pytestmark = pytest.mark.slow


@pytest.fixture
def configure(providers, tmp_path):
    def write(*names, **routes):
        deployments = {name: providers.deployment(name) for name in names}
        routes = {name: {"deployments": members} for name, members in routes.items()}
        write_config(tmp_path, deployments=deployments, routes=routes)

    return write


def live(folder, *flags):
    """The exit status, the report, and the last check of each subject."""
    done = cli("doctor", "--live", "--json", *flags, cwd=folder)
    report = json.loads(done.stdout)
    return done.returncode, report, {check["subject"]: check for check in report["checks"]}


def test_each_deployment_is_tried_alone_and_with_those_of_its_routes(
    configure, providers, tmp_path
):
    names = ("opus", "gemini", "mistral", "astra")
    configure(*names, wide=["opus", "gemini", "mistral"], again=["gemini", "opus"])

    status, report, checks = live(tmp_path, "--yes")

    moves = {subject for subject in checks if " > " in subject}
    assert moves == {f"{a} > {b} > {a}" for a in names[:3] for b in names[:3] if a != b}
    assert {checks[each]["status"] for each in (*names, *moves)} == {"ok"}
    assert checks["astra"]["message"] == "finished a tool loop"
    assert (status, providers.refusals) == (0, [])
    changes = checks["opus > mistral > opus"]["changes"]
    assert any(each.startswith("mistral: ") and " id" in each for each in changes)
    sent = sum(len(providers[name].calls) for name in names)
    assert sent == report["live"]["requests"] == 4 * 2 + 6 * 3
    assert 0 < report["live"]["spent_usd"] < report["live"]["most_usd"]
    logged = cli("log", "--purpose", "doctor", "--json", cwd=tmp_path)
    assert '"purpose": "doctor"' in logged.stdout


def test_with_no_terminal_it_states_the_most_it_costs_and_sends_nothing(providers, tmp_path):
    priced = providers.deployment("local", price={"input": 1, "output": 10})
    write_config(tmp_path, deployments={"priced": priced})

    done = cli("doctor", "--live", cwd=tmp_path)

    # 2,000 and 4,000 tokens in, and twice 1,024 out.
    assert "up to 2 requests, for at most $0.026480." in done.stderr
    assert done.returncode == 2 and "Add --yes" in done.stderr
    assert providers["local"].calls == []


def test_a_key_with_no_known_price_is_presumed_to_charge(providers, tmp_path):
    keyed = providers.deployment("local", engine="generic", api_key_env="KEY")
    write_config(tmp_path, deployments={"d": keyed})

    done = cli("doctor", "--live", cwd=tmp_path, env={"KEY": "unused"})

    assert "plus an unknown price on d" in done.stderr and done.returncode == 2
    assert providers["local"].calls == []


@pytest.mark.parametrize(("answer", "status", "sent"), [(b"y\n", 0, 2), (b"n\n", 1, 0)])
def test_on_a_terminal_it_asks(configure, providers, tmp_path, answer, status, sent):
    configure("haiku")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)

    command = [*CABIDA, "doctor", "--live"]
    done = subprocess.run(command, cwd=tmp_path, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard)
    os.close(terminal)

    assert "Go on?" in done.stderr
    assert (done.returncode, len(providers["haiku"].calls)) == (status, sent)


def test_a_free_deployment_needs_no_question_but_does_need_the_flag(configure, providers, tmp_path):
    configure("local")

    assert cli("doctor", cwd=tmp_path).returncode == 0 and providers["local"].calls == []
    assert "ok      local: finished a tool loop" in cli("doctor", "--live", cwd=tmp_path).stdout


def test_a_refusal_in_mid_loop_is_shown_for_its_pair(configure, providers, tmp_path):
    configure("local", "together")
    usual = providers["together"].default
    providers["together"].will(usual, usual, failure(400, "That id is not mine."))

    status, report, checks = live(tmp_path, "--yes")

    refused = checks["local > together > local"]
    assert (status, report["ok"], refused["status"]) == (3, False, "error")
    assert refused["message"].startswith("turn 2: ") and "not mine" in refused["message"]
    assert checks["together > local > together"]["status"] == "ok"


def test_a_model_that_does_not_call_the_tool_is_a_warning(configure, providers, tmp_path):
    configure("local", "haiku")
    providers["local"].calls_tools = False

    status, _, checks = live(tmp_path, "--yes")

    assert (status, checks["local"]["status"]) == (0, "warning")
    assert "did not call the tool" in checks["local"]["message"]
    assert "not tried" in checks["haiku > local > haiku"]["message"]
    assert len(providers["haiku"].calls) == 2


def test_a_loop_stops_before_it_outgrows_the_stated_cost(configure, providers, tmp_path):
    configure("local")
    endless = completion("word " * 9000, finish="tool_calls")
    function = {"name": "weather", "arguments": '{"city": "Lima"}'}
    endless["choices"][0]["message"]["tool_calls"] = [{"id": "1", "function": function}]
    providers["local"].will(endless)

    _, _, checks = live(tmp_path)

    assert "its stated cost" in checks["local"]["message"] and len(providers["local"].calls) == 1


@pytest.mark.engine
def test_on_real_llama_cpp(tmp_path):
    template = ROOT / "tests/support/tools.jinja"
    flags = ("--ctx-size", 2048, "--parallel", 1, "--temp", 0, "--threads", 1)
    with llama_server(*flags, "--chat-template-file", template) as server:
        local = {"engine": "llama.cpp", "base_url": server.url, "tokenizer": SMOL}
        write_config(tmp_path, deployments={"smol": local})

        status, report, checks = live(tmp_path)

    # A model this small talks about the weather instead.
    assert (status, report["live"]["most_usd"]) == (0, 0)
    assert checks["smol"]["message"].startswith("smol answered, but did not call the tool")
