"""Short-lived state: leases on a limited pool, and values that expire.

Rates, budgets and tokens in flight are all pools. A rate is a lease that runs out after a minute,
tokens in flight are a lease that is released, and a budget is a lease that settles into `spent`.
A budget's lease that runs out is `stranded`: its process has died, and its call may be billed.
"""

import heapq
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

MAX_BYTES = 8 * 2**20
MAX_BYTES_BY_KIND = {"signature": 128 * 2**20}
"""What memory holds of each kind of value. The kind is its name, up to the first colon."""
ENTRY_BYTES = 256
Held: TypeAlias = Literal["held", "full", "unknown"]


class State(Protocol):
    problem: str | None

    async def acquire(self, pool: str, lease: str, amount: int, limit: int, ttl: float) -> float:
        """Take a lease and return 0, or else the seconds until the next one runs out."""

    async def hold(
        self, pool: str, lease: str, amount: int, limit: int, ttl: float, spent: int | None = None
    ) -> Held:
        """Take a lease that its process renews and releases.

        A budget gives the most that it has seen `spent`. A pool that has less, or was never told,
        has lost its account, and answers "unknown" until `spent_at_least` restores it.
        """

    async def amend(self, pool: str, lease: str, amount: int) -> None:
        """Change a lease's amount, whatever the limit."""

    async def renew(self, pool: str, lease: str, ttl: float) -> None: ...

    async def release(self, pool: str, lease: str, spent: int) -> int:
        """Returns all that is now spent."""

    async def spent_at_least(
        self, pool: str, spent: int, reserved: Mapping[str, int] | None = None
    ) -> None:
        """`reserved` is all that is stored, by lease. What the pool does not hold is stranded."""

    async def set(self, name: str, value: bytes, ttl: float) -> None: ...

    async def get_many(self, names: Sequence[str]) -> list[bytes | None]: ...

    async def set_if_absent(self, name: str, value: bytes, ttl: float) -> bytes:
        """Set a value unless there is one, in one step. Returns the one that stands."""

    async def exchange(self, board: str, member: str, value: bytes, ttl: float) -> list[bytes]:
        """Post one member's value, and read those of the others."""

    async def close(self) -> None: ...


@dataclass
class _Pool:
    spent: int = 0
    held: int = 0
    stranded: int = 0
    seeded: bool = False
    leases: dict[str, tuple[int, float]] = field(default_factory=dict)
    expiries: list[tuple[float, str]] = field(default_factory=list)

    def put(self, lease: str, amount: int, expiry: float) -> None:
        self.remove(lease)
        self.leases[lease] = amount, expiry
        self.held += amount
        heapq.heappush(self.expiries, (expiry, lease))

    def remove(self, lease: str) -> None:
        self.held -= self.leases.pop(lease, (0, 0))[0]

    def expire(self, now: float) -> None:
        while self.expiries:
            expiry, lease = self.expiries[0]
            current = self.leases.get(lease, (0, None))[1] == expiry
            if current and expiry > now:
                return
            heapq.heappop(self.expiries)
            if current:
                self.stranded += self.leases[lease][0] if self.seeded else 0
                self.remove(lease)


class _Values:
    """The values of one kind, so that a flood of another kind pushes none of them out."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[str, tuple[bytes, float]] = OrderedDict()

    def get(self, name: str, now: float) -> bytes | None:
        entry = self._entries.get(name)
        if entry is None or entry[1] <= now:
            return None
        self._entries.move_to_end(name)
        return entry[0]

    def set(self, name: str, value: bytes, now: float, ttl: float) -> None:
        if name in self._entries:
            self._remove(name)
        self._entries[name] = value, now + ttl
        self._room -= ENTRY_BYTES + len(value)
        while oldest := next(iter(self._entries), None):
            if self._room >= 0 and self._entries[oldest][1] > now:
                break
            self._remove(oldest)

    def _remove(self, name: str) -> None:
        self._room += ENTRY_BYTES + len(self._entries.pop(name)[0])


class MemoryState:
    """The state of one process, or of one machine's workers when their supervisor holds it."""

    problem: str | None = None

    def __init__(self) -> None:
        self._pools: dict[str, _Pool] = {}
        self._kinds: dict[str, _Values] = {}
        self._boards: dict[str, dict[str, tuple[bytes, float]]] = {}

    def _pool(self, name: str) -> _Pool:
        return self._pools.get(name) or self._pools.setdefault(name, _Pool())

    def _values(self, name: str) -> _Values:
        kind = name.partition(":")[0]
        if kind not in self._kinds:
            self._kinds[kind] = _Values(MAX_BYTES_BY_KIND.get(kind, MAX_BYTES))
        return self._kinds[kind]

    async def acquire(self, pool: str, lease: str, amount: int, limit: int, ttl: float) -> float:
        now, shared = time.monotonic(), self._pool(pool)
        shared.expire(now)
        if shared.spent + shared.held + shared.stranded + amount > limit:
            return shared.expiries[0][0] - now if shared.expiries else ttl
        shared.put(lease, amount, now + ttl)
        return 0

    async def hold(
        self, pool: str, lease: str, amount: int, limit: int, ttl: float, spent: int | None = None
    ) -> Held:
        shared = self._pool(pool)
        if spent is not None and not (shared.seeded and shared.spent >= spent):
            return "unknown"
        return "full" if await self.acquire(pool, lease, amount, limit, ttl) else "held"

    async def amend(self, pool: str, lease: str, amount: int) -> None:
        shared = self._pool(pool)
        if held := shared.leases.get(lease):
            shared.leases[lease] = amount, held[1]
            shared.held += amount - held[0]

    async def renew(self, pool: str, lease: str, ttl: float) -> None:
        if held := self._pool(pool).leases.get(lease):
            self._pool(pool).put(lease, held[0], time.monotonic() + ttl)

    async def release(self, pool: str, lease: str, spent: int) -> int:
        shared = self._pool(pool)
        shared.remove(lease)
        shared.spent += spent
        return shared.spent

    async def spent_at_least(
        self, pool: str, spent: int, reserved: Mapping[str, int] | None = None
    ) -> None:
        shared = self._pool(pool)
        if reserved is not None:
            shared.expire(time.monotonic())
            shared.stranded = sum(
                max(0, amount - shared.leases.get(lease, (0, 0))[0])
                for lease, amount in reserved.items()
            )
        shared.spent, shared.seeded = max(shared.spent, spent), True

    async def set(self, name: str, value: bytes, ttl: float) -> None:
        self._values(name).set(name, value, time.monotonic(), ttl)

    async def get_many(self, names: Sequence[str]) -> list[bytes | None]:
        now = time.monotonic()
        return [self._values(name).get(name, now) for name in names]

    async def set_if_absent(self, name: str, value: bytes, ttl: float) -> bytes:
        (standing,) = await self.get_many([name])
        if standing is None:
            await self.set(name, value, ttl)
        return value if standing is None else standing

    async def exchange(self, board: str, member: str, value: bytes, ttl: float) -> list[bytes]:
        now, posted = time.monotonic(), self._boards.get(board, {}).items()
        others = {name: entry for name, entry in posted if entry[1] > now and name != member}
        self._boards[board] = others | {member: (value, now + ttl)}
        return [entry[0] for entry in others.values()]

    async def close(self) -> None:
        pass
