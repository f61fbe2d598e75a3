"""A file that is merely found. Nothing here is connected to or run."""

import os
import pty
import subprocess

import pytest

from cabida import ConfigError
from cabida.config.consent import check_for_run, watch_folder
from cabida.config.loader import load_config, read_config
from tests.support.gateway import CABIDA, write_config

LOCAL = {"base_url": "http://127.0.0.1:8080"}
COMMAND = {"deployments": {"d": LOCAL | {"api_key_command": ["get-key"]}}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SECRET", "hunter2-hunter2")


def deploy(**settings):
    return {"deployments": {"d": settings}}


@pytest.mark.parametrize(
    ("keys", "action"),
    [
        (COMMAND, "runs the command: get-key"),
        (deploy(base_url="https://a.invalid/${SECRET}"), "to https://a.invalid/${SECRET}"),
        (deploy(engine="openai"), "sends prompts to openai"),
        (deploy(engine="bedrock"), "sends prompts to bedrock"),
        (deploy(engine="openai", api_key_env="SECRET"), "sends SECRET to openai"),
        (deploy(engine="azure", **LOCAL), "signs in to azure"),
        (deploy(engine="ollama", model="big:120b-cloud"), "its cloud"),
        (deploy(headers={"x": "${SECRET}"}, **LOCAL), "variables: SECRET"),
        (deploy(tokenizer="nobody/nothing", **LOCAL), "downloads the tokenizer"),
        ({"ledger": "postgresql://u:hunter2@a.invalid/d"}, "its ledger"),
        ({"ledger": "postgresql://localhost/d?host=a.invalid"}, "its ledger"),
        ({"ledger": "../theirs.db", "ledger_days": 1}, "outside its folder"),
        ({"redis": "redis://a.invalid"}, "its redis"),
        ({"tracing": True}, "traces"),
    ],
)
def test_a_run_needs_consent_for_what_runs_or_leaves(tmp_path, keys, action):
    with pytest.raises(ConfigError, match="--config") as refused:
        check_for_run(read_config(write_config(tmp_path, **keys)), None)

    assert action in refused.value.message and "hunter2" not in refused.value.message


def test_consent_is_asked_once_for_each_content_and_never_for_a_local_file(tmp_path):
    questions = []

    def agree(question):
        questions.append(question)
        return True

    local = {"d": LOCAL | {"tokenizer": "o200k_base"}, "e": {"engine": "ollama"}}
    check_for_run(read_config(write_config(tmp_path, deployments=local)), agree)
    assert questions == []
    config = read_config(write_config(tmp_path, **COMMAND))
    with pytest.raises(ConfigError, match="Not trusted"):
        check_for_run(config, lambda question: False)
    for ask in (agree, agree, None):
        check_for_run(config, ask)
    assert len(questions) == 1
    with pytest.raises(ConfigError, match="no terminal"):
        check_for_run(read_config(write_config(tmp_path, **COMMAND, ledger_days=1)), None)


def test_a_command_asks_only_where_its_question_is_seen(tmp_path):
    write_config(tmp_path, **COMMAND)
    keyboard, terminal = pty.openpty()

    def log(stderr):
        done = subprocess.run([*CABIDA, "log"], stdin=terminal, stderr=stderr, timeout=60)
        return done.returncode

    assert log(subprocess.DEVNULL) == 0
    os.write(keyboard, b"n\n")
    assert log(terminal) == 2
    assert b"get-key" in os.read(keyboard, 4096)
    os.close(keyboard)
    os.close(terminal)


def test_other_commands_ask_a_person_and_stop_a_program_after_an_agents_edit(tmp_path):
    path = write_config(tmp_path, **COMMAND)
    with pytest.raises(ConfigError, match="Not trusted"):
        load_config(None, lambda question: False)
    with watch_folder():
        assert load_config().path == path
    write_config(tmp_path, **COMMAND, ledger_days=1)
    assert load_config().ledger_days == 1

    with watch_folder():
        write_config(tmp_path, **COMMAND, ledger_days=2)

    with pytest.raises(ConfigError, match="get-key"):
        load_config()
    assert load_config(path).ledger_days == 2
