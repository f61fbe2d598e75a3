import asyncio
import threading
import time
from contextvars import Context

from cabida import background
from cabida.fairness import CURRENT_KEY, FairPool, FairQueue


def as_key(key, work, *arguments):
    context = Context()
    context.run(CURRENT_KEY.set, key)
    return context.run(work, *arguments)


class Line:
    """Tickets named for their key's letter, and the order in which they were granted."""

    def __init__(self, capacity):
        self.queue, self.tickets, self.granted = FairQueue(capacity), {}, []

    def enter(self, names, amount=1):
        for name in names.split():
            self.tickets[name] = as_key(
                name[0], self.queue.enter, amount, lambda name=name: self.granted.append(name)
            )

    def release(self, names, keep=0):
        for name in names.split():
            self.queue.release(self.tickets[name], keep)


def test_a_key_holds_half_of_what_the_others_leave():
    line = Line(4)

    line.enter("a1 a2 a3 b1 b2 c1 d1")

    assert line.granted == ["a1", "a2", "b1", "c1"]


def test_keys_take_turns():
    line = Line(1)
    line.enter("a1 a2 a3 b1 b2 c1")

    for name in line.granted:
        line.release(name)

    assert line.granted == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_one_that_is_alone_never_waits_whatever_its_size():
    line = Line(4)

    line.enter("a1 b1", 9)

    assert line.granted == ["a1"]


def test_smaller_tickets_do_not_pass_one_whose_turn_it_is():
    line = Line(10)
    line.enter("a1", 4)
    line.enter("b1", 7)
    line.enter("a2")
    assert line.granted == ["a1"]

    line.release("a1", keep=3)

    assert line.granted == ["a1", "b1"]


def test_leaving_twice_or_while_waiting_frees_nothing_more():
    line = Line(1)
    line.enter("a1 b1 c1 d1")

    line.release("b1 b1 a1 a1")

    assert line.granted == ["a1", "c1"]


def test_work_that_is_cancelled_before_its_turn_is_never_done():
    pool, go, done = FairPool(1, "test"), threading.Event(), []
    pool.submit(go.wait, 30)
    dropped, kept = pool.submit(done.append, "dropped"), pool.submit(done.append, "kept")

    dropped.cancel()
    go.set()
    kept.result(30)

    assert done == ["kept"]


async def test_one_keys_slow_work_leaves_threads_for_another_and_for_the_loop():
    go = threading.Event()
    starts = (
        lambda work: background.run_in_thread(work),
        lambda work: background.offload(background.HUGE_BYTES, work),
    )
    stuck = [as_key("a", asyncio.create_task, start(go.wait)) for start in starts * 40]
    try:
        async with asyncio.timeout(30):
            for start in starts:
                assert await as_key("b", asyncio.create_task, start(CURRENT_KEY.get)) == "b"
            assert await asyncio.to_thread(int) == 0
    finally:
        go.set()
        await asyncio.gather(*stuck)


async def test_a_key_that_keeps_the_loop_busy_is_moved_to_threads(monkeypatch):
    monkeypatch.setattr(background, "MAX_LOOP_SECONDS", 0.01)

    def offload(key, work, *arguments):
        return as_key(key, asyncio.create_task, background.offload(100_000, work, *arguments))

    _, busy, other = await asyncio.gather(
        offload("busy", time.sleep, 0.5),
        offload("busy", threading.get_ident),
        offload("other", threading.get_ident),
    )

    assert busy != other == threading.get_ident()
