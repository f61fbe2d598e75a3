"""Run one gateway process, from its first check to the end of its last stream."""

import asyncio
import gc
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web

from cabida.client.async_client import open_pipeline, with_deployments
from cabida.config.consent import check_found
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.loader import read_config
from cabida.config.schema import Config
from cabida.core.errors import ConfigError
from cabida.pipeline.runner import Pipeline
from cabida.server import maintenance
from cabida.server.access import Access
from cabida.server.alerts import SEND_SECONDS, Alerts
from cabida.server.application import create_app
from cabida.server.bodies import BUFFER_BYTES
from cabida.server.gateway import Gateway
from cabida.server.live import share_in_flight
from cabida.store.api_keys import KeyStore
from cabida.store.database import DatabaseError
from cabida.store.decisions import log_summary
from cabida.store.state import State

BACKLOG = 2048
MAX_OPEN_FILES = 65_536
YOUNG_OBJECTS = 20_000
SHUTDOWN_SECONDS = 1
"""After draining, how long a request has to record itself and tell its caller."""


@dataclass(frozen=True)
class Launch:
    """All that a worker needs to start, in a form that crosses to another process."""

    config_path: Path | None
    host: str
    discovered: dict[str, DeploymentSettings] | None = None
    found: bool = False
    """The user did not name the file."""
    conversation: str | None = None
    console_key: str | None = None
    in_force: Config | None = None
    """What to start on, since the file may hold a bad edit by now."""
    reloads: bool = True
    """Otherwise it serves one run, with the keys that it starts with and none of the ledger's."""
    via: str = field(default_factory=lambda: f"1.1 cabida-{secrets.token_hex(8)}")

    def load(self) -> Config:
        config = read_config(self.config_path)
        if self.found:
            check_found(config, None)
        if self.discovered:
            config = with_deployments(config, self.discovered)
        if config.deployments and "catalogue" not in config.model_fields_set:
            # Or any caller could spend whichever provider's key is in the environment.
            config = config.model_copy(update={"catalogue": False})
        return config


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    # The loop gives up the GIL at every read and write. While a thread works on a large body it
    # waits this long to get it back each time, and the default is 5 ms.
    sys.setswitchinterval(0.0005)
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


def raise_open_files_limit() -> None:
    """Each stream holds two sockets, and the usual allowance is 1,024, or 256 on macOS."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    # macOS refuses what is past a limit of its kernel's, whatever the hard limit says.
    while wanted > soft != resource.RLIM_INFINITY:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        wanted -= 1024


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    raise_open_files_limit()
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another with --host or --port."
        ) from None


def on_signals(stop: Callable[[], object], reload: Callable[[], object]) -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
    else:
        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGHUP, reload)


async def serve(
    launch: Launch,
    listener: socket.socket,
    ready: Callable[[], object],
    stop: asyncio.Event,
    state: State | None = None,
    adopted: Callable[[Config], object] = lambda config: None,
) -> None:
    """Serve until `stop` is set. `adopted` is called with each configuration put in force."""
    config = launch.in_force or launch.load()
    pipeline = open_pipeline(config, state)
    connections = pipeline.fleet.services.connections
    connections.listening = listener.getsockname()[:2]
    connections.via = launch.via
    if config.log_format == "text":
        pipeline.observers[:] = [log_summary]
    try:
        access = await _open_access(pipeline, launch)
    except BaseException:
        await pipeline.close()
        raise
    gateway = Gateway(
        pipeline, access, conversation=launch.conversation, console_key=launch.console_key
    )
    reload_asked = asyncio.Event()
    chores: list[asyncio.Task[None]] = []
    runner = web.AppRunner(
        create_app(gateway),
        access_log=None,
        read_bufsize=BUFFER_BYTES,
        handler_cancellation=True,
        shutdown_timeout=SHUTDOWN_SECONDS,
        keepalive_timeout=config.limits.client_timeout,
    )
    try:
        await maintenance.warm(pipeline.fleet)
        await pipeline.recall(access.budgets)
        on_signals(stop.set, reload_asked.set)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        adopted(config)
        if launch.in_force:
            reload_asked.set()
        keeping = [maintenance.prune(pipeline), maintenance.follow_ledger(pipeline)]
        keeping.append(share_in_flight(pipeline))
        if launch.reloads:
            keeping.append(maintenance.watch(gateway, launch.load, reload_asked, adopted))
            keeping += [maintenance.follow_keys(gateway), Alerts(gateway).watch()]
        chores = [asyncio.create_task(chore) for chore in keeping]
        # What is loaded by now lives for ever, so the collector need not keep walking it.
        gc.collect()
        gc.freeze()
        # A request's objects are nearly all freed by their counts, if they are given the time.
        gc.set_threshold(YOUNG_OBJECTS)
        ready()
        await stop.wait()
    finally:
        for chore in chores:
            chore.cancel()
        await runner.cleanup()
        if chores:  # An alert that is being sent is seen through.
            await asyncio.wait(chores, timeout=SEND_SECONDS + 1)
        await pipeline.close()


@contextmanager
def in_background(launch: Launch) -> Iterator[str]:
    """Serve on a free port from a thread of this process, and give the address."""
    started: Future[Callable[[], object]] = Future()

    async def main() -> None:
        stop = asyncio.Event()
        loop = asyncio.get_running_loop()

        def ready() -> None:
            started.set_result(lambda: loop.call_soon_threadsafe(stop.set))

        try:
            await serve(launch, listener, ready, stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with listen(launch.host, 0) as listener:
        address = f"http://{launch.host}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=run_loop, args=[main()], name="gateway", daemon=True)
        thread.start()
        ask_to_stop = started.result()
        try:
            yield address
        finally:
            ask_to_stop()
            thread.join()


async def _open_access(pipeline: Pipeline, launch: Launch) -> Access:
    await _open_ledger(pipeline)
    database = pipeline.ledger.database
    stored = await database.run(KeyStore(database).read_at_start) if launch.reloads else []
    return Access(pipeline.config, launch.host, stored, running=launch.in_force is not None)


async def _open_ledger(pipeline: Pipeline) -> None:
    """Open the ledger. A bad file stops the start, but a server or a disk may recover."""

    def touch() -> None:
        pipeline.ledger.append([])
        pipeline.ledger.take_up_spool()

    try:
        await pipeline.ledger.database.run(touch)
    except DatabaseError as error:
        passing = any(cause in error.message for cause in ("locked", "is full", "I/O error"))
        if pipeline.ledger.database.is_sqlite and not passing:
            raise
        pipeline.recorder.degrade(error.message)
