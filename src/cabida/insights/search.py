"""Find requests, a page at a time, reading a bounded part of the ledger for each page."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, get_args

from msgspec import Struct
from sqlalchemy import ColumnElement, and_, exists, func, select

from cabida.core.admission import NEAR_LIMIT
from cabida.core.errors import InvalidRequest, suggest
from cabida.store.ledger import Ledger
from cabida.store.records import Record, Status, first_id_at, label
from cabida.store.tables import requests
from cabida.wire.agents import Kind

SCAN = 10_000
"""The most requests that one page looks through, so that a rare match cannot stall it."""
BATCH = 1000
STATUSES: tuple[str, ...] = get_args(Status)
NAMED = ("status", "cause", "deployment", "route", "key", "conversation", "purpose")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Filters(Struct, frozen=True, kw_only=True):
    equal: dict[str, str] = {}
    """The value wanted in each of these columns."""
    since_ms: int | None = None
    until_ms: int | None = None
    rerouted: bool = False
    near_limit: bool = False
    latest_turns: bool = False
    """Only the latest request of each conversation; with `near_limit`, of its main thread."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Filters:
        """Read filters as the console's form and the CLI's options give them."""
        equal = {
            "key_name" if name == "key" else name: label(value)
            for name in NAMED
            if (value := given.get(name))
        }
        if (status := equal.get("status")) and status not in STATUSES:
            raise InvalidRequest(
                f"The status {status!r} is not one of {', '.join(STATUSES)}."
                + suggest(status, STATUSES)
            )
        return cls(
            equal=equal,
            since_ms=_moment(given.get("since")),
            until_ms=_moment(given.get("until")),
            rerouted=bool(given.get("rerouted")),
            near_limit=bool(given.get("near")),
        )


class Page(Struct, frozen=True):
    records: list[Record]
    """Newest first."""
    older: str | None = None
    """The `before` of the next page, if there may be one."""
    stopped_early: bool = False
    """The page is short because the search paused, not because the ledger ended."""

    @property
    def older_ms(self) -> int:
        return int((self.older or "0")[:13], 16) // 1000


def find(
    ledger: Ledger, filters: Filters, *, limit: int, before: str | None = None, scan: int = SCAN
) -> Page:
    if not ledger.database.exists:
        return Page([])
    indexed, others = _conditions(filters)
    # One bound at each end: given two, SQLite may seek by the looser one.
    until = None if filters.until_ms is None else first_id_at(filters.until_ms)
    if ceiling := min(filter(None, (label(before or ""), until)), default=None):
        indexed.append(requests.c.id < ceiling)
    since, floor = first_id_at(filters.since_ms or 0), None
    if others:
        ids = select(requests.c.id).where(*indexed, requests.c.id >= since)
        last = ids.order_by(requests.c.id.desc()).offset(scan - 1).limit(1)
        with ledger.database.transaction() as connection:
            floor = connection.scalar(last)
    indexed.append(requests.c.id >= (floor or since))
    records = ledger.newest(*indexed, *others, limit=limit + 1)
    if len(records) > limit:
        return Page(records[:limit], records[limit - 1].id)
    return Page(records, floor, stopped_early=bool(floor) and len(records) < limit)


def every(ledger: Ledger, filters: Filters, limit: int | None) -> Iterator[Record]:
    """Every match, newest first, holding one batch in memory and no long transaction."""
    before = None
    while limit is None or limit > 0:
        page = find(ledger, filters, limit=min(limit or BATCH, BATCH), before=before)
        yield from page.records
        if not (before := page.older):
            return
        limit = limit and limit - len(page.records)


def _conditions(filters: Filters) -> tuple[list[ColumnElement[bool]], list[ColumnElement[bool]]]:
    """What one index answers, and what must then be read from each row."""
    column, equal = requests.c, dict(filters.equal)
    narrowest_first = ["conversation", "status", "deployment"]
    if equal.get("status") == "answered":
        narrowest_first = ["conversation", "deployment", "status"]
    driver = next((name for name in narrowest_first if name in equal), None)
    indexed = [column[driver] == equal.pop(driver)] if driver else []
    # The function hides a column's index, so that the database cannot pick a worse one.
    others = [func.coalesce(column[name], "") == value for name, value in equal.items()]
    if filters.rerouted:
        others.append(column.rerouted)
    if filters.near_limit:
        others.append(column.upper_bound > column.input_limit * NEAR_LIMIT)
    if filters.latest_turns:
        others.append(_is_latest(of_main_thread=filters.near_limit))
    return indexed, others


@cache
def _is_latest(*, of_main_thread: bool) -> ColumnElement[bool]:
    """Built once, since an alias of this table takes as long to make as the query does to run."""
    column, later = requests.c, requests.alias("later").c
    continued = exists().where(later.conversation == column.conversation, later.id > column.id)
    named = func.coalesce(column.conversation, "") != ""
    if of_main_thread:
        return and_(named, ~continued.where(_is_main(later.details)), _is_main(column.details))
    return and_(named, ~continued)


def _is_main(details: ColumnElement[str]) -> ColumnElement[bool]:
    """Quotes within a name are escaped, so no name can pass for this key."""
    others = (kind for kind in get_args(Kind) if kind != "main")
    return and_(*(~details.contains(f'"kind":"{kind}"') for kind in others))


def _moment(text: str | None) -> int | None:
    text = (text or "").strip()
    if not text:
        return None
    if ago := re.fullmatch(r"(\d{1,6}) ?([smhdw])", text.lower()):
        return int((time.time() - int(ago[1]) * _UNIT_SECONDS[ago[2]]) * 1000)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text)
        milliseconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        # An id has thirteen hexadecimal digits for its microsecond.
        return min(milliseconds, (16**13 - 1) // 1000)
    raise InvalidRequest(
        f"{text[:60]!r} is not a time. Give an age such as 30m, 12h or 7d, "
        "or a UTC date such as 2026-03-01 or 2026-03-01T14:30."
    )
