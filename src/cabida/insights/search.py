"""Find requests, a page at a time, reading a bounded part of the ledger for each page."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, get_args

from msgspec import Struct
from sqlalchemy import ColumnElement, Subquery, Table, and_, exists, func, or_, select, union

from cabida.config.schema import Config
from cabida.core.admission import NEAR_LIMIT
from cabida.core.count import COMPONENTS
from cabida.core.errors import InvalidRequest, suggest
from cabida.insights.phrases import (
    CAUSES,
    COMPONENT_NAMES,
    REFUSALS,
    STATUS_NAMES,
    get_verdict,
    join_names,
    words,
)
from cabida.store.api_keys import StoredKey
from cabida.store.ledger import Ledger
from cabida.store.records import Record, Status, first_id_at, label
from cabida.store.tables import requests, setbacks
from cabida.wire.agents import Kind

SCAN = 10_000
"""The most requests that one page looks through, so that a rare match cannot stall it."""
BATCH = 1000
STATUSES: tuple[str, ...] = get_args(Status)
NAMED = ("status", "cause", "deployment", "route", "key", "team", "user", "conversation", "purpose")
PURPOSES = ("request", "draft", "probe", "reverify", "replay", "doctor")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Filters(Struct, frozen=True, kw_only=True):
    equal: dict[str, str] = {}
    """The value wanted in each of these columns."""
    causes: tuple[str, ...] = ()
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
            if (value := (given.get(name) or "").strip())
        }
        if status := equal.get("status"):
            equal["status"] = _parse_status(status)
        causes = _parse_causes(equal.pop("cause")) if "cause" in equal else ()
        return cls(
            equal=equal,
            causes=causes,
            since_ms=_parse_moment(given.get("since")),
            until_ms=_parse_moment(given.get("until")),
            rerouted=bool(given.get("rerouted")),
            near_limit=bool(given.get("near")),
        )


class SearchPage(Struct, frozen=True):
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
) -> SearchPage:
    if not ledger.database.exists:
        return SearchPage([])
    driver, others = _build_conditions(filters)
    # One bound at each end: given two, SQLite may seek by the looser one.
    until = None if filters.until_ms is None else first_id_at(filters.until_ms)
    ceiling = min(filter(None, (label(before or ""), until)), default=None)
    since = first_id_at(filters.since_ms or 0)
    floor = None

    def indexed(table: Table, lowest: str) -> list[ColumnElement[bool]]:
        named = [table.c[driver] == filters.equal[driver]] if driver else []
        return [*named, table.c.id >= lowest, *([table.c.id < ceiling] if ceiling else [])]

    def latest(lowest: str, most: int) -> Subquery:
        """Select a deployment's latest ids, including requests that it failed and another took."""
        tables = (requests, setbacks) if driver == "deployment" else (requests,)
        ids = (select(t.c.id).where(*indexed(t, lowest)).order_by(t.c.id.desc()) for t in tables)
        return union(*(select(query.limit(most).subquery()) for query in ids)).subquery()

    if others:
        scanned = latest(since, scan).c.id
        with ledger.database.transaction() as connection:
            last = select(scanned).order_by(scanned.desc()).offset(scan - 1).limit(1)
            floor = connection.scalar(last)
    among = indexed(requests, floor or since)
    if driver == "deployment":
        among = [requests.c.id.in_(select(latest(floor or since, scan if others else limit + 1)))]
    records = ledger.newest(*among, *others, limit=limit + 1)
    if len(records) > limit:
        return SearchPage(records[:limit], records[limit - 1].id)
    return SearchPage(records, floor, stopped_early=bool(floor) and len(records) < limit)


def find_all(ledger: Ledger, filters: Filters, limit: int | None) -> Iterator[Record]:
    """Every match, newest first, holding one batch in memory and no long transaction."""
    before = None
    while limit is None or limit > 0:
        page = find(ledger, filters, limit=min(limit or BATCH, BATCH), before=before)
        yield from page.records
        if not (before := page.older):
            return
        limit = limit and limit - len(page.records)


def _build_conditions(filters: Filters) -> tuple[str | None, list[ColumnElement[bool]]]:
    """Return the column whose index drives the search, and the conditions on each row."""
    column = requests.c
    equal = dict(filters.equal)
    narrowest_first = ["conversation", "status", "deployment"]
    if equal.get("status") == "answered":
        narrowest_first = ["conversation", "deployment", "status"]
    driver = next((name for name in narrowest_first if name in equal), None)
    equal.pop(driver or "", None)
    deployment = equal.pop("deployment", None)
    # The function hides a column's index, so that the database cannot pick a worse one.
    others = [func.coalesce(column[name], "") == value for name, value in equal.items()]
    if deployment:
        tried = exists().where(setbacks.c.deployment == deployment, setbacks.c.id == column.id)
        others.append(or_(func.coalesce(column.deployment, "") == deployment, tried))
    if filters.causes:
        others.append(column.cause.in_(filters.causes))
    if filters.rerouted:
        others += [column.rerouted, func.coalesce(column.status, "") == "answered"]
    if filters.near_limit:
        others.append(column.upper_bound > column.input_limit * NEAR_LIMIT)
    if filters.latest_turns:
        others.append(_is_latest(of_main_thread=filters.near_limit))
    return driver, others


