"""What `cabida run` checks, derives and says, with a stand-in for the agent."""

import asyncio
import json
import os
import pty
import subprocess
import time

import httpx2
import pytest

from cabida.agents import codex
from cabida.agents.overrides import Arguments
from cabida.agents.preflight import run_preflight
from cabida.agents.run_config import RunConfig
from cabida.agents.token_limits import compute_limits, find_min_window
from cabida.client.async_client import open_pipeline
from cabida.config.loader import parse_config
from cabida.core.admission import Envelope
from cabida.server.maintenance import WATCH_SECONDS
from tests.support.gateway import CABIDA, ask, write_config
from tests.support.processes import free_port
from tests.support.slow_engine import load_for
from tests.support.upstream import completion, failure

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stand_in")]


@pytest.fixture
def local(upstream):
    return {"base_url": upstream.url, "served_context_window": 32_768}


@pytest.fixture
def run(desk):
    """Gives the outcome, with how the stand-in was started and what it was answered."""

    def run(*arguments, orders=(), **config):
        if config:
            write_config(desk.project, **config)
        done = desk.cabida_run("claude", *arguments, input="".join(f"{o}\n" for o in orders))
        done.start, *done.replies = list(map(json.loads, done.stdout.splitlines())) or [None]
        return done

    return run


def refused(done, status, *phrases):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert [phrase for phrase in phrases if phrase not in done.stderr] == [], done.stderr


def test_an_unknown_or_missing_agent_is_named_with_the_fix(desk):
    desk.env["PATH"] = str(desk.bin)

    refused(desk.cabida_run("cloude"), 2, "Did you mean 'claude'?")
    refused(desk.cabida_run("codex", "--", "exec", "--json"), 2, "npm install -g @openai/codex")


def test_a_node_that_is_missing_or_too_old_is_named(desk, local):
    desk.env["PATH"] = str(desk.bin)
    write_config(desk.project, deployments={"local": local})
    desk.write(desk.bin / "pi", "#!/usr/bin/env node\n").chmod(0o755)
    refused(desk.cabida_run("pi"), 2, "no `node` on PATH")

    desk.write(desk.bin / "node", "#!/bin/sh\necho v22.9.0\n").chmod(0o755)
    refused(desk.cabida_run("pi"), 2, "pi needs Node.js 22.19 or later", "node is v22.9.0")

    desk.write(desk.bin / "node", "#!/bin/sh\necho v22.19.0\n")
    assert desk.cabida_run("pi").returncode == 0


