"""The entry point. Only the command that was asked for is imported.

A command exits with 0 if all was admitted or valid, 1 if something was rejected, invalid or
stopped, 2 for bad input or configuration, and 3 if an upstream failed.
"""

import io
import os
import sys
from importlib import import_module
from itertools import takewhile
from typing import Annotated

import typer

from cabida.cli import COMMANDS, EXTENSION
from cabida.cli.common import note, print_json
from cabida.core.errors import CabidaError


def main() -> None:
    arguments = sys.argv[1:]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        # A pipe or a file would get the system's code page, which lacks most scripts, and a
        # second carriage return in each row of CSV.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        if arguments and arguments[0] in COMMANDS:
            name = arguments[0]
            package = EXTENSION.__name__ if name in EXTENSION.COMMANDS else "cabida.cli"
            _run(import_module(f"{package}.{name}").app, arguments[1:], f"cabida {name}")
        else:
            _run(_overview(), arguments or ["--help"], "cabida")
    except CabidaError as error:
        # What follows `--` is another program's.
        if "--json" in takewhile(lambda argument: argument != "--", arguments):
            print_json({"verdict": "invalid", "error": error.message, "code": error.code})
        note(f"cabida: {error.message}")
        sys.exit(error.exit_status)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Spare it a second error from the final flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(app: typer.Typer, arguments: list[str], name: str) -> None:
    command = typer.main.get_command(app)
    command.params = [param for param in command.params if "completion" not in (param.name or "")]
    command.main(arguments, prog_name=name, help_option_names=["-h", "--help"])


def _overview() -> typer.Typer:
    app = typer.Typer(add_completion=False)

    @app.callback(invoke_without_command=True)
    def cabida(
        version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    ) -> None:
        """Nothing reaches a model unmeasured, and nothing leaves it unchecked."""
        if version:
            print("cabida", import_module("importlib.metadata").version("cabida"))

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
