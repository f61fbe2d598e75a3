"""The keys that `cabida keys` makes. Only a hash of each secret is kept. Every call blocks."""

import hashlib
import json
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import Connection, delete, func, or_, select
from xxhash import xxh3_64_hexdigest

from cabida.clock import now_ms
from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest, suggest
from cabida.files import find_state_folder
from cabida.store.database import Database, DatabaseError
from cabida.store.tables import api_keys, key_hashes

_KEYS_LOCK = 0x6361_626B
_SHOWN = [column for column in api_keys.c if column.name != "revision"]
_REVISION = select(func.coalesce(func.max(api_keys.c.revision), 0))


class StoredKey(Struct, frozen=True, kw_only=True):
    name: str
    settings: Json
    created: int
    expires: int | None
    revoked: int | None
    hashes: dict[str, int | None]
    """Its secret's, and those of the secrets that it replaced, with the end of their grace."""

    @property
    def status(self) -> Literal["active", "expired", "revoked"]:
        return "revoked" if self.revoked else "expired" if is_past(self.expires) else "active"


def hash_key(secret: str) -> str:
    """A secret has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def is_past(at_ms: int | None) -> bool:
    return at_ms is not None and at_ms <= now_ms()


class KeyStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.ledger_name = database.name
        name = xxh3_64_hexdigest(database.address.encode())
        self._keyless_note = find_state_folder() / f"{name}-keyless"

    def read(self) -> list[StoredKey]:
        if not self._database.exists:
            return []
        hashes: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
        with self._database.transaction() as connection:
            rows = connection.execute(select(*_SHOWN).order_by(api_keys.c.name)).mappings().all()
            for digest, name, expires in connection.execute(select(key_hashes)):
                hashes[name][digest] = expires
        self._note_keyless(not rows)
        fields: list[dict[str, Any]] = [dict(row) for row in rows]
        return [
            StoredKey(**row | {"settings": json.loads(row["settings"])}, hashes=hashes[row["name"]])
            for row in fields
        ]

    def read_at_start(self) -> list[StoredKey] | None:
        """None if the ledger is down, unless this machine last saw it with no keys."""
        try:
            return self.read()
        except DatabaseError:
            with suppress(OSError):
                return [] if self._keyless_note.exists() else None
            return None

    def read_revision(self) -> int:
        with self._database.transaction() as connection:
            return int(connection.execute(_REVISION).scalar_one())

    def add(self, name: str, settings: Json, expires: int | None) -> str:
        """Make a key and return its secret. A revoked key's name may be given again."""
        with self._locked() as (connection, revision):
            live = api_keys.c.name == name, api_keys.c.revoked.is_(None)
            if connection.scalar(select(api_keys.c.name).where(*live)):
                raise InvalidRequest(f"There is a key {name!r} already. Rotate or update it.")
            connection.execute(delete(api_keys).filter_by(name=name))
            connection.execute(delete(key_hashes).filter_by(name=name))
            row = {"name": name, "settings": json.dumps(settings), "expires": expires}
            connection.execute(api_keys.insert().values(**row, created=now_ms(), revision=revision))
            self._note_keyless(False)
            return _issue_secret(connection, name)

    def update(self, name: str, edit: Callable[[Json], Json], **columns: int | None) -> None:
        with self._changing(name) as (connection, row):
            settings = json.dumps(edit(json.loads(row.settings)))
            connection.execute(
                api_keys.update().filter_by(name=name).values(settings=settings, **columns)
            )

    def rotate(self, name: str, grace_ms: int) -> str:
        """Give a key a new secret. Its earlier ones work for `grace_ms` more, at the most."""
        with self._changing(name) as (connection, row):
            if is_past(row.expires):
                raise InvalidRequest(
                    f"Key {name!r} has expired. Renew it with `cabida keys update --expires`."
                )
            end, expires = now_ms() + grace_ms, key_hashes.c.expires
            later = key_hashes.c.name == name, or_(expires.is_(None), expires > end)
            connection.execute(key_hashes.update().where(*later).values(expires=end))
            # With no grace it must not depend on each gateway's clock.
            connection.execute(delete(key_hashes).where(expires <= now_ms()))
            return _issue_secret(connection, name)

    def revoke(self, name: str) -> None:
        with self._changing(name, even_revoked=True) as (connection, row):
            revoked = row.revoked or now_ms()
            connection.execute(api_keys.update().filter_by(name=name).values(revoked=revoked))

    @contextmanager
    def _locked(self) -> Iterator[tuple[Connection, int]]:
        """One change at a time, so that revisions commit in their order."""
        with self._database.transaction() as connection:
            self._database.lock(connection, _KEYS_LOCK)
            yield connection, connection.execute(_REVISION).scalar_one() + 1

    @contextmanager
    def _changing(self, name: str, even_revoked: bool = False) -> Iterator[tuple[Connection, Any]]:
        with self._locked() as (connection, revision):
            row = connection.execute(select(api_keys).filter_by(name=name)).first()
            if row is None:
                hint = suggest(name, connection.scalars(select(api_keys.c.name)))
                raise InvalidRequest(f"There is no key {name!r}.{hint}", code="not_found")
            if row.revoked and not even_revoked:
                raise InvalidRequest(f"Key {name!r} is revoked. Add it again for a new secret.")
            connection.execute(api_keys.update().filter_by(name=name).values(revision=revision))
            yield connection, row

    def _note_keyless(self, keyless: bool) -> None:
        """Only a database server can be away while its gateway starts."""
        with suppress(OSError):
            if not keyless:
                self._keyless_note.unlink(missing_ok=True)
            elif not self._database.is_sqlite:
                self._keyless_note.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._keyless_note.touch()


def _issue_secret(connection: Connection, name: str) -> str:
    secret = f"sk-cabida-{secrets.token_hex(32)}"
    connection.execute(key_hashes.insert().values(hash=hash_key(secret), name=name))
    return secret
