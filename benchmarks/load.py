"""What the gateway benchmarks share: the servers under test, request bodies, and a client."""

import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import aiohttp
import psutil

from cabida import SyncCabida
from tests.support.processes import accepts, answers, free_port, running

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sk-benchmark-only"
CONNECTIONS = 8
# Python's own manual: prose, code and tables.
CORPUS = "".join(topics.values())
DEPLOYMENT = {"model": "smol", "tokenizer": SMOL, "served_context_window": 8_000_000}


@dataclass
class Target:
    url: str
    process: psutil.Process

    def _family(self):
        return [self.process, *self.process.children(recursive=True)]

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._family())

    def megabytes(self):
        return sum(each.memory_info().rss for each in self._family()) / 1e6


@contextmanager
def started(command, port, ready=None, **options):
    with running(command, ready or accepts(port), **options) as process:
        yield Target(f"http://127.0.0.1:{port}", psutil.Process(process.pid))


def scripted(role, *arguments):
    port = free_port()
    return started([sys.executable, "-m", "benchmarks.servers", role, str(port), *arguments], port)


@contextmanager
def cabida(upstream, wrapper=(), deployments=(), routes=(), callers=()):
    """Everything is on: a key with rates and a budget, a route of two, the ledger and the log."""
    deployment = DEPLOYMENT | {"base_url": upstream.url}
    limits = {"requests_per_minute": 10**9, "tokens_per_minute": 10**12, "budget_usd": 10**6}
    config = {
        "deployments": {
            "cheap": deployment | {"price": {"input": 1, "output": 1}},
            "dear": deployment | {"price": {"input": 2, "output": 2}},
            **dict(deployments),
        },
        "routes": {"auto": {"deployments": ["cheap", "dear"]}, **dict(routes)},
        "keys": {"team": {"key_env": "TEAM_KEY", **limits}}
        | {name: {"key_env": name} for name in callers},
    }
    env = {"TEAM_KEY": KEY} | {name: f"{KEY}-{name}" for name in callers}
    with serving(config, wrapper=wrapper, env=env) as target:
        yield target


@contextmanager
def serving(config, *flags, wrapper=(), env=()):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cabida.yaml").write_text(json.dumps(config))
        command = [*wrapper, sys.executable, "-m", "cabida", "serve", "--port", str(port), *flags]
        options = {
            "cwd": folder,
            "env": os.environ | dict(env),
            "stdout": subprocess.DEVNULL,
        }
        with started(
            command, port, answers(f"http://127.0.0.1:{port}/health"), **options
        ) as target:
            yield target


class Bodies:
    """Requests of text that was not sent before, each stating its true size for the upstream."""

    def __init__(self):
        self._random = random.Random(1)
        self._counter = SyncCabida({"deployments": {"smol": DEPLOYMENT}})

    def text(self, size):
        start = self._random.randrange(len(CORPUS) - size)
        return f"{self._random.getrandbits(32):x} {CORPUS[start : start + size]}"

    def turns(self, count, size):
        roles = ("user", "assistant")
        return [{"role": roles[index % 2], "content": self.text(size)} for index in range(count)]

    def encode(self, messages, *, pause=None):
        tokens = self._counter.count(messages, offline=True).input_tokens
        script = f"tokens={tokens} pause={pause or 0}"
        head = {"model": "auto", "user": script, "stream": pause is not None, "max_tokens": 256}
        return json.dumps(head | {"messages": messages}).encode()

    def small(self, count, **options):
        return [self.encode(self.turns(1, 850), **options) for _ in range(count)]

    def conversation(self, turns):
        """Each request adds an answer and a question to the last, from 400 KB on."""
        messages, bodies = self.turns(201, 1900), []
        for _ in range(turns):
            bodies.append(self.encode(messages))
            messages = [*messages, *self.turns(3, 500)[1:]]
        return bodies


def session(connections=CONNECTIONS):
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=connections), headers=headers)


async def send(client, target, body):
    """The seconds that one request takes, to its last byte."""
    began = time.perf_counter()
    async with client.post(f"{target.url}/v1/chat/completions", data=body) as response:
        content = await response.read()
    assert response.status == 200, content[:500]
    assert b'"error"' not in content, content[-500:]
    return time.perf_counter() - began


async def send_all(client, target, lanes):
    """Each lane is one connection's requests, sent in order."""

    async def run(lane):
        return [await send(client, target, body) for body in lane]

    return sorted(each for lane in await asyncio.gather(*map(run, lanes)) for each in lane)


def lanes_of(bodies):
    return [bodies[lane::CONNECTIONS] for lane in range(CONNECTIONS)]
