"""`cabida.testing.fake` is the real pipeline, and touches nothing."""

import sys
from dataclasses import dataclass

import pytest

import cabida
from cabida.testing import CutOff, call, fake


@dataclass
class Port:
    name: str


def test_it_opens_no_connection_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    touched, watching = [], [True]

    def watch(event, arguments):
        reaches = event.startswith(("socket.connect", "socket.bind", "socket.getaddr", "sqlite3."))
        writes = event == "os.mkdir" or (event == "open" and arguments[2] & 3)
        if watching and (reaches or writes):
            touched.append((event, arguments))

    sys.addaudithook(watch)
    try:
        with cabida.testing.fake(["some text", Port("Alder"), "More."]) as gate:
            first = gate.run("Hi", model="gpt-4o")
            port = gate.run(first.follow_up("Which port?"), contract=Port).parsed
            streamed = "".join(gate.stream_text("Go on."))
    finally:
        watching.clear()

    assert (first.text, port, streamed, touched) == ("some text", Port("Alder"), "More.", [])
    assert gate.requests[0]["messages"] == [{"role": "user", "content": "Hi"}]


def test_it_has_a_window_and_repairs():
    with fake([{"Name": "Alder"}, Port("Alder")], window=1000) as gate:
        with pytest.raises(cabida.RequestRejected):
            gate.run("word " * 1000)

        assert gate.run("Read.", contract=Port).outcome.attempts == 2 == len(gate.requests)


def test_it_makes_calls_and_is_cut_off():
    calls = [call("look", at=1), cabida.ToolCall("mine", "look", {"at": 2})]
    with fake([calls, CutOff('{"name": "Al')]) as gate:
        made = gate.run("Look.").tool_calls

        assert [each.arguments for each in made] == [{"at": 1}, {"at": 2}] and made[1].id == "mine"
        assert gate.run("Read.", contract=Port).outcome.cause == "cut_off"


@pytest.mark.parametrize(
    "fault",
    [
        cabida.UpstreamError("Slow down.", status=429, retry_after=0),
        ConnectionError,
        TimeoutError(),
    ],
)
def test_a_fault_is_retried_as_a_real_one_is(fault, monkeypatch):
    monkeypatch.setattr("cabida.pipeline.failover.BACKOFF_SECONDS", 0)
    with fake([fault]) as gate, pytest.raises(cabida.UpstreamError):
        gate.run("Hi")


def test_it_answers_after_a_fault_and_says_when_its_script_has_run_out(monkeypatch):
    monkeypatch.setattr("cabida.pipeline.failover.BACKOFF_SECONDS", 0)
    with fake([cabida.UpstreamError("Down."), "Back."]) as gate:
        assert gate.run("Hi").text == "Back."
        with pytest.raises(cabida.ConfigError, match="no answer for request 3"):
            gate.run("Hi")
