"""Run the Windows build's main jobs under Wine: `python tools/wine.py [JOB]...`. Not part of CI.

It needs micromamba, npm, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32. Windows's
Python and Node.js come from conda-forge, and are kept with the rest in `--folder`.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = ROOT / ".venv" / "bin" / "uv"
AGENT = "@qwen-code/qwen-code@0.24.4"
COMPILER = "x86_64-w64-mingw32-gcc"
# Rust's extensions ask this library for random bytes, and Wine 8 lacks it.
RANDOM_SOURCE = """
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) {
    return SystemFunction036(data, (ULONG)size);
}
"""


def run(*command, **options) -> None:
    subprocess.run(command, check=True, **options)


def prepare_wine(prefix: Path) -> None:
    library = prefix / "drive_c/windows/system32/bcryptprimitives.dll"
    if not library.exists():
        run("wine", "winecfg", "-v", "win10")
    if not library.exists():
        build = (COMPILER, "-shared", "-x", "c", "-", "-o", library, "-ladvapi32")
        run(*build, input=RANDOM_SOURCE, text=True)


def install_python(python: Path) -> None:
    if not (python / "python.exe").exists():
        source = ("--platform", "win-64", "--channel", "conda-forge")
        run("micromamba", "create", "-qy", "--prefix", python, *source, "python=3.12", "nodejs=22")
    (python / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # It aborts under Wine 8.


def install_cabida(python: Path) -> None:
    target = ("--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.12")
    place = ("--target", python / "Lib/site-packages", "--reinstall-package", "cabida")
    run(UV, "pip", "install", "--quiet", *target, *place, ".[offline,images]", cwd=ROOT)


def install_agent(folder: Path) -> None:
    """Install Qwen Code, which is plain JavaScript, and so the same on every system."""
    if not (folder / "node_modules").exists():
        quietly = ("--silent", "--no-audit", "--no-fund", "--ignore-scripts")
        run("npm", "install", *quietly, "--os=win32", "--prefix", folder, AGENT)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="names in tools/wine_jobs.py; else all")
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/cabida-wine")
    options = parser.parse_args()
    if missing := [
        name for name in ("wine", "micromamba", "npm", COMPILER, UV) if not shutil.which(name)
    ]:
        sys.exit(f"This needs {', '.join(map(str, missing))}. See --help and CONTRIBUTING.md.")
    folder = options.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(
        WINEPREFIX=str(folder / "prefix"), WINEDEBUG="-all", WINEDLLOVERRIDES="ucrtbase=n,b"
    )
    prepare_wine(folder / "prefix")
    install_python(folder / "python")
    install_cabida(folder / "python")
    install_agent(folder / "agent")
    jobs = ["wine", folder / "python/python.exe", "-m", "tools.wine_jobs", *options.jobs]
    # Under Wine, Python does not start unless its standard streams are pipes or a terminal.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(jobs, cwd=ROOT, **pipes) as wine:
        for line in wine.stdout:
            print(line.decode(errors="replace").rstrip(), flush=True)
    return wine.returncode


if __name__ == "__main__":
    sys.exit(main())
