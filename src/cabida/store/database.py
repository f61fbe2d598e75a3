"""One SQL implementation for SQLite and PostgreSQL. Every call but `read` and `run` blocks."""

from __future__ import annotations

import asyncio
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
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
from sqlalchemy.exc import (
    ArgumentError,
    DataError,
    DisconnectionError,
    IntegrityError,
    SQLAlchemyError,
)

from cabida.core.errors import ConfigError
from cabida.store.hang_up import allow_hang_up, hang_up
from cabida.store.local_files import LogSyncer, fork_gate, make_private

if TYPE_CHECKING:
    from sqlalchemy.dialects.postgresql import Insert

T = TypeVar("T")
Prepared = Callable[[Connection, list[dict[str, Any]]], None]
MIGRATIONS = Path(__file__).with_name("migrations")
READ_SECONDS = 2
"""How long serving waits to read something back."""
MAKING_SECONDS = 60
"""How much longer it waits while the tables are being made or upgraded."""
IDLE_SECONDS = 1
THREADS = 4
_MIGRATION_LOCK = 0x6361_6269
# Behind a pooler such as PgBouncer, the next transaction may not find a prepared statement.
_POSTGRESQL_OPTIONS = {"connect_timeout": 3, "prepare_threshold": None}
# Alembic keeps the running migration in a global.
_migrating = threading.Lock()


class DatabaseError(ConfigError):
    status = 503
    code = "ledger_unavailable"


class RowRefused(DatabaseError):
    """The database works, but will not take what it was given."""


