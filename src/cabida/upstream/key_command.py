"""Run `api_key_command`. Nothing that it prints is ever shown."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cabida.upstream.credentials import NoToken, Token

COMMAND_SECONDS = 20.0
OUTPUT_BYTES = 16 * 1024
KEY_SECONDS = 600
"""A command does not say how long its key lasts."""


def run_key_command(command: Sequence[str], folder: Path | None) -> Token:
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise NoToken(f"it could not be started ({error.strerror})") from None
    late = threading.Event()

    def give_up() -> None:
        late.set()
        _kill(process)

    timer = threading.Timer(COMMAND_SECONDS, give_up)
    timer.daemon = True
    timer.start()
    with process:
        output = process.stdout.read(OUTPUT_BYTES + 1) if process.stdout else b""
        if len(output) > OUTPUT_BYTES:
            _kill(process)
    timer.cancel()
    if late.is_set():
        raise NoToken(f"it did not finish within {COMMAND_SECONDS:g} seconds")
    if len(output) > OUTPUT_BYTES:
        raise NoToken(f"it printed more than {OUTPUT_BYTES} bytes")
    if process.returncode:
        raise NoToken(f"it ended with status {process.returncode}")
    return Token(output.decode("utf-8-sig", "replace").strip(), time.time() + KEY_SECONDS)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Its children too, since they would hold its output open."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
