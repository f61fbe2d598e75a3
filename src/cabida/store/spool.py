"""A local copy of the records that the ledger has yet to take, which outlives this process."""

import logging
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from msgspec import msgpack
from xxhash import xxh3_64_hexdigest

from cabida.store.database import Database
from cabida.store.records import Record

logger = logging.getLogger("cabida.ledger")
_decode = msgpack.Decoder(Record).decode


class Spool:
    """One SQLite file for each ledger, which a machine's processes share. Every call blocks."""

    def __init__(self, database: Database) -> None:
        if database.file:
            self.file = database.file.with_name(f"{database.file.name}-waiting")
        else:
            folder = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
            name = f"{xxh3_64_hexdigest(database.name.encode())}-waiting"
            self.file = Path(folder, "cabida", name)
        self._warned = False

    def keep(self, records: Sequence[Record]) -> None:
        rows = [(record.id, msgpack.encode(record)) for record in records]
        self._run("INSERT OR IGNORE INTO waiting VALUES (?, ?)", rows)

    def after(self, request_id: str, limit: int) -> list[Record]:
        """The oldest that came after this one."""
        if not os.path.exists(self.file):  # noqa: PTH110 - it never raises
            return []
        query = "SELECT record FROM waiting WHERE id > ? ORDER BY id LIMIT ?"
        return [_decode(record) for (record,) in self._run(query, [(request_id, limit)])]

    def discard(self, records: Sequence[Record]) -> None:
        self._run("DELETE FROM waiting WHERE id = ?", [(record.id,) for record in records])

    def _run(self, statement: str, parameters: list[tuple[Any, ...]]) -> list[Any]:
        """A fault is only logged, since a process still has its own records in memory."""
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.touch(0o600)
            with closing(sqlite3.connect(self.file, timeout=2)) as spool, spool:
                spool.execute("PRAGMA synchronous = OFF")
                spool.execute("CREATE TABLE IF NOT EXISTS waiting (id TEXT PRIMARY KEY, record)")
                return [row for values in parameters for row in spool.execute(statement, values)]
        except (OSError, sqlite3.Error) as error:
            if not self._warned:
                logger.warning("Waiting records cannot be kept in %s: %s.", self.file, error)
            self._warned = True
            return []
