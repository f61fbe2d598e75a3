"""End a PostgreSQL connection from outside the thread that is waiting on it."""

import socket
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any
from weakref import WeakSet

_hung_up: WeakSet[Any] = WeakSet()


def allow_hang_up(connection: Any) -> None:
    """On Windows a shutdown wakes no waiter, so the waiter looks at each of psycopg's ticks."""
    if sys.platform == "win32":
        wait = connection.wait
        connection.wait = lambda steps, **named: wait(_until_hung_up(steps, connection), **named)


def hang_up(connection: Any) -> None:
    if sys.platform == "win32":
        _hung_up.add(connection)
    else:
        with suppress(Exception), socket.socket(fileno=socket.dup(connection.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)


def _until_hung_up(steps: Generator[Any, Any, Any], connection: Any) -> Generator[Any, Any, Any]:
    ready = None
    while connection not in _hung_up:
        try:
            ready = yield steps.send(ready)
        except StopIteration as end:
            return end.value
    connection.close()
    raise connection.OperationalError("the server did not answer")
