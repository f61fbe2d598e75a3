"""Write the ledger and read back what the pipeline needs. Every call here blocks."""

import json
import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    delete,
    literal,
    or_,
    select,
)

from cabida.clock import now_ms
from cabida.core.budget import ALL_TIME, Balance, Budget, Holder, Period, find_period
from cabida.core.errors import InvalidRequest
from cabida.store.database import Database, DatabaseError, Prepared, RowRefused
from cabida.store.records import INTERRUPTED, Record, Reserve, first_id_at, milliseconds_of
from cabida.store.spend import SpendWriter, select_spent
from cabida.store.spool import Spool, SpoolError
from cabida.store.tables import TOTALS_PERIOD_MS, captures, requests, reserves, setbacks, totals

PRUNE_BATCH = 2000
GROUP = 500
_TOTALS_KEY = ("period", "key_name", "deployment", "status", "cause")
TOTALS_SUMS = tuple(column.name for column in totals.c if not column.primary_key)
_BUDGET_LOCK = 0x6361_626A
# A renewal and a later attempt can arrive by different ways, and in either order.
_PUT_RESERVE = """INSERT INTO reserves {}
ON CONFLICT (id) DO UPDATE SET deployment = excluded.deployment, lease = excluded.lease,
cost_nanos = excluded.cost_nanos, expires = excluded.expires
WHERE excluded.expires >= reserves.expires"""
_PUT_RESERVE_IN_SQLITE = _PUT_RESERVE.format("VALUES (?, ?, ?, ?, ?, ?, ?)")
# One statement for a whole group, since psycopg's cost is by the statement and the parameter.
_PUT_RESERVES_IN_POSTGRESQL = _PUT_RESERVE.format(
    "SELECT * FROM json_populate_recordset(NULL::reserves, %s::json)"
)
_DELETE_RESERVES_IN_POSTGRESQL = "DELETE FROM reserves WHERE id = ANY(string_to_array(%s, ' '))"


class Capture(NamedTuple):
    """A request's body, and when it is to be deleted."""

    body: bytes
    expires: int


Entry = tuple[Record, Capture | None]

