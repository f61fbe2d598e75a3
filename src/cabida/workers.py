"""Run a function in a child process, within limits on time and memory.

This is for work that holds the GIL, or that a hostile file could crash or make endless.
multiprocessing is not used: its children import the caller's `__main__` again, which a program
that merely uses the library does not expect, and its pools cannot stop one job.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

from cabida.fairness import CURRENT_KEY, FairPool

Argument = TypeVar("Argument", bound=Hashable)
Returned = TypeVar("Returned")

MAX_MEMORY_BYTES = 768 * 2**20
KERNEL_LIMITS_MEMORY = sys.platform not in ("darwin", "win32")
"""Where it does not, the parent measures its child."""
_MEASURE_SECONDS = 0.05
_GRACE_SECONDS = 5
_WATCH_SECONDS = 0.5
"""A job that nobody awaits may run this long, since a new process costs more than most jobs."""


@dataclass(frozen=True, kw_only=True)
class ProcessLimits:
    seconds: float
    """For each job."""
    memory_bytes: int = MAX_MEMORY_BYTES
    counts_mapped_files: bool = True
    """Whether `memory_bytes` bounds the whole address space, or only what is allocated."""
    niceness: int = 0
    environment: Mapping[str, str] = field(default_factory=dict)


class WorkerPool(Generic[Argument, Returned]):
    """Runs one function on jobs, with keys taking turns. A process starts when it is needed."""

    def __init__(
        self, work: Callable[[Argument], Returned], processes: int, seconds: float
    ) -> None:
        self._work = work
        self._threads = FairPool(processes, "cabida-worker")
        self.limits = ProcessLimits(seconds=seconds)
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._idle: list[_Child] = []
        self._jobs: dict[tuple[str, Argument], tuple[Future[Returned | None], list[None]]] = {}
        """Each with an entry for every caller that awaits it."""
        self._lock = threading.RLock()

    async def run(self, job: Argument) -> Returned | None:
        """Return the job's result, or None if it failed or passed a limit.

        A key's callers share an equal job, on any event loop. It ends when the last one leaves.
        """
        name = CURRENT_KEY.get(), job
        with self._lock:
            if name in self._jobs:
                self._jobs[name][1].append(None)
            else:
                callers = [None]
                self._jobs[name] = self._threads.submit(self._run_in_thread, job, callers), callers
            future, callers = self._jobs[name]
        try:
            return await asyncio.shield(asyncio.wrap_future(future))
        finally:
            with self._lock:
                callers.pop()
                if not callers:
                    self._jobs.pop(name, None)
                    future.cancel()

    def _run_in_thread(self, job: Argument, callers: list[None]) -> Returned | None:
        # A process may be killed for reasons that are not the job's, so a new one tries again.
        for fresh in (False, True):
            try:
                child = self._take_child(fresh)
                result: Returned = child.wait_for_result(
                    self.limits, (self._work, job), lambda: bool(callers)
                )
            except TimeoutError:
                break
            except OSError:
                if not callers:
                    break
            else:
                self._idle.append(child)
                return result
        return None

    def _take_child(self, fresh: bool) -> "_Child":
        with suppress(IndexError):
            child = self._idle.pop()
            if not fresh:
                return child
        return _Child(self.limits)


async def run_on_file(
    work: Callable[[Argument], Returned], job: Argument, file: IO[bytes], limits: ProcessLimits
) -> Returned:
    """Run one job in a process of its own, which has the open file as its standard input.

    Raises `TimeoutError` past the time limit, and `ChildProcessError` if the process dies.
    """
    child = _Child(limits, file, pickle.dumps((limits, work, job)).hex())
    try:
        result: Returned = await asyncio.to_thread(child.wait_for_result, limits)
    finally:
        child.process.kill()
    return result


class _Child:
    """A worker process. It ends when this is collected, or when the parent has died."""

    def __init__(
        self, limits: ProcessLimits, stdin: IO[bytes] | int = subprocess.PIPE, *arguments: str
    ) -> None:
        path = os.pathsep.join(map(str, sys.path))
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A library's complaint may quote the file.
            env={**os.environ, **limits.environment, "PYTHONPATH": path},
        )
        weakref.finalize(self, _reap, self.process, os.getpid())

    def wait_for_result(
        self,
        limits: ProcessLimits,
        task: tuple[object, ...] = (),
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> Any:
        """Send the function and its job, unless the process began with them, and wait."""
        assert self.process.stdout
        process = self.process
        deadline = time.monotonic() + limits.seconds
        ended = threading.Event()

        def watch() -> None:
            patience = time.monotonic() + _WATCH_SECONDS
            pause = _WATCH_SECONDS if KERNEL_LIMITS_MEMORY else _MEASURE_SECONDS
            while not ended.wait(min(pause, deadline - time.monotonic())):
                now = time.monotonic()
                too_large = not KERNEL_LIMITS_MEMORY and _measure(process) > limits.memory_bytes
                if too_large or now >= deadline or (now >= patience and not is_wanted()):
                    process.kill()
                    return

        threading.Thread(target=watch).start()
        try:
            if self.process.stdin:
                pickle.dump((limits, *task), self.process.stdin)
                self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise (TimeoutError if time.monotonic() >= deadline else ChildProcessError) from None
        finally:
            ended.set()


def _measure(process: subprocess.Popen[bytes]) -> int:
    """The bytes of memory that a worker holds."""
    import psutil

    with suppress(psutil.Error):
        worker = psutil.Process(process.pid)
        # There, a virtual environment's python.exe only starts the real one.
        children = worker.children(recursive=True) if sys.platform == "win32" else []
        return sum(member.memory_info().rss for member in (worker, *children))
    return 0


def _reap(process: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:  # A fork inherits this object, and not the child.
        with suppress(OSError), process:
            process.kill()


def _apply_limits(limits: ProcessLimits) -> None:
    if sys.platform == "win32":
        return
    import resource

    # The parent enforces the time limit. The alarm ends a job whose parent has been killed.
    signal.setitimer(signal.ITIMER_REAL, limits.seconds + _GRACE_SECONDS)
    memory = resource.RLIMIT_AS if limits.counts_mapped_files else resource.RLIMIT_DATA
    with suppress(ValueError, OSError):  # A lower limit may be in force.
        os.nice(limits.niceness)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if KERNEL_LIMITS_MEMORY:
            resource.setrlimit(memory, (limits.memory_bytes, limits.memory_bytes))


def _run_task(task: tuple[ProcessLimits, Callable[[Any], Any], Any], results: IO[bytes]) -> None:
    limits, work, job = task
    _apply_limits(limits)
    pickle.dump(work(job), results)
    results.flush()
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, 0)


def _serve() -> None:
    results = sys.stdout.buffer
    sys.stdout = sys.stderr
    if len(sys.argv) > 1:
        return _run_task(pickle.loads(bytes.fromhex(sys.argv[1])), results)
    while True:
        _run_task(pickle.load(sys.stdin.buffer), results)


if __name__ == "__main__":
    _serve()