@cache
def _is_latest(*, of_main_thread: bool) -> ColumnElement[bool]:
    """Match a conversation's latest request. Cached, since aliasing the table is slow."""
    column = requests.c
    later = requests.alias("later").c
    continued = exists().where(later.conversation == column.conversation, later.id > column.id)
    named = func.coalesce(column.conversation, "") != ""
    if of_main_thread:
        # A short request with no history may be a side call that does not say so.
        counts = or_(
            later.history_tokens + later.tool_results_tokens > 0,
            later.upper_bound > later.input_limit * NEAR_LIMIT,
        )
        superseded = continued.where(counts, _is_main(later.details))
        return and_(named, ~superseded, _is_main(column.details))
    return and_(named, ~continued)


def _is_main(details: ColumnElement[str]) -> ColumnElement[bool]:
    """Match main-thread records by their JSON. Quotes in names are escaped, so none can mislead."""
    others = (kind for kind in get_args(Kind) if kind != "main")
    return and_(*(~details.contains(f'"kind":"{kind}"') for kind in others))


def _parse_status(text: str) -> str:
    for status in STATUSES:
        if words(text).lower() in (words(status), STATUS_NAMES.get(status)):
            return status
    raise InvalidRequest(
        f"The status {text!r} is not one of {', '.join(STATUSES)}.{suggest(text, STATUSES)}"
    )


def _parse_causes(text: str) -> tuple[str, ...]:
    """Read a cause filter, given as a code or as any of the words that it is shown in."""
    wanted = " ".join(words(text).lower().split())
    if named := [code for code in CAUSES if wanted in (words(code), *_list_phrases(code))]:
        return tuple(named)
    if wanted == "too long":
        return (*COMPONENTS, "overflow")
    worded = [code for code in CAUSES if any(wanted in phrase for phrase in _list_phrases(code))]
    return tuple(worded) or (text,)


def _list_phrases(code: str) -> list[str]:
    longer = [f"too long, mostly {COMPONENT_NAMES[code]}"] if code in COMPONENTS else []
    return [CAUSES[code].lower(), *longer, *filter(None, [REFUSALS.get(code)])]


def hint(filters: Filters, config: Config, stored: Sequence[StoredKey]) -> str | None:
    """Explain an empty result, where a filter has a value that is not known."""
    for cause in (code for code in filters.causes if code not in CAUSES):
        near = suggest(cause, [*CAUSES, *CAUSES.values()])
        return f"No cause is called {cause!r}." + (near or " Try 'too long' or 'timeout'.")
    for name, known in choices(config, stored).items():
        value = filters.equal.get("key_name" if name == "key" else name)
        if value and known and value not in known:
            near = suggest(value, known) or f" There are: {join_names(known)}."
            return f"No {name} is now called {value!r}.{near}"
    return None


def choices(config: Config, stored: Sequence[StoredKey]) -> dict[str, list[str]]:
    return {
        "deployment": list(config.deployments),
        "route": list(dict.fromkeys([*config.routes, *config.deployments])),
        "key": [*config.keys, *(key.name for key in stored)],
        "team": list(config.teams),
        "purpose": list(PURPOSES),
    }


def find_overflows(ledger: Ledger, since_ms: int, limit: int) -> list[Record]:
    """The latest overflow of each of the conversations that last had one."""
    column = requests.c
    recent = select(column.id, column.conversation, column.cause)
    recent = recent.where(column.status == "rejected", column.id >= first_id_at(since_ms))
    found = recent.order_by(column.id.desc()).limit(BATCH).subquery().c
    latest = func.max(found.id)
    query = select(latest).where(found.cause.in_(COMPONENTS), found.conversation.is_not(None))
    query = query.group_by(found.conversation).order_by(latest.desc()).limit(limit)
    return list(filter(_is_overflow, ledger.newest(column.id.in_(query), limit=limit)))


def _is_overflow(record: Record) -> bool:
    """A cause such as `tools` may also be what the deployment lacks."""
    verdict = get_verdict(record)
    return verdict is None or verdict.cause != record.cause


def _parse_moment(text: str | None) -> int | None:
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
