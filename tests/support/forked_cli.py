"""Run the command in a fork of a process that has done its imports, which take most of a run."""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
# None of these reads the environment or the terminal as it is imported.
_context.set_forkserver_preload(
    [
        *("alembic.command", "genai_prices.data", "jinja2.sandbox", "jsonschema", "numpy"),
        *("rich.table", "sqlalchemy.dialects.sqlite", "tiktoken", "tokenizers", "typer"),
        *("cabida.client.async_client", "cabida.contracts.contract", __name__),
    ]
)


def run_forked(arguments, cwd, input, env):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for path, text in zip(streams, (input, "", ""), strict=True):
            path.write_text(text)
        child = _context.Process(target=_run, args=(arguments, cwd, env, streams))
        child.start()
        try:
            child.join()
        finally:
            child.kill()
        written = (path.read_text() for path in streams[1:])
        return subprocess.CompletedProcess(arguments, child.exitcode, *written)


def _run(arguments, cwd, env, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["cabida", *arguments]
    from cabida.cli.main import main

    try:
        main()
    finally:
        atexit._run_exitfuncs()
