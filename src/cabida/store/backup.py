"""Copy a ledger that is in use. It is not migrated, so this can come before an upgrade."""

import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, urlencode

from sqlalchemy import URL

from cabida.core.errors import ConfigError, InvalidRequest
from cabida.store.database import Database


def back_up(database: Database, target: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    if os.path.lexists(target):
        raise InvalidRequest(f"{target} already exists. Name a new file.")
    if not database.exists:
        raise ConfigError(f"There is no ledger at {database.name} yet.")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            draft = Path(folder, "ledger")
            draft.touch(0o600)
            if database.file:
                _copy_sqlite(database.file, draft)
            else:
                _dump_postgresql(database.url, draft)
            draft.rename(target)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {target}: {error.strerror}.") from None


def _copy_sqlite(source: Path, target: Path) -> None:
    try:
        with closing(sqlite3.connect(source, timeout=30)) as connection:
            # Unlike a copy of the file, this has what is still in the write-ahead log.
            connection.execute("VACUUM INTO ?", [str(target)])
    except sqlite3.Error as error:
        raise ConfigError(f"The ledger {source} cannot be copied: {error}.") from None


def _dump_postgresql(url: URL, target: Path) -> None:
    # Other users can read a command line, so the password goes in the environment.
    query = dict(url.query)
    password = query.pop("password", url.password)
    secret = {"PGPASSWORD": str(password)} if password else {}
    server = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    address = f"{server.render_as_string()}?{urlencode(query, doseq=True, quote_via=quote)}"
    command = ["pg_dump", "--format=custom", "--no-password", f"--file={target}", address]
    try:
        done = subprocess.run(command, env=os.environ | secret, capture_output=True, check=False)
    except FileNotFoundError:
        raise ConfigError(
            "A PostgreSQL ledger is copied by pg_dump, which is not on PATH."
        ) from None
    if done.returncode:
        raise ConfigError(f"pg_dump failed: {done.stderr.decode(errors='replace').strip()}")
