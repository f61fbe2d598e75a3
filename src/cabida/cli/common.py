"""Options, input and output that the commands have in common."""

from __future__ import annotations

import errno
import glob
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from cabida.core.errors import ConfigError, InvalidRequest, LimitExceeded
from cabida.files import MAX_FILE_BYTES, read_file, read_stream

if TYPE_CHECKING:
    from cabida.config.consent import Ask
    from cabida.config.schema import Config
    from cabida.contracts import Contract
    from cabida.pipeline.runner import Pipeline

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="Configuration file. Else CABIDA_CONFIG or ./cabida.yaml."),
]
_CONTRACT_HELP = "A path, a configured name or a shipped one."
ContractArgument = Annotated[str, typer.Argument(metavar="CONTRACT", help=_CONTRACT_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", help="A route, a deployment or a catalogue model.")
]
UpstreamOption = Annotated[
    str | None, typer.Option("--upstream", help="A running server, in place of any deployments.")
]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Ask no engine or provider.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Spend money without asking.")]

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def sanitise(text: str) -> str:
    """Replace control characters, so that other people's text cannot steer the terminal."""
    return _CONTROL.sub("\ufffd", text)


def say(*parts: str | tuple[str, str], style: str = "") -> None:
    """Print one line on standard output. A part is text, or text and a style of its own."""
    safe = (sanitise(p) if isinstance(p, str) else (sanitise(p[0]), p[1]) for p in parts)
    out.print(Text.assemble(*safe, style=style), soft_wrap=True)


def note(text: str, style: str = "", end: str = "\n") -> None:
    """Print one line on standard error."""
    err.print(sanitise(text), style=style, end=end, soft_wrap=True)


def ask_before_spending(what: str) -> None:
    if not sys.stdin.isatty():
        raise InvalidRequest(f"{what} costs money, and there is no terminal to ask. Add --yes.")
    if not typer.confirm("Go on?", err=True):
        raise typer.Exit(1)


def find_asker(*terminals: int) -> Ask | None:
    """How to put a question to the user, on the first of these descriptors that is a terminal."""
    terminal = next(filter(_is_attended, terminals), None)
    if terminal is None:
        return None

    def ask(question: str) -> bool:
        try:
            os.write(terminal, f"{sanitise(question)} [y/N] ".encode())
            answer = os.read(0 if os.isatty(0) else terminal, 1024)
        except OSError:
            return False
        return answer.strip().lower() in (b"y", b"yes")

    return ask


def _is_attended(descriptor: int) -> bool:
    # A job in the background would be stopped by reading.
    if sys.platform != "win32":
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return os.isatty(descriptor)


def expand_wildcards(names: Iterable[str | Path]) -> list[str]:
    """Do for names of files what Windows's shells leave to the program."""
    if sys.platform != "win32":
        return list(map(str, names))
    expanded = []
    for name in map(os.path.expanduser, names):
        # Unlike `*` and `?`, a bracket can be part of a name there.
        expanded += sorted(glob.glob(name.replace("[", "[[]"), recursive=True)) or [name]  # noqa: PTH207
    return expanded


def open_config(path: Path | None) -> Config:
    from cabida.config.loader import load_config

    # A program that captures our output may still lend us its terminal as standard input.
    return load_config(path, find_asker(2))


def warn(*remarks: str) -> None:
    for remark in remarks:
        note(f"cabida: {remark}", "yellow")


def print_json(value: object) -> None:
    print(json.dumps(value, default=str), flush=True)


def read_input(path: str | Path, limit: int = MAX_FILE_BYTES) -> bytes:
    piped = str(path) == "-"
    try:
        return read_stream(sys.stdin.buffer, limit) if piped else read_file(Path(path), limit)
    except OSError as error:
        fault = LimitExceeded if error.errno == errno.EFBIG else InvalidRequest
        name = "standard input" if piped else path
        raise fault(f"Cannot read {name}: {error.strerror}.") from None


def resolve_contract(name_or_path: str, config_path: Path | None) -> Contract:
    from cabida.config.contract_files import load_contract
    from cabida.config.loader import find_config, read_config

    path = Path(name_or_path)
    named = {} if path.is_file() else read_config(find_config(config_path)).contracts
    try:
        return load_contract(named.get(name_or_path, name_or_path))
    except ConfigError as error:
        if path.exists() and path.suffix.lower() not in (".md", ".yaml", ".yml"):
            error.message += " The contract comes first, by its path or its name."
        raise


async def load_pipeline(config: Path | None, upstream: str | None) -> Pipeline:
    from cabida.client.async_client import discover, open_pipeline, with_deployments

    loaded = open_config(config)
    return open_pipeline(with_deployments(loaded, await discover(upstream)) if upstream else loaded)
