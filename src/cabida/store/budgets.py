"""Keep each budget's pool in step with the ledger, which is the lasting account.

A call is sent only once its reserve is both held in the pool and stored. The pool counts a stored
reserve that no process holds as spent, so a process that dies refills nothing. Where not
every gateway shares the pool, the ledger decides in its place, which is slower.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cabida.core.errors import CabidaError
from cabida.store.database import DatabaseError
from cabida.store.ledger import ALL_TIME, Ledger, Period
from cabida.store.recorder import Recorder
from cabida.store.records import Reserve, label, milliseconds_of
from cabida.store.spenders import Spenders
from cabida.store.state import Held, State

RESEED_SECONDS = 60
RECHECK_SECONDS = 1
"""A pool that was seeded longer ago than this is seeded again before it refuses a request."""
POLL_SECONDS = 1
DAY_SECONDS = 86_400
_TRIES = 3


class _Account:
    def __init__(self, pool: str, key_name: str, period: Period) -> None:
        self.pool = pool
        self.key_name = key_name
        self.period = period
        self.seen = 0
        """The most that this process has known to be spent."""
        self.seeding: asyncio.Task[bool] | None = None
        self.seeded_at = 0.0
        self.is_stale = False
        """The ledger has been deciding, so the pool may lack some of the spending."""
        self.held: dict[str, int] = {}
        """This process's leases whose reserves are stored."""


class Budgets:
    def __init__(self, state: State, ledger: Ledger, recorder: Recorder) -> None:
        self._state, self._ledger, self._recorder = state, ledger, recorder
        self._accounts: dict[str, _Account] = {}
        self._spenders = Spenders(state, ledger.database)
        self._polling: asyncio.Task[None] | None = None

    def pool(self, key_name: str, period_name: str, request_id: str | None = None) -> str:
        """A request is charged to the period in which it came, as its record is."""
        seconds = milliseconds_of(request_id) / 1000 if request_id else time.time()
        period = _find_period(period_name, int(seconds // DAY_SECONDS))
        name = f"budget:{key_name}:{period[0]}:{period_name}"
        if name not in self._accounts:
            self._accounts[name] = _Account(name, key_name, period)
        return name

    async def recall(self, periods: Mapping[str, str]) -> None:
        """Read what these keys have spent now, so that a later outage finds it known."""
        if periods:
            await self._join()
        for key_name, period in periods.items():
            await self._ensure_seeded(self._accounts[self.pool(key_name, period)])

    async def hold(
        self, pool: str, lease: str, deployment: str, nanos: int, limit: int, ttl: float
    ) -> bool:
        """Raises a 503 where the spending so far, or this request's, could be lost sight of.

        A lease's name is its request's id, a dot and a number.
        """
        account, request_id = self._accounts[pool], lease.partition(".")[0]
        earlier = self._recorder.reserves.get(request_id)
        total = nanos + (earlier.cost_nanos if earlier else 0)
        names = account.key_name, label(deployment), lease
        reserve = Reserve(request_id, *names, total, _expiry_after(ttl))
        if self._polling is None:
            await self._join()
        if self._is_shared:
            held = await self._hold_in_pool(account, lease, nanos, limit, ttl)
            if held == "full":
                return False
            if held == "held" and self._is_shared:
                account.held[lease] = nanos
                if await self._recorder.store(reserve):
                    return True
                raise _unaccountable(account)
        if self._is_shared:
            raise _unaccountable(account)
        return await self._hold_in_ledger(account, reserve, nanos, limit)

    def renew(self, ttl: float) -> None:
        self._recorder.renew_reserves(_expiry_after(ttl))

    async def settle(self, pool: str, lease: str, nanos: int) -> None:
        account, reserves = self._accounts[pool], self._recorder.reserves
        reserved = account.held.pop(lease, 0)
        # A later attempt's reserve is added to what this one cost.
        if reserve := reserves.get(lease.partition(".")[0]):
            total = reserve.cost_nanos - reserved + nanos
            reserves[reserve.id] = reserve._replace(cost_nanos=total)
        spent = await self._state.release(pool, lease, nanos)
        account.seen = max(account.seen, spent)

    async def close(self) -> None:
        for task in (self._polling, *(account.seeding for account in self._accounts.values())):
            if task:
                task.cancel()
        await self._spenders.leave()

    @property
    def _is_shared(self) -> bool:
        return not (self._state.problem or self._spenders.has_strangers)

    async def _join(self) -> None:
        self._polling = asyncio.create_task(self._poll_for_ever())
        await self._spenders.poll()
        if self._spenders.has_strangers:
            await asyncio.sleep(1.5 * POLL_SECONDS)  # By then they have noticed this one too.

    async def _poll_for_ever(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for account in self._accounts.values():
                account.is_stale |= not self._is_shared
            await self._spenders.poll()

    async def _hold_in_pool(
        self, account: _Account, lease: str, nanos: int, limit: int, ttl: float
    ) -> Held:
        age, fresh = time.monotonic() - account.seeded_at, False
        if account.seeding is None or account.is_stale:
            fresh = await self._ensure_seeded(account)
            if account.is_stale and not fresh:
                return "unknown"
            account.is_stale = False
        elif age > RESEED_SECONDS:
            self._start_seeding(account)
        for _ in range(_TRIES):
            held = await self._state.hold(account.pool, lease, nanos, limit, ttl, account.seen)
            # Reserves that were counted as spent may since have turned out cheaper.
            doubted = held == "full" and age > RECHECK_SECONDS and not fresh
            if not (held == "unknown" or doubted):
                break
            if not (fresh := await self._ensure_seeded(account)):
                break
        return held

    async def _hold_in_ledger(
        self, account: _Account, reserve: Reserve, nanos: int, limit: int
    ) -> bool:
        ledger = self._ledger
        account.is_stale = True
        try:
            fits = await ledger.database.read(ledger.reserve_within, reserve, account.period, limit)
        except DatabaseError:
            raise _unaccountable(account) from None
        if not fits:
            return False
        account.held[reserve.lease] = nanos
        self._recorder.reserves[reserve.id] = reserve
        return True

    async def _ensure_seeded(self, account: _Account) -> bool:
        return await asyncio.shield(self._start_seeding(account))

    def _start_seeding(self, account: _Account) -> asyncio.Task[bool]:
        if account.seeding is None or account.seeding.done():
            account.seeded_at = time.monotonic()
            account.seeding = asyncio.create_task(self._seed(account))
        return account.seeding

    async def _seed(self, account: _Account) -> bool:
        ledger = self._ledger
        with suppress(DatabaseError):
            reading = ledger.database.read(ledger.account, account.key_name, account.period)
            spent, reserved = await reading
            await self._state.spent_at_least(account.pool, max(spent, account.seen), reserved)
            account.seen = max(spent, account.seen)
            return True
        return False


def _unaccountable(account: _Account) -> CabidaError:
    return CabidaError(
        f"Key {account.key_name!r} has a budget, and its spending cannot be accounted for "
        "while the ledger is down. Try again shortly.",
        status=503,
        code=DatabaseError.code,
        retry_after=2,
    )


def _expiry_after(seconds: float) -> int:
    return int((time.time() + seconds) * 1000)


@lru_cache(maxsize=8)
def _find_period(name: str, day: int) -> Period:
    """Days and months are those of UTC."""
    if name == "total":
        return ALL_TIME
    start = datetime.fromtimestamp(day * DAY_SECONDS, UTC)
    end = start + timedelta(days=1)
    if name == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp() * 1000), int(end.timestamp() * 1000)
