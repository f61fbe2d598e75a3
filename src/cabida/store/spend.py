"""Sums by team, user and tag, and what each budget has spent. Every query here blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, Select, bindparam, func, select

from cabida.cache import Cache
from cabida.core.budget import Holder, Period, find_period
from cabida.core.errors import LimitExceeded
from cabida.store.database import Database, Prepared
from cabida.store.records import Record
from cabida.store.tables import spend, totals

MAX_TAGS = 10
MAX_TAG_LENGTH = 64
MAX_NAMES = {"user": 10_000, "tag": 1_000}
"""For one key in a month, so that no key crowds out another's. Later ones count as `OTHER`."""
KNOWN_NAMES = 4096
OTHER = "(other)"
ANY_TAG = ""
"""Counts a request once, however many tags it has."""
SUMS = tuple(column.name for column in spend.c if not column.primary_key)
_KEY = tuple(column.name for column in spend.primary_key)
_OF_GROUP = [spend.c[name] == bindparam(name) for name in _KEY[:-1]]
_LISTED = spend.c.name.in_(bindparam("names", expanding=True))
_KNOWN = select(spend.c.name).where(*_OF_GROUP, _LISTED)
_COUNT = select(func.count()).where(*_OF_GROUP, spend.c.name.not_in((OTHER, ANY_TAG)))

Group = tuple[str, int, str]
"""A kind of name, the start of a period, and a key."""


def check_tags(tags: Sequence[str]) -> None:
    if len(tags) > MAX_TAGS or any(len(tag) > MAX_TAG_LENGTH for tag in tags):
        raise LimitExceeded(
            f"x-cabida-tags may have {MAX_TAGS} tags of up to {MAX_TAG_LENGTH} characters each."
        )


def select_spent(kind: Holder, name: str, period: Period) -> Select[Any]:
    table, named = totals, [totals.c.key_name == name]
    if kind == "team":
        table, named = spend, [spend.c.kind == kind, spend.c.name == name]
    within = (table.c.period >= period[0], table.c.period < period[1])
    return select(func.coalesce(func.sum(table.c.cost_nanos), 0)).where(*named, *within)


class SpendWriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: Cache[tuple[Group, str], bool] = Cache(KNOWN_NAMES)
        """Names that were found to have a row, which spares most commits a query."""

    def add(self, connection: Connection, records: Sequence[Record], sign: int = 1) -> None:
        groups: defaultdict[Group, defaultdict[str, list[Record]]]
        groups = defaultdict(lambda: defaultdict(list))
        for record in records:
            for group, name in _find_names(record):
                groups[group][name].append(record)
        rows = []
        # One order for every replica, so that their row locks cannot deadlock.
        for group, named in sorted(groups.items()):
            for name in self._find_excess(connection, group, list(named)):
                named[OTHER] += named.pop(name)
            for name, counted in sorted(named.items()):
                sums = (sign * figure for figure in _sum_figures(counted))
                rows.append(dict(zip(_KEY + SUMS, (*group, name, *sums), strict=True)))
        if rows:
            self._upsert(connection, rows)

    def _find_excess(self, connection: Connection, group: Group, names: list[str]) -> list[str]:
        """The new names for which this key has no room left this month."""
        names = [n for n in names if n not in (OTHER, ANY_TAG) and not self._known.get((group, n))]
        if not names or group[0] not in MAX_NAMES:
            return []
        where = dict(zip(_KEY, group, strict=False))
        known = set(connection.scalars(_KNOWN, where | {"names": names}))
        for name in known:
            self._known.put((group, name), True)
        new = [name for name in names if name not in known]
        used = connection.execute(_COUNT, where).scalar_one() if new else 0
        return new[max(0, MAX_NAMES[group[0]] - used) :]

    @cached_property
    def _upsert(self) -> Prepared:
        return self._database.prepare_adding(spend)


def _find_names(record: Record) -> Iterator[tuple[Group, str]]:
    if record.team:
        yield ("team", find_period("day", record.at)[0], ""), record.team
    if record.user or record.details.tags:
        where = find_period("month", record.at)[0], record.key_name or ""
        if record.user:
            yield ("user", *where), record.user
        if tags := record.details.tags:
            yield from ((("tag", *where), tag) for tag in dict.fromkeys((ANY_TAG, *tags)))


def _sum_figures(records: Sequence[Record]) -> tuple[int, int, int, int]:
    records = list({record.id: record for record in records}.values())
    attempts = [attempt for record in records for attempt in record.details.attempts]
    return (
        len(records),
        sum(attempt.input_tokens or 0 for attempt in attempts),
        sum(attempt.output_tokens or 0 for attempt in attempts),
        sum(record.cost_nanos or 0 for record in records),
    )
