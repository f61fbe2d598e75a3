"""Test a program with no model: the real pipeline, on a script, with no socket and no file."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import shake_128
from typing import Any

from pydantic_core import to_json
from yarl import URL

from cabida import jsonio
from cabida.client.async_client import Cabida
from cabida.client.sync_client import SyncCabida
from cabida.clock import local_today
from cabida.core import conversation
from cabida.core.conversation import Json, Text
from cabida.core.errors import CabidaError, ConfigError
from cabida.core.events import PartDelta, reply_events
from cabida.core.reply import Reply, ReplyPart, StopReason, Usage, written_text
from cabida.fleet.deployment import Deployment
from cabida.pipeline.result import ToolCall
from cabida.upstream.endpoint import Connections
from cabida.wire.codec import Codec
from cabida.wire.codecs import codec_at, parse_request
from cabida.wire.embeddings import EMBEDDINGS

__all__ = ["AsyncFake", "CutOff", "Fake", "call", "fake"]

_NAME = "fake"
_DIMENSIONS = 8
_WORDS = re.compile(r"\s*\S{1,8}|\s+")


@dataclass(frozen=True)
class CutOff:
    """An answer that reaches its output cap after this text."""

    text: str = ""
    """What the model wrote before the cap."""


def call(tool: str | Callable[..., object], /, **arguments: object) -> ToolCall:
    """An answer that calls a tool. A list of these is one answer with several calls."""
    return ToolCall("", tool if isinstance(tool, str) else tool.__name__, arguments)


def fake(
    answers: Iterable[object] | Callable[[Json], object] = (),
    *,
    window: int = 128_000,
    **deployment: Any,
) -> Fake:
    """Make a client whose model gives these answers in turn, or what a function makes of a request.

    An answer is a text, a value to be written as JSON, a `call`, a `CutOff`, an error or such a
    function. Further arguments are a deployment's settings, such as `price`.

    The error is an `UpstreamError`, `ConnectionError` or `TimeoutError`, and is retried as a real
    one is. The client's `requests` has each body that reached the model.
    """
    return Fake(AsyncFake(answers, {"served_context_window": window} | deployment))


class AsyncFake(Cabida):
    """The `Cabida` that `async with fake(...)` gives."""

    def __init__(
        self, answers: Iterable[object] | Callable[[Json], object], settings: Json
    ) -> None:
        model = _ScriptedModel(answers, lambda: self._pipeline.fleet.deployment(_NAME))
        self._connections = model
        self.requests = model.requests
        """The body of each request that reached the model, repairs and retries included."""
        usual = {"base_url": "https://model.invalid/v1", "price": {"input": 0, "output": 0}}
        deployments = {_NAME: usual | {"structured_output": True} | settings}
        config = {"deployments": deployments, "aliases": {"*": _NAME}, "catalogue": False}
        super().__init__(config, ledger=False)
        # A list's answers go to a batch's items in their order.
        self._concurrency = None if callable(answers) else 1


class Fake(SyncCabida):
    """A `SyncCabida`. Entered by `async with`, it gives a `Cabida`."""

    def __init__(self, client: AsyncFake) -> None:
        self._wrap(client)
        self._client = client
        self.requests = client.requests

    async def __aenter__(self) -> AsyncFake:
        return await self._client.__aenter__()

    async def __aexit__(self, *error: object) -> None:
        await self._client.__aexit__(*error)


class _ScriptedModel(Connections):
    """Stands where the HTTP session does, and answers as a server would."""

    def __init__(
        self, answers: Iterable[object] | Callable[[Json], object], find: Callable[[], Deployment]
    ) -> None:
        super().__init__()
        if isinstance(answers, str | Mapping) or hasattr(answers, "model_fields_set"):
            answers = [answers]
        self._take = (lambda _: answers) if callable(answers) else _take_from(iter(answers))
        self._find_deployment = find
        self._latest: object = None
        self.requests: list[Json] = []

    @property
    def session(self) -> Any:
        return self

    async def request(self, method: str, url: URL, *, data: Any, **options: object) -> _Response:
        codec = codec_at(path := url.path.removeprefix("/v1"))
        if path not in (codec.path, EMBEDDINGS.path):
            return _Response(404, [b"{}"])
        body = jsonio.loads(data if isinstance(data, bytes) else b"".join([p async for p in data]))
        self.requests.append(body)
        if path == EMBEDDINGS.path:
            return _Response(200, [jsonio.dumps(_embed(body))])
        answer = await self._find_answer(body)
        if isinstance(answer, CabidaError):
            wait = {} if answer.retry_after is None else {"retry-after": str(answer.retry_after)}
            return _Response(answer.status, [jsonio.dumps(codec.error_body(answer))], wait)
        if isinstance(answer, BaseException):
            raise answer
        reply = await self._write_reply(codec, body, answer)
        if not body.get("stream"):
            return _Response(200, [jsonio.dumps(codec.encode_reply(reply, 0, body))])
        return _Response(200, _write_stream(codec, body, reply), content_type="text/event-stream")

    async def _find_answer(self, body: Json) -> object:
        # The pipeline retries a fault, so one that ends the script goes on.
        spent = ConfigError(f"The fake model has no answer for request {len(self.requests)}.")
        answer = self._take(self._latest if isinstance(self._latest, Exception) else spent)
        if answer is spent:
            raise spent
        if callable(answer):
            answer = answer() if isinstance(answer, type) else answer(body)
        self._latest = await answer if inspect.isawaitable(answer) else answer
        return self._latest

    async def _write_reply(self, codec: Codec, body: Json, answer: object) -> Reply:
        number, deployment = len(self.requests), self._find_deployment()
        parts, reason = _write_parts(answer, number)
        counter = await deployment.counter(deployment.snapshot)
        request = parse_request(codec.api, body)
        written = -(-sum(len(written_text(part)) for part in parts) // 4)
        output = min(written, request.conversation.output_cap or written)
        usage = Usage(counter.count(request, local_today()).total, output)
        return Reply(id=f"fake-{number}", model=_NAME, parts=parts, stop_reason=reason, usage=usage)


class _Response:
    """As much of aiohttp's as the pipeline reads."""

    connection = None
    total_bytes = 0

    def __init__(
        self,
        status: int,
        chunks: Iterable[bytes],
        headers: Mapping[str, str] = {},
        content_type: str = "application/json",
    ) -> None:
        self.status = status
        self.headers = dict(headers)
        self.content_type = content_type
        self.content = self
        self._chunks = deque(filter(None, chunks))

    async def readany(self) -> bytes:
        await asyncio.sleep(0)
        return self._chunks.popleft() if self._chunks else b""

    def release(self) -> None:
        self._chunks.clear()


