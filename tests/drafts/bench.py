"""What the tests of the workbench share."""

import asyncio

from tools.workbench import answer, exported, png, seeing, settled, upload

__all__ = ["answer", "exported", "never", "once", "png", "seeing", "settled", "upload"]


async def never(seen):
    await asyncio.Event().wait()


def once(event, reply):
    async def wait(seen):
        while not event.is_set():
            await asyncio.sleep(0.02)
        return reply

    return wait
