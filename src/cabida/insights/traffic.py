"""Outcomes, causes and spend over time, from the five-minute totals."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import ref

from msgspec import Struct
from sqlalchemy import Connection, bindparam, func, select

from cabida.cache import Cache
from cabida.store.ledger import TOTALS_SUMS, Ledger
from cabida.store.records import CALL_FIXES
from cabida.store.tables import TOTALS_PERIOD_MS, totals

HOUR_MS = 3_600_000
SPANS = {"1h": (TOTALS_PERIOD_MS, 12), "24h": (HOUR_MS, 24), "7d": (6 * HOUR_MS, 28)}
"""Each span's step, and how many steps it has."""
OUTCOMES = ("admitted", "rerouted", "rejected", "failed", "cancelled")
_REFUSED = ("rejected", "denied", "invalid")
_GROUPS = (totals.c.deployment, totals.c.status, totals.c.cause)
_WITHIN = (totals.c.period >= bindparam("start"), totals.c.period < bindparam("end"))
_COUNTED = select(func.sum(totals.c.requests)).where(*_WITHIN)
_SUMS = [func.sum(totals.c[name]) for name in TOTALS_SUMS]
_GROUPED = select(*_GROUPS, *_SUMS).where(*_WITHIN).group_by(*_GROUPS)
_step_totals: Cache[Hashable, Sequence[Any]] = Cache(256)


class Traffic(Struct, frozen=True):
    since_ms: int
    """The start of the five minutes in which the span began, so that none of it is left out."""
    step_ms: int
    steps: dict[int, Counter[str]]
    """Requests by outcome, under each step's first millisecond. Each request has one outcome."""
    causes: list[tuple[str, str, int]]
    """Status, cause and requests, the commonest first."""
    deployments: dict[str, Counter[str]]
    """Each deployment's outcomes and sums, the costliest first."""

    @property
    def outcomes(self) -> Counter[str]:
        return sum(self.steps.values(), Counter())

    @property
    def call_fixes(self) -> dict[str, list[int]]:
        """The recovered, mended and repaired tool calls of each deployment that had any."""
        fixes = {name: [sums[fix] for fix in CALL_FIXES] for name, sums in self.deployments.items()}
        return {name: counts for name, counts in fixes.items() if any(counts)}

    @property
    def cost_nanos(self) -> int:
        return sum(sums["cost_nanos"] for sums in self.deployments.values())


def traffic(ledger: Ledger, span: str, now_ms: int) -> Traffic:
    step, count = SPANS[span]
    since = (now_ms - step * count) // TOTALS_PERIOD_MS * TOTALS_PERIOD_MS
    starts = [since, *range(since // step * step + step, now_ms + 1, step)]
    steps: dict[int, Counter[str]] = {at: Counter() for at in starts}
    with ledger.database.transaction() as connection:
        rows: list[tuple[Any, ...]] = [
            (at, *row)
            for at in steps
            for row in _read_step(ledger, connection, at, at // step * step + step)
        ]
    causes: Counter[tuple[str, str]] = Counter()
    deployments: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for at, deployment, status, cause, *figures in rows:
        sums = dict(zip(TOTALS_SUMS, map(int, figures), strict=True))
        outcomes = _split_outcomes(status, sums["requests"], sums.pop("rerouted"))
        steps[at].update(outcomes)
        if status != "answered" and sums["requests"]:
            causes[status, cause] += sums["requests"]
        if deployment:
            deployments[deployment].update(sums | outcomes)
    ranked = sorted(
        deployments.items(), key=lambda entry: (-entry[1]["cost_nanos"], -entry[1]["requests"])
    )
    return Traffic(since, step, steps, [(*key, n) for key, n in causes.most_common()], dict(ranked))


def _read_step(ledger: Ledger, connection: Connection, start: int, end: int) -> Sequence[Any]:
    """Read one step's totals, cached by its request count, which is six times cheaper to get."""
    within = {"start": start, "end": end}
    key = (ref(ledger), start, end, connection.scalar(_COUNTED, within))
    if (rows := _step_totals.get(key)) is None:
        rows = _step_totals.put(key, connection.execute(_GROUPED, within).all())
    return rows


def _split_outcomes(status: str, requests: int, rerouted: int) -> dict[str, int]:
    if status in _REFUSED:
        return {"rejected": requests}
    if status != "answered":
        return {"cancelled" if status == "cancelled" else "failed": requests}
    return {"admitted": requests - rerouted, "rerouted": rerouted}
