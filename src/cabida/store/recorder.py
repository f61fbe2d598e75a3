"""Commit records and reserves in groups, and keep serving when the database will not take them."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from cabida.core.money import usd
from cabida.store.ledger import GROUP, Capture, Ledger
from cabida.store.records import Record, Reserve
from cabida.store.spool import SpoolError

PATIENCE_SECONDS = 2.0
"""How long a reply waits for its record before the ledger counts as degraded."""
STUCK_SECONDS = 15
"""How long a server may hold one commit before its connections are given up."""
LINGER_SECONDS = 0.01
"""Under load, how long a group may grow. A commit costs ten times what a row does."""
BUSY_SECONDS = 0.05
"""It is under load for this long after two replies have waited together."""
RETRY_SECONDS = 0.5
CLOSING_SECONDS = 4
CAPTURE_BUFFER_BYTES = 256 * 2**20

logger = logging.getLogger("cabida.ledger")


class _Write:
    __slots__ = ("began", "buffered", "capture", "spooled", "stored", "value")

    def __init__(self, value: Record | Reserve, capture: Capture | None = None) -> None:
        self.value = value
        self.capture = capture
        self.began = time.monotonic()
        self.buffered = False
        self.spooled = False
        self.stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """Whether it would now survive this process, in the ledger or else in the spool."""


class Recorder:
    """The event loop adds writes at one end of a queue, and a thread takes them from the other."""

    def __init__(self, ledger: Ledger, capacity: int) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._database.on_outage = self.degrade
        self.capacity = capacity
        self.lost = 0
        self.reserves: dict[str, Reserve] = {}
        """Of this process's requests that have no record yet, by id."""
        self.under_way: Sized = ()
        """The requests that may yet join a group. One that has them all need not linger."""
        self._lingering: asyncio.TimerHandle | None = None
        self._busy_until = 0.0
        self._buffer: deque[_Write] = deque()
        self._to_spool: deque[_Write] = deque()
        self._only_in_spool = 0
        self._spool_is_due = True
        self._spool_failed = False
        # Each of these counts has one thread that writes it.
        self._bytes_in = self._bytes_out = 0
        self._writing = 0
        self._writing_since: float | None = None
        self._closing = False
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._watchdog: asyncio.TimerHandle | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._spooler = ThreadPoolExecutor(1, "spool")

    @property
    def problem(self) -> str | None:
        return self._database.outage

    @property
    def waiting(self) -> int:
        return len(_records_in(self._buffer.copy())) + self._only_in_spool

    def submit(self, record: Record, capture: Capture | None = None) -> asyncio.Future[bool]:
        """Queue a record in place of its reserve. Resolves when it is stored, or cannot be."""
        self.reserves.pop(record.id, None)
        if capture and self._bytes_in - self._bytes_out + len(capture.body) > CAPTURE_BUFFER_BYTES:
            capture = None
        return self._queue(_Write(record, capture))

    async def store(self, reserve: Reserve) -> bool:
        """Store a request's reserve in place of any earlier one, and say whether that was done."""
        self.reserves[reserve.id] = reserve
        return self._ledger.reserve_at_once(reserve) or await self._queue(_Write(reserve))

    def renew_reserves(self, expires: int) -> None:
        """Show that this process lives, so that no other records its requests as interrupted."""
        for reserve in self.reserves.values():
            self._queue(_Write(reserve._replace(expires=expires)))

    def degrade(self, problem: str) -> None:
        began = not self.problem
        self._database.outage = problem
        if began:
            logger.warning("%s Requests are still served, and their records wait.", problem)
            self._running_loop()
            self._commit()
            self._spool(self._buffer.copy())

    async def close(self) -> None:
        self._closing = True
        self._wake.put(None)
        deadline = time.monotonic() + CLOSING_SECONDS
        # Polled, because no helper thread can be started once the interpreter is exiting.
        while self._thread and self._thread.is_alive():
            if time.monotonic() > deadline and not self._database.is_being_made:
                break
            await asyncio.sleep(0.005)
        self._spooler.shutdown()
        if left := self._buffer.copy():
            self._spool_at_close(left)
        if self.problem or left:
            self._database.hang_up()

    def _queue(self, write: _Write) -> asyncio.Future[bool]:
        loop = self._running_loop()
        if self._closing:
            self._spool_at_close([write])
            return write.stored
        if len(self._buffer) >= self.capacity:
            self.degrade(self.problem or self._database.slow_problem)
        # In an outage, reserves would only take the room of records.
        elif not (self.problem and isinstance(write.value, Reserve)):
            write.buffered = True
            self._bytes_in += len(write.capture.body) if write.capture else 0
            self._buffer.append(write)
            self._commit_or_linger(loop, write.began)
        if self.problem:
            self._spool([write])
        if self._watchdog is None:
            self._watchdog = loop.call_later(PATIENCE_SECONDS, self._check)
        return write.stored

    def _commit_or_linger(self, loop: asyncio.AbstractEventLoop, now: float) -> None:
        # Counting those that are being written would split the requests into two alternate groups.
        waiting = max(0, len(self._buffer) - self._writing)
        if len(self._buffer) > 1:
            self._busy_until = now + BUSY_SECONDS
        if waiting >= len(self.under_way) or now > self._busy_until:
            self._commit()
        elif self._lingering is None:
            self._lingering = loop.call_later(LINGER_SECONDS, self._commit)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._watchdog, self._lingering = loop, None, None
        return loop

    def _commit(self) -> None:
        if self._lingering:
            self._lingering.cancel()
        self._lingering = None
        if self._thread is None:
            self._thread = threading.Thread(target=self._write_all, name="ledger", daemon=True)
            self._thread.start()
        if self._wake.empty():
            self._wake.put(None)

    def _check(self) -> None:
        self._watchdog = None
        now, since, oldest = time.monotonic(), self._writing_since, None
        with suppress(IndexError):  # The writer may take it at any moment.
            oldest = self._buffer[0]
        if oldest is None:
            return
        if not self._database.is_being_made:
            if now - oldest.began > PATIENCE_SECONDS - LINGER_SECONDS and not self.problem:
                self.degrade(self._database.slow_problem)
            if since and now - since > STUCK_SECONDS:
                self._database.hang_up()
        self._watchdog = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._check)

    def _note_recovery(self) -> None:
        self._only_in_spool = 0
        if self.problem:
            logger.warning("The ledger is taking records again.")
            self._database.outage = None

    def _spool(self, writes: Sequence[_Write]) -> None:
        """Replies go on once their records would survive this process."""
        if writes and not self._closing:
            self._to_spool.extend(writes)
            self._spooler.submit(self._spool_group)

    def _spool_group(self) -> None:
        if writes := [self._to_spool.popleft() for _ in range(len(self._to_spool))]:
            problem = self._try_spool(writes)
            self._tell_loop(self._note_spooled, writes, problem)

    def _try_spool(self, writes: Sequence[_Write]) -> str | None:
        try:
            self._ledger.spool.keep([write.value for write in writes])
        except SpoolError as error:
            return str(error)
        for write in writes:
            write.spooled = True
        return None

    def _note_spooled(self, writes: list[_Write], problem: str | None) -> None:
        if problem and not self._spool_failed:
            logger.error(
                "%s Records wait only in memory, and are lost if this process ends. "
                "Keys with a budget are refused.",
                problem,
            )
        self._spool_failed = bool(problem)
        unbuffered = _records_in([write for write in writes if not write.buffered])
        if not problem:
            self._only_in_spool += len(unbuffered)
        elif unbuffered:
            before = self.lost
            self.lost += len(unbuffered)
            if self.lost.bit_length() > before.bit_length():
                logger.error("The ledger's buffer is full: %d records are lost.", self.lost)
        if not (problem or self.problem):
            self._spool_is_due = True
            self._commit()
        _resolve(writes, not problem)

    def _spool_at_close(self, writes: Sequence[_Write]) -> None:
        unspooled = [write for write in writes if not write.spooled]
        problem = self._try_spool(unspooled) if unspooled else None
        if kept := _records_in([write for write in writes if write.spooled]):
            where = self._ledger.spool.file
            logger.error("%d records wait in %s for the next start.", len(kept), where)
        if problem and (lost := _records_in(unspooled)):
            self.lost += len(lost)
            cost = usd(sum(record.cost_nanos or 0 for record in lost))
            logger.error("%d records are lost, of calls for $%.6f. %s", len(lost), cost, problem)
        _resolve(writes, not problem)

    def _write_all(self) -> None:
        failed, buffer = False, self._buffer
        while buffer or not self._closing:
            if failed:
                time.sleep(0 if self._closing else RETRY_SECONDS)
            elif not self._closing:
                self._wake.get()
            group = [buffer[index] for index in range(min(len(buffer), GROUP))]
            # During an outage an empty group is written too, to see whether it is over.
            recovering = failed or bool(self.problem)
            self._writing = len(group)
            self._writing_since = time.monotonic()
            try:
                self._write(group, recovering)
            except Exception as error:
                self._tell_loop(self.degrade, str(error))
                if failed and self._closing:
                    return
                failed = True
                continue
            finally:
                self._writing = 0
                self._writing_since = None
            failed = False

    def _write(self, group: list[_Write], recovering: bool) -> None:
        if group or recovering:
            entries = [(w.value, w.capture) for w in group if isinstance(w.value, Record)]
            reserves = [write.value for write in group if isinstance(write.value, Reserve)]
            self._ledger.append(entries, reserves, again=recovering)
            self._writing = 0
            for _ in group:
                capture = self._buffer.popleft().capture
                self._bytes_out += len(capture.body) if capture else 0
            self._tell_loop(_resolve, group, True)
        if len(group) == GROUP:
            self._wake.put(None)
        elif recovering or self._spool_is_due:
            self._spool_is_due = False
            self._ledger.take_up_spool()
            if recovering or self._only_in_spool:
                self._tell_loop(self._note_recovery)

    def _tell_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        # A closed loop refuses callbacks, and then nobody is waiting.
        with suppress(RuntimeError):
            if self._loop:
                self._loop.call_soon_threadsafe(callback, *arguments)


def _records_in(writes: Sequence[_Write]) -> list[Record]:
    return [write.value for write in writes if isinstance(write.value, Record)]


def _resolve(writes: Sequence[_Write], stored: bool) -> None:
    for write in writes:
        if not write.stored.done():
            write.stored.set_result(stored)
