"""A limit on what a batch of one process's requests may cost together."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

from cabida.core.errors import AccessDenied
from cabida.core.money import NANOS_PER_USD
from cabida.fleet import billing
from cabida.fleet.candidate import Candidate


@dataclass
class Hold:
    candidate: Candidate
    """With an output cap that the budget can pay for."""
    bill: billing.Bill | None = None


class JobBudget:
    """Each attempt holds the most that it could cost. One that only others' holds stop, waits."""

    def __init__(self, usd: float, spent_nanos: int, save: Callable[[int], None]) -> None:
        """`save` is told what is spent or held, before each attempt is sent and after it."""
        self._usd = usd
        self._limit = round(usd * NANOS_PER_USD)
        self._spent = spent_nanos
        self._held = 0
        self._save = save
        self._line = asyncio.Lock()
        self._settled = asyncio.Event()

    @asynccontextmanager
    async def hold(self, candidate: Candidate) -> AsyncIterator[Hold]:
        async with self._line:
            while True:
                capped, nanos = self._choose_cap(candidate)
                if self._spent + self._held + nanos <= self._limit:
                    break
                self._settled.clear()
                await self._settled.wait()
            self._save(self._spent + self._held + nanos)
            self._held += nanos
        hold = Hold(capped)
        try:
            yield hold
        finally:
            self._held -= nanos
            self._spent += (hold.bill and hold.bill.cost_nanos) or 0
            self._settled.set()
            self._save(self._spent + self._held)

    def _choose_cap(self, candidate: Candidate) -> tuple[Candidate, int]:
        if candidate.snapshot.envelope.price is None:
            raise AccessDenied(
                f"The job has a budget, and the price of {candidate.deployment.name} is unknown. "
                "State its price in the configuration.",
                status=403,
                code="price_unknown",
            )
        for capped, nanos in billing.price_caps(candidate):
            if self._spent + nanos <= self._limit:
                return capped, nanos
        raise AccessDenied(
            f"The job has too little left of its budget of ${self._usd:g} for a request that "
            f"could cost ${nanos / NANOS_PER_USD:.6f}. Raise budget_usd, or lower max_tokens.",
            status=429,
            code="insufficient_quota",
        )


def hold_budget(
    budget: JobBudget | None, candidate: Candidate
) -> AbstractAsyncContextManager[Hold]:
    return budget.hold(candidate) if budget else nullcontext(Hold(candidate))
