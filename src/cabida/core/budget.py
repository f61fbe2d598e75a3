"""A key's or a team's budget, its periods, and what is left of it."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from cabida.core.money import NANOS_PER_USD, usd

Holder: TypeAlias = Literal["key", "team"]
PeriodName: TypeAlias = Literal["total", "month", "week", "day"]
Period: TypeAlias = tuple[int, int]
"""Its first millisecond, and the one after its last."""
ALL_TIME: Period = (0, 2**62)
DAY_MS = 86_400_000


class Budget(Struct, frozen=True):
    kind: Holder
    name: str
    period: PeriodName
    nanos: int

    @property
    def holder(self) -> str:
        return f"{self.kind.capitalize()} {self.name!r}"

    def __str__(self) -> str:
        return _dollars(self.nanos) + ("" if self.period == "total" else f" a {self.period}")


class Balance(Struct, frozen=True):
    budget: Budget
    period: Period
    spent: int

    @property
    def left(self) -> int:
        return max(0, self.budget.nanos - self.spent)

    @property
    def share(self) -> float:
        return self.spent / self.budget.nanos if self.budget.nanos else 1

    @property
    def resets_at(self) -> str | None:
        if self.period == ALL_TIME:
            return None
        return datetime.fromtimestamp(self.period[1] / 1000, UTC).isoformat()

    def __str__(self) -> str:
        budget, resets_at = self.budget, self.resets_at
        reset = f"resets on {resets_at[:10]} at 00:00 UTC" if resets_at else "does not reset"
        left = f"{_dollars(self.left)} left of its budget of {budget}"
        return f"{budget.holder} has {left}, which {reset}."

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.budget.kind,
            "name": self.budget.name,
            "budget_usd": usd(self.budget.nanos),
            "budget_period": self.budget.period,
            "spent_usd": usd(self.spent),
            "remaining_usd": usd(self.left),
            "resets_at": self.resets_at,
        }


def find_period(name: PeriodName, at_ms: int) -> Period:
    """The period that holds a moment. Days are those of UTC, and a week begins on Monday."""
    return ALL_TIME if name == "total" else _find_period(name, at_ms // DAY_MS)


@lru_cache(maxsize=16)
def _find_period(name: PeriodName, day: int) -> Period:
    start = datetime.fromtimestamp(day * DAY_MS / 1000, UTC)
    end = start + timedelta(days=1)
    if name == "week":
        start -= timedelta(days=start.weekday())
        end = start + timedelta(days=7)
    elif name == "month":
        start = start.replace(day=1)
        end = (start + timedelta(days=31)).replace(day=1)
    return int(start.timestamp() * 1000), int(end.timestamp() * 1000)


def _dollars(nanos: int) -> str:
    """Such as $5, $0.40 or $0.0125."""
    text = f"${nanos / NANOS_PER_USD:,.6f}"
    return (text[:-4] + text[-4:].rstrip("0")).removesuffix(".00")
