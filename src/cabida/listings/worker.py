"""Works through the queue. Every gateway process runs one; the database keeps them apart."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cabida.core.errors import OWN_FAULT, CabidaError, ConfigError
from cabida.listings.contract_copies import load_named_contract
from cabida.listings.pacing import Patience, choose_wait
from cabida.listings.store.drafts import DraftStore
from cabida.listings.store.queue import DraftQueue
from cabida.listings.store.rows import Draft, DraftRun
from cabida.listings.writer import write_draft
from cabida.pipeline.runner import Pipeline
from cabida.store.database import DatabaseError

IDLE_SECONDS = 10
BUSY_SECONDS = 1

logger = logging.getLogger("cabida.drafts")


class DraftWorker:
    def __init__(self, pipeline: Pipeline) -> None:
        self.store = DraftStore(pipeline.ledger.database)
        self.queue = DraftQueue(self.store)
        self._pipeline = pipeline
        self._patience = Patience(pipeline)
        self._woken = asyncio.Event()
        self._jobs: set[asyncio.Task[None]] = set()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Run queued drafts until cancelled, and then hand back those under way."""
        try:
            while True:
                self._woken.clear()
                pause = IDLE_SECONDS
                # /health already reports a database that is locked or down.
                with suppress(ConfigError):
                    if await asyncio.to_thread(self.queue.has_work):
                        pause = BUSY_SECONDS
                        await self._start_jobs()
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._woken.wait()
        finally:
            for job in self._jobs:
                job.cancel()
            await asyncio.gather(*self._jobs, return_exceptions=True)

    async def _start_jobs(self) -> None:
        config = self._pipeline.config
        concurrency = config.drafts.concurrency
        lease = config.limits.lease
        claim = partial(
            self.queue.claim,
            concurrency=concurrency,
            lease_seconds=lease,
            patience=self._patience.seconds,
        )
        while draft := await asyncio.to_thread(claim):
            job = asyncio.create_task(self._run_job(draft, lease))
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)
            job.add_done_callback(lambda _: self.wake())

    async def _run_job(self, draft: Draft, lease: float) -> None:
        work = asyncio.create_task(self._draft(draft))
        holding = asyncio.create_task(self._renew_lease(draft, lease))
        try:
            await asyncio.wait([work, holding], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            await asyncio.wait([work])
            holding.cancel()
            ending = partial(self.queue.release, draft) if work.cancelled() else work.result()
            recorded = await _try_to_store(ending)
        # An answer has been paid for, so it waits for the database however long that takes.
        while not recorded:
            await asyncio.sleep(BUSY_SECONDS)
            recorded = await _try_to_store(ending)

    async def _renew_lease(self, draft: Draft, lease: float) -> None:
        """Keep renewing a lease. Returns once it is lost or may be, as another could then start."""
        loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(lease) as expiry:
                while True:
                    await asyncio.sleep(min(BUSY_SECONDS, lease / 4))
                    asked = loop.time()
                    with suppress(DatabaseError):
                        if not await asyncio.to_thread(self.queue.renew, draft, lease):
                            return
                        expiry.reschedule(asked + lease)

    async def _draft(self, draft: Draft) -> Callable[[], object]:
        """Ask the model, and give back the change that records what came of it."""
        try:
            jpegs = await asyncio.to_thread(self.store.images, draft.id)
            config = self._pipeline.config
            contract = await asyncio.to_thread(load_named_contract, config, draft.contract)
            began = time.monotonic()
            run, failure = await write_draft(self._pipeline, contract, draft, jpegs)
            if run.outcome:
                self._patience.observe(time.monotonic() - began)
            if seconds := choose_wait(failure, draft.waits or 0):
                return partial(self.queue.postpone, draft, seconds, run.problem)
            if failure and self._pipeline.stopping:
                return partial(self.queue.release, draft)
        except DatabaseError:
            return partial(self.queue.release, draft)
        except CabidaError as error:
            run = DraftRun(problem=error.message)
        except Exception:
            logger.exception("Draft %s failed.", draft.id)
            run = DraftRun(problem=OWN_FAULT)
        return partial(self.queue.finish, draft, run)


async def _try_to_store(change: Callable[[], object]) -> bool:
    try:
        await asyncio.to_thread(change)
    except DatabaseError:
        return False
    return True