def _take_from(answers: Any) -> Callable[[object], object]:
    return lambda otherwise: next(answers, otherwise)


def _write_parts(answer: object, number: int) -> tuple[tuple[ReplyPart, ...], StopReason]:
    listed: Sequence[Any] = answer if isinstance(answer, list | tuple) else [answer]
    if listed and all(isinstance(each, ToolCall) for each in listed):
        calls = (
            conversation.ToolCall(each.id or f"call_{number}_{n}", each.name, _dump(each.arguments))
            for n, each in enumerate(listed)
        )
        return tuple(calls), "tool_calls"
    if isinstance(answer, CutOff):
        return (Text(answer.text),), "length"
    return (Text(answer if isinstance(answer, str) else _dump(answer)),), "stop"


def _dump(value: object) -> str:
    return to_json(value, by_alias=True, round_trip=True).decode()


def _write_stream(codec: Codec, body: Json, reply: Reply) -> Iterable[bytes]:
    writer = codec.writer(body, 0)
    for event in reply_events(reply):
        if isinstance(event, PartDelta):
            yield from (writer.write(PartDelta(event.index, w)) for w in _WORDS.findall(event.text))
        else:
            yield writer.write(event)


def _embed(body: Json) -> Json:
    """Give each text a vector of its own, which means nothing."""
    size = body.get("dimensions") or _DIMENSIONS
    vectors = (shake_128(jsonio.dumps(text)).digest(size) for text in body["input"])
    data = [{"index": n, "embedding": [b / 255 for b in v]} for n, v in enumerate(vectors)]
    return {"model": _NAME, "data": data}
