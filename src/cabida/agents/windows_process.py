"""Run a program in our console on Windows, where Ctrl-C reaches it without us."""

import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from ctypes import c_int32

from cabida.core.errors import ConfigError
from cabida.programs import spell_command

assert sys.platform == "win32"


def run_in_foreground(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Run a command, and return its exit status.

    The caller should exit soon after, since Ctrl-C and Ctrl-Break stay ignored.
    """
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    try:
        status = subprocess.call(spell_command(command), env=environment, close_fds=False)
    except OSError as error:
        raise ConfigError(f"Cannot start {command[0]}: {error.strerror}.") from None
    # Windows's own statuses, such as Ctrl-C's, have the top bit set, and `exit` takes a signed one.
    return c_int32(status).value
