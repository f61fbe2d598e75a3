"""A scripted upstream on loopback, for faults and for hosted providers."""

import asyncio
import inspect
import json
import threading
from collections import deque
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Seen:
    path: str
    headers: dict
    body: object


def completion(text="Hello.", *, prompt_tokens=None, completion_tokens=2, finish="stop", **extra):
    """A Chat Completions reply. It reports usage only if given `prompt_tokens`."""
    message = {"role": "assistant", "content": text}
    reply = {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted-model",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
    }
    if prompt_tokens is not None:
        reply["usage"] = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        }
    return reply | extra


def chunk(text=None, *, finish=None, **extra):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
    return head | {"model": "scripted-model", "choices": [choice]} | extra


def failure(status, message="It failed.", *, headers=None, **fields):
    body = {"error": {"message": message, **fields}}
    return lambda seen: web.json_response(body, status=status, headers=headers)


DISCONNECT = object()


@dataclass
class Events:
    """A stream. A dict is an event, bytes go as they are, a number is a pause in seconds."""

    items: list


def chat_stream(*texts, prompt_tokens=None):
    usage = completion(prompt_tokens=prompt_tokens).get("usage")
    closing = [chunk(finish="stop"), *([chunk(choices=[], usage=usage)] if usage else [])]
    return Events([*map(chunk, texts), *closing, b"data: [DONE]\n\n"])


class Scripted:
    """Answers model calls from `queue`, then with `default`. Other paths come from `paths`.

    An answer is a dict, `Events`, an aiohttp response, or a function (async or not) that is given
    the `Seen` request and returns one. It runs on its own thread, so any client can call it.
    """

    def __init__(self, default=None):
        self.default = default or (
            lambda seen: chat_stream("Hel", "lo.") if seen.body.get("stream") else completion()
        )
        self.queue = deque()
        self.paths = {}
        self.calls = []
        self.other_calls = []
        self.abandoned = threading.Event()

    def will(self, *answers):
        self.queue.extend(answers)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *error):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        raw = await request.read()
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.path_qs, headers, json.loads(raw) if raw else None)
        if request.path.endswith(("/chat/completions", "/messages", "/responses")):
            self.calls.append(seen)
            answer = self.queue.popleft() if self.queue else self.default
        else:
            self.other_calls.append(seen)
            answer = self.paths.get(request.path, failure(404, "Not found."))
        try:
            while callable(answer):
                answer = answer(seen)
                answer = await answer if inspect.isawaitable(answer) else answer
            if isinstance(answer, Events):
                return await self._stream(request, answer.items)
        except (asyncio.CancelledError, ConnectionError):
            self.abandoned.set()
            raise
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)

    async def _stream(self, request, items):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for item in items:
            if item is DISCONNECT:
                request.transport.close()
                break
            if isinstance(item, int | float):
                await asyncio.sleep(item)
            elif isinstance(item, bytes):
                await response.write(item)
            else:
                name = f"event: {item['type']}\n" if "type" in item else ""
                await response.write(f"{name}data: {json.dumps(item)}\n\n".encode())
        return response
