"""Share threads, child processes and bytes between keys, so that none can starve another."""

import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
CURRENT_KEY = ContextVar("key", default="")
"""The name of the key whose request is being served."""


@dataclass(eq=False)
class Ticket:
    key: str
    amount: int
    start: Callable[[], object] | None
    """None once it has stopped waiting."""


class FairQueue:
    """Hands out a limited amount of something, on any thread.

    A key may hold half of what the other keys leave, or one ticket of any size. The key that holds
    least goes first, equals take turns, and each key's own tickets go in order.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._held = Counter[str]()
        self._waiting: dict[str, dict[Ticket, None]] = {}
        # The collector may end an abandoned request, and so come here, while this is held.
        self._lock = threading.RLock()

    @property
    def is_busy(self) -> bool:
        return bool(self._held)

    def enter(self, amount: int, start: Callable[[], object]) -> Ticket:
        """Queue for the current key. `start` is called once the amount is granted."""
        ticket = Ticket(CURRENT_KEY.get(), amount, start)
        with self._lock:
            self._waiting.setdefault(ticket.key, {})[ticket] = None
        self._grant()
        return ticket

    def release(self, ticket: Ticket, keep: int = 0) -> None:
        """Give back all but `keep` of what was granted, or stop waiting for it."""
        with self._lock:
            if ticket.start:
                self._dequeue(ticket)
                ticket.amount = 0
            elif keep < ticket.amount:
                self._held -= Counter({ticket.key: ticket.amount - keep})
                ticket.amount = keep
                self._send_to_back(ticket.key)
        self._grant()

    def _grant(self) -> None:
        while True:
            with self._lock:
                if (ticket := self._find_next()) is None:
                    return
                start = ticket.start
                self._held[ticket.key] += ticket.amount
                self._dequeue(ticket)
                self._send_to_back(ticket.key)
            assert start is not None
            start()

    def _find_next(self) -> Ticket | None:
        free = self.capacity - self._held.total()
        for key in sorted(self._waiting, key=self._held.__getitem__):
            ticket = next(iter(self._waiting[key]))
            held = self._held[key]
            if not held:
                # Nobody passes it, or smaller tickets could keep it waiting for ever.
                return ticket if ticket.amount <= free or not self._held else None
            if held + ticket.amount <= (held + free) / 2:
                return ticket
        return None

    def _dequeue(self, ticket: Ticket) -> None:
        ticket.start = None
        del self._waiting[ticket.key][ticket]
        if not self._waiting[ticket.key]:
            del self._waiting[ticket.key]

    def _send_to_back(self, key: str) -> None:
        if key in self._waiting:
            self._waiting[key] = self._waiting.pop(key)


class FairPool:
    """Threads behind a `FairQueue`. Work that is cancelled before its turn is dropped."""

    def __init__(self, threads: int, name: str) -> None:
        self._reset(threads, name)
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=partial(self._reset, threads, name))

    def _reset(self, threads: int, name: str) -> None:
        self._queue = FairQueue(threads)
        self._threads = ThreadPoolExecutor(threads, name)

    def submit(self, work: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        context = copy_context()
        queue = self._queue

        def start() -> None:
            if future.set_running_or_notify_cancel():
                running = self._threads.submit(context.run, work, *arguments)
                running.add_done_callback(partial(_copy_outcome, future))

        ticket = queue.enter(1, start)
        future.add_done_callback(lambda _: queue.release(ticket))
        return future


def _copy_outcome(target: Future[T], source: Future[T]) -> None:
    if error := source.exception():
        target.set_exception(error)
    else:
        target.set_result(source.result())
