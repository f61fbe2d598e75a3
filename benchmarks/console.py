"""Serve every console page from a ledger of a million requests. The target is 300 ms a page.

python -m benchmarks.console [--requests N] [--days D] [--ledger postgresql://...]

One further conversation has 1,000 turns, with its cause in the fifth; its target is 500 ms.
By default all of them fall in the last day, and every fifth belongs to one huge conversation.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil
from msgspec.structs import replace
from sqlalchemy import select

from cabida.client.async_client import open_pipeline
from cabida.config.loader import parse_config
from cabida.core.count import COMPONENTS
from cabida.core.verdict import Item, Verdict
from cabida.server.metrics import Metrics
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.outline import build_outline, encode_marks
from cabida.store.prefixes import hash_prefixes
from cabida.store.records import AttemptRecord, Details, Record, first_id_at
from cabida.store.tables import requests
from cabida.wire.codecs import parse_request
from tests.support.fitting.long_conversations import generated
from tests.support.gateway import gateway_process
from tests.support.processes import free_port

TARGET_MS, LONG_TARGET_MS = 300, 500
LONG, RESULT = 1000, 1600
LIMIT = 28_416
NOWHERE = f"http://127.0.0.1:{free_port()}/v1"
DEPLOYMENTS = ("local", "mini", "large", "backup")
KEYS = [f"team-{number}" for number in range(8)]
TROUBLES = [
    *(("rejected", cause) for cause in ("tool_results", "history", "tools")),
    *(("failed", cause) for cause in ("timeout", "overload", "rate_limit")),
    ("denied", "rate_limit_exceeded"),
    ("cancelled", None),
]
TURNS, UNDER_WAY, BATCH = 12, 200, 10_000


MESSAGES = generated(LONG, 2)["messages"]


def outlined(number, cause):
    """What the gateway records of the prompt's shape. Turn 5's result takes `cause` tokens."""
    request = parse_request("chat", {"messages": MESSAGES[: 2 + 2 * number]})
    lineage = hash_prefixes(request.conversation, "", b"")
    sizes = [cause if at == 11 else 20 for at in range(len(lineage.marks))]
    outline = build_outline(request, lineage, sizes, 2 * number * (number > 1))
    return lineage, outline


def turn(number, cause=RESULT):
    """An agent's request, which reaches nine tenths of its limit on the last turn."""
    lineage, outline = outlined(number, cause)
    grown = (300 * number, 1600 * number) if cause == RESULT else (20 * number, 20 * number + cause)
    parts = dict(zip(COMPONENTS, (60, 300, 2000, *grown, 0, 50), strict=True))
    total, result = sum(parts.values()), Item(f"messages[{number}]", "tool result", "read", 1600)
    sizes = {"input_tokens": total, "upper_bound": total, "input_limit": LIMIT, "components": parts}
    details = Details(
        candidates=tuple(
            Verdict(deployment=name, window=32_768, largest_item=result, **sizes)
            for name in DEPLOYMENTS[:2]
        ),
        attempts=[
            AttemptRecord(
                deployment="local", outcome="answered", input_tokens=total, output_tokens=90
            )
        ],
        added=[result],
        tools={f"tool_{index}": 200 for index in range(10)},
        called=["tool_1"],
        messages=len(lineage.marks),
        outline=outline,
    )
    return Record(
        id="",
        at=0,
        route="auto",
        tip=lineage.tip,
        frame=lineage.frame,
        marks=encode_marks(lineage, outline),
        verdict="admitted",
        calibrates=True,
        reserved_output=4096,
        reported_input=total,
        reported_output=90,
        cost_nanos=total * 150,
        duration_ms=1500,
        details=details,
        **sizes,
    )


