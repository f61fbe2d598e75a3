"""Two thin httpx2 transports over one core, which runs on a thread of its own.

The async one uses that thread too, so it outlives any one event loop, keeps tokenizing off the
application's loop, and leaves nothing open if the client is never closed.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from functools import partial

import httpx2

from cabida.client.async_client import Cabida
from cabida.client.loop_thread import LoopThread
from cabida.core.offer import CheckTools
from cabida.handlers.model_calls import HttpReply
from cabida.sdk.handler import Replying, SdkHandler, find_operation, read_next


class _Core:
    def __init__(self, cabida: Cabida, check_tools: CheckTools | None) -> None:
        self.answerer = SdkHandler(cabida, check_tools)
        self.thread = LoopThread(self.answerer.aclose)

    def response(
        self, request: httpx2.Request, reply: HttpReply, rest: Replying | None
    ) -> httpx2.Response:
        if rest is None:
            return httpx2.Response(reply.status, headers=reply.headers, content=reply.content)
        stream = _ResponseBody(self.thread, request, reply.content, rest)
        return httpx2.Response(reply.status, headers=reply.headers, stream=stream)

    def close(self) -> None:
        self.thread.close()


class _ResponseBody(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(
        self, thread: LoopThread, request: httpx2.Request, first: bytes, rest: Replying
    ) -> None:
        self._following = partial(read_next, rest, request)
        self._thread, self._first, self._rest = thread, first, rest

    def __iter__(self) -> Iterator[bytes]:
        with closing(self):
            yield self._first
            while piece := self._thread.wait(self._following()):
                yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._first
        while piece := await asyncio.wrap_future(self._thread.submit(self._following())):
            yield piece

    def close(self) -> None:
        # Not waited for: the garbage collector may call this on the very thread that does it.
        if self._thread.alive and not self._rest.serving.done():
            self._thread.submit(self._rest.aclose())

    __del__ = close

    async def aclose(self) -> None:
        self.close()


class Transport(httpx2.BaseTransport):
    def __init__(self, cabida: Cabida, check_tools: CheckTools | None) -> None:
        self._core = _Core(cabida, check_tools)
        # A client, not a bare transport, because only a client obeys the proxy variables.
        self._plain = httpx2.Client()

    def client(self) -> httpx2.Client:
        """The timeout is left at httpx2's default, which the SDKs replace with their own."""
        return httpx2.Client(transport=self, follow_redirects=True)

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if operation := find_operation(request):
            request.read()
            reply, rest = self._core.thread.wait(self._core.answerer.answer(request, operation))
            if reply:
                return self._core.response(request, reply, rest)
        return self._plain.send(request, stream=True)

    def close(self) -> None:
        self._core.close()
        self._plain.close()


class AsyncTransport(httpx2.AsyncBaseTransport):
    def __init__(self, cabida: Cabida, check_tools: CheckTools | None) -> None:
        self._core = _Core(cabida, check_tools)
        self._plain = httpx2.AsyncClient()

    def client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self, follow_redirects=True)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if operation := find_operation(request):
            await request.aread()
            answering = self._core.thread.submit(self._core.answerer.answer(request, operation))
            reply, rest = await asyncio.wrap_future(answering)
            if reply:
                return self._core.response(request, reply, rest)
        return await self._plain.send(request, stream=True)

    async def aclose(self) -> None:
        await asyncio.to_thread(self._core.close)
        await self._plain.aclose()
