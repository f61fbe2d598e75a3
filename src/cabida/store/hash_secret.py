"""The secret that keys every hash of prompt text. It is never in the ledger."""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from cabida.files import find_state_folder
from cabida.store.state import State

SECRET_BYTES = 32
AGREE_SECONDS = 10
SHARED_SECONDS = 365 * 86_400
_ROUNDS = 100_000


class HashSecret:
    """Processes that share state take the first one's, and each keeps a copy for its next start."""

    def __init__(self, state: State, redis: str | None = None, passphrase: str = "") -> None:
        """Replicas that share no state derive it from a `passphrase` which they all have."""
        self._state = state
        self._passphrase = passphrase
        self._file_name = f"secret-{xxh3_64_hexdigest(redis.encode())}" if redis else "secret"
        self._value = b""
        self._due = 0.0

    async def get(self) -> bytes:
        if time.monotonic() > self._due:
            self._value = own = self._value or self._load()
            # Offered again and again, since the state may have been down or come back empty.
            self._value = await self._state.set_if_absent("secret:hashes", own, SHARED_SECONDS)
            self._due = time.monotonic() + AGREE_SECONDS
            if self._value != own and not self._passphrase:
                self._save(self._value, replace=True)
        return self._value

    def _load(self) -> bytes:
        if self._passphrase:
            phrase = self._passphrase.encode(errors="replace")
            return hashlib.pbkdf2_hmac("sha256", phrase, b"cabida hashes", _ROUNDS)
        if stored := self._read():
            return stored
        made = os.urandom(SECRET_BYTES)
        self._save(made, replace=False)
        if stored := self._read():
            return stored
        self._save(made, replace=True)
        return made

    def _read(self) -> bytes | None:
        with suppress(OSError):
            if len(stored := (find_state_folder() / self._file_name).read_bytes()) == SECRET_BYTES:
                return stored
        return None

    def _save(self, value: bytes, *, replace: bool) -> None:
        """Where the folder cannot be written, the secret lasts as long as the state does."""
        folder = find_state_folder()
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, name = tempfile.mkstemp(dir=folder)
            try:
                with os.fdopen(descriptor, "wb") as draft:
                    draft.write(value)
                # Either way it appears whole, and a link loses to a process that was first.
                (os.replace if replace else os.link)(name, folder / self._file_name)
            finally:
                Path(name).unlink(missing_ok=True)
