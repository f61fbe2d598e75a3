"""Read a stream that the pipeline pushes, as an iterator."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator

from cabida.pipeline.exchange import Exchange
from cabida.pipeline.runner import Pipeline


class _QueueSink:
    def __init__(self) -> None:
        # One piece at a time, so that a slow reader slows the upstream and nothing piles up.
        self.pieces: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def start(self, headers: dict[str, str]) -> None:
        pass

    async def write(self, data: bytes) -> None:
        await self.pieces.put(data)


async def pull(pipeline: Pipeline, exchange: Exchange) -> AsyncGenerator[bytes]:
    """Yield the reply's bytes, and raise any fault. Closing it early cancels the upstream call."""
    sink = _QueueSink()
    serving = asyncio.create_task(pipeline.serve(exchange, sink))
    piece = None
    try:
        while not serving.done() or not sink.pieces.empty():
            piece = asyncio.create_task(sink.pieces.get())
            await asyncio.wait([piece, serving], return_when=asyncio.FIRST_COMPLETED)
            if piece.done() or not sink.pieces.empty():
                yield await piece
        if whole := await serving:
            yield whole._content
    finally:
        for task in (serving, piece):
            if task:
                task.cancel()
        await asyncio.wait([serving])
