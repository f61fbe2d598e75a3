"""Run a caller's own code, such as its generator, on the caller's own thread.

The synchronous client works on another thread. There that code could not use its database cursor,
and would wait for ever if it called the client.
"""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Callbacks: TypeAlias = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]

_callbacks: ContextVar[Callbacks | None] = ContextVar("callbacks", default=None)


async def call_back(work: Callable[[], T]) -> T:
    if (callbacks := _callbacks.get()) is None:
        return work()
    future: Future[T] = Future()
    callbacks.put((future, work))
    return await asyncio.wrap_future(future)


async def with_callbacks(work: Awaitable[T], callbacks: Callbacks) -> T:
    _callbacks.set(callbacks)
    return await work


def serve_callbacks(callbacks: Callbacks, until: Future[Any]) -> None:
    until.add_done_callback(lambda _: callbacks.put(None))
    while callback := callbacks.get():
        future, work = callback
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration as error:  # An asyncio future refuses it, and would never end.
                future.set_exception(RuntimeError(f"The function raised {error!r}."))
            except Exception as error:
                future.set_exception(error)
