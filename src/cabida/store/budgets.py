"""Keep each budget's pool in step with the ledger, which is the lasting account."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

from cabida.core.errors import CabidaError
from cabida.store.database import DatabaseError
from cabida.store.ledger import Ledger
from cabida.store.recorder import Recorder
from cabida.store.state import State

RESEED_SECONDS = 60
DAY_SECONDS = 86_400
_TRIES = 3


class _Account:
    def __init__(self, key_name: str, since: int) -> None:
        self.key_name, self.since, self.pool = key_name, since, f"budget:{key_name}:{since}"
        self.seen = 0
        """The most that this process has known to be spent."""
        self.seeding: asyncio.Task[bool] | None = None
        self.due = 0.0


class Budgets:
    def __init__(self, state: State, ledger: Ledger, recorder: Recorder) -> None:
        self._state, self._ledger, self._recorder = state, ledger, recorder
        self._accounts: dict[str, _Account] = {}

    def pool(self, key_name: str, period: str) -> str:
        since = 0 if period == "total" else _start(period, int(time.time() // DAY_SECONDS))
        name = f"budget:{key_name}:{since}"
        if name not in self._accounts:
            self._accounts[name] = _Account(key_name, since)
        return name

    async def recall(self, periods: Mapping[str, str]) -> None:
        """Read what these keys have spent now, so that a later outage finds it known."""
        for key_name, period in periods.items():
            await self._ensure_seeded(self._accounts[self.pool(key_name, period)])

    async def hold(self, pool: str, lease: str, nanos: int, limit: int, ttl: float) -> bool:
        """Raises a 503 where the spending so far, or this request's, could be lost sight of."""
        state, account = self._state, self._accounts[pool]
        doubted = account.seeding is None or bool(state.problem)
        if time.monotonic() > account.due and not doubted:
            self._start_seeding(account)
        for _ in range(0 if self._recorder.is_full else _TRIES):
            # With the shared state down, only the ledger knows what other processes spend.
            alone = doubted and await self._ensure_seeded(account)
            held = await state.hold(pool, lease, nanos, limit, ttl, account.seen)
            if held != "unknown" and (alone or not state.problem):
                return held == "held"
            await state.release(pool, lease, 0)
            if doubted and not alone:
                break
            doubted = True
        raise CabidaError(
            f"Key {account.key_name!r} has a budget, and its spending cannot be accounted for "
            "while the ledger is down. Try again shortly.",
            status=503,
            code=DatabaseError.code,
            retry_after=2,
        )

    async def settle(self, pool: str, lease: str, nanos: int) -> None:
        spent, account = await self._state.release(pool, lease, nanos), self._accounts[pool]
        account.seen = max(account.seen, spent)

    def close(self) -> None:
        for account in self._accounts.values():
            if account.seeding:
                account.seeding.cancel()

    async def _ensure_seeded(self, account: _Account) -> bool:
        return await asyncio.shield(self._start_seeding(account))

    def _start_seeding(self, account: _Account) -> asyncio.Task[bool]:
        if account.seeding is None or account.seeding.done():
            account.due = time.monotonic() + RESEED_SECONDS
            account.seeding = asyncio.create_task(self._seed(account))
        return account.seeding

    async def _seed(self, account: _Account) -> bool:
        ledger = self._ledger
        with suppress(DatabaseError):
            spent = await ledger.database.read(ledger.spent, account.key_name, account.since)
            await self._state.spent_at_least(account.pool, max(spent, account.seen))
            account.seen = max(spent, account.seen)
            return True
        return False


@lru_cache(maxsize=4)
def _start(period: str, day: int) -> int:
    """When the budget of this day or month began, in milliseconds. Both are those of UTC."""
    start = datetime.fromtimestamp(day * DAY_SECONDS, UTC)
    return int((start.replace(day=1) if period == "month" else start).timestamp() * 1000)
