"""Launch opencode. `OPENCODE_CONFIG_CONTENT` is merged over the user's files, key by key."""

import json
import subprocess
import tempfile

from cabida.agents.agent import Agent, Invocation, Session
from cabida.agents.overrides import Arguments, merge_settings
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError
from cabida.programs import spell_command

CONTENT_ENV = "OPENCODE_CONFIG_CONTENT"
SLIMMED = ("task", "todowrite", "webfetch", "skill")
_BYTES_PER_TOKEN = 4
_OWN_RESULT_BYTES = 51_200
_RESOLVE_SECONDS = 60


def invoke(session: Session) -> Invocation:
    arguments = Arguments(session.arguments)
    sizes = session.sizes
    ignored = arguments.drop("--model", "-m")
    model = f"cabida/{session.model}"
    limit = {"context": sizes.window, "input": sizes.input_limit, "output": sizes.answer_cap}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{session.address}/v1", "apiKey": session.key},
        "models": {session.model: {"limit": limit}},
    }
    ours: Json = {
        "model": model,
        "small_model": model,
        "enabled_providers": ["cabida"],
        "disabled_providers": [],
        "provider": {"cabida": provider},
        "compaction": {"auto": True, "reserved": sizes.headroom},
    }
    if (result_bytes := sizes.largest_result * _BYTES_PER_TOKEN) < _OWN_RESULT_BYTES:
        ours["tool_output"] = {"max_bytes": result_bytes}
    if sizes.small:
        ours["permission"] = dict.fromkeys(SLIMMED, "deny")
    config = merge_settings(_read_users_content(session), ours)
    resolved = _resolve_config(session, config)
    config = merge_settings(config, _replace_own_models(resolved, model))
    config = merge_settings(_lift_time_limits(resolved), config)
    return Invocation(
        arguments=arguments.rest,
        environment={CONTENT_ENV: json.dumps(config), "OPENCODE_DISABLE_AUTOCOMPACT": ""},
        taken_away=SLIMMED if sizes.small else (),
        ignored=ignored,
    )


def _read_users_content(session: Session) -> Json:
    try:
        content = json.loads(session.environment.get(CONTENT_ENV) or "{}")
    except ValueError:
        content = None
    if not isinstance(content, dict):
        raise ConfigError(f"{CONTENT_ENV} must hold a plain JSON object. Mend it, or unset it.")
    return content


def _resolve_config(session: Session, config: Json) -> object:
    """Ask opencode for its merged configuration, which comes from many files and forms."""
    # Into a file, because it may exit before a pipe has taken everything.
    with tempfile.TemporaryFile(dir=session.folder) as output:
        try:
            subprocess.run(
                spell_command([session.executable, "debug", "config"]),
                env={**session.environment, CONTENT_ENV: json.dumps(config), "OPENCODE_PURE": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=_RESOLVE_SECONDS,
            )
            output.seek(0)
            return json.load(output)
        except (OSError, ValueError, subprocess.TimeoutExpired):
            # No other provider is enabled, so a model that is missed here is an error, not a leak.
            return None


def _replace_own_models(resolved: object, model: str) -> Json:
    """Point every agent, mode and command that names a model of its own at ours."""
    replaced: Json = {}
    for section in ("agent", "mode", "command"):
        entries = resolved.get(section) if isinstance(resolved, dict) else None
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if isinstance(entry, dict) and entry.get("model"):
                # A command is not valid without its template.
                required = {"template": entry["template"]} if "template" in entry else {}
                replaced.setdefault(section, {})[name] = {"model": model, **required}
    return replaced


def _lift_time_limits(resolved: object) -> Json:
    """Turn off those of our provider's limits that the user has not set."""
    stated = {}
    match resolved:
        case {"provider": {"cabida": {"options": dict(options)}}}:
            stated = options
    lifted = {limit: False for limit in ("headerTimeout", "chunkTimeout") if limit not in stated}
    return {"provider": {"cabida": {"options": lifted}}}


AGENT = Agent(
    command="opencode",
    title="opencode",
    install="npm install -g opencode-ai",
    fixed_prompt=5_000,
    invoke=invoke,
)
