"""One worker at its limits: a huge body, long requests, many streams, and many requests.

python -m benchmarks.scale [stall] [growth] [streams] [soak]
"""

import asyncio
import base64
import json
import resource
import sys
from pathlib import Path

from benchmarks import load


async def stall(target, bodies):
    """The longest that a small request takes while one of 20 MB passes through."""
    picture = "data:image/png;base64," + base64.b64encode(bytes(3_750_000)).decode()
    images = [{"type": "image_url", "image_url": {"url": picture}}] * 4
    large = {
        "10,001 messages": bodies.encode(bodies.turns(10_001, 1930)),
        "one message": bodies.encode([{"role": "user", "content": load.CORPUS * 43}]),
        "four images": bodies.encode([{"role": "user", "content": images}]),
    }
    (small,) = bodies.small(1)
    async with load.session() as client:
        await load.send(client, target, small)
        for name, body in large.items():
            sending, times = asyncio.create_task(load.send(client, target, body)), []
            while not sending.done():
                times.append(await load.send(client, target, small))
            print(
                f"{len(body) / 1e6:.0f} MB in {name}: took {await sending:.1f} s; "
                f"the slowest of {len(times)} small requests took {1000 * max(times):.0f} ms"
            )


async def growth(target, bodies):
    """CPU and peak memory for one request of text not seen before."""
    status = Path(f"/proc/{target.process.pid}/status")
    async with load.session() as client:
        await load.send(client, target, bodies.small(1)[0])
        before = target.megabytes()
        status.with_name("clear_refs").write_text("5")  # forget the peak of starting up
        for messages in (201, 601, 2001):
            repeats = [bodies.encode(bodies.turns(messages, 2050)) for _ in range(5)]
            began = target.cpu_seconds()
            await load.send_all(client, target, [repeats])
            cpu = (target.cpu_seconds() - began) / len(repeats)
            peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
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


def main():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    trials = {each.__name__: each for each in (stall, growth, streams, soak)}
    with load.scripted("upstream") as upstream:
        for name in sys.argv[1:] or trials:
            with load.cabida(upstream) as target:
                print(f"{name} ({target.megabytes():.0f} MB idle)", flush=True)
                asyncio.run(trials[name](target, load.Bodies()))


if __name__ == "__main__":
    main()
