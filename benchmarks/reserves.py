"""What storing a budgeted call's reserve costs: small requests, in turn with it and without.

python -m benchmarks.reserves [sqlite] [postgresql]
"""

import asyncio
import sys
from contextlib import ExitStack
from statistics import mean

from benchmarks import load
from tests.support.programs import Postgres

ROUNDS = 16
REQUESTS = 320
# Runs in place of `python -m cabida`, whose command line follows its own two arguments.
GATEWAY = """
import json, pathlib, runpy, sys
from cabida.store.ledger import Ledger
from cabida.store.recorder import Recorder
async def skip(*_): return True
if sys.argv[1] == "without":
    Recorder.store, Ledger._delete_reserves = skip, lambda *_: None
file = pathlib.Path("cabida.yaml")
file.write_text(json.dumps(json.loads(file.read_text()) | {"ledger": sys.argv[2]}))
del sys.argv[:5]
runpy.run_module("cabida", run_name="__main__")
"""


async def measure(targets):
    bodies, spent = load.Bodies(), {name: [] for name in targets}
    async with load.session() as client:
        for number in range(ROUNDS + 1):
            lanes = load.lanes_of(bodies.small(REQUESTS))
            for name in sorted(targets, reverse=bool(number % 2)):
                before = targets[name].cpu_seconds()
                await load.send_all(client, targets[name], lanes)
                spent[name].append((targets[name].cpu_seconds() - before) * 1000 / REQUESTS)
    return [mean(spent[name][1:]) for name in targets]


def main():
    for kind in sys.argv[1:] or ("sqlite", "postgresql"):
        with ExitStack() as stack:
            upstream, targets = stack.enter_context(load.scripted("upstream")), {}
            postgres = stack.enter_context(Postgres()) if kind == "postgresql" else None
            for name in ("with", "without"):
                ledger = postgres.database() if postgres else "sqlite:///cabida.db"
                wrapper = [sys.executable, "-c", GATEWAY, name, ledger]
                targets[name] = stack.enter_context(load.cabida(upstream, wrapper))
            stored, bare = asyncio.run(measure(targets))
        print(f"{kind}: {stored:.2f} ms with, {bare:.2f} ms without: {1 - bare / stored:.0%}")


if __name__ == "__main__":
    main()
