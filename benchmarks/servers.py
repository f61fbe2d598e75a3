"""The scripted upstream and the bare forwarding proxy that the gateway benchmarks run.

python -m benchmarks.servers upstream PORT
python -m benchmarks.servers forwarder PORT UPSTREAM_URL
"""

import asyncio
import re
import sys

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
    handler = answer if sys.argv[1] == "upstream" else forwarder(sys.argv[3])
    app.router.add_post("/v1/chat/completions", handler)
    for path in ("/health", "/v1/models", "/get_model_info", "/model_info"):
        app.router.add_get(path, describe)
    options = {"access_log": None, "print": None, "backlog": 2048, "shutdown_timeout": 1}
    web.run_app(
        app, host="127.0.0.1", port=int(sys.argv[2]), loop=uvloop.new_event_loop(), **options
    )
