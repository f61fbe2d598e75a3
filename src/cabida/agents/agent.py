"""What the launcher tells an agent's module, and what it gets back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cabida.agents.token_limits import TokenLimits
from cabida.core.conversation import Api

KEY_ENV = "CABIDA_RUN_KEY"
"""Holds the run's own key, in our environment and the agent's."""
PATIENCE_MS = 7 * 24 * 3600 * 1000
"""For an agent's time limit that cannot be turned off. The gateway decides when to give up."""


@dataclass(frozen=True, kw_only=True)
class Session:
    executable: str
    arguments: Sequence[str]
    environment: Mapping[str, str]
    address: str
    """The gateway's, without `/v1`."""
    key: str = field(repr=False)
    model: str
    sizes: TokenLimits
    hosted_tools: bool
    """A deployment can run a provider's own tools for this agent, such as web search."""
    folder: Path
    """Private, and removed when the agent ends."""

    def write(self, name: str, content: object) -> Path:
        path = self.folder / name
        path.touch(0o600, exist_ok=False)
        path.write_text(json.dumps(content), "utf-8")
        return path


@dataclass(frozen=True, kw_only=True)
class Invocation:
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    """Laid over the user's. An empty value removes the variable."""
    defaults: Mapping[str, str] = field(default_factory=dict)
    """Variables that are set only where the user has not set them."""
    taken_away: Sequence[str] = ()
    ignored: Sequence[str] = ()
    """The user's options that would have led away from the gateway."""


@dataclass(frozen=True, kw_only=True)
class Agent:
    command: str
    title: str
    install: str
    api: Api = "chat"
    fixed_prompt: int
    """The tokens of its system prompt and its slimmed tools."""
    needs_tools: bool = True
    min_node: tuple[int, ...] = ()
    """The oldest Node.js that runs it, where npm installed it."""
    spare_tools: tuple[str, ...] = ()
    """Patterns of tools that it has no setting to drop. On a small window the gateway does."""
    invoke: Callable[[Session], Invocation]