logger = logging.getLogger("cabida.ledger")


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database, self.spool = database, Spool(database)
        self._spend = SpendWriter(database)

    def append(
        self, entries: Sequence[Entry], reserved: Sequence[Reserve] = (), *, again: bool = False
    ) -> None:
        """Write one group. `again` allows for records that are there already.

        Only an outage raises. A record that the database refuses is cut down to its figures.
        """
        if self._try_write(entries, again, reserved) or self._try_write(entries, True, reserved):
            return
        for reserve in reserved:
            if not self._try_write([], False, [reserve]):
                logger.error("The ledger refused the reserve of %s.", reserve.id)
        for record, capture in entries:
            if not self._try_write([(record, capture)], True):
                kept = self._try_write([(record.figures_only(), None)], True)
                fate = "Only its figures are kept" if kept else "It is lost"
                logger.error("The ledger refused the record of %s. %s.", record.id, fate)

    def take_up_spool(self) -> bool:
        """Write what any process of this machine left waiting, and say whether it could be read."""
        try:
            for values in self.spool.drain(GROUP):
                entries = [(value, None) for value in values if isinstance(value, Record)]
                reserved = [value for value in values if isinstance(value, Reserve)]
                self.append(entries, reserved, again=True)
        except SpoolError:
            return False
        return True

    def reserve_at_once(self, reserve: Reserve) -> bool:
        """Store a reserve if that needs no waiting. This call alone never blocks."""
        return self.database.write_at_once(_PUT_RESERVE_IN_SQLITE, reserve)

    def reserve_within(self, reserve: Reserve, budgets: Sequence[Budget]) -> Balance | None:
        """Store a reserve, in one step for every process, or give the balance that lacks room."""
        self._require_spool()
        with self.database.transaction() as connection:
            self.database.lock(connection, _BUDGET_LOCK)
            for budget in budgets:
                period = find_period(budget.period, milliseconds_of(reserve.id))
                spent, reserved = _read_account(connection, budget.kind, budget.name, period)
                others = (n for lease, n in reserved.items() if not lease.startswith(reserve.id))
                if spent + sum(others) + reserve.cost_nanos > budget.nanos:
                    return Balance(budget, period, spent)
            self._put_reserves(connection, [reserve])
        return None

    def record_interrupted(self) -> None:
        """Give a record to each request whose process has stopped renewing its reserve."""
        query = select(reserves).where(reserves.c.expires < now_ms()).limit(GROUP)
        with self.database.transaction() as connection:
            lapsed = [Reserve(*row) for row in connection.execute(query)]
        if lapsed:
            self.append([(reserve.to_record(), None) for reserve in lapsed], again=True)

    def _require_spool(self) -> None:
        if not self.take_up_spool():
            raise DatabaseError(f"The records that wait in {self.spool.file} cannot be read.")

    def _try_write(
        self, entries: Sequence[Entry], again: bool, reserved: Sequence[Reserve] = ()
    ) -> bool:
        try:
            with self.database.transaction(insisting=True) as connection:
                if reserved:
                    # One order for every replica, so that their row locks cannot deadlock.
                    latest = sorted({reserve.id: reserve for reserve in reserved}.values())
                    self._put_reserves(connection, latest)
                if keyed := [record.id for record, _ in entries if record.key_name]:
                    self._delete_reserves(connection, keyed)
                if again and entries:
                    entries = self._sift(connection, entries)
                if entries:
                    self._write(connection, entries)
        except (RowRefused, ValueError, OverflowError, TypeError):
            return False
        return True

    def _sift(self, connection: Connection, entries: Sequence[Entry]) -> list[Entry]:
        """Leave out what is there already. A true record replaces one made from a reserve."""
        by_id = {entry[0].id: entry for entry in entries}
        query = select(requests.c.id, requests.c.cause).where(requests.c.id.in_(by_id))
        for request_id, cause in connection.execute(query).all():
            if cause != INTERRUPTED or by_id[request_id][0].cause == INTERRUPTED:
                del by_id[request_id]
                continue
            same = (requests.c.id == request_id, requests.c.cause == INTERRUPTED)
            row = connection.execute(select(requests).where(*same)).first()
            if row and connection.execute(delete(requests).where(*same)).rowcount:
                (sums,) = _sum_totals([Record.from_row(row)])
                self._add_to_totals(connection, [sums | {n: -sums[n] for n in TOTALS_SUMS}])
                self._spend.add(connection, [Record.from_row(row)], -1)
                key = {name: sums[name] for name in _TOTALS_KEY}
                connection.execute(delete(totals).filter_by(**key, requests=0))
        return list(by_id.values())

    def _write(self, connection: Connection, entries: Sequence[Entry]) -> None:
        self._insert(connection, [record.to_row() for record, _ in entries])
        self._add_to_totals(connection, _sum_totals([record for record, _ in entries]))
        self._spend.add(connection, [record for record, _ in entries])
        set_back = {
            (attempt.deployment, record.id): None
            for record, _ in entries
            for attempt in record.details.attempts
            if attempt.failed or attempt.deployment != record.deployment
        }
        if set_back:
            rows = [{"deployment": name, "id": request_id} for name, request_id in set_back]
            connection.execute(setbacks.insert(), rows)
        bodies = [
            {"id": record.id, "body": zlib.compress(capture.body, 1), "expires": capture.expires}
            for record, capture in entries
            if capture
        ]
        if bodies:
            connection.execute(captures.insert(), bodies)
            # Where only the library writes, no gateway ever prunes.
            _delete_batch(connection, captures, captures.c.expires <= now_ms())

    def _put_reserves(self, connection: Connection, reserved: list[Reserve]) -> None:
        if self.database.is_sqlite:
            connection.exec_driver_sql(_PUT_RESERVE_IN_SQLITE, list(map(tuple, reserved)))
        else:
            rows = json.dumps([reserve._asdict() for reserve in reserved])
            connection.exec_driver_sql(_PUT_RESERVES_IN_POSTGRESQL, (rows,))

    def _delete_reserves(self, connection: Connection, ids: list[str]) -> None:
        if self.database.is_sqlite:
            connection.exec_driver_sql("DELETE FROM reserves WHERE id = ?", [(i,) for i in ids])
        else:
            connection.exec_driver_sql(_DELETE_RESERVES_IN_POSTGRESQL, (" ".join(ids),))

    @cached_property
    def _insert(self) -> Prepared:
        return self.database.prepare(requests.insert())

    @cached_property
    def _add_to_totals(self) -> Prepared:
        return self.database.prepare_adding(totals)

    def newest(self, *conditions: ColumnElement[bool], limit: int) -> list[Record]:
        """The latest requests that meet every condition on `tables.requests`, newest first."""
        if not self.database.exists:
            return []
        query = select(requests).where(*conditions).order_by(requests.c.id.desc()).limit(limit)
        with self.database.transaction() as connection:
            return [Record.from_row(row) for row in connection.execute(query)]

    def samples(self, deployment: str, setup: str, limit: int) -> list[Record]:
        """Recent fair tests of our count. The search is bounded, since there may be none."""
        column = requests.c
        recent = select(column.id).where(column.deployment == deployment)
        recent = recent.order_by(column.id.desc()).limit(20 * limit)
        return self.newest(
            column.id.in_(recent), column.setup == setup, column.calibrates, limit=limit
        )

    def get(self, request_id: str) -> Record:
        """Find a request by its id, or the latest one by `last`."""
        conditions = [] if request_id == "last" else [requests.c.id == request_id]
        if found := self.newest(*conditions, limit=1):
            return found[0]
        lacks = f"request {request_id!r}. `cabida log` lists them" if conditions else "requests yet"
        raise InvalidRequest(
            f"The ledger {self.database.name} has no {lacks}.",
            status=404,
            code="not_found",
        )

    def by_response(self, response_id: str, key_name: str | None) -> Record | None:
        """This key's, if it has one of that id, or else any other's."""
        named = requests.c.response_id == response_id
        own = self.newest(named, requests.c.key_name == key_name, limit=1)
        return next(iter(own or self.newest(named, limit=1)), None)

    def captured(self, request_id: str) -> bytes | None:
        unexpired = or_(captures.c.expires.is_(None), captures.c.expires > now_ms())
        query = select(captures.c.body).where(captures.c.id == request_id, unexpired)
        with self.database.transaction() as connection:
            body = connection.scalar(query)
        return None if body is None else zlib.decompress(body)

    def account(
        self, name: str, period: Period = ALL_TIME, kind: Holder = "key"
    ) -> tuple[int, dict[str, int]]:
        """What its records cost, and the reserves of its requests that have none, by lease."""
        self._require_spool()
        with self.database.transaction() as connection:
            return _read_account(connection, kind, name, period)

    def balances(self, budgets: Sequence[Budget], at_ms: int | None = None) -> list[Balance]:
        """Each budget's balance in the period that holds this moment, or else the present."""
        periods = [find_period(budget.period, at_ms or now_ms()) for budget in budgets]
        with self.database.transaction() as connection:
            return [
                Balance(
                    b, period, int(connection.scalar(select_spent(b.kind, b.name, period)) or 0)
                )
                for b, period in zip(budgets, periods, strict=True)
            ]

    def prune(self, *, requests_before_ms: int, capture_ms: int = 0) -> None:
        """Delete in small transactions, so that new records never wait long.

        Bodies from before each had an expiry are given one of `capture_ms`, unless that is 0.
        """
        undated = select(captures.c.id).where(captures.c.expires.is_(None)).limit(PRUNE_BATCH)
        dating = captures.update().where(captures.c.id == bindparam("named"))
        while capture_ms:
            with self.database.transaction() as connection:
                if not (ids := connection.scalars(undated).all()):
                    break
                rows = [{"named": i, "expires": milliseconds_of(i) + capture_ms} for i in ids]
                connection.execute(dating, rows)
        conditions = [(captures, captures.c.expires <= now_ms())]
        if requests_before_ms:
            first = first_id_at(requests_before_ms)
            conditions += [(table, table.c.id < first) for table in (setbacks, requests, captures)]
        for table, condition in conditions:
            deleted = PRUNE_BATCH
            while deleted >= PRUNE_BATCH:
                with self.database.transaction() as connection:
                    deleted = _delete_batch(connection, table, condition)


