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

from cabida.programs import spell_command
from cabida.upstream.credentials import NoToken, Token

COMMAND_SECONDS = 20.0
OUTPUT_BYTES = 16 * 1024
KEY_SECONDS = 600
"""A command does not say how long its key lasts."""
_END = os.urandom(16)


def run_key_command(command: Sequence[str], folder: Path | None) -> Token:
    reading, writing = os.pipe()
    try:
        process = subprocess.Popen(
            spell_command(command, folder),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=writing,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        os.close(reading)
        os.close(writing)
        raise NoToken(f"it could not be started ({error.strerror})") from None
    late = threading.Event()

    def mark_the_end() -> None:
        # A helper that the command leaves running holds the pipe open, so no end of file comes.
        try:
            process.wait(COMMAND_SECONDS)
        except subprocess.TimeoutExpired:
            late.set()
            _kill(process)
            process.wait()
        with suppress(OSError), os.fdopen(writing, "wb", buffering=0) as pipe:
            pipe.write(_END)

    threading.Thread(target=mark_the_end, daemon=True).start()
    output = b""
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        while _END not in output and len(output) <= OUTPUT_BYTES and (more := pipe.read(4096)):
            output += more
    output = output.partition(_END)[0]
    if late.is_set():
        raise NoToken(f"it did not finish within {COMMAND_SECONDS:g} seconds")
    if len(output) > OUTPUT_BYTES:
        _kill(process)
        raise NoToken(f"it printed more than {OUTPUT_BYTES} bytes")
    if process.returncode:
        raise NoToken(f"it ended with status {process.returncode}")
    return Token(output.decode("utf-8-sig", "replace").strip(), time.time() + KEY_SECONDS)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill it and its children."""
    with suppress(OSError):
        if sys.platform == "win32":
            import psutil

            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
