"""Wait for a model that says that it is loading."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cabida.core.failure import UpstreamFailed
from cabida.upstream.endpoint import MAX_LOAD_SECONDS

FIRST_PAUSE_SECONDS = 0.1
MAX_PAUSE_SECONDS = 1

T = TypeVar("T")
logger = logging.getLogger("cabida.loading")


async def wait_while_loading(
    ask: Callable[[], Awaitable[T]], name: Callable[[], str], seconds: float = MAX_LOAD_SECONDS
) -> T:
    """Ask until the answer is something other than "loading", and say once who is waited for."""
    give_up_at, pause = time.monotonic() + seconds, 0.0
    while True:
        try:
            return await ask()
        except UpstreamFailed as error:
            if not error.failure.loading:
                raise
            if not pause:
                logger.warning("%s is loading its model. Waiting for it.", name())
            pause = min(2 * pause or FIRST_PAUSE_SECONDS, MAX_PAUSE_SECONDS)
            if time.monotonic() + pause >= give_up_at:
                error.message += (
                    f" It was still loading after {max(seconds, 0):.3g} seconds, "
                    "the most that `idle_timeout` and `timeout` allow."
                )
                error.args = (error.message,)
                raise
        await asyncio.sleep(pause)
