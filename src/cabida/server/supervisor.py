"""Run several workers on one socket, hold the state that they share, and replace any that die."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from cabida.config.schema import Config
from cabida.core.errors import CabidaError, ConfigError
from cabida.server.logs import configure_logging
from cabida.server.process import Launch, on_signals, run_loop, serve
from cabida.store.state import MemoryState
from cabida.store.worker_state import WorkerState, serve_state

assert sys.platform != "win32"

RESTART_SECONDS = 1

logger = logging.getLogger("cabida.server")
_spawn = multiprocessing.get_context("spawn")


class Supervisor:
    def __init__(self, launch: Launch, listener: socket.socket) -> None:
        self._launch = launch
        self._listener = listener
        self._state = MemoryState()
        self._workers: set[BaseProcess] = set()
        self._stop = asyncio.Event()

    async def run(self, workers: int, ready: Callable[[], object]) -> None:
        on_signals(self._stop.set, lambda: self._signal(signal.SIGHUP))
        started = [asyncio.get_running_loop().create_future() for _ in range(workers)]
        with tempfile.TemporaryDirectory(prefix="cabida-metrics-") as folder:
            # Whichever worker is asked for /metrics then answers for them all.
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", folder)
            keepers = [asyncio.create_task(self._keep_worker_alive(future)) for future in started]
            try:
                if problem := next(filter(None, await asyncio.gather(*started)), None):
                    raise ConfigError(problem)
                ready()
                await self._stop.wait()
            finally:
                self._stop.set()
                self._listener.close()
                self._signal(signal.SIGTERM)
                await asyncio.gather(*keepers)

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    async def _keep_worker_alive(self, started: asyncio.Future[str | None]) -> None:
        while True:
            ours, theirs = socket.socketpair()
            news, report = _spawn.Pipe(duplex=False)
            worker = _spawn.Process(
                target=_work, args=(self._launch, self._listener, theirs, report)
            )
            worker.start()
            self._workers.add(worker)
            theirs.close()
            report.close()
            sharing = asyncio.create_task(serve_state(self._state, ours))
            problem = await self._read_reports(news, "A worker ended before it was ready.")
            if not started.done():
                started.set_result(problem)
            elif problem:
                logger.error("A worker could not start. %s", problem)
            await self._read_reports(news, None)
            news.close()
            await sharing
            await asyncio.to_thread(worker.join)
            self._workers.remove(worker)
            await asyncio.wait([asyncio.create_task(self._stop.wait())], timeout=RESTART_SECONDS)
            if self._stop.is_set():
                return
            logger.warning(
                "Worker %s ended with status %s; replacing it.", worker.pid, worker.exitcode
            )

    async def _read_reports(self, news: Connection, at_end: str | None) -> str | None:
        """Note each configuration that a worker adopts, until it is ready or says why it is not."""
        loop = asyncio.get_running_loop()
        waiting = asyncio.Event()
        loop.add_reader(news.fileno(), waiting.set)
        try:
            while await waiting.wait():
                waiting.clear()
                if not news.poll():
                    continue
                word: Config | str | None = news.recv()
                if not isinstance(word, Config):
                    return word
                self._launch = replace(self._launch, in_force=word)
        except (EOFError, OSError):
            pass
        finally:
            loop.remove_reader(news.fileno())
        return at_end


def _work(
    launch: Launch, listener: socket.socket, channel: socket.socket, report: Connection
) -> None:
    async def main() -> None:
        configure_logging((launch.in_force or launch.load()).log_format)
        state = WorkerState(await asyncio.open_connection(sock=channel))
        stop = asyncio.Event()
        # A worker does not outlive its supervisor.
        state.connection.add_done_callback(lambda _: stop.set())
        await serve(launch, listener, lambda: report.send(None), stop, state, report.send)

    try:
        run_loop(main())
    except CabidaError as error:
        report.send(error.message)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        pass
