import asyncio
import threading

import pytest

from cabida import ConfigError, background
from cabida.background import once
from tests.support.requests import smol


async def test_callers_share_one_load_though_the_first_of_them_leaves():
    loads, may_end, key = [], asyncio.Event(), object()

    async def load():
        loads.append(object())
        await may_end.wait()
        return loads[-1]

    first, second = (asyncio.create_task(once(key, load)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    may_end.set()

    assert [await second] == [await once(key, load)] == loads


@pytest.mark.parametrize("raises", [False, True])
async def test_a_load_that_gave_nothing_is_tried_again_only_later(monkeypatch, raises):
    tries, key = [], object()

    async def load():
        tries.append(1)
        if raises:
            raise ConfigError("It is not there.")

    for _ in range(2):
        await asyncio.gather(once(key, load), return_exceptions=True)
    soon = len(tries)
    monkeypatch.setattr(background, "RETRY_SECONDS", -1)
    await asyncio.gather(once(key, load), return_exceptions=True)

    assert (soon, len(tries)) == (1, 2)


def test_deployments_of_one_model_share_a_counter_across_event_loops(library, upstream):
    def counter():
        gate = library(deployments={"d": smol(upstream)})
        deployment = gate._cabida._pipeline.fleet.deployment("d")
        return gate._thread.wait(deployment.counter(deployment.snapshot))

    assert counter() is counter()


async def test_huge_bodies_take_turns_and_hold_up_no_other_work():
    go_on, begun = threading.Event(), []

    def work():
        begun.append(threading.current_thread())
        go_on.wait(60)

    huge = [background.offload(background.HUGE_BYTES + 1, work) for _ in range(40)]
    waiting = asyncio.gather(*huge)
    await asyncio.sleep(0.05)
    others = [await background.offload(background.HUGE_BYTES, int), await asyncio.to_thread(int)]
    at_once = len(begun)
    go_on.set()
    await waiting

    assert (others, at_once <= 1, len(begun), len(set(begun))) == ([0, 0], True, 40, 1)
