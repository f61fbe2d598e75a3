"""One SQL implementation for SQLite and PostgreSQL. Every call but `read` blocks."""

from __future__ import annotations

import asyncio
import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from sqlalchemy import (
    ClauseElement,
    Connection,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, DataError, IntegrityError, SQLAlchemyError

from cabida.core.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy.dialects.postgresql import Insert

T = TypeVar("T")
Prepared = Callable[[Connection, list[dict[str, Any]]], None]
MIGRATIONS = Path(__file__).with_name("migrations")
READ_SECONDS = 2
"""How long serving waits to read something back."""
_MIGRATION_LOCK = 0x6361_6269
# Alembic keeps the running migration in a global.
_migrating = threading.Lock()


class DatabaseError(ConfigError):
    status = 503
    code = "ledger_unavailable"


class RowRefused(DatabaseError):
    """The database works, but will not take what it was given."""


class Database:
    def __init__(self, address: str) -> None:
        try:
            url = make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", address))
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("sqlite", "postgresql"):
            raise ConfigError("ledger must be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.file = Path(url.database or "cabida.db") if self.is_sqlite else None
        self.name = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        self._migrated = False
        self.outage: str | None = None
        """Why it is taken to be down. The recorder sets and clears this."""
        self.on_outage: Callable[[str], None] = lambda problem: None
        self._connections: WeakSet[Any] = WeakSet()
        try:
            self._engine = create_engine(
                url.set(database=str(self.file)) if self.file else url,
                connect_args={"timeout": 5} if self.is_sqlite else {"connect_timeout": 3},
                pool_pre_ping=not self.is_sqlite,
                hide_parameters=True,
            )
        except ImportError:
            raise ConfigError("A PostgreSQL ledger needs cabida's `postgres` extra.") from None
        if self.is_sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            event.listen(
                self._engine, "connect", lambda connection, _: self._connections.add(connection)
            )

    @property
    def exists(self) -> bool:
        return self.file is None or self.file.exists()

    @contextmanager
    def transaction(self, *, insisting: bool = False) -> Iterator[Connection]:
        """Commit on leaving. The first use creates or upgrades the tables.

        A server that is down is left alone, unless `insisting`: it could hold up every thread.
        """
        if self.outage and not (insisting or self.is_sqlite):
            raise DatabaseError(self.outage)
        try:
            if not self._migrated:
                self._migrate()
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            origin = getattr(error, "orig", None) or error
            cause = str(origin).partition("\n")[0]
            # PostgreSQL's class 54 is for a value past one of its own limits.
            too_large = str(getattr(origin, "sqlstate", "")).startswith("54")
            refused = too_large or isinstance(error, DataError | IntegrityError)
            kind = RowRefused if refused else DatabaseError
            raise kind(f"The ledger {self.name} cannot be used: {cause}.") from None

    async def read(self, query: Callable[..., T], *arguments: object) -> T:
        """For a request that is waiting: soon, or else a `DatabaseError`."""
        if self.outage and not self.is_sqlite:
            raise DatabaseError(self.outage)
        try:
            async with asyncio.timeout(READ_SECONDS):
                return await asyncio.to_thread(query, *arguments)
        except TimeoutError:
            self.on_outage(problem := f"The ledger {self.name} is locked or slow.")
            raise DatabaseError(problem) from None

    def hang_up(self) -> None:
        """Free every thread that waits on a server which has frozen, and so never times out."""
        for connection in list(self._connections):
            with suppress(Exception), socket.socket(fileno=os.dup(connection.fileno())) as copy:
                copy.shutdown(socket.SHUT_RDWR)

    def upsert(self, table: Table) -> Insert:
        """An insert that has `on_conflict_do_update`, which both databases spell alike."""
        dialect: Any = __import__(f"sqlalchemy.dialects.{self._engine.name}", fromlist=["insert"])
        statement: Insert = dialect.insert(table)
        return statement

    def prepare(self, statement: ClauseElement) -> Prepared:
        """Compile once for every request's rows, which need none of SQLAlchemy's conversions."""
        compiled: Any = statement.compile(self._engine)
        sql, ordered = str(compiled), compiled.positional and itemgetter(*compiled.positiontup)

        def execute(connection: Connection, rows: list[dict[str, Any]]) -> None:
            connection.exec_driver_sql(sql, list(map(ordered, rows)) if ordered else rows)

        return execute

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        if self.file:
            self.file.parent.mkdir(parents=True, exist_ok=True)
        known = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with _migrating, self._engine.begin() as connection:
            found = _version(connection)
            if found is not None and found not in known:
                raise ConfigError(f"{self.name} was written by a newer cabida. Upgrade to open it.")
            if found != known[-1]:
                self._upgrade(connection)
        self._migrated = True

    def _upgrade(self, connection: Connection) -> None:
        # Alembic is slow to import and large, so an up-to-date ledger never loads it.
        from alembic import command
        from alembic.config import Config

        # Workers and replicas start together; the lock lets one migrate while the rest wait.
        lock = f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else lock)
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(settings, "head")


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("cabida_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM cabida_version"))
    return found


def _configure_sqlite(connection: Any, _record: object) -> None:
    # Readers never block the writer, and a commit survives the process being killed.
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
