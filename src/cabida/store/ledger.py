"""Write the ledger and read back what the pipeline needs. Every call here blocks."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, select

from cabida.core.errors import InvalidRequest
from cabida.store.database import Database, Prepared, RowRefused
from cabida.store.records import Record, first_id_at
from cabida.store.spool import Spool
from cabida.store.tables import TOTALS_PERIOD_MS, captures, requests, setbacks, totals

PRUNE_BATCH = 2000
GROUP = 500
_TOTALS_KEY = ("period", "key_name", "deployment", "status", "cause")
TOTALS_SUMS = tuple(column.name for column in totals.c if not column.primary_key)

Entry = tuple[Record, bytes | None]
"""A record, and its request body where bodies are captured."""


logger = logging.getLogger("cabida.ledger")


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database, self.spool = database, Spool(database)

    def append(self, entries: Sequence[Entry], *, again: bool = False) -> None:
        """Write one group. `again` allows for records that are there already.

        Only an outage raises. A record that the database refuses is cut down to its figures.
        """
        if self._try_write(entries, again) or self._try_write(entries, True):
            return
        for record, body in entries:
            if not self._try_write([(record, body)], True):
                kept = self._try_write([(record.figures_only(), None)], True)
                fate = "Only its figures are kept" if kept else "It is lost"
                logger.error("The ledger refused the record of %s. %s.", record.id, fate)

    def take_up_spool(self) -> None:
        """Write what any process of this machine left waiting, whether or not it still lives."""
        latest = ""
        while records := self.spool.after(latest, GROUP):
            self.append([(record, None) for record in records], again=True)
            self.spool.discard(records)
            latest = records[-1].id

    def _try_write(self, entries: Sequence[Entry], again: bool) -> bool:
        try:
            with self.database.transaction(insisting=True) as connection:
                if again:
                    among = requests.c.id.in_([record.id for record, _ in entries])
                    known = set(connection.scalars(select(requests.c.id).where(among)))
                    entries = [entry for entry in entries if entry[0].id not in known]
                if entries:
                    self._write(connection, entries)
        except (RowRefused, ValueError, OverflowError, TypeError):
            return False
        return True

    def _write(self, connection: Connection, entries: Sequence[Entry]) -> None:
        self._insert(connection, [record.to_row() for record, _ in entries])
        self._add_to_totals(connection, _sum_totals([record for record, _ in entries]))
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
            {"id": entry.id, "body": zlib.compress(body, 1)} for entry, body in entries if body
        ]
        if bodies:
            connection.execute(captures.insert(), bodies)

    @cached_property
    def _insert(self) -> Prepared:
        return self.database.prepare(requests.insert())

    @cached_property
    def _add_to_totals(self) -> Prepared:
        statement = self.database.upsert(totals)
        sums = {name: totals.c[name] + statement.excluded[name] for name in TOTALS_SUMS}
        adding = statement.on_conflict_do_update(index_elements=_TOTALS_KEY, set_=sums)
        return self.database.prepare(adding)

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
        with self.database.transaction() as connection:
            body = connection.scalar(select(captures.c.body).where(captures.c.id == request_id))
        return None if body is None else zlib.decompress(body)

    def spent(self, key_name: str, since_ms: int) -> int:
        self.take_up_spool()
        query = select(func.sum(totals.c.cost_nanos)).where(
            totals.c.key_name == key_name, totals.c.period >= since_ms
        )
        with self.database.transaction() as connection:
            return int(connection.scalar(query) or 0)

    def prune(self, *, requests_before_ms: int, captures_before_ms: int) -> None:
        """Delete in small transactions, so that new records never wait long."""
        oldest_capture = max(requests_before_ms, captures_before_ms)
        limits = (requests_before_ms, requests_before_ms, oldest_capture)
        for table, before in zip((setbacks, requests, captures), limits, strict=True):
            old = select(table.c.id).where(table.c.id < first_id_at(before)).limit(PRUNE_BATCH)
            deleted = PRUNE_BATCH if before else 0
            while deleted >= PRUNE_BATCH:
                with self.database.transaction() as connection:
                    deleted = connection.execute(delete(table).where(table.c.id.in_(old))).rowcount


def _sum_totals(records: Sequence[Record]) -> list[dict[str, Any]]:
    groups: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * len(TOTALS_SUMS))
    for record in records:
        period, key_name = record.at - record.at % TOTALS_PERIOD_MS, record.key_name or ""
        status, cause = record.status, record.cause or ""
        last = groups[period, key_name, record.deployment or "", status, cause]
        last[0] += 1
        last[1] += record.rerouted
        # Budgets go by the record's cost, even where it has lost its attempts.
        last[4] += record.cost_nanos or 0
        for attempt in record.details.attempts:
            sums = groups[period, key_name, attempt.deployment, status, cause]
            sums[2] += attempt.input_tokens or 0
            sums[3] += attempt.output_tokens or 0
            sums[4] += attempt.cost_nanos or 0
            last[4] -= attempt.cost_nanos or 0
            sums[5] += 1
            sums[6] += attempt.failed
    # One order for every replica, so that their row locks cannot deadlock.
    return [
        dict(zip(_TOTALS_KEY + TOTALS_SUMS, (*key, *sums), strict=True))
        for key, sums in sorted(groups.items())
    ]
