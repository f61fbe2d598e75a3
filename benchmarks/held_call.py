"""What a checked stream costs when its call is long: CPU, and the longest stall of the gateway.

python -m benchmarks.held_call
"""

import json
import tempfile
import threading
import time
from functools import partial

import psutil
from aiohttp import web

from tests.support.gateway import gateway_process
from tests.support.upstream import Scripted, chunk
from tests.support.weak_model import hear, question, self_hosted, tagged

SIZES = (128 * 1024, 512 * 1024)
PIECE = 4


def as_call(path):
    text = json.dumps({"path": path})
    yield {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "read", "arguments": ""}}]}
    for at in range(0, len(text), PIECE):
        yield {"tool_calls": [{"index": 0, "function": {"arguments": text[at : at + PIECE]}}]}


def as_text(path):
    text = tagged(path=path)
    return ({"content": text[at : at + PIECE]} for at in range(0, len(text), PIECE))


def encode(deltas):
    chunks = [*(chunk(choices=[{"index": 0, "delta": d}]) for d in deltas), chunk(finish="stop")]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in chunks) + "data: [DONE]\n\n"


def respond(body, seen):
    return web.Response(body=body, content_type="text/event-stream")


def time_health(served, waits, done):
    while not done.wait(0.01):
        began = time.monotonic()
        served.http.get("/health")
        waits.append(time.monotonic() - began)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Scripted() as upstream,
        gateway_process(folder, deployments={"m": self_hosted(upstream)}) as served,
    ):
        process = psutil.Process(served.process.pid)
        for form, size in [(as_call, 100), *((f, s) for f in (as_call, as_text) for s in SIZES)]:
            path = "".join(f"{number:x} " for number in range(size))[:size]
            upstream.default = partial(respond, encode(form(path)).encode())
            waits, done = [0], threading.Event()
            prober = threading.Thread(target=time_health, args=(served, waits, done))
            before = sum(process.cpu_times()[:2])
            prober.start()
            heard = hear(served, "chat", question("chat", "m", stream=True))
            done.set()
            prober.join()
            assert heard.calls == (("read", {"path": path}),)
            seconds = sum(process.cpu_times()[:2]) - before
            if size in SIZES:
                print(
                    f"{form.__name__}, {size // 1024} KB: {seconds:.2f} s of CPU; "
                    f"another request waited {max(waits) * 1000:.0f} ms at most"
                )


if __name__ == "__main__":
    main()
