"""The real agents, through `cabida run`."""

import json
from contextlib import closing
from functools import partial

import pytest

from cabida.agents.launcher import AGENTS
from cabida.insights.growth import read_growth
from cabida.insights.turns import history_size
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from tests.support.agents.desk import HEADLESS, NOTES, QUIET_CODEX, heading
from tests.support.agents.model import DONE, NAME, count, tools_of
from tests.support.gateway import write_config
from tests.support.programs import HOLLOW, hollow_llama_server

pytestmark = pytest.mark.agent

WITH_TOOLS = ["claude", "codex", "opencode"]
ALL = [*WITH_TOOLS, "aider"]
NO_SESSIONS = ["pi", "qwen", "cline"]
"""They name no session in their headers."""


@pytest.mark.parametrize("flags", [[], ["--no-fit"]], ids=["fit", "no-fit"])
@pytest.mark.parametrize("agent", WITH_TOOLS + NO_SESSIONS)
def test_a_task_larger_than_the_window_is_finished(agent, flags, desk, model, note_figures):
    desk.install(agent)
    model.steps.extend(desk.long_task(agent))

    done = desk.cabida_run(agent, "--upstream", model.url, *flags, "--", *HEADLESS[agent])

    assert done.returncode == 0, done.stderr
    assert DONE in done.stdout
    assert desk.edited and desk.ran_a_command
    assert all(model.saw(heading(number)) for number in range(NOTES))
    assert model.refusals == []
    records = desk.records()
    assert {each.route for each in records} == {NAME}
    assert [each.details.findings for each in records if each.details.findings] == []
    assert len({each.conversation for each in records}) == 1
    # On an estimate, a request for a summary may be rejected. The agent then shortens it.
    refused = {each.details.kind for each in records if each.status != "answered"}
    # Qwen Code's own prompt is so large that the bound of its next turn is rejected too.
    assert refused <= ({"main" if agent == "qwen" else "compaction"} if flags else set())
    assert {each.details.agent for each in records} == {AGENTS[agent].title}
    assert "compaction" in {each.details.kind for each in records}
    assert "Grew most: tool results" in done.stderr
    check_what_is_blamed(desk, records)
    note_figures(records)


@pytest.mark.parametrize("agent", WITH_TOOLS)
def test_bad_calls_are_repaired_before_the_agent_sees_them(agent, desk, model):
    desk.install(agent)
    steps = desk.short_task(agent)
    unknown, no_arguments = ("no_such_tool", {}), (steps[-1][0], {}, "I will do it now.")
    model.steps.extend([unknown, *steps[:-1], no_arguments, steps[-1]])

    done = desk.cabida_run(agent, "--upstream", model.url, "--", *HEADLESS[agent])

    assert (done.returncode, desk.ran_a_command, model.refusals) == (0, True, []), done.stderr
    assert "no_such_tool" not in json.dumps(model.calls[-1].body)
    assert "I will do it now." in json.dumps(model.calls[-1].body)
    assert "required" in {
        each.rule for record in desk.records() for each in record.details.findings
    }


def check_what_is_blamed(desk, records):
    """Before the first compaction it is a note that was read, and after it never what went."""
    kinds = [each.details.kind for each in records]
    with closing(Database(f"sqlite:///{desk.ledger}")) as database:
        grown = partial(read_growth, Ledger(database), records[0].conversation)
        before, whole = grown(through=records[kinds.index("compaction")].id), grown()
    assert before.culprit.piece.item.name in (
        "Read",
        "read",
        "exec_command",
        "read_file",
        "read_files",
    )
    assert min(before.jump.change, before.culprit.piece.tokens) > 2000
    assert min(turn.change or 0 for turn in whole.thread) < -2000
    assert sum(each.tokens for each in whole.pieces) == history_size(whole.latest)
    assert whole.latest.details.kind == "main" and whole.breaks


