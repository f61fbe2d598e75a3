"""One worker at its limits: a huge body, long requests, many streams, and many requests.

python -m benchmarks.scale [stall] [refusal] [crowd] [shortening] [growth] [streams] [soak]
"""

import asyncio
import base64
import gzip
import json
import random
import resource
import sys
import time
from pathlib import Path

from benchmarks import load

CALLERS = [f"CALLER_{number}" for number in range(24)]
GZIP = {"content-encoding": "gzip"}


async def stall(target, bodies):
    """The longest that a small request takes while one of 20 MB passes through."""
    picture = "data:image/png;base64," + base64.b64encode(bytes(3_750_000)).decode()
    images = [{"type": "image_url", "image_url": {"url": picture}}] * 4
    large = {
        "10,001 messages": bodies.encode(bodies.turns(10_001, 1930)),
        "one message": bodies.encode([{"role": "user", "content": load.CORPUS * 43}]),
        "four images": bodies.encode([{"role": "user", "content": images}]),
    }
    for name, body in large.items():
        print(
            f"{len(body) / 1e6:.0f} MB in {name}: {await beside_small_ones(target, bodies, body)}"
        )


def peak_megabytes(target):
    status = Path(f"/proc/{target.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def forget_peak(target):
    Path(f"/proc/{target.process.pid}/clear_refs").write_text("5")


async def beside_small_ones(target, bodies, body, callers=CALLERS[:1], headers=()):
    """Send a body once for each caller, and another key's small requests meanwhile."""
    (small,), began = bodies.small(1), time.perf_counter()
    headers = {"content-length": str(len(body)), **dict(headers)}

    async def pieces():
        for start in range(0, len(body), 2**18):
            yield body[start : start + 2**18]

    async with load.session(0) as client:

        async def status(caller):
            async with client.post(
                f"{target.url}/v1/chat/completions",
                data=pieces(),
                headers={"authorization": f"Bearer {load.KEY}-{caller}"} | headers,
            ) as reply:
                await reply.read()
                return str(reply.status)

        await load.send(client, target, small)
        sending, times = asyncio.gather(*map(status, callers)), []
        while not sending.done():
            times.append(await load.send(client, target, small))
    took, slowest = time.perf_counter() - began, 1000 * max(times)
    statuses = ", ".join(set(sending.result()))
    return f"{statuses} in {took:.1f} s; the slowest small request took {slowest:.0f} ms"


async def refusal(target, bodies):
    """Bodies that cannot fit a window of 8,192, in a gateway that is limited to 2 GiB."""
    target.process.rlimit(resource.RLIMIT_AS, (2**31, 2**31))
    contents = {
        "random ACGT": lambda: "".join(random.Random(1).choices("ACGT", k=20_000_000)),
        "one letter": lambda: "a" * 60_000_000,
        "one letter and an emoji": lambda: "a" * 67_000_000 + "🦊",
        "empty lists": lambda: [[]] * 16_000_000,
    }
    for name, content in contents.items():
        messages = [{"role": "user", "content": content()}]
        body = json.dumps({"model": "narrow", "messages": messages}).encode()
        forget_peak(target)
        outcome = await beside_small_ones(target, bodies, body)
        print(
            f"{len(body) / 1e6:.0f} MB of {name}: {outcome}; peak {peak_megabytes(target):.0f} MB"
        )


async def crowd(target, bodies):
    """Twenty-four of the largest bodies at once. Images are sent on, and the rest is refused."""
    picture = "data:image/png;base64," + base64.b64encode(bytes(5_000_000)).decode()
    images = [{"type": "image_url", "image_url": {"url": picture}}] * 10
    contents = {
        "images": ("auto", images),
        "text": ("narrow", "a" * 67_000_000),
        "text with an emoji": ("narrow", "a" * 67_000_000 + "🦊"),
        "lists": ("narrow", [{"type": "text", "text": "a" * 59_000_000, "x": [[]] * 990_000}]),
    }
    for name, (model, content) in contents.items():
        head = {"model": model, "user": "tokens=0 pause=1"}
        body = json.dumps(head | {"messages": [{"role": "user", "content": content}]}).encode()
        ways = {
            "one key": (body, CALLERS[:1] * 24),
            "one key, gzipped": (gzip.compress(body), CALLERS[:1] * 24, GZIP),
            "24 keys, gzipped": (gzip.compress(body), CALLERS, GZIP),
        }
        for way, arguments in ways.items():
            forget_peak(target)
            outcome = await beside_small_ones(target, bodies, *arguments)
            print(f"{name}, {way}: {outcome}; peak {peak_megabytes(target):.0f} MB", flush=True)


async def shortening(target, bodies):
    """A route's `fit` at work on thousands of tool results."""
    for calls in (2000, 8000):
        messages = [{"role": "user", "content": "Read them."}]
        for number in map(str, range(calls)):
            call = {"id": number, "type": "function", "function": {"name": "f", "arguments": "{}"}}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": number, "content": "word " * 100})
        head = {"model": f"trims-{calls}", "user": "tokens=0 pause=0"}
        body = json.dumps(head | {"messages": messages}).encode()
        print(f"{calls:,} tool results: {await beside_small_ones(target, bodies, body)}")


async def growth(target, bodies):
    """CPU and peak memory for one request of text not seen before."""
    async with load.session() as client:
        await load.send(client, target, bodies.small(1)[0])
        before = target.megabytes()
        forget_peak(target)
        for messages in (201, 601, 2001):
            repeats = [bodies.encode(bodies.turns(messages, 2050)) for _ in range(5)]
            began = target.cpu_seconds()
            await load.send_all(client, target, [repeats])
            cpu = (target.cpu_seconds() - began) / len(repeats)
            peak = peak_megabytes(target)
            script = json.loads(repeats[0])["user"].split()[0]
            print(f"{script}: {1000 * cpu:.0f} ms of CPU, peak {peak - before:.0f} MB above idle")


async def streams(target, bodies):
    """A thousand streams at once, each of 200 chunks over 20 seconds."""
    requests = bodies.small(1000, pause=0.1)
    async with load.session(0) as client:
        sending = asyncio.create_task(load.send_all(client, target, [[each] for each in requests]))
        await asyncio.sleep(12)
        sockets, memory = target.process.num_fds(), target.megabytes()
        times = await sending
    print(
        f"{len(times)} streams ended whole, in {times[0]:.1f} to {times[-1]:.1f} s; "
        f"midway, {sockets} open files and {memory:.0f} MB"
    )


async def soak(target, bodies):
    """Memory over 100,000 requests, each with text and a conversation of its own."""
    async with load.session() as client:
        for done in range(20_000, 100_001, 20_000):
            await load.send_all(client, target, load.lanes_of(bodies.small(20_000)))
            print(f"after {done:,} requests: {target.megabytes():.0f} MB", flush=True)


def further(upstream):
    def deployment(window):
        free = {"base_url": upstream.url, "price": {"input": 0, "output": 0}}
        return load.DEPLOYMENT | free | {"served_context_window": window}

    trimming = {"fit": True}
    return {
        "callers": CALLERS,
        "deployments": {"narrow": deployment(8192)}
        | {f"for-{calls}": deployment(70 * calls) for calls in (2000, 8000)},
        "routes": {f"trims-{n}": {"deployments": [f"for-{n}"], **trimming} for n in (2000, 8000)},
    }


def main():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    known = (stall, refusal, crowd, shortening, growth, streams, soak)
    trials = {trial.__name__: trial for trial in known}
    with load.scripted("upstream") as upstream:
        for name in sys.argv[1:] or trials:
            with load.cabida(upstream, **further(upstream)) as target:
                print(f"{name} ({target.megabytes():.0f} MB idle)", flush=True)
                asyncio.run(trials[name](target, load.Bodies()))


if __name__ == "__main__":
    main()
