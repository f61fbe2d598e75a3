"""The file in which a batch keeps its finished items and its spending, a line of JSON each."""

import codecs
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from cabida import jsonio
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

_HEADER = {"cabida_job": 1}
_MAX_HEADER_BYTES = 256


class Journal:
    """Items are found by their content. The index is a temporary database, so memory stays flat."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._owner = os.getpid()
        self.spent_nanos = 0
        """By earlier runs, with the most that their unfinished calls could have cost."""
        self._index = sqlite3.connect("", check_same_thread=False)
        self._index.execute("CREATE TABLE finished (key, offset, PRIMARY KEY (key, offset))")
        with self._explain_errors():
            self._file = path.expanduser().open("a+b")
            try:
                self._lock()
                self._read()
            except BaseException:
                self.close()
                raise

    def take(self, key: str) -> Json | None:
        """Give each finished answer once, so that an item which is there twice has two."""
        query = "SELECT min(offset) FROM finished WHERE key = ?"
        (offset,) = self._index.execute(query, [key]).fetchone()
        if offset is None:
            return None
        self._index.execute("DELETE FROM finished WHERE key = ? AND offset = ?", [key, offset])
        self._file.seek(offset)
        return _parse(self._file.readline())

    def write(self, entry: Json) -> None:
        """It survives this process from the moment that this returns."""
        with self._explain_errors():
            self._file.write(jsonio.dumps(entry) + b"\n")
            self._file.flush()

    def close(self) -> None:
        self._index.close()
        with self._explain_errors(), self._file:
            self._unlock()

    def _unlock(self) -> None:
        with suppress(OSError):  # A forked child would otherwise keep the lock.
            if sys.platform != "win32" and os.getpid() == self._owner:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def _lock(self) -> None:
        """The lock ends with the process, so a job that was killed leaves none behind."""
        with suppress(OSError):  # Some network file systems have no locks.
            try:
                if sys.platform == "win32":
                    self._file.seek(2**40)  # Nobody else can read a locked byte.
                    msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
                else:
                    fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise ConfigError(
                    f"{self._path} is in use by another `map`, so nothing was sent. "
                    "Wait for that job or stop it, or give `resume` another name."
                ) from None

    def _read(self) -> None:
        file = self._file
        file.seek(0)
        line = file.readline(_MAX_HEADER_BYTES)
        is_new = jsonio.dumps(_HEADER).startswith(line.strip()) and not file.peek(1)
        if is_new:
            file.truncate(0)
            self.write(_HEADER)
            return
        if _parse(line.removeprefix(codecs.BOM_UTF8)) != _HEADER:
            raise ConfigError(
                f"{self._path} is not a file that `map` wrote, and was left as it is. "
                "Give `resume` a new name."
            )
        offset = file.tell()
        for line in file:
            entry = _parse(line)
            if isinstance(entry.get("key"), str):
                self._index.execute("INSERT INTO finished VALUES (?, ?)", [entry["key"], offset])
            if isinstance(entry.get("spent_nanos"), int):
                self.spent_nanos = entry["spent_nanos"]
            offset += len(line)
        if not line.endswith(b"\n"):
            if _parse(line):
                file.write(b"\n")
            else:
                file.truncate(offset - len(line))  # The process died while it wrote that.

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"Cannot write {self._path}: {error.strerror}.") from None


def _parse(line: bytes) -> Json:
    """A damaged line is as none, and its item is done again."""
    try:
        return msgspec.json.decode(line, type=Json)
    except (ValueError, RecursionError):
        return {}
