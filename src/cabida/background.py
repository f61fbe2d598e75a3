"""Keep heavy work off the event loop, and load shared things once for the process."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from cabida.cache import Cache
from cabida.fairness import CURRENT_KEY, FairPool

T = TypeVar("T")
SMALL_BYTES = 16 * 1024
LARGE_BYTES = 512 * 1024
HUGE_BYTES = 8 * 2**20
HUGE_GAP_SECONDS = 0.03
MAX_LOOP_SECONDS = 0.1
RETRY_SECONDS = 10

# Apart from the loop's own threads, so that nothing else queues behind a caller's large bodies.
# Huge ones take turns, since the work on each needs several times its size in memory.
_for_large = FairPool(8, "large")
_for_huge = FairPool(1, "huge")
_for_slow = FairPool(16, "slow")
_for_spare = FairPool(1, "spare")
_is_spare = ContextVar("spare", default=False)
_loop_debts: dict[str, float] = {}
"""For each key, when it will have left the loop alone for as long as it has held it."""
_loads: Cache[Hashable, tuple[Future[Any], float, asyncio.Task[None]]] = Cache(128)


async def offload(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` in a thread if `size` is large, or if its key has been keeping the loop busy."""
    if _is_spare.get():
        return await run_in_thread(work, *arguments)
    if size <= SMALL_BYTES:
        return work(*arguments)
    if size > HUGE_BYTES:
        return await asyncio.wrap_future(_for_huge.submit(_run_after_gap, work, *arguments))
    key = CURRENT_KEY.get()
    began = time.monotonic()
    debt = max(began, _loop_debts.get(key, 0))
    if size > LARGE_BYTES or debt - began > MAX_LOOP_SECONDS:
        return await asyncio.wrap_future(_for_large.submit(work, *arguments))
    try:
        return work(*arguments)
    finally:
        _loop_debts[key] = debt + 2 * (time.monotonic() - began)


async def run_in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """Run a request's work that may be slow whatever its size, in its key's turn."""
    pool = _for_spare if _is_spare.get() else _for_slow
    return await asyncio.wrap_future(pool.submit(work, *arguments))


@contextmanager
def low_priority() -> Iterator[None]:
    """Send all work within to one thread, which no admitted request ever waits for."""
    token = _is_spare.set(True)
    try:
        yield
    finally:
        _is_spare.reset(token)


def _run_after_gap(work: Callable[..., T], *arguments: Any) -> T:
    # One call on a huge string holds the GIL for tens of milliseconds. With a gap before each
    # piece of work, a small request waits for one piece and not for several in a row.
    time.sleep(HUGE_GAP_SECONDS)
    return work(*arguments)


async def once(key: Hashable, load: Callable[[], Awaitable[T]]) -> T:
    """Run `load` once for all callers, on any loop. A failed or empty load is retried later."""
    entry = _loads.get(key)
    if entry is None or _has_lapsed(*entry):
        future: Future[T] = Future()
        # A caller that leaves does not cancel it for the others.
        future.set_running_or_notify_cancel()
        entry = _loads.put(
            key, (future, time.monotonic(), asyncio.create_task(_fill(future, load)))
        )
    loaded: T = await asyncio.wrap_future(entry[0])
    return loaded


async def _fill(future: Future[T], load: Callable[[], Awaitable[T]]) -> None:
    try:
        future.set_result(await load())
    except Exception as error:
        future.set_exception(error)


def _has_lapsed(future: Future[Any], began: float, task: asyncio.Task[None]) -> bool:
    if not future.done():
        return task.done() or task.get_loop().is_closed()
    failed = future.exception() is not None or future.result() is None
    return failed and time.monotonic() - began > RETRY_SECONDS
