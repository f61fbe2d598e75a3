"""Install the coding agents that cabida is tested with, at pinned versions."""

import platform
import subprocess
import sys
from pathlib import Path

from tests.support import program_cache

_CPU = "x64" if platform.machine() == "x86_64" else "arm64"
FROM_NPM = {
    "claude": ("@anthropic-ai/claude-code", "2.1.358"),
    "codex": ("@openai/codex", "0.177.3"),
    "opencode": ("opencode-ai", "1.19.5"),
    "pi": ("@earendil-works/pi-coding-agent", "1.11.0"),
    "qwen": ("@qwen-code/qwen-code", "0.24.4"),
    # The program itself. The package `cline` adds a launcher, and an SDK that is slow to install.
    "cline": (f"@cline/cli-{sys.platform}-{_CPU}", "3.0.76"),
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
