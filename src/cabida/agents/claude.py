"""Launch Claude Code. `env` in its settings beats the environment, and `--settings` beats both."""

import json
from pathlib import Path

from cabida.agents.agent import PATIENCE_MS, Agent, Invocation, Session
from cabida.agents.overrides import Arguments, merge_settings
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.files import read_file

CORE_TOOLS = ("Bash", "Read", "Edit", "Write", "Glob", "Grep")
_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    *(f"ANTHROPIC_DEFAULT_{tier}_MODEL" for tier in ("HAIKU", "SONNET", "OPUS", "FABLE")),
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
_PROVIDERS = (
    "ANTHROPIC_AWS",
    "ANTHROPIC_GOOGLE_CLOUD",
    "BEDROCK",
    "FOUNDRY",
    "GATEWAY",
    "MANTLE",
    "VERTEX",
)
_CLEARED = (
    # These lead elsewhere, or would hand the gateway the user's own credentials.
    *(f"CLAUDE_CODE_USE_{provider}" for provider in _PROVIDERS),
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_OAUTH_TOKEN",
    # These move or remove the threshold.
    "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE",
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW",
    "CLAUDE_CODE_DISABLE_UNKNOWN_MODEL_WINDOW_ENFORCEMENT",
    "DISABLE_AUTO_COMPACT",
    "DISABLE_COMPACT",
)
_TIME_LIMITS = (
    "API_TIMEOUT_MS",
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
)


def invoke(session: Session) -> Invocation:
    arguments = Arguments(session.arguments)
    ignored = arguments.drop("--model", "--fallback-model", "--autocompact")
    theirs = _read_settings(given[-1]) if (given := arguments.take("--settings")) else {}
    variables = _build_variables(session)
    slimming = []
    taken_away = []
    # Its automatic mode asks Anthropic's servers about each command, and with no answer denies it.
    permissions: Json = {"disableAutoMode": "disable"}
    if session.sizes.small and not arguments.has("--tools"):
        slimming = [f"--tools={','.join(CORE_TOOLS)}"]
        variables["ENABLE_TOOL_SEARCH"] = "false"
        taken_away = [f"every built-in tool but {', '.join(CORE_TOOLS)}"]
    elif not session.hosted_tools:
        permissions["deny"] = [*_get_denied_tools(theirs), "WebSearch"]
        taken_away = ["WebSearch"]
    ours = {
        "env": variables,
        "model": session.model,
        "apiKeyHelper": "",
        "autoCompactEnabled": True,
        "permissions": permissions,
    }
    settings = session.write("settings.json", merge_settings(theirs, ours))
    return Invocation(
        arguments=["--settings", str(settings), *slimming, *arguments.rest],
        environment=variables,
        # Not in `--settings`, so that `env` in the user's own settings beats these too.
        defaults={**dict.fromkeys(_TIME_LIMITS, str(PATIENCE_MS)), "API_FORCE_IDLE_TIMEOUT": "0"},
        taken_away=taken_away,
        ignored=ignored,
    )


def _build_variables(session: Session) -> dict[str, str]:
    sizes = session.sizes
    # It compacts this far below the window that it is told.
    kept_back = min(sizes.answer_cap, 20_000) + 13_000
    return {
        **dict.fromkeys(_CLEARED, ""),
        **dict.fromkeys(_MODEL_VARIABLES, session.model),
        "ANTHROPIC_BASE_URL": session.address,
        "ANTHROPIC_AUTH_TOKEN": session.key,
        "CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(sizes.compact_at + kept_back),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(sizes.answer_cap),
        "CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS": str(sizes.largest_result),
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        # That line opens the prompt and differs between sessions, which spoils a prefix cache.
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    }


def _read_settings(given: str) -> Json:
    """Read the user's `--settings`. Claude Code takes only one, so we merge theirs into ours."""
    try:
        inline = given.lstrip().startswith("{")
        settings = json.loads(given if inline else read_file(Path(given)))
    except OSError as error:
        raise ConfigError(f"Cannot read --settings {given}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"--settings is not JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise ConfigError("--settings must hold a JSON object.")
    return settings


def _get_denied_tools(settings: Json) -> list[object]:
    match settings:
        case {"permissions": {"deny": list(rules)}}:
            return rules
    return []


AGENT = Agent(
    command="claude",
    title="Claude Code",
    install="npm install -g @anthropic-ai/claude-code",
    api="messages",
    fixed_prompt=5_100,
    invoke=invoke,
)
