"""The mean turn and the cache hits over replicas of one model, behind cabida and behind SMG.

python -m benchmarks.replicas [--seeds 3] [--workers 1] [--max-concurrent N] [--llama]
"""

import argparse
import asyncio
import json
import random
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import mean
from typing import NamedTuple

from benchmarks import load
from benchmarks.gateway import smg
from tests.support.programs import llama_server
from tests.support.requests import assistant, system, tool, tool_turn, user

TUNED = ("cache_aware", "--balance-abs-threshold", "1", "--balance-rel-threshold", "1.25")
MAX_RATIO = 1.08
MIN_HITS = 0.9
WORDS = ("the", "file", "line", "test", "code", "name", "list", "read", "call", "page", "time")


class Turn(NamedTuple):
    pause: float
    """Before it is sent: a tool runs, or a person arrives."""
    body: bytes


def write(chance, tokens):
    return " ".join(chance.choices(WORDS, k=tokens))


def encode(messages, output, **fields):
    body = {"model": "auto", "messages": messages, "max_tokens": output, **fields}
    return json.dumps(body).encode()


def plan_agents(seed):
    """Twenty-four tool conversations on one system prompt, and forty single requests."""
    chance = random.Random(seed)
    shared, tools, callers = system(write(chance, 4000)), [tool("read_file")], []
    for _ in range(24):
        messages = [shared, user(write(chance, chance.randint(100, 600)))]
        turns, step = [], chance.uniform(400, 2400)
        for number in range(chance.choice((4, 6, 8, 12, 16, 24, 36))):
            pause = chance.uniform(0.05, 0.3) if turns else chance.uniform(0, 8)
            turns.append(Turn(pause, encode(messages, chance.randint(20, 120), tools=tools)))
            result = write(chance, int(step * chance.uniform(0.2, 1.8)))
            messages = [*messages, *tool_turn({f"call_{number}": result})]
        callers.append(turns)
    for _ in range(40):
        messages = [user(write(chance, chance.randint(100, 2000)))]
        callers.append([Turn(chance.uniform(0, 12), encode(messages, chance.randint(20, 120)))])
    return callers


def plan_chats(seed):
    """Four conversations that a small model on a CPU gets through."""
    chance = random.Random(seed)
    shared, callers = system(write(chance, 50)), []
    for _ in range(4):
        messages, turns = [shared, user(write(chance, 300))], []
        for _ in range(8):
            turns.append(Turn(chance.uniform(0, 0.5), encode(messages, 2)))
            messages = [*messages, assistant("Done."), user(write(chance, 60))]
        callers.append(turns)
    return callers


async def play(target, callers):
    """Give the mean seconds of a turn, and the share of prompt tokens that engines had cached."""
    seconds, usages = [], []

    async def converse(client, turns):
        for turn in turns:
            await asyncio.sleep(turn.pause)
            began = time.perf_counter()
            async with client.post(f"{target.url}/v1/chat/completions", data=turn.body) as response:
                reply = await response.json()
            assert response.status == 200, reply
            seconds.append(time.perf_counter() - began)
            usages.append(reply["usage"])

    async with load.session(0) as client:
        await converse(client, [Turn(0, encode([user("Hello")], 1))])  # What is loaded once.
        del seconds[:], usages[:]
        await asyncio.gather(*(converse(client, turns) for turns in callers))
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    return mean(seconds), cached / sum(usage["prompt_tokens"] for usage in usages)


@contextmanager
def cabida(*replicas, options, sticky=True):
    settings = {"model": "auto", "served_context_window": 200_000}
    if options.llama:
        settings = {"engine": "llama.cpp", "shared_window": False}
    settings["max_concurrent"] = options.max_concurrent
    deployments = {f"gpu-{n}": settings | {"base_url": r.url} for n, r in enumerate(replicas)}
    routes = {"auto": {"deployments": list(deployments), "sticky": sticky}}
    config = {"deployments": deployments, "routes": routes}
    with load.serving(config, "--workers", str(options.workers)) as target:
        yield target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--max-concurrent", type=int)
    parser.add_argument("--llama", action="store_true", help="two real llama.cpp servers")
    options = parser.parse_args()
    proxies = {"cabida": partial(cabida, options=options)}
    if options.llama:
        flags = ("--ctx-size", 2048 * 2, "--parallel", 2, "--threads", 1, "--cache-ram", 0)
        replicas, plan = [partial(llama_server, *flags)] * 2, plan_chats
        proxies["sticky: false"] = partial(cabida, options=options, sticky=False)
    else:
        replicas, plan = [partial(load.scripted, "replica")] * 4, plan_agents
        proxies["smg"] = partial(smg, policy=TUNED)
    results = {name: [] for name in proxies}
    for seed in range(options.seeds):
        callers = plan(seed)
        for name, proxy in proxies.items():
            with ExitStack() as stack:
                started = [stack.enter_context(replica()) for replica in replicas]
                turn, hits = asyncio.run(play(stack.enter_context(proxy(*started)), callers))
            results[name].append((turn, hits))
            print(f"seed {seed}  {name:14}{turn:.3f} s a turn, {hits:.1%} cache hits", flush=True)
    (turn, hits), (other, _) = (map(mean, zip(*each, strict=True)) for each in results.values())
    print(f"cabida: {turn / other:.2f} times the other's mean turn, with {hits:.1%} cache hits")
    return int(not options.llama and (turn > MAX_RATIO * other or hits < MIN_HITS))


if __name__ == "__main__":
    sys.exit(main())
