"""Work that is kept off the event loop, and loads that are made once for the whole process."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from cabida.cache import Cache

T = TypeVar("T")
LARGE_BYTES, HUGE_BYTES = 512 * 1024, 8 * 2**20
LONG_STEP_SECONDS = 0.01
RETRY_SECONDS = 10

# Apart from the loop's own threads, so that nothing else queues behind a caller's large bodies.
# Huge ones take turns, since the work on each needs several times its size in memory.
_for_large, _for_huge = ThreadPoolExecutor(4, "large"), ThreadPoolExecutor(1, "huge")
_loads: Cache[Hashable, tuple[Future[Any], float, asyncio.Task[None]]] = Cache(128)


async def offload(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Use a thread for work on a large body. A small one is quicker done in place."""
    if size <= LARGE_BYTES:
        return work(*arguments)
    run = asyncio.get_running_loop().run_in_executor
    if size <= HUGE_BYTES:
        return await run(_for_large, work, *arguments)
    return await run(_for_huge, _making_way, work, *arguments)


def _making_way(work: Callable[..., T], *arguments: Any) -> T:
    """Pause after each long step, so that other requests can finish before the next.

    One step on a huge string holds the GIL for tens of milliseconds. The event loop gives the GIL
    up at every read and write, and so would otherwise sit through a whole step for each of those.
    """
    latest = time.monotonic()

    def between_steps(*_: object) -> None:
        nonlocal latest
        if (step := time.monotonic() - latest) > LONG_STEP_SECONDS:
            time.sleep(min(step, 3 * LONG_STEP_SECONDS))
        latest = time.monotonic()

    profiler = sys.getprofile()
    sys.setprofile(between_steps)
    try:
        return work(*arguments)
    finally:
        sys.setprofile(profiler)


async def once(key: Hashable, load: Callable[[], Awaitable[T]]) -> T:
    """Callers on any loop share one load. One that gave nothing is made again after a while."""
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
