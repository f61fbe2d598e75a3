"""Commit records in groups, and keep serving when the database will not take them."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from cabida.store.ledger import Entry, Ledger
from cabida.store.records import Record

GROUP = 500
PATIENCE_SECONDS = 2.0
"""How long a reply waits for its record before the ledger counts as degraded."""
LINGER_SECONDS = 0.002
"""Under load, how long the next group may grow. A commit costs several times what a row does."""
RETRY_SECONDS = 0.5
CLOSING_SECONDS = 8
CAPTURE_BUFFER_BYTES = 256 * 2**20

logger = logging.getLogger("cabida.ledger")


class Recorder:
    def __init__(self, ledger: Ledger, capacity: int) -> None:
        self._ledger = ledger
        self.capacity = capacity
        self.problem: str | None = None
        self.lost = 0
        self._entries: deque[Entry] = deque()
        self._captured_bytes = 0
        self._accepted = 0
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._watchdog: asyncio.TimerHandle | None = None
        self._work = threading.Condition()
        self._closing = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None

    @property
    def waiting(self) -> int:
        return len(self._entries)

    def submit(self, record: Record, body: bytes | None = None) -> asyncio.Future[None] | None:
        """Queue a record. Unless the ledger is degraded, the result resolves when it is on disk."""
        if len(self._entries) >= self.capacity:
            self.lost += 1
            if self.lost.bit_count() == 1:
                logger.error("The ledger's buffer is full: %d records are lost.", self.lost)
            return None
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            self._loop, self._watchdog = loop, None
        if self._thread is None:
            self._thread = threading.Thread(target=self._write_all, name="ledger", daemon=True)
            self._thread.start()
        self._accepted += 1
        with self._work:
            if body and self._captured_bytes + len(body) > CAPTURE_BUFFER_BYTES:
                body = None
            self._captured_bytes += len(body or b"")
            self._entries.append((record, body))
            self._work.notify()
        if self.problem:
            return None
        committed = loop.create_future()
        self._waiters.append((self._accepted, committed))
        if self._watchdog is None:
            self._watchdog = loop.call_later(PATIENCE_SECONDS, self._check, self._accepted)
        return committed

    async def close(self) -> None:
        with self._work:
            self._closing = True
            self._work.notify()
        # Polled, because no helper thread can be started once the interpreter is exiting.
        for _ in range(CLOSING_SECONDS * 200):
            if self._thread is None or not self._thread.is_alive():
                break
            await asyncio.sleep(0.005)
        if self._entries:
            logger.error("%d records were never written: %s", len(self._entries), self.problem)

    def _check(self, mark: int) -> None:
        self._watchdog = None
        if self._waiters and self._waiters[0][0] <= mark:
            self.degrade(f"The ledger {self._ledger.database.name} is locked or slow.")
        elif self._waiters:
            loop = asyncio.get_running_loop()
            self._watchdog = loop.call_later(PATIENCE_SECONDS, self._check, self._accepted)

    def degrade(self, problem: str) -> None:
        if not self.problem:
            logger.warning("%s Requests are still served, and their records wait.", problem)
        self.problem = problem
        self._release(self._accepted)

    def _written(self, mark: int, caught_up: bool) -> None:
        if self.problem and caught_up:
            logger.warning("The ledger is taking records again.")
            self.problem = None
        self._release(mark)

    def _release(self, mark: int) -> None:
        while self._waiters and self._waiters[0][0] <= mark:
            waiter = self._waiters.popleft()[1]
            if not waiter.done():
                waiter.set_result(None)

    def _write_all(self) -> None:
        written, again = 0, False
        while group := self._next_group():
            try:
                self._ledger.append(group, again=again)
            except Exception as error:
                self._tell_loop(self.degrade, str(error))
                with self._work:
                    if again and self._closing:
                        return
                    self._work.wait_for(lambda: self._closing, RETRY_SECONDS)
                again = True
                continue
            with self._work:
                for _ in group:
                    self._captured_bytes -= len(self._entries.popleft()[1] or b"")
            written, again = written + len(group), False
            self._tell_loop(self._written, written, len(group) < GROUP)
            if 0 < len(self._entries) < GROUP:
                time.sleep(LINGER_SECONDS)

    def _tell_loop(self, callback: Callable[..., None], *arguments: object) -> None:
        # A closed loop refuses callbacks, and then nobody is waiting.
        with suppress(RuntimeError):
            if self._loop:
                self._loop.call_soon_threadsafe(callback, *arguments)

    def _next_group(self) -> list[Entry]:
        with self._work:
            while not self._entries and not self._closing:
                self._work.wait()
            return list(islice(self._entries, GROUP))
