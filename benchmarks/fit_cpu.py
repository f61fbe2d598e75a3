"""What fitting the next turn of a 1,000-turn, million-token history costs, against counting it.

    python -m benchmarks.fit_cpu

Both begin with the body's bytes, after the earlier turns have been seen. The exit status is 1 if
fitting takes more than three times the CPU.
"""

import asyncio
import gc
import json
import sys
import time
from statistics import median

from cabida import Cabida
from tests.support.fitting.long_conversations import WINDOW, configuration, generated, turns_of

TURNS, LINES, SAMPLES = 1000, 60, 30
WINDOWS = (WINDOW, 131_072)
TARGET_RATIO = 3


async def cpu_ms(work):
    began = time.process_time()
    await work
    return (time.process_time() - began) * 1000


async def longest_stall_ms(work):
    """A thread that holds the interpreter's lock stalls the loop too, so this goes by the clock."""
    task, longest = asyncio.ensure_future(work), 0.0
    while not task.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began - 0.001)
    await task
    return longest * 1000


async def measure(window, seed):
    turns = turns_of(generated(TURNS + 4 * SAMPLES, LINES, seed))[TURNS - 1 :]
    bodies = (json.dumps(each.body("fit")).encode() for each in turns)
    async with Cabida(configuration("http://127.0.0.1:1/v1", window)) as gate:
        first = next(bodies)
        size = (await gate.count(first, offline=True)).input_tokens
        assert (await gate.plan(first, offline=True)).chosen
        # As the gateway does once it has started. The collector then leaves our own turns alone.
        gc.collect()
        gc.freeze()
        print(f"{size:,} tokens into a window of {window:,}: median (and worst) of {SAMPLES} turns")
        medians = {}
        for meter, name in ((cpu_ms, "CPU"), (longest_stall_ms, "longest stall of the loop")):
            counts, fits = [], []
            for _ in range(SAMPLES):
                counts.append(await meter(gate.count(next(bodies), offline=True)))
                fits.append(await meter(gate.plan(next(bodies), offline=True)))
            medians[meter] = median(fits) / median(counts)
            print(
                f"  {name}: counting {median(counts):.1f} ms ({max(counts):.1f}), "
                f"fitting {median(fits):.1f} ms ({max(fits):.1f}), {medians[meter]:.1f} times",
                flush=True,
            )
    return medians[cpu_ms]


def main():
    ratios = [asyncio.run(measure(window, seed)) for seed, window in enumerate(WINDOWS)]
    sys.exit(max(ratios) > TARGET_RATIO)


if __name__ == "__main__":
    main()