class Database:
    is_off = False

    def __init__(self, address: str) -> None:
        try:
            url = make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", address))
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("sqlite", "postgresql"):
            raise ConfigError("ledger must be sqlite:///FILE or postgresql://USER@HOST/DATABASE.")
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.file = Path(url.database or "cabida.db") if self.is_sqlite else None
        self.name = str(self.file or url.set(query={}).render_as_string(hide_password=True))
        self.address = url.render_as_string(hide_password=True)
        """Unlike its name, this has the query, which can choose another server or schema."""
        self.slow_problem = f"The ledger {self.name} is locked or slow."
        self._migrated = False
        self._making_until = 0.0
        # Apart from the loop's own, which callers' work can fill.
        self._threads = ThreadPoolExecutor(THREADS, "ledger")
        self._syncer = self.file and LogSyncer(self.file)
        self._impatient: sqlite3.Connection | None = None
        self.outage: str | None = None
        """Why it is taken to be down. The recorder sets and clears this."""
        self.on_outage: Callable[[str], None] = lambda problem: None
        self._connections: WeakSet[Any] = WeakSet()
        try:
            self._engine = create_engine(
                url.set(database=str(self.file)) if self.file else url,
                connect_args={"timeout": 0} if self.is_sqlite else _POSTGRESQL_OPTIONS,
                hide_parameters=True,
                max_overflow=-1,  # The threads that use it are limited.
            )
        except ImportError:
            raise ConfigError("A PostgreSQL ledger needs cabida's `postgres` extra.") from None
        if self.is_sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            event.listen(
                self._engine, "connect", lambda connection, _: self._connections.add(connection)
            )
            event.listen(self._engine, "connect", lambda connection, _: allow_hang_up(connection))
            event.listen(self._engine, "checkout", self._ping_if_idle)
        fork_gate.databases.add(self)

    @property
    def is_being_made(self) -> bool:
        """Its tables are being made or upgraded, or just were, so that slowness is no outage."""
        return time.monotonic() < self._making_until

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
            with fork_gate:
                if not self._migrated:
                    self._migrate()
                with self._engine.begin() as connection:
                    driver: Any = self._syncer and connection.connection.dbapi_connection
                    changes = driver and driver.total_changes
                    yield connection
                    changed = driver and driver.total_changes != changes
            if changed and self._syncer:
                self._syncer.schedule()
        except (SQLAlchemyError, OSError) as error:
            origin = getattr(error, "orig", None) or error
            cause = str(origin).partition("\n")[0]
            # PostgreSQL's class 54 is for a value past one of its own limits.
            too_large = str(getattr(origin, "sqlstate", "")).startswith("54")
            refused = too_large or isinstance(error, DataError | IntegrityError)
            kind = RowRefused if refused else DatabaseError
            raise kind(f"The ledger {self.name} cannot be used: {cause}.") from None

    def write_at_once(self, statement: str, values: Sequence[object]) -> bool:
        """Commit one row from the event loop, if SQLite can take it without waiting for a lock.

        It costs a tenth of what a thread and a transaction do.
        """
        if not (self.file and self._syncer and self._migrated) or self.outage:
            return False
        try:
            with fork_gate:
                if self._impatient is None:
                    self._impatient = _connect_impatiently(self.file)
                self._impatient.execute(statement, values)
        except (sqlite3.Error, OverflowError):
            return False
        self._syncer.schedule()
        return True

    def lock(self, connection: Connection, number: int) -> None:
        """Keep out every other transaction that takes this lock, until this one ends."""
        lock = f"SELECT pg_advisory_xact_lock({number})"
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else lock)

    def run(self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        """Start blocking work on one of the ledger's own threads."""
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def read(self, query: Callable[..., T], *arguments: object) -> T:
        """For a request that is waiting: soon, or else a `DatabaseError`."""
        if self.outage and not self.is_sqlite:
            raise DatabaseError(self.outage)
        reading = self.run(query, *arguments)
        try:
            while not (await asyncio.wait([reading], timeout=READ_SECONDS))[0]:
                if not self.is_being_made:
                    self.on_outage(self.slow_problem)
                    raise DatabaseError(self.slow_problem)
            return reading.result()
        finally:
            reading.cancel()

    def hang_up(self) -> None:
        """Free every thread that waits on a server which has frozen, and so never times out."""
        for connection in list(self._connections):
            hang_up(connection)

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

    def prepare_adding(self, table: Table) -> Prepared:
        """Insert rows of sums, or add them to those that have the same primary key."""
        statement = self.upsert(table)
        sums = {c.name: c + statement.excluded[c.name] for c in table.c if not c.primary_key}
        return self.prepare(
            statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=sums)
        )

    def close(self) -> None:
        """Close the idle connections. Others are opened if they are needed."""
        if self._syncer:
            self._syncer.flush()
        impatient, self._impatient = self._impatient, None
        if impatient:
            impatient.close()
        self._engine.dispose()

    def _ping_if_idle(self, connection: Any, entry: Any, _proxy: object) -> None:
        """The pool replaces one that has died. To ping a busy one adds a fifth to each commit."""
        now = time.monotonic()
        idle = now - entry.info.get("used", now)
        entry.info["used"] = now
        if idle > IDLE_SECONDS:
            try:
                self._engine.dialect.do_ping(connection)
            except self._engine.dialect.loaded_dbapi.Error:
                raise DisconnectionError from None

    def _migrate(self) -> None:
        known = sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        try:
            if self.file:
                self._making_until = time.monotonic() + MAKING_SECONDS
                make_private(self.file)
            with _migrating:
                if self._migrated:
                    return
                with self._engine.begin() as connection:
                    found = _version(connection)
                    if found is not None and found not in known:
                        newer = f"{self.name} was written by a newer cabida. Upgrade to open it."
                        raise ConfigError(newer)
                    if found != known[-1]:
                        self._making_until = time.monotonic() + MAKING_SECONDS
                        self._upgrade(connection)
                self._migrated = True
        finally:
            # What waited for the tables is given its usual time from now.
            if self.is_being_made:
                self._making_until = time.monotonic() + (READ_SECONDS if self._migrated else 0)

    def _upgrade(self, connection: Connection) -> None:
        # Alembic is slow to import and large, so an up-to-date ledger never loads it.
        from alembic import command
        from alembic.config import Config

        # Workers and replicas start together; the lock lets one migrate while the rest wait.
        self.lock(connection, _MIGRATION_LOCK)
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
    for _ in range(20):
        # SQLite does not wait here for another process that is making the same file.
        with suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            break
        time.sleep(0.05)
    connection.execute("PRAGMA busy_timeout = 5000")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    # A body that has expired is overwritten, and not merely unlisted.
    connection.execute("PRAGMA secure_delete = ON")


def _connect_impatiently(file: Path) -> sqlite3.Connection:
    """This connection never waits for a lock, and leaves checkpoints to the others."""
    address = f"{file.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(
        address, timeout=0, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
