"""Write a reply or a stream to aiohttp."""

import asyncio

from aiohttp import web

from cabida.config.schema import LimitSettings
from cabida.handlers.model_calls import HttpReply

_BACKLOG_BYTES = 32 * 1024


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
