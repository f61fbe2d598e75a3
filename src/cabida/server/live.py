"""Gather the requests in flight from every worker and replica.

A process writes its own to the shared state only while somebody is looking.
"""

import asyncio
import random
from itertools import islice

from msgspec import DecodeError, msgpack

from cabida.insights.live import Activity, describe_activity
from cabida.pipeline.runner import Pipeline
from cabida.store.state import MemoryState

POLL_SECONDS = 0.25
GATHER_SECONDS = 0.7
"""Time for every busy process to notice that it is watched, and to answer."""
WATCHED_SECONDS = 2
LAPSE_SECONDS = 2
MAX_ROWS = 500
_WATCHED = "live:watched"
_SLOTS = [f"live:{number}" for number in range(1024)]
"""The state cannot list its names, so each process takes one of these."""
_decode = msgpack.Decoder(tuple[int, list[Activity]]).decode


async def read_in_flight(pipeline: Pipeline) -> list[Activity]:
    """List them all, oldest first."""
    rows: dict[str, Activity] = {}
    if not isinstance(state := pipeline.state, MemoryState):
        await state.set(_WATCHED, b"1", WATCHED_SECONDS)
        await asyncio.sleep(GATHER_SECONDS)
        for stored in await state.get_many(_SLOTS):
            rows |= {row.id: row for row in _read_slot(stored)[1]}
    rows |= {row.id: row for row in _describe_own(pipeline)}
    return [row for _, row in sorted(rows.items())]


async def share_in_flight(pipeline: Pipeline) -> None:
    """Answer whoever is looking, for ever. An idle process asks the state nothing."""
    if isinstance(state := pipeline.state, MemoryState):
        return
    chance = random.SystemRandom()
    own, slot, shown = chance.getrandbits(63), chance.choice(_SLOTS), False
    while True:
        if not shown:
            await pipeline.busy.wait()
        await asyncio.sleep(POLL_SECONDS)
        if not (shown or pipeline.in_flight):
            continue
        watched, stored = await state.get_many([_WATCHED, slot])
        if not (watched or shown):
            continue
        while stored and _read_slot(stored)[0] != own:
            (stored,) = await state.get_many([slot := chance.choice(_SLOTS)])
        rows = _describe_own(pipeline) if watched else []
        await state.set(slot, msgpack.encode((own, rows)), LAPSE_SECONDS)
        shown = bool(rows)


def _describe_own(pipeline: Pipeline) -> list[Activity]:
    return [describe_activity(job) for job in islice(pipeline.in_flight.values(), MAX_ROWS)]


def _read_slot(stored: bytes | None) -> tuple[int | None, list[Activity]]:
    try:
        return _decode(stored) if stored else (None, [])
    except DecodeError:
        return None, []  # Another release's.
