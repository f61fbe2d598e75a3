"""Bytes in flight, with the allowance scaled down to bodies of a megabyte."""

import asyncio
import gzip
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import StreamReader

from cabida.server import bodies
from cabida.wire.bodies import estimate_memory
from tests.support.gateway import ask
from tests.support.processes import eventually
from tests.support.team import A, B, keys, plain
from tests.support.upstream import completion

LARGE = json.dumps(ask("slow", padding="x" * 900_000)).encode()
WAYS = {
    "stated": lambda body: {"content": body},
    "chunked": lambda body: {"content": iter([body[:500_000], body[500_000:]])},
    "gzipped": lambda body: {"content": gzip.compress(body), "content-encoding": "gzip"},
}


@pytest.fixture
def start(serve, upstream, secrets, monkeypatch):
    monkeypatch.setattr(bodies, "_LEAST_UNIT", 0)
    monkeypatch.setattr(bodies, "MAX_ORDINARY_BYTES", 200_000)
    return lambda **limits: serve(
        deployments={"d": plain(upstream)}, keys=keys(), limits={"body_bytes": 10**6, **limits}
    )


@pytest.fixture
def go(upstream):
    """The upstream holds each request that says `slow` until this is set."""
    event = threading.Event()

    async def answer(seen):
        while seen.body["messages"][0]["content"] == "slow" and not event.is_set():
            await asyncio.sleep(0.01)
        return completion()

    upstream.default = answer
    yield event
    event.set()


def send(served, key, body, way="stated"):
    headers = WAYS[way](body) | {"x-api-key": key["x_api_key"]}
    content = headers.pop("content")
    return served.http.post("/v1/chat/completions", content=content, headers=headers).status_code


def stall(served, secret, sent, path="/v1/chat/completions"):
    client = socket.create_connection(("127.0.0.1", served.port), timeout=30)
    head = (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {secret}\r\n"
        "content-type: application/x-www-form-urlencoded\r\ncontent-length: 1000000\r\n\r\n"
    )
    client.sendall(head.encode() + b" " * sent)
    return client


@pytest.mark.parametrize("way", WAYS)
def test_large_bodies_wait_their_turn_and_hold_up_nothing_else(start, upstream, go, way):
    served = start()
    with ThreadPoolExecutor(6) as threads:
        sending = [threads.submit(send, served, A, LARGE, way) for _ in range(6)]
        try:
            eventually(lambda: upstream.calls)
            assert send(served, A, json.dumps(ask(padding="x" * 150_000)).encode(), way) == 200
            assert send(served, B, LARGE.replace(b"slow", b"fast"), way) == 200
            assert len(upstream.calls) == 3
        finally:
            go.set()

    assert [sent.result() for sent in sending] == [200] * 6


def test_a_body_of_unknown_size_keeps_only_the_room_that_it_needs(start, upstream, go):
    served, body = start(), json.dumps(ask("slow", padding="x" * 201_000)).encode()
    with ThreadPoolExecutor(2) as threads:
        for _ in range(2):
            threads.submit(send, served, A, body, "gzipped")
        try:
            eventually(lambda: len(upstream.calls) == 2)
        finally:
            go.set()


@pytest.mark.parametrize("padding", ["x" * 600_000 + "🦊", [[]] * 70_000], ids=["emoji", "lists"])
def test_a_body_that_swells_when_parsed_takes_that_much_room(start, upstream, go, padding):
    served, body = start(), json.dumps(ask("slow", padding=padding)).encode()
    with ThreadPoolExecutor(2) as threads:
        sending = [threads.submit(send, served, key, body) for key in (A, B)]
        try:
            eventually(lambda: upstream.calls)
            time.sleep(0.3)
            assert len(upstream.calls) == 1
        finally:
            go.set()

    assert [sent.result() for sent in sending] == [200] * 2


def test_an_emoji_widens_only_its_own_string():
    long = 'x"' * 3_000_000
    apart, within = (json.dumps(parts).encode() for parts in (["🦊", long, "🦊"], [long + "🦊"]))

    assert estimate_memory(apart) == pytest.approx(len(long), rel=0.01)
    assert estimate_memory(within) == pytest.approx(4 * len(long), rel=0.01)


@pytest.mark.parametrize(("secret", "status"), [("secret-a", 413), ("wrong", 401)])
def test_a_refused_body_is_not_decompressed(start, monkeypatch, secret, status):
    served, sizes, feed = start(), [], StreamReader.feed_data
    monkeypatch.setattr(
        StreamReader,
        "feed_data",
        lambda reader, data, *size: sizes.append(len(data)) or feed(reader, data, *size),
    )

    assert send(served, {"x_api_key": secret}, bytes(30_000_000), "gzipped") == status
    assert send(served, A, json.dumps(ask()).encode()) == 200
    assert 0 < sum(sizes) < 3_000_000


def test_waiting_for_room_is_not_held_against_the_client(start, go):
    served = start(client_timeout=1)
    with ThreadPoolExecutor(2) as threads:
        sending = [threads.submit(send, served, A, LARGE) for _ in range(2)]
        time.sleep(1.5)
        go.set()

    assert [sent.result() for sent in sending] == [200] * 2


def test_stalled_senders_hold_only_their_share_and_give_it_back(start, go):
    served = start()
    go.set()
    stalled = [stall(served, "secret-a", 100_000) for _ in range(5)]
    stalled += [stall(served, "secret-b", 0) for _ in range(5)]

    assert send(served, B, LARGE) == 200

    for client in stalled:
        client.close()
    assert send(served, A, LARGE) == 200


def test_the_consoles_forms_take_room_too_and_may_not_stall(start):
    served = start(client_timeout=0.5)
    began = time.monotonic()
    stalled = [stall(served, "secret-ops", 9, "/inspector") for _ in range(2)]

    assert [client.recv(4096)[9:12] for client in stalled] == [b"408"] * 2
    assert time.monotonic() - began > 0.9  # One after the other.
    for client in stalled:
        client.close()
