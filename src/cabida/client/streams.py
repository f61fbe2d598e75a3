"""A stream as the library gives it: its pieces, and then its result."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any, Generic, Self, TypeAlias, TypeVar

from msgspec.structs import replace

from cabida import jsonio
from cabida.client.partials import Partial, PartialReader
from cabida.client.stream_iterator import StreamIterator
from cabida.core.conversation import Json, Text
from cabida.core.errors import InvalidRequest
from cabida.core.events import PartDelta, PartStarted
from cabida.core.output_type import Output
from cabida.pipeline.call import Call
from cabida.pipeline.result import Result
from cabida.pipeline.runner import Pipeline
from cabida.wire.codecs import CODECS
from cabida.wire.sse import Frame, FrameSplitter

Piece = TypeVar("Piece")
Start: TypeAlias = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]
Reader: TypeAlias = Callable[[Pipeline, Call, Start], AsyncGenerator[Piece | Result]]


class AsyncStream(Generic[Piece, Output]):
    """Iterate over it for the pieces, and then read `result`. Closing it cancels the call.

    To hear of a rejection before you pass anything on, enter it or await `start`.
    """

    def __init__(self, source: AsyncGenerator[Piece | Result[Output]]) -> None:
        self._source = source
        self._reading = asyncio.Lock()
        self._ahead: list[Piece] = []
        self._result: Result[Output] | None = None

    @property
    def result(self) -> Result[Output]:
        """The whole answer, checked, with its usage and cost."""
        if self._result is None:
            raise InvalidRequest("A stream has its result only once it has been read to its end.")
        return self._result

    async def start(self) -> Self:
        """Send the request and wait for its first piece, raising any error before that."""
        async with self._reading:
            while not self._ahead and (piece := await anext(self._source, None)) is not None:
                if isinstance(piece, Result):
                    self._result = piece
                else:
                    self._ahead.append(piece)
        return self

    async def aclose(self) -> None:
        """Cancel the call, if it is still under way."""
        async with self._reading:
            self._ahead.clear()
            await self._source.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Piece:
        await self.start()
        if not self._ahead:
            raise StopAsyncIteration
        return self._ahead.pop()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


async def read_events(
    pipeline: Pipeline, call: Call, start: Start
) -> AsyncGenerator[Json | Result]:
    async with aclosing(_read_frames(pipeline, call, start)) as frames:
        async for frame in frames:
            if isinstance(frame, Result):
                yield frame
            elif frame.data and frame.data != b"[DONE]":
                yield jsonio.loads(frame.data)


async def read_text(pipeline: Pipeline, call: Call, start: Start) -> AsyncGenerator[str | Result]:
    reader, texts = CODECS[call.api or "chat"].reader(False, None), set()
    async with aclosing(_read_frames(pipeline, call, start)) as frames:
        async for frame in frames:
            if isinstance(frame, Result):
                yield frame
                return
            for event in reader.read(frame):
                if isinstance(event, PartStarted) and isinstance(event.part, Text):
                    texts.add(event.index)
                elif isinstance(event, PartDelta) and event.index in texts and event.text:
                    yield event.text


async def read_partials(
    pipeline: Pipeline, call: Call, start: Start
) -> AsyncGenerator[Partial | Result]:
    partials: asyncio.Queue[Partial | None] = asyncio.Queue()
    contract = pipeline.find_contract(call)
    wrapper = contract.structure.wrapper if contract and contract.structure else None
    reader = PartialReader(wrapper, partials.put_nowait)
    running = start(pipeline.run(replace(call, on_text=reader.feed)))
    running.add_done_callback(lambda _: partials.put_nowait(None))
    try:
        while piece := await partials.get():
            yield piece
        result: Result = running.result()
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    yield result
    result.raise_if_invalid()


async def _read_frames(
    pipeline: Pipeline, call: Call, start: Start
) -> AsyncGenerator[Frame | Result]:
    splitter = FrameSplitter(pipeline.config.limits.reply_bytes)
    serve = partial(pipeline.run, replace(call, stream=True))
    async with aclosing(StreamIterator(serve, start)) as stream:
        while piece := await stream.read():
            for frame in splitter.feed(piece):
                yield frame
        yield stream.serving.result()
