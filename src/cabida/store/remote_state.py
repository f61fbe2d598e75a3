"""State that lives in another process, with this process's memory standing in when it is down."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from cabida.store.state import MemoryState

CALL_SECONDS = 1.0
RETRY_SECONDS = 2.0

logger = logging.getLogger("cabida.state")


class RemoteState(ABC):
    def __init__(self, name: str, faults: tuple[type[Exception], ...]) -> None:
        self.problem: str | None = None
        self._name = name
        self._faults: tuple[type[Exception], ...] = (TimeoutError, OSError, *faults)
        self._retry_at = 0.0
        # Spending is mirrored here all along, so that a budget survives an outage.
        self._local = MemoryState()

    @abstractmethod
    async def _remote(self, operation: str, *arguments: Any) -> Any: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def _call(self, operation: str, *arguments: Any, mirrored: bool = False) -> Any:
        if mirrored:
            await getattr(self._local, operation)(*arguments)
        if not self.problem or time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            try:
                async with asyncio.timeout(CALL_SECONDS):
                    result = await self._remote(operation, *arguments)
            except self._faults:
                if not self.problem:
                    logger.warning("%s is down. This process now keeps limits alone.", self._name)
                self.problem = f"{self._name} is down."
            else:
                if self.problem:
                    logger.warning("%s is back.", self._name)
                self.problem = None
                return result
        return None if mirrored else await getattr(self._local, operation)(*arguments)

    async def acquire(self, pool: str, lease: str, amount: int, limit: int, ttl: float) -> float:
        return float(await self._call("acquire", pool, lease, amount, limit, ttl))

    async def amend(self, pool: str, lease: str, amount: int) -> None:
        await self._call("amend", pool, lease, amount, mirrored=True)

    async def renew(self, pool: str, lease: str, ttl: float) -> None:
        await self._call("renew", pool, lease, ttl, mirrored=True)

    async def release(self, pool: str, lease: str, spent: int) -> None:
        await self._call("release", pool, lease, spent, mirrored=True)

    async def spent_at_least(self, pool: str, spent: int) -> None:
        await self._call("spent_at_least", pool, spent, mirrored=True)

    async def note(self, name: str, value: bytes, ttl: float) -> None:
        await self._call("note", name, value, ttl)

    async def notes(self, names: Sequence[str]) -> list[bytes | None]:
        return list(await self._call("notes", names)) if names else []
