"""Launch Codex. `-c` beats config.toml and profiles, and the last `-c` for a key wins."""

import json
import tomllib
from contextlib import suppress
from pathlib import Path

from cabida.agents.agent import KEY_ENV, PATIENCE_MS, Agent, Invocation, Session
from cabida.agents.overrides import Arguments

_IDLE_LIMIT = "stream_idle_timeout_ms"
_SLIMMED = {
    "features.multi_agent": False,
    "features.goals": False,
    "tools.experimental_request_user_input.enabled": False,
}


def invoke(session: Session) -> Invocation:
    arguments = Arguments(session.arguments)
    sizes = session.sizes
    ignored = arguments.drop("--model", "-m", "--local-provider", switches=["--oss"])
    theirs = arguments.take("--config", "-c")
    settings: dict[str, object] = {
        "model": session.model,
        "review_model": session.model,
        "model_provider": "cabida",
        "model_providers.cabida.name": "cabida",
        "model_providers.cabida.base_url": f"{session.address}/v1",
        "model_providers.cabida.wire_api": "responses",
        "model_providers.cabida.env_key": KEY_ENV,
        "model_context_window": sizes.input_limit,
        "model_auto_compact_token_limit": sizes.compact_at,
        "tool_output_token_limit": sizes.largest_result,
    }
    taken_away = []
    if sizes.small:
        settings |= _SLIMMED
        taken_away = ["subagents", "goals", "questions to the user", "thread management"]
    if not session.hosted_tools:
        settings["web_search"] = "disabled"
        taken_away.append("web search")
    # These values are spelled the same in JSON and TOML.
    ours = [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    patience = f"model_providers.cabida.{_IDLE_LIMIT}={_read_idle_limit(session)}"
    overrides = [word for setting in (patience, *theirs, *ours) for word in ("-c", setting)]
    # Its shared background server would not have our key, and would outlive the gateway.
    alone = [] if arguments.has("--no-daemon") else ["--no-daemon"]
    return Invocation(
        arguments=[*overrides, *alone, *arguments.rest], taken_away=taken_away, ignored=ignored
    )


def _read_idle_limit(session: Session) -> object:
    """Read the limit that the user gave our provider in config.toml, or else give a long one."""
    home = Path(session.environment.get("CODEX_HOME") or Path.home() / ".codex")
    with suppress(OSError, ValueError, LookupError, TypeError):
        config = tomllib.loads((home / "config.toml").read_text("utf-8-sig"))
        return config["model_providers"]["cabida"][_IDLE_LIMIT]
    return PATIENCE_MS


AGENT = Agent(
    command="codex",
    title="Codex",
    install="npm install -g @openai/codex",
    api="responses",
    fixed_prompt=5_800,
    spare_tools=("mcp__codex_tui*",),
    invoke=invoke,
)
