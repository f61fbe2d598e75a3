"""Whose is each response, item, file or conversation that a provider holds.

Every key reaches a provider under one account, so only we can keep them apart. The shared state
knows at once, and the ledger for good, since a provider may keep a file for ever.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice

from sqlalchemy import select

from cabida.core.errors import ConfigError
from cabida.store.database import Database
from cabida.store.records import label
from cabida.store.state import State
from cabida.store.tables import provider_ids

KEEP_SECONDS = 30 * 24 * 3600
BATCH = 400


class ProviderIds:
    """The ids, as one key may use them."""

    def __init__(self, state: State, database: Database, key_name: str) -> None:
        self._state = state
        self._database = database
        self._key_name = key_name
        self._granted: set[str] = set()
        self._unsaved: set[str] = set()

    async def find_foreign(
        self, claimed: Collection[str], mentioned: Collection[str]
    ) -> str | None:
        """Find an id that another key met first. Raises if the ledger is needed and down.

        A `claimed` id that nobody has met becomes this key's. One that is only `mentioned` does
        not, since clients make up ids for items of their own.
        """
        ids = list(dict.fromkeys(map(label, (*claimed, *mentioned))))
        own = await self._state.get_many([self._own_name(id) for id in ids])
        unknown = [id for id, is_own in zip(ids, own, strict=True) if not is_own]
        if not unknown:
            return None
        owners = await self._database.read(self._read_owners, unknown)
        firsts = await self._state.get_many([f"id:{id}" for id in unknown])
        claims, mine = set(map(label, claimed)), self._key_name.encode()
        for id, first in zip(unknown, firsts, strict=True):
            if id not in owners and id in claims:
                first = await self._state.set_if_absent(f"id:{id}", mine, KEEP_SECONDS)
            if self._key_name not in owners.get(id, [(first or mine).decode()]):
                return id
        await self.grant(id for id in unknown if id in claims)
        await self.save()
        return None

    async def grant(self, ids: Iterable[str]) -> None:
        """Note the ids that this key is given. Some upstreams give every key the same ones."""
        for id in set(map(label, ids)) - self._granted:
            self._granted.add(id)
            self._unsaved.add(id)
            await self._state.set(self._own_name(id), b"1", KEEP_SECONDS)
            await self._state.set_if_absent(f"id:{id}", self._key_name.encode(), KEEP_SECONDS)

    async def save(self) -> None:
        if self._unsaved:
            with suppress(ConfigError):
                await self._database.read(self._write, list(self._unsaved))
                self._unsaved.clear()

    def _own_name(self, id: str) -> str:
        return f"own-id:{self._key_name!r}:{id}"

    def _read_owners(self, ids: list[str]) -> dict[str, list[str]]:
        owners: dict[str, list[str]] = {}
        rest = iter(ids)
        with self._database.transaction() as connection:
            while batch := list(islice(rest, BATCH)):
                query = select(provider_ids).where(provider_ids.c.id.in_(batch))
                for id, key_name in connection.execute(query):
                    owners.setdefault(id, []).append(key_name)
        return owners

    def _write(self, ids: list[str]) -> None:
        rows = [{"id": id, "key_name": self._key_name} for id in sorted(ids)]
        with self._database.transaction() as connection:
            connection.execute(self._database.upsert(provider_ids).on_conflict_do_nothing(), rows)
