"""What the ledger's files on this machine need: privacy, syncing, and care at a fork."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

SYNC_SECONDS = 0.5
FORK_SECONDS = 5


def make_private(file: Path) -> None:
    """Create a file for its owner alone, or make it so, along with SQLite's files beside it."""
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    file = file.resolve()
    # One that exists is never opened: closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm", "-journal"):
        path = Path(f"{file}{suffix}")
        with suppress(OSError):
            if path.is_file() and (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


class LogSyncer:
    """Puts SQLite's write-ahead log on the disk soon after a commit, so that none waits for it."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._timer: threading.Timer | None = None

    def schedule(self) -> None:
        if self._timer is None:
            self._timer = timer = threading.Timer(SYNC_SECONDS, self.flush)
            timer.daemon = True
            try:
                timer.start()
            except RuntimeError:  # The interpreter is exiting.
                self.flush()

    def flush(self) -> None:
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            with suppress(OSError), Path(f"{self._database.resolve()}-wal").open("r+b") as log:
                os.fsync(log)


class Connected(Protocol):
    def close(self) -> None: ...


class ForkGate:
    """Holds a fork back until no connection is in use, and closes those that are idle.

    A child would inherit SQLite's belief that it holds the parent's locks, and not the locks. Its
    commits would then go to a log that the parent deletes as it closes.
    """

    def __init__(self) -> None:
        self.databases: WeakSet[Connected] = WeakSet()
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(
                before=self._shut, after_in_parent=self._open, after_in_child=self._reset
            )

    def __enter__(self) -> None:
        with self._changed:
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._users -= 1
            self._changed.notify_all()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._users = 0

    def _shut(self) -> None:
        self._changed.acquire()
        self._changed.wait_for(lambda: self._users <= 0, FORK_SECONDS)
        for database in list(self.databases):
            database.close()

    def _open(self) -> None:
        self._changed.release()


fork_gate = ForkGate()
