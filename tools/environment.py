"""Make the checkout's virtual environment with nothing but Python, and step into it.

`python tools/environment.py` only installs, with the group `dev`.
"""

import hashlib
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
LOCK = ROOT / "uv.lock"
EXTRAS = {"demo": "images", "dev": "azure,bedrock,images,offline,otel,postgres,redis,sdk,vertex"}


def locked_uv() -> str:
    """The requirement for uv itself, which must be installed before it can read the lock."""
    (version,) = re.findall(r'^name = "uv"\nversion = "(.+)"$', LOCK.read_text("utf-8"), re.M)
    return f"uv=={version}"


def install(group: str) -> None:
    """Install `group` and its extras at the versions in uv.lock, unless that is done already."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this runs before any version is enforced
        sys.exit("cabida needs Python 3.11 or later.")
    stamp = VENV / f".installed-{group}"
    sources = (ROOT / "pyproject.toml").read_bytes() + LOCK.read_bytes() + EXTRAS[group].encode()
    wanted = hashlib.sha256(sources).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV} (first run, or the dependencies changed)", file=sys.stderr)
    # The groups share one environment, so --inexact keeps the other's packages, and uv itself.
    sync = [VENV / "bin" / "uv", "sync", "--quiet", "--locked", "--inexact", "--compile-bytecode"]
    sync += ["--python", PYTHON, "--no-default-groups", "--group", group]
    sync += [f"--extra={extra}" for extra in EXTRAS[group].split(",")]
    variables = os.environ | {"UV_PROJECT_ENVIRONMENT": str(VENV)}
    try:
        if not (VENV / "bin" / "uv").exists():
            venv.create(VENV, with_pip=True)
            subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", locked_uv()], check=True)
        subprocess.run(sync, cwd=ROOT, env=variables, check=True)
    except subprocess.CalledProcessError:
        sys.exit("The installation failed, for the reason above.")
    stamp.write_text(wanted)


def enter(group: str, *arguments: str) -> None:
    """Install `group`, then become the environment's Python running `arguments`."""
    install(group)
    os.chdir(ROOT)
    os.execv(PYTHON, [str(PYTHON), *arguments])


if __name__ == "__main__":
    install("dev")
