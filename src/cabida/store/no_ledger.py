"""What stands in for the ledger in a library client that is to write no file."""

import os
from contextlib import AbstractContextManager

from sqlalchemy import Connection

from cabida.store.database import Database, DatabaseError
from cabida.store.hash_secret import SECRET_BYTES, HashSecret


class NoDatabase(Database):
    """To its readers it is a ledger that has not been made yet."""

    is_off = True

    def __init__(self) -> None:
        super().__init__("sqlite:///none")

    @property
    def exists(self) -> bool:
        return False

    def transaction(self, *, insisting: bool = False) -> AbstractContextManager[Connection]:  # type: ignore[override]
        raise DatabaseError("The ledger is turned off.")


class UnsavedSecret(HashSecret):
    """With no record to match, no hash need outlive the process."""

    async def get(self) -> bytes:
        self._value = self._value or os.urandom(SECRET_BYTES)
        return self._value
