import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from cabida.fairness import CURRENT_KEY
from cabida.workers import MAX_MEMORY_BYTES, ProcessLimits, WorkerPool, run_on_file


async def test_a_job_past_its_time_is_stopped_and_the_next_one_runs():
    workers = WorkerPool(eval, processes=1, seconds=30)
    first = await workers.run("__import__('os').getpid()")
    workers.limits = ProcessLimits(seconds=0.1)

    assert await workers.run("sum(iter(int, 1))") is None

    workers.limits = ProcessLimits(seconds=30)
    assert await workers.run("6 * 7") == 42
    assert not psutil.pid_exists(first)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
async def test_a_job_has_limited_memory():
    workers = WorkerPool(eval, processes=1, seconds=30)

    assert await workers.run(f"len(bytes({MAX_MEMORY_BYTES}))") is None
    assert await workers.run(f"len(bytes({MAX_MEMORY_BYTES // 4}))") == MAX_MEMORY_BYTES // 4


async def test_equal_jobs_are_done_once_though_a_caller_leaves():
    workers, job = WorkerPool(eval, processes=2, seconds=30), "__import__('os').urandom(8)"
    leaving, *staying = (asyncio.create_task(workers.run(job)) for _ in range(3))
    await asyncio.sleep(0)
    leaving.cancel()

    first, second = await asyncio.gather(*staying)

    assert first == second != await workers.run(job)
    assert len(first) == 8


async def test_jobs_that_nobody_awaits_are_dropped_whether_queued_or_running(tmp_path):
    workers = WorkerPool(eval, processes=1, seconds=600)
    pid = await workers.run("__import__('os').getpid()")
    jobs = ["sum(iter(int, 1))", f"open('{tmp_path}/done', 'w').close()"]
    leaving = [asyncio.create_task(workers.run(job)) for job in jobs]
    await asyncio.sleep(0)

    for task in leaving:
        task.cancel()

    assert await asyncio.wait_for(workers.run("6 * 7"), 60) == 42
    assert not psutil.pid_exists(pid)
    assert not (tmp_path / "done").exists()


async def test_one_keys_endless_jobs_leave_a_process_for_another():
    workers = WorkerPool(eval, processes=2, seconds=600)
    endless = [asyncio.create_task(workers.run(f"sum(iter(int, {n}))")) for n in range(1, 9)]
    await asyncio.sleep(0)
    CURRENT_KEY.set("another")
    try:
        assert await asyncio.wait_for(workers.run("6 * 7"), 60) == 42
    finally:
        for task in endless:
            task.cancel()


async def test_a_job_whose_process_is_killed_is_tried_once_more(tmp_path):
    workers = WorkerPool(eval, processes=1, seconds=30)
    die = "__import__('os')._exit(1)"
    mark = f"__import__('pathlib').Path('{tmp_path}/tried')"

    assert await workers.run(f"{mark}.exists() or {mark}.touch() or {die}") is True
    assert await workers.run(die) is None


async def test_what_a_job_prints_is_not_taken_for_its_answer():
    assert await WorkerPool(eval, processes=1, seconds=30).run("print('noise') or 5") == 5


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_a_script_needs_no_main_guard_and_leaves_no_process(ending):
    script = (
        "import asyncio, os; from cabida.workers import WorkerPool\n"
        "workers = WorkerPool(eval, 1, 30)\n"
        "print(asyncio.run(workers.run('__import__(\"os\").getpid()')), flush=True)\n"
    )

    pid = int(subprocess.check_output([sys.executable, "-c", script + ending]))

    def lives():
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert any(not lives() or time.sleep(0.05) for _ in range(200))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "input").write_bytes(b"content")
    with (tmp_path / "input").open("rb") as opened:
        yield opened


async def test_a_job_on_a_file_reads_it_under_its_own_limits(file):
    limits = ProcessLimits(seconds=30, niceness=1, environment={"SETTING": "on"})
    job = "input(), os.environ['SETTING'], os.nice(0)"

    assert await run_on_file(eval, job, file, limits) == ("content", "on", min(19, os.nice(0) + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
async def test_a_job_on_a_file_says_which_limit_it_passed(file):
    with pytest.raises(TimeoutError):
        await run_on_file(eval, "sum(iter(int, 1))", file, ProcessLimits(seconds=0.5))
    limits = ProcessLimits(seconds=30, memory_bytes=2**28, counts_mapped_files=False)
    with pytest.raises(ChildProcessError):
        await run_on_file(eval, "len(bytes(2**28))", file, limits)


async def test_a_job_on_a_file_ends_when_its_caller_leaves(file):
    before = set(psutil.Process().children())
    job = run_on_file(eval, "sum(iter(int, 1))", file, ProcessLimits(seconds=200))
    task = asyncio.create_task(job)
    await asyncio.sleep(0)
    (child,) = set(psutil.Process().children()) - before

    task.cancel()
    await asyncio.gather(task, return_exceptions=True)

    assert psutil.wait_procs([child], timeout=30) == ([child], [])
