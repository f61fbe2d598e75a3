"""Processes for work that holds the GIL, or that a hostile file could make endless.

multiprocessing is not used: its children import the caller's `__main__` again, which a program
that merely uses the library does not expect, and its pools cannot stop one job.
"""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Generic, TypeVar

Job = TypeVar("Job", bound=Hashable)
Answer = TypeVar("Answer")

MAX_MEMORY_BYTES = 768 * 2**20


class WorkerPool(Generic[Job, Answer]):
    """Runs one function on jobs, in the order given. A process starts when it is first needed."""

    def __init__(self, work: Callable[[Job], Answer], processes: int, seconds: float) -> None:
        self._work, self._processes, self.seconds = work, processes, seconds
        self._begin()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._begin)

    def _begin(self) -> None:
        self._threads = ThreadPoolExecutor(self._processes, "cabida-worker")
        self._local = threading.local()
        self._under_way: dict[Job, Future[Answer | None]] = {}

    async def run(self, job: Job) -> Answer | None:
        """None where it failed, or passed a limit. Callers on any loop share an equal job."""
        if (future := self._under_way.get(job)) is None:
            future = self._under_way[job] = self._threads.submit(self._ask, job)
            future.add_done_callback(lambda _: self._under_way.pop(job, None))
        return await asyncio.shield(asyncio.wrap_future(future))

    def _ask(self, job: Job) -> Answer | None:
        process = getattr(self._local, "process", None)
        try:
            if process is None or process.has_ended():
                process = self._local.process = _Process()
            answer: Answer = process.ask(self._work, job, self.seconds)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._local.process = None
            return None
        return answer


class _Process:
    """It ends when this is collected, or when its input closes because the parent has died."""

    def __init__(self) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A library's complaint may quote the file.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        weakref.finalize(self, _end, self._child, os.getpid())

    def has_ended(self) -> bool:
        return self._child.poll() is not None

    def ask(self, work: Callable[[Any], Any], job: object, seconds: float) -> Any:
        assert self._child.stdin and self._child.stdout
        limit = threading.Timer(seconds, self._child.kill)
        limit.start()
        try:
            pickle.dump((work, job), self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        finally:
            limit.cancel()


def _end(child: subprocess.Popen[bytes], parent: int) -> None:
    if os.getpid() == parent:  # A fork inherits this object, and not the child.
        with suppress(OSError), child:
            child.kill()


def _serve() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force.
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        work, job = pickle.load(sys.stdin.buffer)
        pickle.dump(work(job), answers)
        answers.flush()
        del job


if __name__ == "__main__":
    _serve()
