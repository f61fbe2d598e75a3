"""Check that Node.js can run an agent. On an old one, an agent's own error hides the cause."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from cabida.agents.agent import Agent
from cabida.core.errors import ConfigError
from cabida.programs import find_program, read_npm_shim

_VERSION_SECONDS = 30


def check_node(agent: Agent, executable: str) -> None:
    # If the program cannot be read or Node.js cannot be asked, starting it will say why.
    with suppress(OSError, subprocess.SubprocessError):
        if _is_node_script(executable) and (fault := _find_fault(agent.min_node)):
            least = f" {'.'.join(map(str, agent.min_node))} or later" if agent.min_node else ""
            raise ConfigError(f"{agent.title} needs Node.js{least}, but {fault}.")


def _is_node_script(executable: str) -> bool:
    *_, script = read_npm_shim(Path(executable)) or [executable]
    with Path(script).open("rb") as program:
        return bool(re.match(rb"#!\s*\S*/env\s+(-S\s+)?node\b", program.read(100)))


def _find_fault(least: tuple[int, ...]) -> str | None:
    if not (node := find_program("node")):
        return "there is no `node` on PATH"
    if not least:
        return None
    said = subprocess.check_output(
        [node, "--version"], stdin=subprocess.DEVNULL, text=True, timeout=_VERSION_SECONDS
    )
    version = tuple(map(int, re.findall(r"\d+", said)))
    return f"{node} is {said.strip()}. Put a newer one on PATH" if () < version < least else None
