"""One machine's workers share their supervisor's memory, each over an inherited socket."""

import asyncio
import socket
from collections import deque
from contextlib import suppress
from typing import Any

from msgspec import msgpack

from cabida.store.remote_state import RemoteState
from cabida.store.state import MemoryState


def _frame_message(value: object) -> bytes:
    payload = msgpack.encode(value)
    return len(payload).to_bytes(4) + payload


async def _receive(reader: asyncio.StreamReader) -> Any:
    return msgpack.decode(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


async def serve_state(state: MemoryState, channel: socket.socket) -> None:
    """Answer one worker until it goes, and then let what it held run out."""
    reader, writer = await asyncio.open_connection(sock=channel)
    held: set[tuple[str, str]] = set()
    with suppress(EOFError, ConnectionError):
        while True:
            operation, arguments = await _receive(reader)
            answer = await getattr(state, operation)(*arguments)
            if operation == "hold" and answer == "held":
                held.add((arguments[0], arguments[1]))
            elif operation == "release":
                held.discard((arguments[0], arguments[1]))
            writer.write(_frame_message(answer))
    for pool, lease in held:
        await state.renew(pool, lease, 0)
    writer.close()


class WorkerState(RemoteState):
    def __init__(self, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter]) -> None:
        super().__init__("The supervisor", ())
        self._reader, self._writer = streams
        self._asked: deque[asyncio.Future[Any]] = deque()
        self.connection = asyncio.create_task(self._collect())
        """Ends when the supervisor has gone."""

    async def _remote(self, operation: str, *arguments: Any) -> Any:
        if self.connection.done():
            raise ConnectionResetError
        answer = asyncio.get_running_loop().create_future()
        self._asked.append(answer)
        self._writer.write(_frame_message((operation, arguments)))
        return await answer

    async def _collect(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                value = await _receive(self._reader)
                if not (answer := self._asked.popleft()).done():
                    answer.set_result(value)

    async def close(self) -> None:
        self._writer.close()
