"""Answer an SDK's request as the gateway would. Everything here runs on cabida's own loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import httpx2

from cabida.app import Cabida
from cabida.core.conversation import Api, Json
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.pipeline.call import Call, offload
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.http import COUNTING_PATHS, STREAM_HEADERS, call_from, counted, error_headers
from cabida.pipeline.pulling import pull
from cabida.pipeline.runner import Pipeline
from cabida.sdk.own_upstreams import OwnUpstreams, restore_status
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS

_JSON = {"content-type": "application/json"}
_OF_THE_CONNECTION = {
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "accept-encoding",
}


@dataclass(frozen=True)
class Operation:
    api: Api
    path: str
    counts: bool = False


_OPERATIONS = [
    *(Operation(api, codec.path) for api, codec in CODECS.items()),
    *(Operation(api, path, counts=True) for api, path in COUNTING_PATHS.items()),
]


def operation_of(request: httpx2.Request) -> Operation | None:
    matching = (each for each in _OPERATIONS if request.url.path.endswith(each.path))
    return next(matching, None) if request.method == "POST" else None


class Body:
    """A reply under way, read a piece at a time."""

    def __init__(self, exchange: Exchange, pipeline: Pipeline, request: httpx2.Request) -> None:
        self._exchange, self._request = exchange, request
        self._pieces: AsyncGenerator[bytes] = pull(pipeline, exchange)
        self._reader: asyncio.Task[Any] | None = None
        self._closing = asyncio.Lock()

    async def first(self) -> bytes:
        """A fault before any content is raised, so that it can have a status of its own."""
        self._reader = asyncio.current_task()
        try:
            async with _within_timeout(self._request):
                return await anext(self._pieces, b"")
        finally:
            self._reader = None

    async def following(self) -> bytes:
        """Empty at the end."""
        try:
            return await self.first()
        except CabidaError as error:
            return self._exchange.in_band(error)

    async def aclose(self) -> None:
        async with self._closing:
            if reader := self._reader:
                reader.cancel()
                await asyncio.wait([reader])
            await self._pieces.aclose()


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    content: bytes
    rest: Body | None = None
    """What follows `content` in a stream."""


class Answerer:
    def __init__(self, cabida: Cabida) -> None:
        self._cabida = cabida
        self._own = OwnUpstreams()
        self._bodies: WeakSet[Body] = WeakSet()

    async def answer(self, request: httpx2.Request, operation: Operation) -> Answer | None:
        """None for a request that is not ours, and should go on as it is."""
        fields = await offload(len(request.content), _fields_of, request.content)
        if not isinstance(model := fields.get("model"), str) or not model:
            return None
        call = call_from(operation.api, request.content, request.headers)
        call.headers = _forwardable(request.headers)
        try:
            pipeline = await self._cabida._ready()
            configured = model in pipeline.fleet.routes
            async with _within_timeout(request):
                if operation.counts:
                    return await _count(pipeline, call) if configured else None
                if not configured:
                    call.route = await self._own.route(
                        pipeline, _base_url(request, operation), operation.api, fields, call.headers
                    )
        except CabidaError as error:
            return _refusal(operation.api, error, {})
        return await self._generate(pipeline, call, request, operation.api)

    async def _generate(
        self, pipeline: Pipeline, call: Call, request: httpx2.Request, api: Api
    ) -> Answer:
        exchange = Exchange.begin(call, pipeline.fleet)
        body = Body(exchange, pipeline, request)
        self._bodies.add(body)
        try:
            content = await body.first()
        except CabidaError as error:
            if call.route:
                restore_status(error)
            return _refusal(api, error, exchange.headers())
        if exchange.record.streamed:
            return Answer(200, exchange.headers() | STREAM_HEADERS, content, body)
        async with aclosing(body):
            return Answer(200, exchange.headers() | _JSON, content)

    async def aclose(self) -> None:
        for body in list(self._bodies):
            await body.aclose()
        self._own.close()
        await self._cabida.aclose()


async def _count(pipeline: Pipeline, call: Call) -> Answer:
    return Answer(200, _JSON, jsonio.dumps(await counted(pipeline, call)))


def _refusal(api: Api, error: CabidaError, headers: dict[str, str]) -> Answer:
    """Never an exception, which the SDKs would retry and report as a lost connection."""
    content = jsonio.dumps(CODECS[api].error_body(error))
    return Answer(error.status, headers | error_headers(error) | _JSON, content)


@asynccontextmanager
async def _within_timeout(request: httpx2.Request) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(request.extensions.get("timeout", {}).get("read")):
            yield
    except TimeoutError:
        raise httpx2.ReadTimeout("The model did not answer in time.", request=request) from None


def _fields_of(content: bytes) -> Json:
    try:
        body = jsonio.loads(content)
    except InvalidRequest:
        return {}
    return body if isinstance(body, dict) else {}


def _base_url(request: httpx2.Request, operation: Operation) -> str:
    path = request.url.path.removesuffix(operation.path)
    return str(request.url.copy_with(path=path or "/", userinfo=b""))


def _forwardable(headers: httpx2.Headers) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if name not in _OF_THE_CONNECTION and not name.startswith("x-cabida-")
    }
