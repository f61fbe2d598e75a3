"""Install programs into the user's cache: from npm, and from conda-forge with no conda."""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from tests.support.markers import COSTLY, require_marker

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cabida-dev"
# On Apple silicon there is no separate CPU build.
_CPU = "" if sys.platform == "darwin" and platform.machine() == "arm64" else " cpu*"
PACKAGES = {
    "geckodriver": ("geckodriver", "geckodriver"),
    "llama-server": ("llama.cpp-9222", f"llama.cpp ==9222{_CPU}"),
    "node": ("nodejs-22", "nodejs >=22.19,<23"),
    "ollama": ("ollama-0.24.0", f"ollama ==0.24.0{_CPU}"),
    "postgres": ("postgresql", "postgresql"),
    "python3.13": ("python-3.13", "python 3.13.* *cp313"),
    "valkey-server": ("valkey", "valkey-server"),
}
MARKERS = {
    "geckodriver": "browser",
    "llama-server": "engine",
    "node": "agent",
    "ollama": "engine",
    "postgres": "database",
    "python3.13": "slow",
    "valkey-server": "database",
}


def cached(name: str, build: Callable[[Path], None], cache: Path = CACHE) -> Path:
    """Build a folder once, even when several processes ask for it or one was interrupted."""
    require_marker(f"{name}, which is installed on first use", "slow", COSTLY)
    folder = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{name}.lock"):
        if not (folder / ".ready").exists():
            print(f"Preparing {name} (first run only)", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".ready").touch()
    return folder


def program(name: str) -> Path:
    require_marker(name, MARKERS[name])
    folder, spec = PACKAGES[name]

    def build(prefix: Path) -> None:
        # In a process of its own, since the caller may be inside an event loop.
        install = [sys.executable, "-m", __name__, spec, prefix]
        subprocess.run(install, cwd=ROOT, check=True)

    # PostgreSQL refuses to run as root, and the user who runs it cannot read root's cache.
    shared = name == "postgres" and os.geteuid() == 0
    return cached(folder, build, Path("/var/cache/cabida-dev") if shared else CACHE) / "bin" / name


def npm_package(name: str, version: str) -> Path:
    """The `node_modules` folder of one pinned package."""

    def build(folder: Path) -> None:
        quietly = ["--silent", "--no-audit", "--no-fund", "--no-update-notifier"]
        install = ["npm", "install", *quietly, "--prefix", folder, f"{name}@{version}"]
        subprocess.run(install, check=True, stdin=subprocess.DEVNULL)

    return cached(f"{name.rpartition('/')[2]}-{version}", build) / "node_modules"


async def _install(spec: str, prefix: str) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    # Skips the interpreter's teardown, which the installer's native threads need not survive.
    os._exit(0)
