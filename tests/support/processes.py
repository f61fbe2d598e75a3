"""Start a server on loopback, wait until it answers, and always stop it."""

import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def answers(url: str) -> Callable[[], object]:
    return lambda: _direct.open(url, timeout=5).close()


def accepts(port: int) -> Callable[[], object]:
    return lambda: socket.create_connection(("127.0.0.1", port), timeout=5).close()


@contextmanager
def running(command: list, ready: Callable[[], object], **options) -> Iterator[subprocess.Popen]:
    """`ready` raises OSError until the server is up. `process.output()` gives its log."""
    with tempfile.NamedTemporaryFile("a+b") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | options
        process = subprocess.Popen(command, **options)

        def output() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        process.output = output
        try:
            deadline = time.monotonic() + 180
            while not _succeeds(ready):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{output()[-3000:]}")
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
