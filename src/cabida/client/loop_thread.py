"""An event loop on a thread of its own, for callers that do not await."""

from __future__ import annotations

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any, TypeVar

from cabida.client.async_client import leave_to_parent
from cabida.client.caller import Callbacks, serve_callbacks, with_callbacks

T = TypeVar("T")
_CLOSED = "This client is closed."

_running: dict[threading.Thread, weakref.finalize[Any, Any]] = {}
"""Each loop's thread, and what tells it to stop."""
_starting = threading.RLock()


class LoopThread:
    """Runs coroutines for callers on any thread, even one that has its own event loop.

    Its thread starts when it is first needed, and so does another in a forked child.
    """

    def __init__(self, closing: Callable[[], Awaitable[None]]) -> None:
        self._closing = closing
        self._started: tuple[threading.Thread, asyncio.AbstractEventLoop] | None = None
        self._calls: set[asyncio.Task[Any]] = set()
        self.closed = False
        self._entered = 0

    @property
    def alive(self) -> bool:
        stop = self._started and _running.get(self._started[0])
        return bool(stop and stop.alive)

    def enter(self) -> None:
        with _starting:
            self._entered += 1
            self.closed = False

    def leave(self) -> None:
        """Close it, unless it has been entered more often than left."""
        with _starting:
            self._entered -= 1
            last = not self._entered
        if last:
            self.close()

    def close(self) -> None:
        """The same happens when this is collected or the program ends, so no record is lost."""
        with _starting:
            self.closed = True
        if self._started and (stop := _running.get(thread := self._started[0])):
            stop()
            if thread is not threading.current_thread():
                thread.join()

    def submit(self, work: Coroutine[Any, Any, T], callbacks: Callbacks | None = None) -> Future[T]:
        with _starting:
            if self.closed:
                work.close()
                raise RuntimeError(_CLOSED)
            if not (self._started and self.alive):
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_run, args=[loop], name="cabida", daemon=True)
                # This does not wait: the collector may call it on a thread that `closing` needs.
                self._calls = set()
                _running[thread] = weakref.finalize(self, _stop, loop, self._calls, self._closing)
                thread.start()
                self._started = thread, loop
            work = with_callbacks(work, callbacks) if callbacks else work
            return asyncio.run_coroutine_threadsafe(_track(work, self._calls), self._started[1])

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        callbacks: Callbacks = SimpleQueue()
        future = self.submit(work, callbacks)
        try:
            serve_callbacks(callbacks, future)
            return future.result()
        except CancelledError:
            raise RuntimeError(_CLOSED) from None
        finally:
            future.cancel()

    def iterate(self, items: AsyncGenerator[T]) -> Generator[T]:
        # After Ctrl-C the step that was cancelled may still be ending.
        stepping = asyncio.Lock()

        async def following() -> list[T]:
            async with stepping:
                async for item in items:
                    return [item]
            return []

        async def close() -> None:
            async with stepping:
                await items.aclose()

        try:
            while found := self.wait(following()):
                yield found[0]
        finally:
            if self.alive and self._started and self._started[0] is threading.current_thread():
                self.submit(close())  # The collector has dropped it there.
            elif self.alive:
                self.wait(close())


def _run(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()
        del _running[threading.current_thread()]


async def _track(work: Awaitable[T], calls: set[asyncio.Task[Any]]) -> T:
    if task := asyncio.current_task():
        calls.add(task)
        task.add_done_callback(calls.discard)
    return await work


def _stop(
    loop: asyncio.AbstractEventLoop,
    calls: set[asyncio.Task[Any]],
    closing: Callable[[], Awaitable[None]],
) -> None:
    async def finish() -> None:
        try:
            # Other threads may be waiting for these, and a stopped loop would never answer them.
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            await closing()
        finally:
            loop.stop()

    asyncio.run_coroutine_threadsafe(finish(), loop)


@atexit.register
def _close_all() -> None:
    for thread, stop in _running.copy().items():
        stop()
        thread.join()


def _forget_parents_threads() -> None:
    global _starting
    _starting = threading.RLock()
    leave_to_parent([stop.detach() for stop in _running.values()])
    _running.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents_threads)
