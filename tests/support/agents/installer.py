"""Install the coding agents that cabida is tested with, at pinned versions."""

import subprocess
import sys
from pathlib import Path

from tests.support import program_cache

FROM_NPM = {
    "claude": ("@anthropic-ai/claude-code", "2.1.358"),
    "codex": ("@openai/codex", "0.177.3"),
    "opencode": ("opencode-ai", "1.19.5"),
}
AIDER_VERSION = "0.86.2"


def executable(agent: str) -> Path:
    if agent in FROM_NPM:
        return program_cache.npm_package(*FROM_NPM[agent]) / ".bin" / agent
    return program_cache.cached(f"aider-{AIDER_VERSION}", _install_aider) / "bin" / "aider"


def _install_aider(folder: Path) -> None:
    """In an environment of its own, since it pins every one of its dependencies."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    python = sys.executable if sys.version_info < (3, 13) else "3.12"  # The newest that it takes.
    subprocess.run([*uv, "venv", "--python", python, folder], check=True)
    install = ["pip", "install", "--compile-bytecode", "--python", folder / "bin" / "python"]
    subprocess.run([*uv, *install, f"aider-chat=={AIDER_VERSION}"], check=True)
