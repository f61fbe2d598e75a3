"""What each agent's module makes of the user's own files, with no agent and no gateway."""

import json
from pathlib import Path

import pytest

from cabida.agents.agent import PATIENCE_MS, Session
from cabida.agents.launcher import AGENTS
from cabida.agents.token_limits import compute_limits
from cabida.core.admission import Envelope
from cabida.core.errors import ConfigError


@pytest.fixture
def invoke(desk, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.home))
    monkeypatch.chdir(desk.project)

    def invoke(agent, *arguments, window=32_768):
        envelope = Envelope(deployment="d", window=window, margin=256)
        session = Session(
            executable=str(desk.bin / agent),
            arguments=arguments,
            environment=desk.env,
            address="http://127.0.0.1:1",
            key="key",
            model="cabida",
            sizes=compute_limits([envelope], [1], lowers_cap=True),
            hosted_tools=False,
            folder=tmp_path_factory.mktemp("run"),
        )
        return AGENTS[agent].invoke(session)

    return invoke


def read(invocation, variable, name=""):
    return json.loads(Path(invocation.environment[variable], name).read_text())


def test_codex_waits_as_long_as_the_user_said_or_else_for_days(desk, invoke):
    def limit(*arguments):
        stated = [word for word in invoke("codex", *arguments).arguments if "idle_timeout" in word]
        return int(stated[-1].partition("=")[2])

    assert limit() == PATIENCE_MS
    assert limit("-c", "model_providers.cabida.stream_idle_timeout_ms=7") == 7
    desk.write(
        desk.home / ".codex/config.toml", "[model_providers.cabida]\nstream_idle_timeout_ms=9"
    )
    assert limit() == 9


def test_aiders_timeout_is_raised_unless_a_file_sets_it(desk, invoke):
    desk.write(desk.home / ".aider.conf.yml", "# timeout: 5\n")
    assert invoke("aider").defaults == {"AIDER_TIMEOUT": "604800"}

    desk.write(desk.project / ".aider.conf.yml", "timeout: 5\n")
    assert invoke("aider").defaults == {}


def test_opencode_keeps_only_the_limits_that_the_user_set(desk, invoke):
    resolved = json.dumps({"provider": {"cabida": {"options": {"chunkTimeout": 5}}}})
    desk.write(desk.bin / "opencode", f"#!/bin/sh\necho '{resolved}'\n").chmod(0o755)

    config = json.loads(invoke("opencode").environment["OPENCODE_CONFIG_CONTENT"])

    options = config["provider"]["cabida"]["options"]
    assert options["headerTimeout"] is False and "chunkTimeout" not in options


def test_pi_keeps_the_users_settings_and_sessions_but_not_their_keys(desk, invoke):
    assert read(invoke("pi"), "PI_CODING_AGENT_DIR", "settings.json")["httpIdleTimeoutMs"] == 0
    theirs = desk.home / "own"
    packages = ["npm:one", {"source": "../two"}, "./three"]
    settings = json.dumps({"httpIdleTimeoutMs": 5, "packages": packages})
    desk.write(theirs / "settings.json", f"\ufeff{settings}\r\n")
    desk.write(theirs / "auth.json", {})

    invocation = invoke("pi", "--agent-dir", "~/own")

    ours = read(invocation, "PI_CODING_AGENT_DIR", "settings.json")
    folder = Path(invocation.environment["PI_CODING_AGENT_DIR"])
    assert ours["httpIdleTimeoutMs"] == 5
    assert ours["packages"] == ["npm:one", {"source": str(desk.home / "two")}, "./three"]
    assert (folder / "sessions").resolve() == theirs / "sessions"
    assert not (folder / "auth.json").exists()
    assert invoke("pi", "install", "npm:one").environment == {}


def test_settings_that_cannot_be_read_are_named(desk, invoke):
    desk.write(desk.home / ".pi/agent/settings.json", "{oops")

    with pytest.raises(ConfigError, match=r"agent/settings\.json is not JSON"):
        invoke("pi")


@pytest.mark.parametrize(
    ("window", "compact_at"), [(32_768, 22_416), (40_960, 29_584), (1_000_000, 870_970)]
)
def test_qwen_code_compacts_at_our_threshold_in_any_window(window, compact_at, invoke):
    settings = read(invoke("qwen", window=window), "QWEN_CODE_SYSTEM_SETTINGS_PATH")

    told = settings["model"]["generationConfig"]["contextWindowSize"]
    ceiling = told - 33_000 if told > 33_000 else told  # As its `computeThresholds` has it.
    assert round(min(told * settings["context"]["autoCompactThreshold"], ceiling)) == compact_at
