"""What has been learned of one deployment. Nothing outside this module changes it."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from cabida.core.errors import ConfigError
from cabida.core.failure import Failure
from cabida.counting.drift import SAMPLES, KeyedDrift, Sample
from cabida.engines.generic import Facts
from cabida.fleet.cooldown import LONGEST_UNTRIED, Cooling, cooling_after, read_cooling
from cabida.fleet.evidence import Evidence, lapses
from cabida.fleet.learned_limits import Learned, Lessons, in_force
from cabida.fleet.snapshot import Snapshot
from cabida.store.ledger import FORGOTTEN, Ledger, Lesson
from cabida.store.records import time_of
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
        self._snapshots: dict[str, Snapshot] = {}
        self._surveyed_at = 0.0
        self._followed: dict[str, Lesson] = {}
        """The ledger's lessons, as they were last seen."""
        self._begin_again()

    def _begin_again(self) -> None:
        self._lessons = Lessons()
        self._local_drift, self._engine_drift = KeyedDrift(), KeyedDrift()
        self._failures_in_a_row = 0
        self._snapshots.clear()

    def snapshot(self, owner: str = "") -> Snapshot:
        """Made again after any news, and now and then because lessons and figures age."""
        if time.monotonic() - self._surveyed_at > FRESH_SECONDS:
            self._snapshots.clear()
            self._surveyed_at = time.monotonic()
        snapshot = self._snapshots.get(owner)
        if snapshot is None:
            snapshot = self._snapshots[owner] = replace(
                self._survey(self._facts, self._lessons.limits(owner)),
                local_drift=self._local_drift.widening(owner),
                engine_drift=self._engine_drift.widening(owner),
            )
        return snapshot

    def learned(self) -> Iterator[Learned]:
        stated = (("", each) for each in self._lessons.stated.values())
        for owner, each in (*stated, *self._lessons.inferred.items()):
            if in_force([each]):
                yield Learned(
                    kind=each.kind,
                    tokens=each.tokens,
                    key=owner or None,
                    request_id=each.request_id,
                    at=each.at / 1000,
                    until=lapses(each),
                )
        for drifts in (self._local_drift, self._engine_drift):
            for owner, drift in drifts.by_key.items():
                if (wider := drift.widening) and (wider.offset or wider.share):
                    yield Learned(
                        kind="drift",
                        tokens=wider.offset,
                        share=wider.share,
                        key=owner or None,
                        request_id=drift.latest_miss,
                        at=time_of(drift.latest_miss),
                    )

    async def observe(self, evidence: Evidence | Facts) -> Cooling | None:
        if isinstance(evidence, Facts):
            if self._facts.model and evidence.served_window != self._facts.served_window:
                self._lessons.stated.pop("window", None)
                self._lessons.inferred.clear()
            self._facts = evidence
            self._snapshots.clear()
            return None
        tested, failure = evidence.tested, evidence.failure
        if tested and (sample := evidence.sample):
            self._compare(tested.method, evidence.owner, sample, evidence.request_id)
        if failure is None:
            self._failures_in_a_row = 0
            # The lesser figure, so that neither a wild report nor a high estimate disproves much.
            size = min(tested.total, evidence.reported or tested.total) if tested else 0
            for lesson in self._lessons.answered(size, evidence.verdict):
                self._snapshots.clear()
                if lesson.kind not in self._lessons.stated:
                    self._in_ledger(self._ledger.unteach, lesson.kind)
            if evidence.was_cooling:
                await self._stop_cooling()
            return None
        if taught := self._lessons.refused(evidence, self.snapshot(evidence.owner).envelope):
            self._snapshots.clear()
            if taught is self._lessons.stated.get(taught.kind):
                self._in_ledger(self._ledger.teach, taught)
        return await self._cool(failure, evidence.owner)

    async def _cool(self, failure: Failure, owner: str) -> Cooling | None:
        cooling = cooling_after(failure, self._failures_in_a_row, owner)
        if cooling is None:
            return None
        (note,) = await self._state.notes([self.cooling_note])
        if cooling.only_for and note and (current := read_cooling(note)).only_for != owner:
            if current.only_for is None:
                return current
            # A second key has met it, so it is no one request's doing.
            self._failures_in_a_row = 0
            cooling = cooling_after(failure, 0, "") or cooling
        self._failures_in_a_row += 1
        seconds = min(max(cooling.seconds_left, 0.001), LONGEST_UNTRIED)
        await self._state.note(self.cooling_note, msgpack.encode(cooling), seconds)
        return cooling

    async def _stop_cooling(self) -> None:
        await self._state.note(self.cooling_note, b"", 0.001)

    async def recall(self, name: str) -> None:
        """Take up what earlier runs learned. Serving never waits long for it, or fails by it."""
        ledger = self._ledger
        try:
            lessons = (await ledger.database.read(ledger.lessons)).get(self._setup, {})
            records = await ledger.database.read(ledger.samples, name, self._setup, SAMPLES)
        except ConfigError as error:
            logger.warning("Nothing is recalled about %s. %s", name, error)
            return
        self._followed = dict(lessons)
        since = lessons.pop(FORGOTTEN).at if FORGOTTEN in lessons else 0
        # An engine that states its window is a better witness than its past errors.
        if self._facts.served_window:
            lessons.pop("window", None)
        self._lessons.recall(each for each in lessons.values() if each.at > since)
        for each in reversed(records):
            if each.local_tokens and each.local_bound and each.reported_input and each.at > since:
                sample = Sample(each.local_tokens, each.local_bound, each.reported_input)
                self._compare(each.method, each.key_name or "", sample, each.id)
        self._snapshots.clear()

    async def forget(self) -> None:
        """Here and, by a mark in the ledger, in every process that follows it."""
        mark = Lesson(FORGOTTEN, 0, int(time.time() * 1000))
        await asyncio.to_thread(self._ledger.unteach, self._setup)
        await asyncio.to_thread(self._ledger.teach, self._setup, mark)
        self._followed = {FORGOTTEN: mark}
        self._begin_again()
        await self._stop_cooling()

    async def follow_ledger(self, taught: Mapping[str, dict[str, Lesson]]) -> None:
        """Take up what other processes have learned, disproved or been told to forget."""
        before, now = self._followed, taught.get(self._setup, {})
        if now == before:
            return
        self._followed = now
        if now.get(FORGOTTEN) != before.get(FORGOTTEN):
            self._begin_again()
            await self._stop_cooling()
        for kind in before.keys() - now.keys():
            self._lessons.stated.pop(kind, None)
        self._lessons.recall(v for k, v in now.items() if k != FORGOTTEN and v != before.get(k))
        self._snapshots.clear()

    def _compare(self, method: str | None, owner: str, sample: Sample, request_id: str) -> None:
        drift = self._engine_drift if method == "engine" else self._local_drift
        if drift.add(owner, sample, request_id):
            self._snapshots.clear()

    def _in_ledger(self, change: Callable[..., None], *arguments: object) -> None:
        def made() -> None:
            with suppress(ConfigError):
                change(self._setup, *arguments)

        asyncio.get_running_loop().run_in_executor(None, made)
