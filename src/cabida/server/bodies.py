"""Read requests' bodies, within one allowance for all the bytes in flight.

Room for a body is taken before more than its first 64 KiB is read, and is held until its request
ends. One that is compressed or states no length takes room for 2 MiB, then for `body_bytes`, and
gives back what it did not need. Waiting does not count against `client_timeout`. To have more bytes
in flight, add workers, or raise `body_bytes`, with which these sizes grow in proportion.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import TYPE_CHECKING

from aiohttp import web

from cabida.background import offload
from cabida.config.schema import LimitSettings
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.fairness import FairQueue, Ticket
from cabida.pipeline.call import check_size
from cabida.wire.bodies import estimate_memory

if TYPE_CHECKING:
    from multidict import MultiDictProxy

BUFFER_BYTES = 64 * 1024
"""A connection buffers this much whether or not it is read, so a body this small never waits."""
MAX_ORDINARY_BYTES = 2 * 2**20
_LEAST_UNIT = 64 * 2**20
_PARTS = {"ordinary": 4, "large": 2.5, "parsed": 4}
"""The size of each part of the allowance, in bodies of the largest size."""


class Allowance:
    """Room for bodies. Ordinary ones have their own part, and so never wait for large ones.

    A request takes from the parts in order, and from each once, so two cannot wait on each other.
    """

    def __init__(self) -> None:
        self._queues = {part: FairQueue(0) for part in _PARTS}

    def get_queue(self, part: str, limits: LimitSettings) -> FairQueue:
        queue = self._queues[part]
        queue.capacity = int(_PARTS[part] * max(limits.body_bytes, _LEAST_UNIT))
        return queue


class BodyReader:
    """One request's body, and the room that it holds until the request ends."""

    def __init__(self, request: web.Request, allowance: Allowance, limits: LimitSettings) -> None:
        self._request = request
        self._allowance = allowance
        self._limits = limits
        self._tickets: list[tuple[FairQueue, Ticket]] = []

    async def read(self) -> bytes:
        """Read a JSON body. One of unknown size asks for ordinary room, and then for the most."""
        content = self._request.content
        limit = self._limits.body_bytes
        check_size(self._request.content_length or 0, limit)
        if content.is_eof() and content.total_bytes <= min(BUFFER_BYTES, limit):
            return content.read_nowait()
        stated = self._find_stated_size()
        body = BytesIO()
        room = BUFFER_BYTES
        async with self._limit_time() as timeout:
            while chunk := await (content.readany() if stated else content.read(BUFFER_BYTES)):
                size = body.tell() + len(chunk)
                check_size(size, limit)
                if size > room:
                    room = stated or (MAX_ORDINARY_BYTES if size <= MAX_ORDINARY_BYTES else limit)
                    await self._reserve_off_the_clock(room, timeout)
                body.write(chunk)
                if not (stated or content.is_eof()):
                    # A compressed body has its next piece ready at once, and would hold the loop.
                    await asyncio.sleep(0)
        raw = body.getvalue()
        self.release(keep=len(raw))
        if len(raw) > MAX_ORDINARY_BYTES:
            await self._take("parsed", await offload(len(raw), estimate_memory, raw))
        return raw

    async def read_form(self) -> "MultiDictProxy[str | bytes | bytearray | web.FileField]":
        if not self._tickets:
            stated = self._find_stated_size()
            check_size(stated or 0, self._limits.body_bytes)
            await self.reserve(self._limits.body_bytes if stated is None else stated)
        try:
            async with self._limit_time():
                return await self._request.post()
        except (ValueError, LookupError):
            raise InvalidRequest("The form cannot be read. Send it again, as UTF-8.") from None

    async def reserve(self, size: int) -> None:
        """Wait for room for `size` bytes, and then give up any that was held before."""
        if size <= BUFFER_BYTES:
            return
        await self._take("ordinary" if size <= MAX_ORDINARY_BYTES else "large", size)
        for queue, ticket in self._tickets[:-1]:
            queue.release(ticket)

    def release(self, keep: int = 0) -> None:
        for queue, ticket in self._tickets:
            queue.release(ticket, keep)

    async def _take(self, part: str, size: int) -> None:
        granted = asyncio.Event()
        queue = self._allowance.get_queue(part, self._limits)
        self._tickets.append((queue, queue.enter(size, granted.set)))
        await granted.wait()

    def _find_stated_size(self) -> int | None:
        request = self._request
        if request.content.is_eof():
            return request.content.total_bytes
        return None if "content-encoding" in request.headers else request.content_length

    async def _reserve_off_the_clock(self, size: int, timeout: asyncio.Timeout) -> None:
        now = asyncio.get_running_loop().time
        left = (timeout.when() or 0) - now()
        timeout.reschedule(None)
        await self.reserve(size)
        timeout.reschedule(now() + left)

    @asynccontextmanager
    async def _limit_time(self) -> AsyncIterator[asyncio.Timeout]:
        seconds = self._limits.client_timeout
        try:
            async with asyncio.timeout(seconds) as timeout:
                yield timeout
        except TimeoutError:
            raise LimitExceeded(
                f"The request body did not arrive within {seconds:g} seconds "
                "(limits.client_timeout).",
                status=408,
            ) from None
        except web.RequestPayloadError:
            raise InvalidRequest("The request body does not match its own encoding.") from None


async def discard_unread(request: web.Request, response: web.StreamResponse) -> None:
    """Drop the rest of a compressed body that is answered unread.

    To keep the connection, aiohttp would decompress it all, with no limit and no pause.
    """
    if not request.content.is_eof() and "content-encoding" in request.headers:
        response.headers["connection"] = "close"
        request.protocol.close()


BODY = web.RequestKey("body", BodyReader)
