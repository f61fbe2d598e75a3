"""Environments for the tools that we compare against, which cannot share ours.

Each is built once with uv, under the user's cache folder. `python benchmarks/peers.py NAME` builds
one and prints its interpreter.
"""

import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

REQUIREMENTS = {
    "transformers": ["transformers==5.27.1", "jinja2"],
    "langchain": ["langchain-core==1.9.6", "jinja2", "tokenizers"],
    "litellm": ["litellm==1.114.2"],
    "litellm-proxy": ["litellm[proxy]==1.108.22"],
    "smg": ["smg==1.13.0"],
    "forge": ["forge-guardrails==0.10.0"],
    "bfcl": ["--no-deps", "bfcl-eval==2026.3.23"],
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cabida" / "peers"


def python(name: str, base: str | Path = sys.executable) -> Path:
    """The peer's interpreter. Its console scripts are in the same folder."""
    folder = CACHE / name
    interpreter = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    record, wanted = folder / "requirements.txt", "\n".join(REQUIREMENTS[name])
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not (interpreter.exists() and record.is_file() and record.read_text() == wanted):
            print(f"Installing {name} in {folder}", file=sys.stderr)
            _uv("venv", "--clear", "--python", base, folder)
            _uv("pip", "install", "--python", interpreter, *REQUIREMENTS[name])
            record.write_text(wanted)
    return interpreter


def environment() -> dict[str, str]:
    """Variables that keep a peer from fetching prices or reporting on its use."""
    return os.environ | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_TELEMETRY": "False",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "DO_NOT_TRACK": "1",
        "TRANSFORMERS_VERBOSITY": "error",
    }


def _uv(*arguments: str | Path) -> None:
    subprocess.run([find_uv_bin(), "--quiet", "--no-config", *arguments], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in REQUIREMENTS:
        sys.exit(f"usage: peers.py {'|'.join(REQUIREMENTS)}")
    print(python(sys.argv[1]))