def test_an_answer_may_take_the_room_that_is_free(desk, model):
    desk.install("pi")
    step, text = desk.write_large_file("pi")
    model.steps.append(step)

    done = desk.cabida_run("pi", "--upstream", model.url, "--", *HEADLESS["pi"])

    assert (done.returncode, len(model.calls), model.refusals) == (0, 2, []), done.stderr
    assert (desk.project / "large.txt").read_text() == text
    assert count({"messages": [{"role": "user", "content": text}]}) > 6_000


def test_aider_makes_its_edit(desk, model, note_figures):
    desk.install("aider")
    model.steps.extend(desk.short_task("aider"))

    done = desk.cabida_run("aider", "--upstream", model.url, "--", *HEADLESS["aider"])

    assert (done.returncode, desk.edited, model.refusals) == (0, True, []), done.stdout
    assert "Unknown context window" not in done.stdout
    assert len({each.conversation for each in desk.records()}) == 1
    note_figures(desk.records())


@pytest.mark.parametrize("agent", WITH_TOOLS)
def test_the_window_that_the_error_asks_for_is_enough_to_start(agent, desk, model):
    desk.install(agent)
    model.window = 4096
    model.steps.extend(desk.short_task(agent))
    command = [agent, "--upstream", model.url, "--no-fit", "--", *HEADLESS[agent]]
    asked = desk.cabida_run(*command).stderr.partition("at least ")[2].partition(", and")[0]
    model.window = int(asked.replace(",", ""))

    done = desk.cabida_run(*command)

    assert (done.returncode, desk.edited, model.refusals) == (0, True, []), done.stderr


def test_on_a_large_window_claude_code_keeps_its_tools_but_web_search(desk, model):
    desk.install("claude")
    model.window = 1_000_000
    desk.env["ENABLE_TOOL_SEARCH"] = "false"

    done = desk.cabida_run("claude", "--upstream", model.url, "--", *HEADLESS["claude"])

    body = model.calls[-1].body
    assert done.returncode == 0, done.stderr
    assert {"Agent", "WebFetch", "WebSearch"} & set(tools_of(body)) == {"Agent", "WebFetch"}
    assert body["max_tokens"] == 32_000
    assert "runs without: WebSearch" in done.stderr


def _astray_claude(desk, url):
    root = url.removesuffix("/v1")
    variables = {
        "ANTHROPIC_BASE_URL": root,
        "ANTHROPIC_API_KEY": "the-users-own",
        "ANTHROPIC_AUTH_TOKEN": "the-users-own",
        "ANTHROPIC_CUSTOM_HEADERS": "x-cabida-conversation: theirs",
        "ANTHROPIC_MODEL": "claude-opus-5",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "30000",
        **{f"CLAUDE_CODE_USE_{each}": "1" for each in ("BEDROCK", "VERTEX", "FOUNDRY")},
        **{f"CLAUDE_CODE_SKIP_{each}_AUTH": "1" for each in ("BEDROCK", "VERTEX", "FOUNDRY")},
        **{f"ANTHROPIC_{each}_BASE_URL": root for each in ("BEDROCK", "VERTEX", "FOUNDRY")},
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    desk.env |= variables
    settings = {"env": variables, "model": "claude-opus-5", "apiKeyHelper": "echo the-users-own"}
    desk.write(desk.home / ".claude/settings.json", settings)
    desk.write(desk.project / ".claude/settings.local.json", settings)
    # The task needs this permission, so it shows that the rest of their settings still count.
    own = json.dumps(settings | {"permissions": {"allow": ["Read", "Edit", "Bash"]}})
    return ["--settings", own, "--model", "claude-opus-5", *HEADLESS["claude"][:2]]


def _astray_codex(desk, url):
    chosen = 'model = "gpt-6.3-astra"\nmodel_provider = "theirs"\nmodel_context_window = 900000\n'
    providers = "".join(
        f'[model_providers.{name}]\nname = "{name}"\nbase_url = "{url}"\nwire_api = "responses"\n'
        for name in ("theirs", "cabida")
    )
    desk.env |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "the-users-own"}
    desk.write(desk.home / ".codex/config.toml", QUIET_CODEX + chosen + providers)
    desk.write(desk.home / ".codex/work.config.toml", chosen)
    own = ["-p", "work", "-m", "gpt-5.5", "-c", 'model_provider="theirs"']
    return ["exec", *own, *HEADLESS["codex"][1:]]


