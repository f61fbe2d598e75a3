"""An upstream that takes only so many requests at once, and a crowd of callers."""

import asyncio
import time
from collections import Counter

import aiohttp

from tests.support.upstream import chat_stream, completion, failure


class Narrow:
    """An answer for `Scripted`. It refuses what it has no place for, as a provider does."""

    def __init__(self, places=10**6, seconds=0.01, retry_after="0.2", answer=None):
        self.places, self.seconds, self.answer = places, seconds, answer
        self.refusal = failure(429, headers={"retry-after": retry_after})
        self.running = self.most = self.refused = 0
        self.order = []
        self.open = True

    async def __call__(self, seen):
        if self.running >= self.places:
            self.refused += 1
            return self.refusal
        self.running += 1
        self.most = max(self.most, self.running)
        self.order.append(seen.body.get("user"))
        try:
            await asyncio.sleep(self.seconds)
            while not self.open:
                await asyncio.sleep(0.01)
        finally:
            self.running -= 1
        return self.answer or (chat_stream("Hi.") if seen.body.get("stream") else completion())


def at_once(gateways, bodies, path="/v1/chat/completions"):
    """Spread requests over gateways, all at one moment, and count their statuses."""

    async def post(session, number, body):
        url = gateways[number % len(gateways)].url + path
        async with session.post(url, json=body) as reply:
            await reply.read()
            return reply.status

    async def send_all():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(post(session, *each) for each in enumerate(bodies)))

    return Counter(asyncio.run(send_all()))


def await_queued(served, count, **headers):
    """Wait until `/live` shows so many requests in the queue."""
    give_up_at = time.monotonic() + 20
    while (found := served.http.get("/live", headers=headers).text.count(">queued<")) != count:
        assert time.monotonic() < give_up_at, f"{found} are queued"
        time.sleep(0.02)
