"""Keep each budget's pool in step with the ledger, which is the lasting account.

A call is sent only once its reserve is both held in the pool and stored. The pool counts a stored
reserve that no process holds as spent, so a process that dies refills nothing. Where not
every gateway shares the pool, the ledger decides in its place, which is slower.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from cabida.clock import now_ms
from cabida.core.budget import Balance, Budget, Period, find_period
from cabida.core.errors import AccessDenied, CabidaError
from cabida.core.money import NANOS_PER_USD
from cabida.store.database import DatabaseError
from cabida.store.ledger import Ledger
from cabida.store.recorder import Recorder
from cabida.store.records import Reserve, milliseconds_of
from cabida.store.spenders import Spenders
from cabida.store.state import Held, State

RESEED_SECONDS = 60
RECHECK_SECONDS = 1
"""A pool that was seeded longer ago than this is seeded again before it refuses a request."""
POLL_SECONDS = 1
_TRIES = 3


class _Account:
    def __init__(self, pool: str, budget: Budget, period: Period) -> None:
        self.pool = pool
        self.budget = budget
        self.period = period
        self.seen = 0
        """The most that this process has known to be spent."""
        self.seeding: asyncio.Task[bool] | None = None
        self.seeded_at = 0.0
        self.is_stale = False
        """The ledger has been deciding, so the pool may lack some of the spending."""


class Budgets:
    def __init__(self, state: State, ledger: Ledger, recorder: Recorder) -> None:
        self._state, self._ledger, self._recorder = state, ledger, recorder
        self._accounts: dict[str, _Account] = {}
        self._stored: dict[str, int] = {}
        """This process's leases whose reserves are stored."""
        self.used_up: set[tuple[Budget, Period]] = set()
        """Calls are reserved first, so a budget refuses them before its last cent is spent."""
        self._spenders = Spenders(state, ledger.database)
        self._polling: asyncio.Task[None] | None = None

    def pools(self, budgets: Sequence[Budget], lease: str) -> list[str]:
        return [self._account(budget, milliseconds_of(lease)).pool for budget in budgets]

    async def recall(self, budgets: Sequence[Budget]) -> None:
        """Read what has been spent of these now, so that a later outage finds it known."""
        if budgets:
            await self._join()
        for budget in budgets:
            await self._ensure_seeded(self._account(budget, now_ms()))

    async def hold(self, budgets: Sequence[Budget], wanted: Reserve, ttl: float) -> Balance | None:
        """Hold an attempt's cost in every budget, or else give the balance that lacks room.

        Raises a 503 where the spending so far, or this request's, could be lost sight of.
        """
        lease, nanos = wanted.lease, wanted.cost_nanos
        accounts = [self._account(budget, milliseconds_of(lease)) for budget in budgets]
        earlier = self._recorder.reserves.get(wanted.id)
        total = nanos + (earlier.cost_nanos if earlier else 0)
        reserve = wanted._replace(cost_nanos=total, expires=_expiry_after(ttl))
        if self._polling is None:
            await self._join()
        for budget, account in zip(budgets, accounts, strict=True):
            if not self._is_shared:
                break
            held = await self._hold_in_pool(account, lease, nanos, budget.nanos, ttl)
            if held == "full":
                await self._release(accounts, lease, 0)
                return Balance(budget, account.period, account.seen)
            if held == "unknown" and self._is_shared:
                raise _unaccountable(account)
        else:
            if self._is_shared:
                self._stored[lease] = nanos
                if await self._recorder.store(reserve):
                    return None
                raise _unaccountable(accounts[0])
        return await self._hold_in_ledger(accounts, budgets, reserve, nanos)

    def refuse(self, balance: Balance, nanos: int) -> AccessDenied:
        """Word the refusal of a request that could cost this much, and note it for alerts."""
        # With more than half left, the request is large rather than the budget small.
        if nanos > balance.left and balance.share >= 0.5:
            self.used_up.add((balance.budget, balance.period))
        held = ", and requests under way hold too much of the rest" * (nanos <= balance.left)
        return AccessDenied(
            f"{balance} This request could cost ${nanos / NANOS_PER_USD:.6f}{held}.",
            status=429,
            code="insufficient_quota",
            details=balance.to_json(),
        )

    def renew(self, ttl: float) -> None:
        self._recorder.renew_reserves(_expiry_after(ttl))

    async def settle(self, budgets: Sequence[Budget], lease: str, nanos: int) -> None:
        reserves, reserved = self._recorder.reserves, self._stored.pop(lease, 0)
        # A later attempt's reserve is added to what this one cost.
        if reserve := reserves.get(lease.partition(".")[0]):
            total = reserve.cost_nanos - reserved + nanos
            reserves[reserve.id] = reserve._replace(cost_nanos=total)
        accounts = [self._account(budget, milliseconds_of(lease)) for budget in budgets]
        await self._release(accounts, lease, nanos)

    async def close(self) -> None:
        for task in (self._polling, *(account.seeding for account in self._accounts.values())):
            if task:
                task.cancel()
        await self._spenders.leave()

    @property
    def _is_shared(self) -> bool:
        return not (self._state.problem or self._spenders.has_strangers)

    def _account(self, budget: Budget, at_ms: int) -> _Account:
        """A request is charged to the period in which it came, as its record is."""
        period = find_period(budget.period, at_ms)
        prefix = "budget" if budget.kind == "key" else "team-budget"
        pool = f"{prefix}:{budget.name}:{period[0]}:{budget.period}"
        if pool not in self._accounts:
            self._accounts[pool] = _Account(pool, budget, period)
        return self._accounts[pool]

    async def _release(self, accounts: Sequence[_Account], lease: str, nanos: int) -> None:
        for account in accounts:
            spent = await self._state.release(account.pool, lease, nanos)
            account.seen = max(account.seen, spent)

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
        self, accounts: Sequence[_Account], budgets: Sequence[Budget], reserve: Reserve, nanos: int
    ) -> Balance | None:
        ledger = self._ledger
        for account in accounts:
            account.is_stale = True
        try:
            lacking = await ledger.database.read(ledger.reserve_within, reserve, budgets)
        except DatabaseError:
            raise _unaccountable(accounts[0]) from None
        if not lacking:
            self._stored[reserve.lease] = nanos
            self._recorder.reserves[reserve.id] = reserve
        return lacking

    async def _ensure_seeded(self, account: _Account) -> bool:
        return await asyncio.shield(self._start_seeding(account))

    def _start_seeding(self, account: _Account) -> asyncio.Task[bool]:
        if account.seeding is None or account.seeding.done():
            account.seeded_at = time.monotonic()
            account.seeding = asyncio.create_task(self._seed(account))
        return account.seeding

    async def _seed(self, account: _Account) -> bool:
        ledger, budget = self._ledger, account.budget
        with suppress(DatabaseError):
            reading = ledger.database.read(ledger.account, budget.name, account.period, budget.kind)
            spent, reserved = await reading
            await self._state.spent_at_least(account.pool, max(spent, account.seen), reserved)
            account.seen = max(spent, account.seen)
            return True
        return False


def _unaccountable(account: _Account) -> CabidaError:
    return CabidaError(
        f"{account.budget.holder} has a budget, and its spending cannot be accounted for "
        "while the ledger is down. Try again shortly.",
        status=503,
        code=DatabaseError.code,
        retry_after=2,
    )


def _expiry_after(seconds: float) -> int:
    return int((time.time() + seconds) * 1000)