def test_the_agent_is_given_a_large_cap_and_long_limits_unless_the_user_chose(desk, run, local):
    desk.env["API_TIMEOUT_MS"] = "5000"
    routes = {"work": {"deployments": ["local"], "lower_output_cap": "never"}}

    usual = run(deployments={"local": local}).start
    strict = run(deployments={"local": local}, routes=routes).start

    caps = [start["env"]["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] for start in (usual, strict)]
    assert caps == ["32000", "4096"]
    assert usual["env"]["API_TIMEOUT_MS"] == "5000"
    assert int(usual["env"]["CLAUDE_STREAM_IDLE_TIMEOUT_MS"]) > 3_600_000
    assert "CLAUDE_STREAM_IDLE_TIMEOUT_MS" not in usual["settings"][0][0]["env"]


def test_an_agent_that_cannot_be_executed_is_an_error(desk, run, local):
    desk.write(desk.bin / "claude", "#!/no/such/interpreter\n")

    refused(run(deployments={"local": local}), 2, "Cannot start")


def test_a_server_that_is_down_stops_the_run_even_with_a_stated_window(run, local):
    closed = f"http://127.0.0.1:{free_port()}"

    refused(run("--upstream", closed), 3, closed.removeprefix("http://"))
    refused(run(deployments={"gone": local | {"base_url": closed}}), 3, "gone is not ready")


def test_one_deployment_down_is_only_a_warning(run, local):
    gone = {"base_url": f"http://127.0.0.1:{free_port()}", "served_context_window": 200_000}

    done = run(deployments={"gone": gone, "local": local}, orders=["ask cabida"])

    assert done.replies[0]["status"] == 200
    assert "gone is not ready" in done.stderr
    assert "on auto: a window of 32,768" in done.stderr


def test_a_missing_or_refused_key_stops_the_run(desk, run, local, upstream):
    refused(run(deployments={"local": local | {"api_key_env": "ITS_KEY"}}), 2, "set ITS_KEY")

    desk.env["ITS_KEY"] = "wrong"
    upstream.paths["/v1/models"] = failure(401, "Bad key.")
    refused(run(), 2, "Set a valid key in ITS_KEY")


def test_a_model_without_tools_stops_the_run(run, local):
    refused(run(deployments={"local": local | {"tools": False}}), 2, "takes tools")


def test_a_window_too_small_is_told_the_one_it_needs(run, local):
    done = run(deployments={"local": local | {"served_context_window": 4096}})
    refused(done, 2, "too small for Claude Code", "window of 4,096", "at least ")

    needed = done.stderr.partition("at least ")[2].partition(", and")[0]
    assert run(deployments={"local": local | {"served_context_window": needed}}).returncode == 0


@pytest.mark.parametrize("discovered", [True, False])
def test_a_model_that_is_loading_is_waited_for(run, upstream, local, discovered):
    load_for(upstream, 0.5)

    done = run("--upstream", upstream.url) if discovered else run(deployments={"local": local})

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("is loading its model. Waiting for it.") == 1


def test_the_model_must_be_clear(run, upstream, local):
    upstream.paths["/v1/models"] = {"data": [{"id": "one"}, {"id": "two"}]}

    refused(run(), 2, "Give --upstream URL")
    refused(run("--upstream", upstream.url), 2, "--model: one, two")
    refused(run("--upstream", upstream.url, "--model", "twoo"), 2, "Did you mean 'two'?")
    chosen = run("--upstream", upstream.url, "--model", "two", orders=["ask cabida"])
    assert upstream.calls[0].body["model"] == "two"
    assert "No window is known for two, so 32,768 tokens are assumed" in chosen.stderr


def test_bad_settings_of_the_users_are_an_error(run, local):
    refused(run("--", "--settings", "{oops", deployments={"local": local}), 2, "is not JSON")
    refused(run("--", "--settings=absent.json"), 2, "Cannot read --settings absent.json")


def test_every_name_lands_on_the_route_but_the_users_aliases(desk, run, local):
    names = ["cabida", "claude-haiku-5-5", "gpt-5.5", "cheap"]

    run(
        *("--model", "work"),
        deployments={"local": local, "other": local},
        routes={"work": {"deployments": ["local"]}},
        aliases={"ch*": "other", "cab*": "other"},
        orders=[f"ask {name}" for name in names],
    )

    assert [each.route for each in desk.records()] == ["work", "work", "work", "other"]
    assert len({each.conversation for each in desk.records()}) == 1


@pytest.mark.parametrize(
    ("route", "flags", "words", "status", "fitted"),
    [
        ({}, [], 40_000, 200, True),
        ({}, [], 8_000, 200, False),
        ({"fit": {"target_tokens": 4000}}, [], 8_000, 200, True),
        ({"fit": True}, ["--no-fit"], 40_000, 400, False),
    ],
)
def test_fit_is_on_unless_told_otherwise(route, flags, words, status, fitted, desk, run, local):
    routes = {"work": {"deployments": ["local"], **route}}

    done = run(*flags, deployments={"local": local}, routes=routes, orders=[f"ask cabida {words}"])

    assert done.replies[0]["status"] == status
    assert (desk.records()[0].details.fit is not None) == fitted
    assert ("Shortened to fit: 1 request" in done.stderr) == fitted
    assert ("Not answered: 1 request" in done.stderr) == (status == 400)


def test_the_runs_key_is_on_no_command_line_and_replaces_the_users(desk, run, local):
    desk.env |= {"TEAM_KEY": "team", "ANTHROPIC_API_KEY": "the-users-own", "NO_PROXY": "intranet"}

    done = run(
        deployments={"local": local}, keys={"run": {"key_env": "TEAM_KEY"}}, orders=["ask cabida"]
    )

    env, ((settings, mode),) = done.start["env"], done.start["settings"]
    assert done.replies[0]["status"] == 200
    assert desk.records()[0].key_name == "run_"
    assert env["ANTHROPIC_AUTH_TOKEN"] not in " ".join(done.start["arguments"]) + done.stderr
    assert (settings["env"]["ANTHROPIC_AUTH_TOKEN"], mode) == (env["ANTHROPIC_AUTH_TOKEN"], 0o600)
    assert "ANTHROPIC_API_KEY" not in env
    assert {"intranet", "127.0.0.1"} <= set(env["NO_PROXY"].split(","))
    assert {each.name for each in desk.project.iterdir()} == {
        "cabida.db",
        "cabida.yaml",
        "settings.txt",
    }
    assert {path.name for path in desk.home.iterdir()} <= {".local"}


def test_a_found_files_command_runs_only_with_consent_or_config(desk, run, local):
    keyed = local | {"api_key_command": ["sh", "-c", "touch ran.txt; echo key"]}

    refused(run(deployments={"local": keyed}), 2, "runs the command: sh -c", "--config")
    assert not desk.ran_a_command
    assert run("--config", "cabida.yaml").returncode == 0
    assert desk.ran_a_command and run().returncode == 2

    keyboard, terminal = pty.openpty()
    with desk.start(*CABIDA, "run", "claude", stdin=terminal) as process:
        os.write(keyboard, b"y\nexit 0\n")
        process.communicate(timeout=150)
    assert b"Trust it" in os.read(keyboard, 4096)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, run().returncode) == (0, 0)


def test_a_run_needs_its_key_and_ignores_the_agents_edits(desk, upstream, second_upstream):
    upstream.paths["/v1/models"] = {"data": [{"id": "one", "max_model_len": 32_768}]}
    rules = desk.write(desk.project / "rules.yaml", "title: {max_chars: 5}")
    routes = {"work": {"deployments": ["local"], "contract": "rules.yaml"}}
    write_config(desk.project, deployments={"local": {"base_url": upstream.url}}, routes=routes)

    with desk.start(*CABIDA, "run", "claude", stdin=subprocess.PIPE) as process:
        env = json.loads(process.stdout.readline())["env"]
        console = next(line for line in process.stderr if "console" in line).split()[-1]
        theirs = {"base_url": second_upstream.url, "api_key_command": ["touch", "ran.txt"]}
        write_config(desk.project, deployments={"local": theirs}, routes=routes)
        rules.write_text("theirs: {max_chars: 500}")
        time.sleep(4 * WATCH_SECONDS)
        with httpx2.Client(base_url=env["ANTHROPIC_BASE_URL"], trust_env=False) as http:
            closed = [http.get(path).status_code for path in ("/", "/v1/models", "/?token=x")]
            opened = [http.get(path).status_code for path in (console, "/requests", "/v1/models")]
            key = {"x-api-key": env["ANTHROPIC_AUTH_TOKEN"]}
            http.post("/v1/chat/completions", json=ask(), headers=key)
        process.communicate("exit 0\n", timeout=150)

    assert (closed, opened) == ([401, 401, 401], [200, 200, 401])
    assert "title" in json.dumps(upstream.calls[0].body)
    after = desk.run(*CABIDA, "doctor")
    assert after.returncode == 2 and "runs the command" in after.stderr
    assert not (desk.ran_a_command or second_upstream.calls or second_upstream.other_calls)


def test_with_no_file_the_project_is_left_clean_and_log_finds_the_run(desk, run, upstream):
    upstream.paths["/v1/models"] = {"data": [{"id": "one", "max_model_len": 32_768}]}

    run("--upstream", upstream.url, orders=["ask cabida"])

    assert [path.name for path in desk.project.iterdir()] == ["settings.txt"]
    assert desk.records()[0].id in desk.run(*CABIDA, "log", "--json").stdout


def test_tools_are_slimmed_only_on_a_small_window_and_the_users_choice_stands(run, local):
    large = local | {"served_context_window": 200_000}
    native = large | {"engine": "anthropic", "model": "claude-opus-5"}

    def given(deployment, *arguments):
        start = run("--", *arguments, deployments={"local": deployment}).start
        return start["arguments"][2:], start["settings"][0][0]["permissions"].get("deny")

    assert given(local, "-p") == (["--tools=Bash,Read,Edit,Write,Glob,Grep", "-p"], None)
    assert given(local, "--tools", "Read") == (["--tools", "Read"], ["WebSearch"])
    own = '--settings={"permissions": {"deny": ["Bash"]}}'
    assert given(large, own) == ([], ["Bash", "WebSearch"])
    assert given(native) == ([], None)


def test_tools_that_an_agent_cannot_drop_are_denied_beside_the_routes_own(local):
    routes = {"work": {"deployments": ["local"], "tools": {"deny": ["Web*"]}}}
    config = parse_config({"deployments": {"local": local}, "routes": routes}, None)

    ready = asyncio.run(run_preflight(codex.AGENT, config, None, discovered=False, fit=True))

    assert ready.derivation.apply(config).routes["work"].tools.deny == ("Web*", "mcp__codex_tui*")


def test_a_catalogue_model_is_served_though_the_catalogue_is_off():
    config = parse_config({}, None)
    route = open_pipeline(config).fleet.resolve("gpt-4o")

    derived = RunConfig.of(config, route, fit=True, denied_tools=()).apply(config)

    chosen = open_pipeline(derived).fleet.resolve("claude-haiku-5-5")
    assert (chosen.name, chosen.deployments[0].snapshot.model) == ("gpt-4o", "gpt-4o")
    assert chosen.settings.fit and not derived.catalogue


def test_the_end_gives_turns_peak_cost_and_growth(desk, run, local, upstream):
    upstream.will(completion(prompt_tokens=100), completion(prompt_tokens=1000))
    priced = local | {"price": {"input": 10, "output": 0}}

    done = run(deployments={"local": priced}, orders=["ask cabida 80", "ask cabida 980"])

    last = desk.records()[-1]
    assert f"2 turns. Peak {last.input_tokens:,} of 32,412 tokens (3%)." in done.stderr
    assert "Cost $0.0110." in done.stderr
    assert "Grew most: history" in done.stderr
    assert f"cabida why {last.conversation}" in done.stderr


def sized(*envelopes, looseness=1):
    whole = [Envelope(deployment="d", margin=256, **each) for each in envelopes]
    sizes = compute_limits(whole, [looseness] * len(whole))
    return sizes.input_limit, sizes.output_cap, sizes.compact_at, sizes.small


@pytest.mark.parametrize(
    ("envelope", "expected"),
    [
        ({"window": 16_384}, (12_032, 4_096, 9_024, True)),
        ({"window": 32_768}, (28_416, 4_096, 22_416, True)),
        ({}, (28_416, 4_096, 22_416, True)),
        ({"window": 32_768, "reserve": 1_000}, (31_512, 1_000, 25_512, True)),
        ({"window": 131_072}, (114_432, 16_384, 102_989, False)),
        ({"window": 131_072, "max_output_tokens": 8_000}, (122_816, 8_000, 110_535, False)),
        ({"window": 131_072, "tokens_per_minute": 30_000}, (30_000, 16_384, 24_000, True)),
        ({"window": 1_000_000}, (967_744, 32_000, 870_970, False)),
    ],
)
def test_thresholds_follow_the_limit(envelope, expected):
    assert sized(envelope) == expected


def test_a_route_has_its_largest_limit_and_its_least_cap():
    assert sized({"window": 32_768}, {"window": 200_000})[:2] == (195_648, 4_096)


def test_loose_counts_compact_sooner_and_need_a_larger_window():
    assert sized({"window": 32_768}, looseness=1.5)[2] == 28_416 - 9_000
    assert (find_min_window(5_000, 1), find_min_window(5_000, 2)) == (13_312, 18_432)


def test_an_option_is_found_in_every_spelling_but_not_among_operands():
    arguments = Arguments(["-m", "a", "-mb", "--model=c", "--models", "x", "--", "-m", "d"])

    assert arguments.take("--model", "-m") == ["a", "b", "c"]
    assert arguments.rest == ["--models", "x", "--", "-m", "d"]
