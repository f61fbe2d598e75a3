"""A month's spend by key, team, user, tag or deployment, from sums that outlive the requests."""

import csv
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, TextIO, TypeAlias, get_args

from msgspec import Struct
from sqlalchemy import Select, Table, func, null, select

from cabida.clock import now_ms
from cabida.core.budget import Balance, Budget, Period, find_period
from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.core.money import usd
from cabida.sheets import escape_cell
from cabida.store.ledger import Ledger
from cabida.store.spend import ANY_TAG, SUMS
from cabida.store.tables import spend, totals

Grouping: TypeAlias = Literal["key", "team", "user", "tag", "deployment"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
_BALANCE_FIELDS = {
    "budget_usd": "budget_usd",
    "budget_period": "budget_period",
    "budget_spent_usd": "spent_usd",
    "remaining_usd": "remaining_usd",
    "resets_at": "resets_at",
}


class SpendRow(Struct, frozen=True):
    name: str | None
    """None for the requests that had no key, team, user, tag or deployment."""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nanos: int = 0
    balance: Balance | None = None
    """As it is now, whichever month the row is of."""


class SpendReport(Struct, frozen=True):
    by: Grouping
    period: Period
    rows: list[SpendRow]
    """The costliest first."""
    total: SpendRow
    """The rows' sum, except that a request with several tags is in the row of each."""

    @property
    def month(self) -> str:
        return name_month(self.period[0])

    @property
    def columns(self) -> list[str]:
        balance = _BALANCE_FIELDS if self.by in ("key", "team") else ()
        return [self.by, "month", *SUMS[:-1], "cost_usd", *balance]

    def to_json(self) -> Iterable[Json]:
        for row in self.rows:
            balance = row.balance.to_json() if row.balance else {}
            values = [row.name, self.month, row.requests, row.input_tokens, row.output_tokens]
            shown = [*values, usd(row.cost_nanos), *map(balance.get, _BALANCE_FIELDS.values())]
            yield dict(zip(self.columns, shown, strict=False))

    def write_csv(self, file: TextIO) -> int:
        writer = csv.writer(file)
        writer.writerow(self.columns)
        for row in self.to_json():
            row[self.by] = escape_cell(row[self.by] or "")
            # Python would write a small amount as 1e-06.
            writer.writerow(f"{v:.9f}" if isinstance(v, float) else v for v in row.values())
        return len(self.rows)


def name_month(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m}"


def parse_month(text: str | None) -> Period:
    """A UTC month such as 2026-03, or with none the present one."""
    if not text:
        return find_period("month", now_ms())
    if not (found := re.fullmatch(r"(2[0-9]{3})[-/](0?[1-9]|1[0-2])", text.strip())):
        raise InvalidRequest(f"{text[:40]!r} is not a month. Write it as 2026-03.")
    start = datetime(int(found[1]), int(found[2]), 1, tzinfo=UTC)
    return find_period("month", int(start.timestamp() * 1000))


def parse_grouping(text: str) -> Grouping:
    for grouping in GROUPINGS:
        if text.strip().lower().removesuffix("s") == grouping:
            return grouping
    raise InvalidRequest(f"Spend is by one of {', '.join(GROUPINGS)}, and not {text[:40]!r}.")


def read_spend(
    ledger: Ledger, by: Grouping, period: Period, budgets: Sequence[Budget]
) -> SpendReport:
    if not ledger.database.exists:
        balances = [Balance(b, find_period(b.period, now_ms()), 0) for b in budgets]
        sums: dict[str, list[int]] = {}
        total: list[int] = []
    else:
        balances = ledger.balances([budget for budget in budgets if budget.kind == by])
        sums, total = _read_sums(ledger, by, period)
    by_name = {balance.budget.name: balance for balance in balances if balance.budget.kind == by}
    # In the present month, a budget that has not been used has its row too.
    unused = by_name if period[0] <= now_ms() < period[1] else ()
    rows = [
        _build_row(name or None, sums.get(name, []), by_name.get(name)) for name in {*sums, *unused}
    ]
    rows.sort(key=lambda row: (-row.cost_nanos, -row.requests, row.name or ""))
    return SpendReport(by, period, rows, _build_row(None, total, None))


def _build_row(name: str | None, sums: list[int], balance: Balance | None) -> SpendRow:
    return SpendRow(name, **dict(zip(SUMS, sums, strict=False)), balance=balance)


def _read_sums(
    ledger: Ledger, by: Grouping, period: Period
) -> tuple[dict[str, list[int]], list[int]]:
    """Each name's sums, with those of no name under "", and the whole month's."""
    table = totals if by in ("key", "deployment") else spend
    name = {"key": totals.c.key_name, "deployment": totals.c.deployment}.get(by, spend.c.name)

    def summed(table: Table, name: Any) -> Select[Any]:
        figures = (func.coalesce(func.sum(table.c[figure]), 0) for figure in SUMS)
        return select(name, *figures).where(table.c.period >= period[0], table.c.period < period[1])

    named = summed(table, name).group_by(name)
    named = named.where(spend.c.kind == by) if table is spend else named
    with ledger.database.transaction() as connection:
        # In one query, so that a request which ends meanwhile is in both or neither.
        found: Iterable[Any] = connection.execute(named.union_all(summed(totals, null())))
        sums = {name: list(map(int, figures)) for name, *figures in found}
    total = sums.pop(None)
    if table is spend:
        parts = [sums.pop(ANY_TAG)] if ANY_TAG in sums else sums.values()
        sums[""] = [whole - sum(part[i] for part in parts) for i, whole in enumerate(total)]
    return {name: figures for name, figures in sums.items() if any(figures)}, total
