"""State that lives in another process, with one nearer at hand standing in when it is down."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from cabida.store.state import Held, MemoryState, State

CALL_SECONDS = 1.0
RETRY_SECONDS = 2.0
_DOWN: Any = object()

logger = logging.getLogger("cabida.state")


class RemoteState(ABC):
    def __init__(
        self, name: str, faults: tuple[type[Exception], ...], stand_in: State | None = None
    ) -> None:
        self.problem: str | None = None
        self._name = name
        self._faults: tuple[type[Exception], ...] = (TimeoutError, OSError, *faults)
        self._retry_at = 0.0
        # Spending and held leases are mirrored here all along, so that they survive an outage.
        self._local = stand_in or MemoryState()

    @abstractmethod
    async def _remote(self, operation: str, *arguments: Any) -> Any: ...

    @abstractmethod
    async def close(self) -> None: ...

    def _explain(self, error: Exception) -> str:
        return f"{self._name} is down."

    async def _try_remote(self, operation: str, *arguments: Any) -> Any:
        """`_DOWN` where there is no answer."""
        if self.problem and time.monotonic() < self._retry_at:
            return _DOWN
        self._retry_at = time.monotonic() + RETRY_SECONDS
        try:
            async with asyncio.timeout(CALL_SECONDS):
                result = await self._remote(operation, *arguments)
        except self._faults as error:
            problem = self._explain(error)
            if problem != self.problem:
                logger.warning("%s Limits are now kept without it.", problem)
            self.problem = problem
            return _DOWN
        if self.problem:
            logger.warning("%s is back.", self._name)
        self.problem = None
        return result

    async def _call(self, operation: str, *arguments: Any) -> Any:
        result = await self._try_remote(operation, *arguments)
        return await getattr(self._local, operation)(*arguments) if result is _DOWN else result

    async def _call_both(self, operation: str, *arguments: Any) -> Any:
        local = await getattr(self._local, operation)(*arguments)
        result = await self._try_remote(operation, *arguments)
        return local if result is _DOWN else result

    async def acquire(self, pool: str, lease: str, amount: int, limit: int, ttl: float) -> float:
        return float(await self._call("acquire", pool, lease, amount, limit, ttl))

    async def hold(
        self, pool: str, lease: str, amount: int, limit: int, ttl: float, spent: int | None = None
    ) -> Held:
        """Both must have room, since a restart makes the other forget what is in flight."""
        if spent:
            await self._local.spent_at_least(pool, spent)
        if await self._local.hold(pool, lease, amount, limit, ttl) == "full":
            return "full"
        held: Held = await self._try_remote("hold", pool, lease, amount, limit, ttl, spent)
        if held in ("held", _DOWN):
            return "held"
        await self._local.release(pool, lease, 0)
        return held

    async def amend(self, pool: str, lease: str, amount: int) -> None:
        await self._call("amend", pool, lease, amount)

    async def renew(self, pool: str, lease: str, ttl: float) -> None:
        await self._call_both("renew", pool, lease, ttl)

    async def release(self, pool: str, lease: str, spent: int) -> int:
        return int(await self._call_both("release", pool, lease, spent))

    async def spent_at_least(
        self, pool: str, spent: int, reserved: Mapping[str, int] | None = None
    ) -> None:
        # Other processes' leases are never mirrored here, so here they would all look stranded.
        await self._local.spent_at_least(pool, spent, None if reserved is None else {})
        await self._try_remote("spent_at_least", pool, spent, reserved)

    async def set(self, name: str, value: bytes, ttl: float) -> None:
        await self._call("set", name, value, ttl)

    async def get_many(self, names: Sequence[str]) -> list[bytes | None]:
        return list(await self._call("get_many", names)) if names else []

    async def set_if_absent(self, name: str, value: bytes, ttl: float) -> bytes:
        """Kept here too, so that neither an outage nor a restart of the other frees it."""
        local = await self._local.set_if_absent(name, value, ttl)
        standing: bytes = await self._try_remote("set_if_absent", name, local, ttl)
        if standing in (local, _DOWN):
            return local
        await self._local.set(name, standing, ttl)
        return standing

    async def exchange(self, board: str, member: str, value: bytes, ttl: float) -> list[bytes]:
        return list(await self._call("exchange", board, member, value, ttl))
