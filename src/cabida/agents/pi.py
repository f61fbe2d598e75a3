"""Launch pi. It takes settings only from its folder, so it gets one that links to the user's."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from cabida.agents.agent import KEY_ENV, Agent, Invocation, Session
from cabida.agents.overrides import Arguments, merge_settings, read_settings
from cabida.core.errors import ConfigError

FOLDER_ENV = "PI_CODING_AGENT_DIR"
_OWN_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
_REPLACED = ("settings.json", "models.json", "auth.json")
_RESOURCES = ("packages", "extensions", "skills", "prompts", "themes")
_OWN_KEPT_TOKENS = 20_000


def invoke(session: Session) -> Invocation:
    if session.arguments and session.arguments[0] in _OWN_COMMANDS:
        # These call no model, and what they change is meant to last.
        return Invocation(arguments=session.arguments)
    arguments = Arguments(session.arguments)
    ignored = arguments.drop("--provider", "--model", "--models", "--api-key")
    named = [session.environment.get(FOLDER_ENV), *arguments.take("--agent-dir")][-1]
    theirs = Path(named or "~/.pi/agent").expanduser().absolute()
    _link_folder(theirs, session.folder / "pi")
    session.write("pi/settings.json", _build_settings(session, theirs))
    session.write("pi/models.json", {"providers": {"cabida": _describe_provider(session)}})
    model = f"cabida/{session.model}"
    return Invocation(
        # A project's settings and a resumed session would otherwise choose the model.
        arguments=["--model", model, "--models", model, *arguments.rest],
        environment={FOLDER_ENV: str(session.folder / "pi")},
        defaults={"PI_OFFLINE": "1"},
        ignored=ignored,
    )


def _link_folder(theirs: Path, ours: Path) -> None:
    try:
        # pi would make it too. Without it, a first session would go with our folder.
        (theirs / "sessions").mkdir(parents=True, exist_ok=True)
        ours.mkdir()
        for entry in theirs.iterdir():
            if entry.name.removesuffix(".lock") not in _REPLACED:
                _link(ours / entry.name, entry)
    except OSError as error:
        raise ConfigError(f"Cannot use pi's folder {theirs}: {error.strerror}.") from None


def _link(link: Path, target: Path) -> None:
    if sys.platform != "win32":
        link.symlink_to(target)
    elif target.is_dir():  # There, only an administrator may make a symbolic link.
        from _winapi import CreateJunction

        CreateJunction(str(target), str(link))
    else:
        link.hardlink_to(target)


def _build_settings(session: Session, folder: Path) -> dict[str, Any]:
    sizes = session.sizes
    theirs = {"httpIdleTimeoutMs": 0} | read_settings(folder / "settings.json")
    theirs |= {key: _anchor_paths(theirs[key], folder) for key in _RESOURCES if key in theirs}
    thresholds = {
        "reserveTokens": sizes.window - sizes.compact_at,
        "keepRecentTokens": min(sizes.compact_at // 4, _OWN_KEPT_TOKENS),
    }
    ours = {
        # For a pi that an extension starts, as a subagent.
        "defaultProvider": "cabida",
        "defaultModel": session.model,
        "enabledModels": [f"cabida/{session.model}"],
        "compaction": {"enabled": True, "modelOverrides": {f"cabida/{session.model}": thresholds}},
    }
    return merge_settings(theirs, ours)


def _anchor_paths(entry: Any, folder: Path) -> Any:
    """Make absolute the paths that lead out of the user's folder, since no link stands for them."""
    match entry:
        case list():
            return [_anchor_paths(item, folder) for item in entry]
        case {"source": source}:
            return entry | {"source": _anchor_paths(source, folder)}
        case str() if outside := re.fullmatch(r"([!+-]?)(\.\.(?:[/\\].*)?)", entry):
            return outside[1] + os.path.normpath(folder / outside[2])
    return entry


def _describe_provider(session: Session) -> dict[str, Any]:
    sizes = session.sizes
    model = {
        "id": session.model,
        "contextWindow": sizes.window,
        "maxTokens": sizes.answer_cap,
        # It would lower the cap by a margin of its own, below the room that is free.
        "samplingParams": {"max_tokens": sizes.answer_cap},
    }
    return {
        "baseUrl": f"{session.address}/v1",
        "api": "openai-completions",
        "apiKey": f"${KEY_ENV}",
        "compat": {"maxTokensField": "max_tokens"},
        "models": [model],
    }


AGENT = Agent(
    command="pi",
    title="pi",
    install="npm install -g @earendil-works/pi-coding-agent",
    fixed_prompt=1_600,
    min_node=(22, 19),
    invoke=invoke,
)