def history(count, days):
    chance, turns = random.Random(1), [turn(number + 1) for number in range(TURNS)]
    span = days * 86_400_000 * 0.95
    began = time.time() * 1000 - span
    for index in range(count):
        at = int(began + span * index / count)
        status, cause = chance.choice(TROUBLES) if chance.random() < 0.1 else ("answered", None)
        conversation = f"chat-{index // (TURNS * UNDER_WAY)}-{index % UNDER_WAY}"
        usual, deployment = turns[index // UNDER_WAY % TURNS], chance.choice(DEPLOYMENTS)
        tried = [replace(usual.details.attempts[0], deployment=deployment)]
        if rerouted := chance.random() < 0.05:
            tried.insert(0, AttemptRecord(deployment=DEPLOYMENTS[0], outcome="timeout"))
        yield replace(
            usual,
            details=replace(usual.details, attempts=tried),
            id=f"{first_id_at(at)}{index:07x}",
            at=at,
            status=status,
            cause=cause,
            conversation="huge" if index % 5 == 0 else conversation,
            deployment=deployment,
            key_name=chance.choice(KEYS),
            rerouted=rerouted,
        )
    for number in range(1, LONG + 1):
        at = int(began + span) + number
        fields = {"status": "answered", "conversation": "long", "deployment": DEPLOYMENTS[0]}
        yield replace(turn(number, 9000), id=f"{first_id_at(at)}{number:07x}", at=at, **fields)


def fill(address, count, days):
    """Returns the ids of the huge conversation's middle and last requests."""
    ledger = Ledger(Database(address))
    entries = ((each, None) for each in (() if ledger.newest(limit=1) else history(count, days)))
    while batch := list(islice(entries, BATCH)):
        ledger.append(batch)
    with ledger.database.transaction() as connection:
        # PostgreSQL would have done this by itself while the ledger grew.
        if not ledger.database.is_sqlite:
            with connection.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as own:
                own.exec_driver_sql("VACUUM ANALYZE")
        ids = select(requests.c.id).where(requests.c.conversation == "huge")
        huge = sorted(connection.scalars(ids))
    ledger.database.close()
    return huge[len(huge) // 2], huge[-1]


def paths(middle, last):
    return [
        *(f"/?span={span}" for span in ("1h", "24h", "7d")),
        "/conversations",
        "/conversations?near=on",
        f"/conversations?before={middle}",
        "/conversations?name=huge",
        f"/conversations?name=huge&through={middle}",
        "/conversations?name=chat-1-1",
        "/requests",
        f"/requests?before={middle}",
        "/requests?status=rejected&cause=tools",
        "/requests?status=invalid",
        "/requests?deployment=local",
        "/requests?cause=too+long",
        "/requests?key=nobody",
        "/requests?key=nobody&since=30d&until=1h",
        "/requests?status=failed&route=nothing",
        "/requests?status=answered&deployment=local&purpose=replay",
        "/requests?status=invalid&conversation=huge",
        "/requests?deployment=local&rerouted=on&near=on",
        f"/requests/{last}",
        "/models",
        "/inspector",
    ]


async def observer_microseconds():
    deployments = {"local": {"base_url": NOWHERE}}
    async with open_pipeline(parse_config({"deployments": deployments}, None)) as pipeline:
        metrics, record = Metrics(pipeline), replace(turn(5), deployment="local")
        began = time.process_time()
        for _ in range(20_000):
            metrics.observe(record)
        return (time.process_time() - began) / 20_000 * 1e6


def measure(gateway, pages):
    print(f"{'first':>7} {'median':>7} {'CPU':>7}  ms; CPU is the gateway's, a page")
    slowest, process = 0, psutil.Process(gateway.process.pid)
    # A new gateway is still searching this ledger for what it knows of each deployment.
    while process.cpu_percent(0.5) > 5:
        pass
    for path in pages:
        times, used = [], sum(process.cpu_times()[:2])
        for _ in range(5):
            began = time.perf_counter()
            gateway.http.get(path).raise_for_status()
            times.append((time.perf_counter() - began) * 1000)
        cpu = (sum(process.cpu_times()[:2]) - used) * 1000 / len(times)
        print(f"{times[0]:7.0f} {statistics.median(times):7.0f} {cpu:7.0f}  {path}", flush=True)
        slowest = max(slowest, statistics.median(times))
    return slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=1)
    parser.add_argument("--ledger", help="a scratch database, which is filled if it is empty")
    options = parser.parse_args()
    print(f"metrics: {asyncio.run(observer_microseconds()):.1f} microseconds a request", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        address = options.ledger or f"sqlite:///{Path(folder) / 'cabida.db'}"
        pages = paths(*fill(address, options.requests, options.days))
        settings = {"base_url": NOWHERE, "served_context_window": 32_768}
        deployments = dict.fromkeys(DEPLOYMENTS, settings)
        with gateway_process(folder, ledger=address, deployments=deployments) as gateway:
            slowest = measure(gateway, pages)
            long = measure(gateway, ["/conversations?name=long"])
            assert "Turn 5 added" in gateway.http.get("/conversations?name=long").text
    print(f"The slowest median is {slowest:.0f} ms; the target is {TARGET_MS}.")
    print(
        f"The conversation of {LONG:,} turns takes {long:.0f} ms; the target is {LONG_TARGET_MS}."
    )
    sys.exit(slowest > TARGET_MS or long > LONG_TARGET_MS)


if __name__ == "__main__":
    main()
