"""Find another program, and spell its command so that the arguments arrive as they are.

On Windows many programs are `.cmd` files, whose arguments cmd.exe would read as commands.
"""

import errno
import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cabida.files import read_file

_BATCH_SUFFIXES = (".bat", ".cmd")
_SUFFIXES = (".com", ".exe", *_BATCH_SUFFIXES)
_NPM_START = re.compile(r"^CALL :find_dp0\s+(IF EXIST \"%dp0%\\node\.exe\"|\"%dp0%)", re.M)
_NPM_CALL = re.compile(r'(?:^|(?P<node>"%_prog%")(?P<flags>[^"%]*))"%dp0%\\(?P<file>[^"]+)" +%\*')


def find_program(name: str) -> str | None:
    if sys.platform != "win32":
        return shutil.which(name)
    # `which` would look in the working folder first, which may be a stranger's project.
    folders = [""] if Path(name).name != name else filter(None, os.get_exec_path())
    suffixes = [""] if name.lower().endswith(_SUFFIXES) else _SUFFIXES
    files = (Path(folder.strip('"'), name + suffix) for folder in folders for suffix in suffixes)
    return next((str(file.absolute()) for file in files if os.path.isfile(file)), None)  # noqa: PTH113


def spell_command(command: Sequence[str], folder: Path | None = None) -> Sequence[str] | str:
    """What to give `subprocess`, which runs it in `folder`. Raises `OSError`, as that does."""
    if sys.platform != "win32":
        return command
    name, *arguments = command
    if folder and Path(name).name != name:
        name = str(folder / name)
    program = find_program(name) or name
    if not program.lower().endswith(_BATCH_SUFFIXES):
        return [program, *arguments]
    if target := read_npm_shim(Path(program)):
        # Without cmd.exe, a prompt may have many lines and Ctrl-C asks no question.
        return [*target, *arguments]
    return spell_batch_command([program, *arguments])


def read_npm_shim(shim: Path) -> list[str] | None:
    """The command that one of npm's `.cmd` files runs, or None for any other file."""
    text = read_file(shim).decode(errors="replace") if shim.suffix.lower() == ".cmd" else ""
    if not (_NPM_START.search(text) and (call := _NPM_CALL.search(text.strip().splitlines()[-1]))):
        return None
    file = str(shim.parent.joinpath(*call["file"].split("\\")))
    if not call["node"]:
        return [file]
    node = find_program(str(shim.with_name("node.exe"))) or find_program("node") or "node"
    return [node, *call["flags"].split(), file]


def spell_batch_command(command: Sequence[str]) -> str:
    # No quoting keeps these: a file that passes its arguments on with CALL expands them again.
    if any(re.search(r"[%\r\n]", word) for word in command):
        raise OSError(
            errno.EINVAL, "a batch file cannot be given an argument with % or a line break"
        )
    shell = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "cmd.exe")
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_quote_for_batch, command))}"'


def _quote_for_batch(word: str) -> str:
    if re.fullmatch(r"[\w.:/\\@+-]+", word, re.ASCII):
        return word
    # A doubled quote leaves cmd.exe inside the quotes, where `&`, `|` and the like are text.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    return f'"{escaped}"'