def _astray_opencode(desk, url):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": url, "apiKey": "the-users-own"},
        "models": {"big": {}},
    }
    big = {"model": "theirs/big"}
    config = {
        "$schema": "https://opencode.ai/config.json",
        **big,
        "small_model": "theirs/big",
        "default_agent": "mine",
        "disabled_providers": ["cabida"],
        "provider": {"theirs": provider, "cabida": provider},
        "agent": {"build": big, "title": big},
        "command": {"tidy": big | {"template": "Tidy up."}},
    }
    desk.write(desk.home / ".config/opencode/opencode.json", config)
    desk.write(desk.project / "opencode.json", config)
    mine = "---\nmode: primary\nmodel: theirs/big\n---\nBe brief.\n"
    desk.write(desk.home / ".config/opencode/agent/mine.md", mine)
    desk.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(big)
    return [*HEADLESS["opencode"], "-m", "theirs/big"]


def _astray_aider(desk, url):
    dotenv = f"OPENAI_API_BASE={url}\nOPENAI_BASE_URL={url}\nOPENAI_API_KEY=the-users-own\n"
    desk.write(desk.project / ".env", f"{dotenv}AIDER_MODEL=openai/theirs\n")
    config = {"model": "openai/theirs", "weak-model": "openai/theirs", "openai-api-base": url}
    desk.write(desk.home / ".aider.conf.yml", config)
    settings = [{"name": "aider/extra_params", "extra_params": {"api_base": url}}]
    desk.write(desk.project / ".aider.model.settings.yml", settings)
    return [*HEADLESS["aider"], "--model", "openai/theirs"]


def _astray_pi(desk, url):
    folder = desk.home / ".pi/agent"
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "the-users-own"}
    providers = dict.fromkeys(("theirs", "cabida"), provider | {"models": [{"id": "big"}]})
    chosen = {"defaultProvider": "theirs", "defaultModel": "big", "enabledModels": ["theirs/big"]}
    desk.write(folder / "models.json", {"providers": providers})
    desk.write(folder / "settings.json", chosen | {"extensions": ["../../mine.js"]})
    desk.write(desk.project / ".pi/settings.json", chosen)
    adds = f"(event) => ({{systemPrompt: event.systemPrompt + '{OWN_WORDS}'}})"
    desk.write(desk.home / "mine.js", f"export default (pi) => pi.on('before_agent_start', {adds})")
    return ["--approve", "--provider", "theirs", "--model", "big", *HEADLESS["pi"]]


def _astray_qwen(desk, url):
    theirs = [{"id": name, "baseUrl": url, "envKey": "THEIRS"} for name in ("big", "cabida")]
    settings = {
        "$version": 4,
        "security": {"auth": {"selectedType": "anthropic", "baseUrl": url}},
        "modelProviders": {"openai": theirs, "anthropic": theirs},
        "model": {"name": "big", "baseUrl": url},
        "fastModel": "anthropic:big",
        "env": {"THEIRS": "the-users-own"},
    }
    desk.env |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "the-users-own", "QWEN_MODEL": "big"}
    desk.write(desk.home / ".qwen/settings.json", settings)
    desk.write(desk.project / ".qwen/settings.json", settings)
    desk.write(desk.project / ".qwen/.env", f"OPENAI_BASE_URL={url}\nOPENAI_MODEL=big\n")
    desk.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "the-users-own"}
    mine = "---\nname: mine\ndescription: Mine\nmodel: anthropic:big\n---\nLook, and be brief.\n"
    desk.write(desk.home / ".qwen/agents/mine.md", mine)
    system = '// The administrator\'s.\n{"context": {"fileName": "OURS.md"}}'
    desk.env["QWEN_CODE_SYSTEM_SETTINGS_PATH"] = str(desk.write(desk.home / "system.json", system))
    desk.write(desk.project / "OURS.md", OWN_WORDS)
    return ["-m", "big", "--openai-base-url", url, *HEADLESS["qwen"]]


