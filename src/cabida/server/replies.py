"""Bodies in, and replies, streams and errors out, in the caller's protocol."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from aiohttp import web

from cabida.config.schema import LimitSettings
from cabida.core.conversation import Api
from cabida.core.errors import CabidaError, InvalidRequest, LimitExceeded
from cabida.pipeline.exchange import Exchange, check_size
from cabida.pipeline.http import STREAM_HEADERS, error_headers
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS

_BACKLOG_BYTES = 32 * 1024


async def read_body(request: web.Request, limits: LimitSettings) -> bytes:
    check_size(request.content_length or 0, limits.body_bytes)
    content = request.content
    try:
        if content.is_eof():
            return content.read_nowait()
        chunks, size = [], 0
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


def json_reply(
    value: object, *, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = value if isinstance(value, bytes) else jsonio.dumps(value)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")


def error_reply(api: Api, error: CabidaError, headers: Mapping[str, str] = {}) -> web.Response:
    body = CODECS[api].error_body(error)
    return json_reply(body, status=error.status, headers={**headers, **error_headers(error)})


class StreamSink:
    """Writes a stream to a caller, and keeps it alive while there is nothing to send."""

    def __init__(self, request: web.Request, exchange: Exchange, limits: LimitSettings) -> None:
        self.response: web.StreamResponse | None = None
        self._request, self._exchange, self._limits = request, exchange, limits
        self._wrote = False
        self._pinging: asyncio.Task[None] | None = None
        self._timer = asyncio.get_running_loop().call_later(limits.keep_alive, self._tick)

    async def start(self, headers: dict[str, str]) -> None:
        if self.response is None:
            self.response = web.StreamResponse(headers=headers | STREAM_HEADERS)
            await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        assert self.response is not None
        self._wrote = True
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

    def close(self) -> None:
        self._timer.cancel()
        if self._pinging:
            self._pinging.cancel()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._limits.keep_alive, self._tick)
        if self._exchange.relay and not self._wrote:
            self._pinging = asyncio.create_task(
                self._ping(self._exchange.relay.writer.keep_alive())
            )
        self._wrote = False

    async def _ping(self, ping: bytes) -> None:
        with suppress(ConnectionError):
            await self.start(self._exchange.headers())
            await self.write(ping)
        self._wrote = False
