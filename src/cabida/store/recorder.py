"""Commit records in groups, and keep serving when the database will not take them."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue

from cabida.store.ledger import GROUP, Entry, Ledger
from cabida.store.records import Record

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


class Recorder:
    """The event loop adds records at one end of a queue, and a thread takes them from the other."""

    def __init__(self, ledger: Ledger, capacity: int) -> None:
        self._ledger, self._database = ledger, ledger.database
        self._database.on_outage = self.degrade
        self.capacity = capacity
        self.lost = 0
        self.under_way: Sized = ()
        """The requests that may yet join a group. One that has them all need not linger."""
        self._lingering: asyncio.TimerHandle | None = None
        self._busy_until = 0.0
        self._entries: deque[Entry] = deque()
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        # Each of these counts has one thread that writes it.
        self._accepted = self._spooled = self._bytes_in = self._bytes_out = 0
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
        return len(self._entries)

    @property
    def is_full(self) -> bool:
        return len(self._entries) >= self.capacity

    def submit(self, record: Record, body: bytes | None = None) -> asyncio.Future[None] | None:
        """Queue a record. The result resolves when it is in the ledger, or else in the spool."""
        if len(self._entries) >= self.capacity:
            self.lost += 1
            if self.lost.bit_count() == 1:
                logger.error("The ledger's buffer is full: %d records are lost.", self.lost)
            return None
        if body and self._bytes_in - self._bytes_out + len(body) > CAPTURE_BUFFER_BYTES:
            body = None
        self._bytes_in += len(body) if body else 0
        self._accepted += 1
        self._entries.append((record, body))
        loop = self._running_loop()
        committed = loop.create_future()
        self._waiters.append((self._accepted, committed))
        now, waiting = time.monotonic(), len(self._waiters)
        if waiting > 1:
            self._busy_until = now + BUSY_SECONDS
        if waiting >= len(self.under_way) or now > self._busy_until:
            self._commit()
        elif self._lingering is None:
            self._lingering = loop.call_later(LINGER_SECONDS, self._commit)
        if self._database.outage:
            self._spool()
        if self._watchdog is None:
            self._watchdog = loop.call_later(PATIENCE_SECONDS, self._check, self._accepted)
        return committed

    def degrade(self, problem: str) -> None:
        if not self.problem:
            logger.warning("%s Requests are still served, and their records wait.", problem)
            self._database.outage = problem
            self._running_loop()
            self._commit()
        self._database.outage = problem
        self._spool()

    async def close(self) -> None:
        self._closing = True
        self._wake.put(None)
        # Polled, because no helper thread can be started once the interpreter is exiting.
        for _ in range(CLOSING_SECONDS * 200):
            if self._thread is None or not self._thread.is_alive():
                break
            await asyncio.sleep(0.005)
        self._spooler.shutdown()
        if left := self._entries.copy():
            self._ledger.spool.keep([record for record, _ in left])
            where = self._ledger.spool.file
            logger.error("%d records wait in %s for the next start.", len(left), where)
        if self.problem or left:
            self._database.hang_up()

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

    def _spool(self) -> None:
        """Replies go on once their records would survive this process."""
        new, mark = self._accepted - self._spooled, self._accepted
        if new and not self._closing:
            self._spooled = mark
            records = [record for record, _ in islice(reversed(self._entries.copy()), new)]
            kept = self._spooler.submit(self._ledger.spool.keep, records)
            kept.add_done_callback(lambda _: self._tell_loop(self._release, mark))

    def _check(self, mark: int) -> None:
        self._watchdog, since = None, self._writing_since
        if self._waiters and self._waiters[0][0] <= mark:
            self.degrade(f"The ledger {self._database.name} is locked or slow.")
        if since and time.monotonic() - since > STUCK_SECONDS:
            self._database.hang_up()
        if self._entries:
            loop = asyncio.get_running_loop()
            self._watchdog = loop.call_later(PATIENCE_SECONDS, self._check, self._accepted)

    def _note_recovery(self) -> None:
        if self.problem:
            logger.warning("The ledger is taking records again.")
            self._database.outage = None

    def _release(self, mark: int) -> None:
        while self._waiters and self._waiters[0][0] <= mark:
            waiter = self._waiters.popleft()[1]
            if not waiter.done():
                waiter.set_result(None)

    def _write_all(self) -> None:
        written, failed, entries = 0, False, self._entries
        while entries or not self._closing:
            if failed:
                time.sleep(0 if self._closing else RETRY_SECONDS)
            elif not self._closing:
                self._wake.get()
            group = [entries[index] for index in range(min(len(entries), GROUP))]
            # During an outage an empty group is written too, to see whether it is over.
            recovering = failed or bool(self.problem)
            try:
                self._write(group, recovering)
            except Exception as error:
                self._tell_loop(self.degrade, str(error))
                if failed and self._closing:
                    return
                failed = True
                continue
            for _ in group:
                self._bytes_out += len(entries.popleft()[1] or b"")
            written, failed = written + len(group), False
            self._tell_loop(self._release, written)
            if len(group) == GROUP:
                self._wake.put(None)
            elif recovering:
                self._tell_loop(self._note_recovery)

    def _write(self, group: list[Entry], recovering: bool) -> None:
        self._writing_since = time.monotonic()
        try:
            if group or recovering:
                self._ledger.append(group, again=recovering)
            if recovering:
                self._ledger.take_up_spool()
        finally:
            self._writing_since = None

    def _tell_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        # A closed loop refuses callbacks, and then nobody is waiting.
        with suppress(RuntimeError):
            if self._loop:
                self._loop.call_soon_threadsafe(callback, *arguments)