def _delete_batch(connection: Connection, table: Table, condition: ColumnElement[bool]) -> int:
    batch = select(table.c.id).where(condition).limit(PRUNE_BATCH)
    return connection.execute(delete(table).where(table.c.id.in_(batch))).rowcount


def _read_account(
    connection: Connection, kind: Holder, name: str, period: Period
) -> tuple[int, dict[str, int]]:
    """In one query, so that a request which ends meanwhile is counted exactly once."""
    start, end = period
    recorded = select_spent(kind, name, period).add_columns(literal(""))
    unrecorded = select(reserves.c.cost_nanos, reserves.c.lease).where(
        (reserves.c.team if kind == "team" else reserves.c.key_name) == name,
        ~select(requests.c.id).where(requests.c.id == reserves.c.id).exists(),
    )
    rows = connection.execute(recorded.union_all(unrecorded))
    amounts = {lease: int(nanos) for nanos, lease in rows}
    spent = amounts.pop("")
    return spent, {
        lease: n for lease, n in amounts.items() if start <= milliseconds_of(lease) < end
    }


def _sum_totals(records: Sequence[Record]) -> list[dict[str, Any]]:
    groups: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * len(TOTALS_SUMS))
    for record in records:
        period, key_name = record.at - record.at % TOTALS_PERIOD_MS, record.key_name or ""
        status, cause = record.status, record.cause or ""
        last = groups[period, key_name, record.deployment or "", status, cause]
        last[0] += 1
        last[1] += record.rerouted
        last[7] += record.details.recovered
        last[8] += record.details.mended
        last[9] += record.details.repaired
        # Budgets go by the record's cost, even where it has lost its attempts.
        last[4] += record.cost_nanos or 0
        for attempt in record.details.attempts:
            sums = groups[period, key_name, attempt.deployment, status, cause]
            sums[2] += attempt.input_tokens or 0
            sums[3] += attempt.output_tokens or 0
            sums[4] += attempt.cost_nanos or 0
            last[4] -= attempt.cost_nanos or 0
            sums[5] += 1
            # A probe goes on until it is refused.
            sums[6] += attempt.failed and record.purpose != "probe"
    # One order for every replica, so that their row locks cannot deadlock.
    return [
        dict(zip(_TOTALS_KEY + TOTALS_SUMS, (*key, *sums), strict=True))
        for key, sums in sorted(groups.items())
    ]
