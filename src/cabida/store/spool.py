"""A local copy of what the ledger has yet to take, which outlives this process."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from msgspec import DecodeError, msgpack
from xxhash import xxh3_64_hexdigest

from cabida.files import find_state_folder
from cabida.store.database import Database
from cabida.store.local_files import fork_gate, make_private
from cabida.store.records import Record, Reserve

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

logger = logging.getLogger("cabida.ledger")
_decode = msgpack.Decoder(Record | Reserve).decode


class SpoolError(Exception):
    """The file cannot be read or written now."""


class Spool:
    """One SQLite file for each ledger, which a machine's processes share. Every call blocks."""

    def __init__(self, database: Database) -> None:
        if database.file:
            self.file = database.file.with_name(f"{database.file.name}-waiting")
        else:
            name = xxh3_64_hexdigest(database.address.encode())
            self.file = find_state_folder() / f"{name}-waiting"

    def keep(self, values: Sequence[Record | Reserve]) -> None:
        """A record takes the place of its request's reserve."""
        rows = [(value.id, msgpack.encode(value)) for value in values]
        self._run("INSERT OR REPLACE INTO waiting VALUES (?, ?)", rows)

    def drain(self, size: int) -> Iterator[list[Record | Reserve]]:
        """Yield groups, oldest first. Each is deleted when the next is asked for."""
        query = "SELECT id, record FROM waiting WHERE id > ? ORDER BY id LIMIT ?"
        latest = ""
        while self._has_content() and (rows := self._run(query, [(latest, size)])):
            values = []
            for request_id, stored in rows:
                try:
                    values.append(_decode(stored))
                except (DecodeError, TypeError):
                    logger.error("The record of %r in %s is damaged.", request_id, self.file)
            yield values
            # What stays is only written again, which does no harm.
            with suppress(SpoolError):
                self._run("DELETE FROM waiting WHERE id = ? AND record = ?", rows)
            latest = rows[-1][0]

    def _has_content(self) -> bool:
        return os.path.isfile(self.file) and os.path.getsize(self.file) > 0  # noqa: PTH113, PTH202

    def _run(self, statement: str, parameters: list[tuple[Any, ...]]) -> list[Any]:
        try:
            make_private(self.file)
            inode = self.file.stat().st_ino
            try:
                return self._execute(statement, parameters)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGED:
                    raise
            self._set_aside(inode)
            return self._execute(statement, parameters)
        except (OSError, sqlite3.Error) as error:
            raise SpoolError(f"{self.file} cannot be used: {error}.") from None

    def _execute(self, statement: str, parameters: list[tuple[Any, ...]]) -> list[Any]:
        with fork_gate, closing(sqlite3.connect(self.file, timeout=5)) as spool, spool:
            spool.execute("CREATE TABLE IF NOT EXISTS waiting (id TEXT PRIMARY KEY, record)")
            return [row for values in parameters for row in spool.execute(statement, values)]

    def _set_aside(self, inode: int) -> None:
        if self.file.stat().st_ino == inode:  # Another process may have replaced it already.
            aside = self.file.rename(f"{self.file}-damaged-{time.time_ns()}")
            logger.error("%s is damaged. Its records are not in the ledger.", aside)
        make_private(self.file)
