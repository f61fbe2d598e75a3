"""Hand an SDK's request to the HTTP adapter. Everything here runs on cabida's own loop."""

import asyncio
from functools import partial
from typing import TypeAlias

import httpx2

from cabida import jsonio
from cabida.background import offload
from cabida.client.async_client import Cabida
from cabida.client.stream_iterator import StreamIterator
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.core.offer import CheckTools
from cabida.handlers.model_calls import (
    OPERATIONS,
    HttpReply,
    HttpRequest,
    Operation,
    error_reply,
    respond,
)
from cabida.pipeline.call import Sink

Replying: TypeAlias = StreamIterator[HttpReply | None]


def find_operation(request: httpx2.Request) -> Operation | None:
    matching = (operation for operation in OPERATIONS if request.url.path.endswith(operation.path))
    return next(matching, None) if request.method == "POST" else None


class SdkHandler:
    def __init__(self, cabida: Cabida, check_tools: CheckTools | None) -> None:
        self._cabida, self._check_tools = cabida, check_tools
        self._under_way: set[Replying] = set()

    async def answer(
        self, request: httpx2.Request, operation: Operation
    ) -> tuple[HttpReply | None, Replying | None]:
        """A whole reply, or a stream's first piece and its rest. No reply if it is not for us."""
        replying = StreamIterator(partial(self._respond, request, operation))
        self._under_way.add(replying)
        replying.serving.add_done_callback(lambda _: self._under_way.discard(replying))
        if first := await read_next(replying, request):
            return HttpReply(200, replying.headers, first), replying
        return replying.serving.result(), None

    async def _respond(
        self, request: httpx2.Request, operation: Operation, sink: Sink
    ) -> HttpReply | None:
        """Never raises a fault of ours, which the SDKs would retry and call a lost connection."""
        if not (model := await offload(len(request.content), _read_model, request.content)):
            return None
        headers, route = dict(request.headers), None
        try:
            pipeline = await self._cabida._ready()
            if not pipeline.fleet.configured(model):
                if operation.counts:
                    return None
                path = request.url.path.removesuffix(operation.path)
                address = str(request.url.copy_with(path=path or "/", userinfo=b""))
                route = await pipeline.fleet.at_address(address, operation.api, model, headers)
        except CabidaError as error:
            return error_reply(operation.api, error)
        asked = HttpRequest(
            operation, request.content, headers, own_route=route, check_tools=self._check_tools
        )
        # Programs rely on `BadRequestError` at the call, streamed or not.
        return await respond(pipeline, asked, sink, overflow_as_event=False)

    async def aclose(self) -> None:
        for replying in list(self._under_way):
            # Those that a fork copied are the parent's to end.
            if replying.serving.get_loop() is asyncio.get_running_loop():
                await replying.aclose()
        await self._cabida.aclose()


async def read_next(replying: Replying, request: httpx2.Request) -> bytes:
    """The next piece, within the client's timeout. Empty at the end."""
    try:
        async with asyncio.timeout(request.extensions.get("timeout", {}).get("read")):
            piece = await replying.read()
    except TimeoutError:
        await replying.aclose()
        raise httpx2.ReadTimeout("The model did not answer in time.", request=request) from None
    except asyncio.CancelledError:
        replying.serving.cancel()
        raise
    if not piece:
        replying.serving.result()
    return piece


def _read_model(content: bytes) -> str | None:
    try:
        body = jsonio.loads(content)
    except InvalidRequest:
        return None
    return model if isinstance(body, dict) and isinstance(model := body.get("model"), str) else None
