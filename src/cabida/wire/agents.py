"""Recognise a coding agent, its session, and what part a request plays in that."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.core.conversation import Conversation, joined_text, leading_system

Kind: TypeAlias = Literal["main", "subagent", "title", "compaction", "side"]

# A subagent of opencode's has a session of its own, so its parent's comes first.
_SESSIONS = ("x-claude-code-session-id", "session-id", "x-parent-session-id", "x-session-id")
_CODEX_KIND = re.compile(r'"request_kind"\s*:\s*"(\w+)"')


class Caller(Struct, frozen=True):
    agent: str | None = None
    session: str | None = None
    kind: Kind = "main"

    @property
    def final_status(self) -> int:
        """The HTTP status after which it does not send a request again."""
        # Claude Code answers a 400 with three more tries, each without some of its features.
        return 412 if self.agent == "Claude Code" else 400


_NOBODY = Caller()


def recognise(headers: Mapping[str, str], conversation: Conversation) -> Caller:
    session = next(filter(None, map(headers.get, _SESSIONS)), None)
    client = headers.get("user-agent", "")
    for agent, opening, own_header, kind_of in _AGENTS:
        if client.startswith(opening) or (own_header and own_header in headers):
            return Caller(agent, session, kind_of(headers, conversation))
    if kind := _cline(conversation):
        return Caller("Cline", session, kind)
    if session is None:
        return _NOBODY
    helping = "x-parent-session-id" in headers or "x-openai-subagent" in headers
    return Caller(None, session, "subagent" if helping else "main")


def _claude_code(headers: Mapping[str, str], conversation: Conversation) -> Kind:
    """It says which only where its hint headers are turned on."""
    hint = headers.get("x-claude-code-request-class")
    asked = next(
        (message for message in reversed(conversation.messages) if message.role == "user"), None
    )
    summarise = asked and "create a detailed summary of" in joined_text(asked.parts[-1:])[:2000]
    if hint == "compaction" or (hint is None and summarise):
        return "compaction"
    if hint == "subagent" or "x-claude-code-agent-id" in headers:
        return "subagent"
    answered = any(message.role == "assistant" for message in conversation.messages)
    if hint == "auxiliary" or (hint is None and not (conversation.tools or answered)):
        return "title" if _wants_title(conversation) else "side"
    return "main"


def _codex(headers: Mapping[str, str], conversation: Conversation) -> Kind:
    metadata = headers.get("x-codex-turn-metadata", "")
    if '"thread_title"' in metadata:
        return "title"
    stated = _CODEX_KIND.search(metadata)
    if stated and stated[1] != "turn":
        return "compaction" if stated[1] == "compaction" else "side"
    return "subagent" if "x-openai-subagent" in headers else "main"


def _opencode(headers: Mapping[str, str], conversation: Conversation) -> Kind:
    if not conversation.tools:
        return "title" if _wants_title(conversation) else "compaction"
    return "subagent" if "x-parent-session-id" in headers else "main"


def _pi(headers: Mapping[str, str], conversation: Conversation) -> Kind:
    summarises = _read_system(conversation).startswith("You are a context summarization assistant")
    return "compaction" if summarises else "main"


def _qwen_code(headers: Mapping[str, str], conversation: Conversation) -> Kind:
    system = _read_system(conversation)
    last = conversation.messages[-1:]
    asked = joined_text(last[0].parts[-1:]) if last and last[0].role == "user" else ""
    if asked.endswith("produce the <state_snapshot> XML."):
        return "compaction"
    if asked.startswith("[SUGGESTION MODE") or "memory extraction subagent" in system[:200]:
        return "side"
    if all(tool.name == "respond_in_schema" for tool in conversation.tools):
        return "title" if _wants_title(conversation) else "side"
    return "subagent" if "Important Rules:\n - You operate in non-interactive" in system else "main"


def _cline(conversation: Conversation) -> Kind | None:
    """No header names it, so it is known by its prompts and tools. None is for another caller."""
    system = _read_system(conversation)
    if system.startswith("Summarize the provided coding session into a concise continuation note"):
        return "compaction"
    if system.startswith("You are Cline, "):
        return "main"
    tools = {tool.name for tool in conversation.tools}
    if not {"read_files", "search_codebase", "fetch_web_content"} <= tools:
        return None
    # The system prompt is then the user's own, or one that the model wrote for a subagent.
    return "main" if tools & {"submit_and_exit", "team_spawn_teammate"} else "subagent"


def _read_system(conversation: Conversation) -> str:
    return joined_text(conversation.messages[0].parts) if leading_system(conversation) else ""


def _wants_title(conversation: Conversation) -> bool:
    return (
        bool(conversation.messages)
        and "title" in joined_text(conversation.messages[0].parts)[:600].lower()
    )


_AGENTS: tuple[tuple[str, str, str, Callable[[Mapping[str, str], Conversation], Kind]], ...] = (
    ("Claude Code", "claude-cli/", "x-claude-code-session-id", _claude_code),
    ("Codex", "codex", "x-codex-turn-metadata", _codex),
    ("opencode", "opencode/", "x-opencode-session-id", _opencode),
    ("pi", "pi/", "", _pi),
    ("Qwen Code", "QwenCode/", "", _qwen_code),
)
