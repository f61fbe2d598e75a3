"""Reads a request's body from aiohttp, and writes a reply or a stream to it."""

import asyncio

from aiohttp import web

from cabida.config.schema import LimitSettings
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.handlers.model_calls import HttpReply
from cabida.pipeline.call import check_size

_BACKLOG_BYTES = 32 * 1024


async def read_body(request: web.Request, limits: LimitSettings) -> bytes:
    check_size(request.content_length or 0, limits.body_bytes)
    content = request.content
    try:
        if content.is_eof():
            return content.read_nowait()
        chunks = []
        size = 0
        async with asyncio.timeout(limits.client_timeout):
            while chunk := await content.readany():
                size += len(chunk)
                check_size(size, limits.body_bytes)
                chunks.append(chunk)
    except TimeoutError:
        raise LimitExceeded(
            f"The request body did not arrive within {limits.client_timeout:g} seconds "
            "(limits.client_timeout).",
            status=408,
        ) from None
    except web.RequestPayloadError:
        raise InvalidRequest("The request body does not match its own encoding.") from None
    return b"".join(chunks)


def to_response(reply: HttpReply) -> web.Response:
    return web.Response(body=reply.content, status=reply.status, headers=reply.headers)


class StreamSink:
    response: web.StreamResponse
    _started = False

    def __init__(self, request: web.Request, limits: LimitSettings) -> None:
        self._request = request
        self._limits = limits
        self.keep_alive: float | None = limits.keep_alive

    async def start(self, headers: dict[str, str]) -> None:
        if not self._started:
            self._started = True
            self.response = web.StreamResponse(headers=headers)
            await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        transport = self._request.transport
        if transport is None or transport.get_write_buffer_size() + len(data) < _BACKLOG_BYTES:
            await self.response.write(data)
            return
        try:
            async with asyncio.timeout(self._limits.client_timeout):
                await self.response.write(data)
        except TimeoutError:
            transport.abort()
            raise ConnectionResetError("The client stopped reading.") from None
