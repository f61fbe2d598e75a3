"""Work that is kept off the event loop, and loads that are made once for the whole process."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from cabida.core.cache import Cache

T = TypeVar("T")
LARGE_BYTES = 512 * 1024
RETRY_SECONDS = 10

_loads: Cache[Hashable, tuple[Future[Any], float, asyncio.Task[None]]] = Cache(128)


async def offload(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Use a thread for work on a large body. A small one is quicker done in place."""
    return await asyncio.to_thread(work, *arguments) if size > LARGE_BYTES else work(*arguments)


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
