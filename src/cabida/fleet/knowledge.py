"""What has been learned of one deployment. Nothing outside this module changes it."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from cabida.core.drift import SAMPLES, Drift, Sample
from cabida.core.errors import ConfigError
from cabida.engines.generic import Facts
from cabida.fleet.evidence import STATED_LIMIT_SECONDS, Evidence, Lesson, lessons_in
from cabida.fleet.health import Cooling, cooling_after
from cabida.fleet.snapshot import Snapshot
from cabida.store.ledger import RECALL_SECONDS, Ledger
from cabida.store.state import State

FRESH_SECONDS = 5

logger = logging.getLogger("cabida.learning")


class Knowledge:
    def __init__(
        self,
        setup: str,
        survey: Callable[[Facts, Mapping[str, int]], Snapshot],
        state: State,
        ledger: Ledger,
    ) -> None:
        self.cooling_note = f"cooling:{setup}"
        self._setup, self._survey, self._state, self._ledger = setup, survey, state, ledger
        self._facts = Facts()
        self._lessons: dict[str, Lesson] = {}
        self._local_drift, self._engine_drift = Drift(), Drift()
        self._failures_in_a_row = 0
        self._snapshot: Snapshot | None = None
        self._surveyed_at = 0.0

    @property
    def snapshot(self) -> Snapshot:
        """Made again after any news, and now and then because lessons and figures age."""
        if self._snapshot is None or time.monotonic() - self._surveyed_at > FRESH_SECONDS:
            now = time.time()
            limits = {kind: each.tokens for kind, each in self._lessons.items() if each.until > now}
            self._snapshot = replace(
                self._survey(self._facts, limits),
                local_drift=self._local_drift.widening,
                engine_drift=self._engine_drift.widening,
            )
            self._surveyed_at = time.monotonic()
        return self._snapshot

    async def observe(self, evidence: Evidence | Facts) -> Cooling | None:
        if isinstance(evidence, Facts):
            if self._facts.model and evidence.served_window != self._facts.served_window:
                self._lessons.pop("window", None)
            self._facts, self._snapshot = evidence, None
            return None
        if evidence.tested and (sample := evidence.sample):
            self._compare(evidence.tested.method, sample)
        if evidence.failure is None:
            self._failures_in_a_row = 0
            if evidence.was_cooling:
                await self._state.note(self.cooling_note, b"", 0.001)
            return None
        for lesson in lessons_in(evidence, self.snapshot.envelope, time.time()):
            self._lessons[lesson.kind], self._snapshot = lesson, None
            if lesson.stated:
                asyncio.get_running_loop().run_in_executor(None, self._store, lesson)
        if cooling := cooling_after(evidence.failure, self._failures_in_a_row):
            self._failures_in_a_row += 1
            seconds = max(cooling.seconds_left, 0.001)
            await self._state.note(self.cooling_note, msgpack.encode(cooling), seconds)
        return cooling

    async def recall(self, name: str) -> None:
        """Take up what earlier runs learned. Serving never waits long for it, or fails by it."""
        try:
            async with asyncio.timeout(RECALL_SECONDS):
                lessons = await asyncio.to_thread(self._ledger.lessons, self._setup)
                records = await asyncio.to_thread(self._ledger.samples, name, self._setup, SAMPLES)
        except (ConfigError, TimeoutError) as error:
            logger.warning("Nothing is recalled about %s. %s", name, error)
            return
        for kind, (tokens, at_ms) in lessons.items():
            # An engine that states its window is a better witness than its past errors.
            if not (kind == "window" and self._facts.served_window):
                self._lessons[kind] = Lesson(kind, tokens, at_ms / 1000 + STATED_LIMIT_SECONDS)
        for each in reversed(records):
            if each.local_tokens and each.local_bound and each.reported_input:
                sample = Sample(each.local_tokens, each.local_bound, each.reported_input)
                self._compare(each.method, sample)
        self._snapshot = None

    def _compare(self, method: str | None, sample: Sample) -> None:
        drift = self._engine_drift if method == "engine" else self._local_drift
        before = drift.widening
        drift.add(sample)
        if drift.widening != before:
            self._snapshot = None

    def _store(self, lesson: Lesson) -> None:
        with suppress(ConfigError):
            self._ledger.teach(self._setup, lesson.kind, lesson.tokens, int(time.time() * 1000))
