"""The scripted upstreams and the bare forwarding proxy that the gateway benchmarks run.

python -m benchmarks.servers upstream PORT
python -m benchmarks.servers forwarder PORT UPSTREAM_URL
python -m benchmarks.servers replica PORT
"""

import asyncio
import re
import sys
from collections import OrderedDict

import aiohttp
import uvloop
from aiohttp import web
from msgspec import json

CHUNKS = 200
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "smol"}
# The client states the true size and the pace, so that the upstream need not parse anything.
SCRIPT = re.compile(rb'"user": ?"tokens=(\d+) pause=([\d.]+)"')
STREAMED = re.compile(rb'"stream": ?true')


def _event(choices, **extra):
    chunk = HEAD | {"object": "chat.completion.chunk", "choices": choices} | extra
    return b"data: " + json.encode(chunk) + b"\n\n"


WORDS = [
    _event([{"index": 0, "delta": {"content": f" word{number}"}, "finish_reason": None}])
    for number in range(CHUNKS)
]
FINISH = _event([{"index": 0, "delta": {}, "finish_reason": "stop"}])


async def answer(request):
    body = await request.read()
    ends = body[:400] + body[-400:]
    tokens, pause = SCRIPT.search(ends).groups()
    usage = {"prompt_tokens": int(tokens), "completion_tokens": CHUNKS}
    usage["total_tokens"] = sum(usage.values())
    if not STREAMED.search(ends):
        await asyncio.sleep(float(pause))
        message = {"role": "assistant", "content": "word " * 40}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return web.Response(body=json.encode(reply), content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for word in WORDS:
        await response.write(word)
        await asyncio.sleep(float(pause))
    await response.write(FINISH + _event([], usage=usage) + b"data: [DONE]\n\n")
    return response


class Replica:
    """An engine with slots, a queue and a prefix cache. A word is a token."""

    SLOTS, CACHE, READS, WRITES = 3, 100_000, 25_000, 400

    def __init__(self):
        self._slots = asyncio.Semaphore(self.SLOTS)
        self._cache = OrderedDict()

    async def answer(self, request):
        body = json.decode(await request.read())
        prefix, sizes, output = None, {}, body.get("max_tokens") or body["max_completion_tokens"]
        for message in body["messages"]:
            text = message.get("content") or ""
            prefix = hash((prefix, text))
            sizes[prefix] = text.count(" ") + 4
        async with self._slots:
            prompt = sum(sizes.values())
            cached = sum(size for prefix, size in sizes.items() if prefix in self._cache)
            await asyncio.sleep((prompt - cached) / self.READS)
            self._keep(sizes)
            await asyncio.sleep(output / self.WRITES)
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        usage |= {"total_tokens": prompt + output}
        usage |= {"prompt_tokens_details": {"cached_tokens": cached}}
        message = {"role": "assistant", "content": "Done."}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        reply = HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage}
        return web.Response(body=json.encode(reply), content_type="application/json")

    def _keep(self, sizes):
        """The least recently used goes first, from its end, so what is left is always a prefix."""
        for prefix, size in reversed(sizes.items()):
            self._cache[prefix] = size
            self._cache.move_to_end(prefix)
        while sum(self._cache.values()) > self.CACHE:
            self._cache.popitem(last=False)


async def describe(request):
    """What SMG asks of a worker before it sends it anything."""
    listed = [{"id": "auto", "object": "model", "owned_by": "sglang"}]
    return web.json_response({"data": listed, "served_model_name": "auto", "model_path": "auto"})


def forwarder(upstream):
    sessions = []

    async def forward(request):
        if not sessions:
            sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        body = json.decode(await request.read())
        async with sessions[0].post(upstream + request.path, data=json.encode(body)) as reply:
            if not body.get("stream"):
                return web.Response(body=await reply.read(), content_type="application/json")
            response = web.StreamResponse(headers={"content-type": "text/event-stream"})
            await response.prepare(request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            return response

    return forward


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    handler = {"upstream": answer, "replica": Replica().answer}.get(sys.argv[1])
    handler = handler or forwarder(sys.argv[3])
    app.router.add_post("/v1/chat/completions", handler)
    for path in ("/health", "/v1/models", "/get_model_info", "/model_info"):
        app.router.add_get(path, describe)
    options = {"access_log": None, "print": None, "backlog": 2048, "shutdown_timeout": 1}
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[2]), loop=uvloop.new_event_loop(), **options
    )
