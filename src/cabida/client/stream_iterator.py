"""Read a stream that the pipeline pushes."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from cabida.pipeline.call import Sink

T = TypeVar("T")


class StreamIterator(Generic[T]):
    """A `Sink` that takes one piece at a time, so that a slow reader slows the upstream."""

    keep_alive: float | None = None

    def __init__(
        self,
        serve: Callable[[Sink], Coroutine[Any, Any, T]],
        start: Callable[[Coroutine[Any, Any, T]], asyncio.Task[T]] = asyncio.create_task,
    ) -> None:
        self.headers: dict[str, str] = {}
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue()
        self.serving = start(serve(self))
        self.serving.add_done_callback(lambda _: self._pieces.put_nowait(b""))

    async def start(self, headers: dict[str, str]) -> None:
        self.headers = self.headers or headers

    async def write(self, data: bytes) -> None:
        self._pieces.put_nowait(data)
        await self._pieces.join()

    async def read(self) -> bytes:
        """Empty at the end, when `serving` has its result."""
        piece = await self._pieces.get()
        self._pieces.task_done()
        return piece

    async def aclose(self) -> None:
        """Closing early cancels the upstream call."""
        self.serving.cancel()
        await asyncio.gather(self.serving, return_exceptions=True)
