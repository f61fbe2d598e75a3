"""Launch Qwen Code. Its system settings beat the user's, and its system defaults yield to them."""

import sys
from pathlib import Path

from cabida.agents.agent import PATIENCE_MS, Agent, Invocation, Session
from cabida.agents.overrides import Arguments, merge_settings, read_settings
from cabida.core.conversation import Json

SETTINGS_ENV = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
DEFAULTS_ENV = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
CORE_TOOLS = ("read_file", "write_file", "edit", "run_shell_command", "grep_search", "glob")
_SLIMMED = (
    *("cron_create", "cron_delete", "cron_list", "loop_wakeup", "get_goal", "update_goal"),
    *("enter_worktree", "exit_worktree", "notebook_edit"),
)
_SYSTEM_FOLDER = {
    "darwin": "/Library/Application Support/QwenCode",
    "win32": "C:/ProgramData/qwen-code",
}.get(sys.platform, "/etc/qwen-code")
_OTHER_MODELS = ("fastModel", "advisorModel", "visionModel", "compactionModel", "modelFallbacks")
_OTHER_ADDRESSES = ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL")
_KEPT_BACK = 33_000
"""In any larger window, it compacts at least this far below the top."""
_CHARACTERS_PER_TOKEN = 4
_OWN_RESULT_CHARACTERS = 25_000
_NO_TIME_LIMITS = {
    "model": {"generationConfig": {"timeout": 0}},
    "permissions": {
        "autoMode": {"classifier": {"timeouts": {"stage1Ms": PATIENCE_MS, "stage2Ms": PATIENCE_MS}}}
    },
    "memory": {"agentTimeoutMinutes": 0},
    "env": {"QWEN_STREAM_IDLE_TIMEOUT_MS": "0", "QWEN_STREAM_MAX_LIFETIME_MS": "0"},
}


def invoke(session: Session) -> Invocation:
    arguments = Arguments(session.arguments)
    ignored = arguments.drop(
        *("--model", "-m", "--fallback-model", "--auth-type"),
        *("--openai-api-key", "--openai-base-url"),
    )
    # An administrator's files are replaced by ours, so ours hold what they say.
    system = Path(session.environment.get(SETTINGS_ENV) or f"{_SYSTEM_FOLDER}/settings.json")
    defaults = Path(session.environment.get(DEFAULTS_ENV) or system.parent / "system-defaults.json")
    files = {
        SETTINGS_ENV: merge_settings(read_settings(system), _build_settings(session)),
        DEFAULTS_ENV: merge_settings(_NO_TIME_LIMITS, read_settings(defaults)),
    }
    variables = {
        **{name: str(session.write(f"{name}.json", content)) for name, content in files.items()},
        "OPENAI_BASE_URL": f"{session.address}/v1",
        "OPENAI_API_KEY": session.key,
        "OPENAI_MODEL": session.model,
        # A subagent's file may name a model of another protocol, whose address comes from these.
        **dict.fromkeys(_OTHER_ADDRESSES, session.address),
        "ANTHROPIC_API_KEY": session.key,
        "QWEN_USAGE_STATISTICS_ENABLED": "0",
    }
    slimmed = ["schedules", "goals", "worktrees", "notebooks", "its bundled skills"]
    return Invocation(
        arguments=arguments.rest,
        environment=variables,
        taken_away=slimmed if session.sizes.small else (),
        ignored=ignored,
    )


def _build_settings(session: Session) -> Json:
    sizes = session.sizes
    window = sizes.window
    if window > _KEPT_BACK:
        # Told 40,960, it would compact at 7,960.
        window = max(window, sizes.compact_at + _KEPT_BACK)
    # Its own cap falls to 4,000 long before the window is full. `extra_body` replaces it.
    generation = {"contextWindowSize": window, "extra_body": {"max_tokens": sizes.answer_cap}}
    settings: Json = {
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": session.model, "generationConfig": generation},
        # An empty object would be merged with the user's.
        "modelProviders": None,
        **dict.fromkeys(_OTHER_MODELS, ""),
        "context": {"autoCompactThreshold": sizes.compact_at / window},
        "general": {"enableAutoUpdate": False},
        "tools": {"webSearch": {"enabled": False}},
    }
    if (characters := sizes.largest_result * _CHARACTERS_PER_TOKEN) < _OWN_RESULT_CHARACTERS:
        settings["tools"]["truncateToolOutputThreshold"] = characters
    if sizes.small:
        # The rest stay within reach of its `tool_search`.
        settings["tools"] |= {"eager": CORE_TOOLS, "disabled": _SLIMMED}
        settings["skills"] = {"disabledLevels": ["bundled"]}
        # It would fill the room that a compaction has just made.
        settings["model"]["chatCompression"] = {"maxRecentFilesToRetain": 0}
    return settings


AGENT = Agent(
    command="qwen",
    title="Qwen Code",
    install="npm install -g @qwen-code/qwen-code",
    fixed_prompt=10_400,
    min_node=(22,),
    invoke=invoke,
)
