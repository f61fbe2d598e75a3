"""The gateway inside the test's own process, beside the helpers that the benchmarks use too."""

import asyncio
import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from cabida.server import process
from tools.gateway import CABIDA, Gateway, ask, cli, gateway_process, write_config
from tools.processes import eventually

__all__ = [
    "CABIDA",
    "Gateway",
    "ask",
    "cli",
    "events",
    "eventually",
    "gateway",
    "gateway_process",
    "write_config",
]


@contextmanager
def gateway(folder, **config):
    """The real server on a thread of this process, which starts much sooner than a new one."""
    path, started = write_config(folder, **config), Future()
    listener = process.listen("127.0.0.1", 0)

    async def main():
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        try:
            await process.serve(
                process.Launch(path, "127.0.0.1"),
                listener,
                lambda: started.set_result(lambda: loop.call_soon_threadsafe(stop.set)),
                stop,
            )
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=process.run_loop, args=[main()], daemon=True)
    thread.start()
    with listener:
        stop = started.result(120)
        served = Gateway(listener.getsockname()[1], path)
        try:
            yield served
        finally:
            served.http.close()
            stop()
            thread.join()


def events(response):
    """The JSON events of a streamed reply."""
    lines = (line for line in response.text.splitlines() if line.startswith("data: {"))
    return [json.loads(line[6:]) for line in lines]
