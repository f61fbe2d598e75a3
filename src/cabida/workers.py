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
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar

Argument = TypeVar("Argument", bound=Hashable)
Returned = TypeVar("Returned")

MAX_MEMORY_BYTES = 768 * 2**20
_GRACE_SECONDS = 5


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
    """Runs one function on jobs, in the order given. A process starts when it is first needed."""

    def __init__(
        self, work: Callable[[Argument], Returned], processes: int, seconds: float
    ) -> None:
        self._work = work
        self._processes = processes
        self.limits = ProcessLimits(seconds=seconds)
        self._reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._threads = ThreadPoolExecutor(self._processes, "cabida-worker")
        self._local = threading.local()
        self._running: dict[Argument, Future[Returned | None]] = {}

    async def run(self, job: Argument) -> Returned | None:
        """Return the job's result, or None if it failed or passed a limit.

        Callers that ask for an equal job while it runs share it, on any event loop.
        """
        if (future := self._running.get(job)) is None:
            future = self._running[job] = self._threads.submit(self._run_in_thread, job)
            future.add_done_callback(lambda _: self._running.pop(job, None))
        return await asyncio.shield(asyncio.wrap_future(future))

    def _run_in_thread(self, job: Argument) -> Returned | None:
        child = getattr(self._local, "child", None)
        try:
            if child is None or child.process.poll() is not None:
                child = self._local.child = _Child(self.limits)
            result: Returned = child.wait_for_result(self.limits, (self._work, job))
        except OSError:
            self._local.child = None
            return None
        return result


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

    def wait_for_result(self, limits: ProcessLimits, task: tuple[object, ...] = ()) -> Any:
        """Send the function and its job, unless the process began with them, and wait."""
        assert self.process.stdout
        deadline = time.monotonic() + limits.seconds
        timer = threading.Timer(limits.seconds, self.process.kill)
        timer.start()
        try:
            if self.process.stdin:
                pickle.dump((limits, *task), self.process.stdin)
                self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise (TimeoutError if time.monotonic() >= deadline else ChildProcessError) from None
        finally:
            timer.cancel()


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
    with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be in force.
        os.nice(limits.niceness)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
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
