"""`cabida ledger`.

To restore a SQLite copy, stop every gateway, delete `cabida.db`, `cabida.db-wal` and
`cabida.db-shm`, and put the copy in their place. A PostgreSQL copy is made by `pg_dump`, which must
be as new as the server. Restore it into an empty database with `pg_restore --dbname ADDRESS FILE`.
Keys that were revoked after the copy was made work again.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from cabida.cli.common import ConfigOption, JsonOption, open_config, print_json, say

app = typer.Typer(no_args_is_help=True)


@app.callback()
def ledger() -> None:
    """Look after the ledger."""


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that does not exist yet.")],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the ledger as it is at one moment, while gateways go on using it."""
    from cabida.store.backup import back_up
    from cabida.store.database import Database

    database = Database(open_config(config).ledger)
    back_up(database, file)
    if as_json:
        kind = "sqlite" if database.is_sqlite else "pg_dump"
        print_json({"file": str(file), "format": kind, "bytes": file.stat().st_size})
    else:
        # SQLite would replay a journal that was left behind into the copy.
        replace = "put it in the ledger's place, after deleting the ledger's -wal and -shm files"
        restore = replace if database.is_sqlite else "use pg_restore"
        say(f"Copied {database.name} to {file}. To restore it, stop every gateway and {restore}.")