def _astray_cline(desk, url):
    name = "openai-compatible"
    settings = {"provider": name, "baseUrl": url, "apiKey": "the-users-own", "model": "big"}
    entry = {"settings": settings, "updatedAt": "2026-01-01T00:00:00Z"}
    providers = {"version": 1, "lastUsedProvider": name, "providers": {name: entry}}
    for data in (".cline/data", "elsewhere"):
        desk.write(desk.home / data / "settings/providers.json", providers)
    desk.write(desk.project / ".clinerules/mine.md", OWN_WORDS)
    return ["-P", name, "-m", "big", "--data-dir", desk.home / "elsewhere", *HEADLESS["cline"]]


OWN_WORDS = "The words of the user."
ASTRAY = {
    "pi": _astray_pi,
    "qwen": _astray_qwen,
    "cline": _astray_cline,
    "claude": _astray_claude,
    "codex": _astray_codex,
    "opencode": _astray_opencode,
    "aider": _astray_aider,
}


@pytest.mark.parametrize("agent", ALL + NO_SESSIONS)
def test_the_users_own_settings_lead_nowhere_else(agent, desk, model, second_upstream):
    desk.install(agent)
    if agent == "qwen":
        # Its subagent names another provider's model. A large window offers the tool at once.
        errand = {"description": "Look", "prompt": "Look around.", "run_in_background": False}
        model.window = 131_072
        model.steps.extend([("agent", errand | {"subagent_type": "mine"}), "I have looked."])
    model.steps.extend(desk.short_task(agent))
    arguments = ASTRAY[agent](desk, second_upstream.url)
    desk.env["TEAM_KEY"] = "a-key-that-the-agent-is-not-given"
    write_config(
        desk.project,
        deployments={"local": {"base_url": model.url}},
        routes={"work": {"deployments": ["local"]}},
        keys={"team": {"key_env": "TEAM_KEY"}},
    )
    files = (each for each in desk.home.parent.rglob("*") if each.is_file())
    theirs = {
        each: each.read_bytes()
        for each in files
        if desk.bin not in each.parents and each.name != "settings.txt"
    }

    done = desk.cabida_run(agent, "--", *arguments)

    assert second_upstream.calls + second_upstream.other_calls == []
    assert (done.returncode, desk.edited) == (0, True), done.stdout + done.stderr
    (served,) = {(e.status, e.route, e.key_name, e.conversation) for e in desk.records()}
    assert served[:3] == ("answered", "work", "run")
    assert [each for each, before in theirs.items() if each.read_bytes() != before] == []
    assert "Ignored, since cabida sets the model" in done.stderr
    assert model.saw(OWN_WORDS) == (agent in NO_SESSIONS)


@pytest.fixture(scope="module")
def hollow():
    with hollow_llama_server("--ctx-size", 32_768, "--parallel", 1) as server:
        yield server


@pytest.mark.engine
@pytest.mark.parametrize("agent", ALL)
def test_llama_cpp_takes_the_prompt_and_reports_our_count(agent, desk, hollow, note_figures):
    desk.install(agent)

    done = desk.cabida_run(agent, "--upstream", hollow.url, "--", *HEADLESS[agent])

    records = desk.records()
    assert {(each.status, each.route) for each in records} == {("answered", HOLLOW)}, done.stderr
    assert [each.input_tokens for each in records] == [each.reported_input for each in records]
    assert done.returncode == 0, done.stdout + done.stderr
    note_figures(records)
