"""Notice gateways that spend the same budgets but share no state with this one.

They may have no Redis, or have lost it. Each gateway says in the ledger whose state it uses.
"""

import os
from contextlib import suppress

from sqlalchemy import delete, or_, select

from cabida.clock import now_ms
from cabida.store.database import Database, DatabaseError
from cabida.store.state import State
from cabida.store.tables import spenders

LISTED_MS = 15_000
RELIST_MS = 5_000
NAME_SECONDS = 86_400


class Spenders:
    def __init__(self, state: State, database: Database) -> None:
        self._state = state
        self._database = database
        self._process = os.urandom(8).hex()
        self._listed: tuple[str, int] | None = None
        """The state's name and the time, as this process last wrote them."""
        self.has_strangers = False

    async def poll(self) -> None:
        shared = await self._state.set_if_absent("state:name", self._process.encode(), NAME_SECONDS)
        name = f"{self._process} alone" if self._state.problem else shared.decode()
        with suppress(DatabaseError):
            self.has_strangers = await self._database.read(self._find_strangers, name)

    async def leave(self) -> None:
        if self._listed:
            with suppress(DatabaseError):
                await self._database.read(self._unlist)

    def _find_strangers(self, name: str) -> bool:
        now, listed = now_ms(), self._listed
        if not (listed and listed[0] == name and 0 <= now - listed[1] < RELIST_MS):
            values = {"state": name, "at": now}
            statement = self._database.upsert(spenders).values(process=self._process, **values)
            with self._database.transaction() as connection:
                connection.execute(
                    statement.on_conflict_do_update(index_elements=["process"], set_=values)
                )
            self._listed = name, now
        recent = spenders.c.at.between(now - LISTED_MS, now + LISTED_MS)
        query = select(spenders.c.process).where(spenders.c.state != name, recent).limit(1)
        with self._database.transaction() as connection:
            return connection.scalar(query) is not None

    def _unlist(self) -> None:
        dead = spenders.c.at < now_ms() - LISTED_MS
        with self._database.transaction() as connection:
            connection.execute(
                delete(spenders).where(or_(spenders.c.process == self._process, dead))
            )
