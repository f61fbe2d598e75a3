"""Make the checkout's virtual environment with nothing but Python, and step into it."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
EXTRAS = {"demo": "images", "dev": "azure,bedrock,images,offline,otel,postgres,redis,sdk,vertex"}


def install(group: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any version is enforced
        sys.exit("cabida needs Python 3.11 or later.")
    stamp = VENV / f".installed-{group}"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV} (first run only)", file=sys.stderr)
    if not (VENV / "bin" / "uv").exists():
        venv.create(VENV, with_pip=True)
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "uv"], check=True)
    uv = [VENV / "bin" / "uv", "pip", "install", "--quiet", "--compile-bytecode"]
    project = ["--editable", f".[{EXTRAS[group]}]", "--group", group]
    subprocess.run([*uv, "--python", PYTHON, *project], cwd=ROOT, check=True)
    stamp.write_text(wanted)


def enter(group: str, *arguments: str) -> None:
    """Install `group`, then become the environment's Python running `arguments`."""
    try:
        install(group)
    except subprocess.CalledProcessError:
        sys.exit("The installation failed, for the reason above.")
    os.chdir(ROOT)
    os.execv(PYTHON, [str(PYTHON), *arguments])
