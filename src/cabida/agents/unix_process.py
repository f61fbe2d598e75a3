"""Run a program as if the shell had started it: the terminal, signals and status are its own.

It stays in our process group, so pipelines and job control work as ever. A signal sent to the
group, as the terminal's are, reaches it without us. One sent to us alone is passed on.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from cabida.core.errors import ConfigError

assert sys.platform != "win32"

_FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP)
PASSED_ON = (*_FROM_TERMINAL, signal.SIGTERM, signal.SIGTSTP)

# A signal does not say whom else it was sent to. This process sits in our group with signals
# blocked, and when asked about one, says whether it has it too.
_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    pending = asked[0] in signal.sigpending()
    if pending:
        signal.sigwait(asked)
    os.write(1, bytes([pending]))
"""


def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, and return its exit status or 128 plus the signal that ended it.

    The caller should exit soon after, since the terminal's signals stay ignored.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        had_it = group_got(number)
        if child is None:
            early.append(number)
        elif not had_it and child.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    with _start_witness() as group_got, _handle_signals(pass_on):
        try:
            # Descriptors that we inherited may be meant for it, as in `<(command)`.
            child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise ConfigError(f"Cannot start {command[0]}: {error.strerror}.") from None
        for number in early:
            os.kill(child.pid, number)
        child.returncode = status = _wait(child.pid)
    return status if status >= 0 else 128 - status


def _wait(pid: int) -> int:
    while os.WIFSTOPPED(status := os.waitpid(pid, os.WUNTRACED)[1]):
        # The shell watches us, and takes the terminal back only when we stop too.
        _stop_until_continued(os.WSTOPSIG(status))
        os.kill(pid, signal.SIGCONT)
    return os.waitstatus_to_exitcode(status)


def _stop_until_continued(number: int) -> None:
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(signal.SIGTSTP, handler)


@contextmanager
def _handle_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    # What we were started ignoring, as under nohup, the program inherits as ignored.
    heeded = [number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        # Agents quit on repeated Ctrl-C. One too many must not cost the ledger or the status.
        for number, previous in before.items():
            signal.signal(number, signal.SIG_IGN if number in _FROM_TERMINAL else previous)


@contextmanager
def _start_witness() -> Iterator[Callable[[int], bool]]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    try:
        witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def group_got(number: int) -> bool:
        assert witness.stdin and witness.stdout
        try:
            os.write(witness.stdin.fileno(), bytes([number]))
            return os.read(witness.stdout.fileno(), 1) == b"\x01"
        except OSError:
            return False

    with witness:
        yield group_got
