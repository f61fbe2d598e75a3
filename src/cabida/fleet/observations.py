"""What has been seen of one deployment: its engine's word, limits, drift and cooldown."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from msgspec import msgpack
from msgspec.structs import replace

from cabida.clock import now_ms
from cabida.core.admission import Envelope
from cabida.core.errors import ConfigError
from cabida.core.failure import Failure
from cabida.counting.drift import SAMPLES, Drift, Sample
from cabida.engines.generic import Facts
from cabida.fleet.cooldown import MAX_UNTRIED, Cooldown, cooldown_after, decode_cooldown
from cabida.fleet.evidence import Evidence
from cabida.fleet.learned_limits import LearnedLimits
from cabida.fleet.snapshot import Snapshot
from cabida.store.ledger import Ledger
from cabida.store.limits import (
    FORGOTTEN,
    LearnedLimit,
    Scope,
    delete_limits,
    read_limits,
    save_limit,
)
from cabida.store.state import State

FRESH_SECONDS = 5

logger = logging.getLogger("cabida.learning")


class Observations:
    def __init__(
        self,
        setup: str,
        build_snapshot: Callable[[Facts, dict[str, int]], Snapshot],
        state: State,
        ledger: Ledger,
    ) -> None:
        self.cooldown_name = f"cooling:{setup}"
        self.state = state
        self._setup = setup
        self._build_snapshot = build_snapshot
        self._ledger = ledger
        self._facts = Facts()
        self._snapshots: dict[Scope, Snapshot] = {}
        self._cleared_at = 0.0
        self._stored: set[LearnedLimit] = set()
        """The ledger's limits, as they were last seen."""
        self._reset()

    def _reset(self) -> None:
        self._limits = LearnedLimits()
        self.drifts: defaultdict[tuple[str, bool], Drift] = defaultdict(Drift)
        """By key, and by whether the engine counted. A request can hold what we do not count."""
        self._failures_in_a_row = 0
        self._snapshots.clear()

    @property
    def limits(self) -> list[LearnedLimit]:
        return self._limits.in_force(self._facts.served_window)

    def snapshot(self, scope: Scope) -> Snapshot:
        """It is built again after any news, and now and then because limits and figures age."""
        if time.monotonic() - self._cleared_at > FRESH_SECONDS:
            self._snapshots.clear()
            self._cleared_at = time.monotonic()
        if scope not in self._snapshots:
            limits = {limit.kind: limit.tokens for limit in self.limits if limit.scope == scope}
            snapshot = self._build_snapshot(self._facts, limits)
            envelope = snapshot.envelope
            if scope.kind == "probe":
                envelope = Envelope(deployment=envelope.deployment, price=envelope.price)
            self._snapshots[scope] = replace(
                snapshot,
                envelope=envelope,
                local_drift=self.drifts[scope.key_name, False].widening,
                engine_drift=self.drifts[scope.key_name, True].widening,
            )
        return self._snapshots[scope]

    def set_facts(self, facts: Facts) -> None:
        self._facts = facts
        self._snapshots.clear()

    async def learn(self, evidence: Evidence) -> Cooldown | None:
        """Learn from an attempt, and say whether the deployment is now to cool down."""
        scope, failure = evidence.scope, evidence.failure
        if evidence.tested and (sample := evidence.sample):
            self._add_sample(scope.key_name, evidence.tested.method, sample, evidence.request_id)
        if failure:
            envelope = self.snapshot(scope).envelope
            if limit := self._limits.learn(evidence, envelope, self._facts.served_window):
                self._store(save_limit, limit)
        for limit in self._limits.outdated_by(evidence):
            self._limits.remove([limit])
            self._store(delete_limits, limit)
        if failure:
            return await self._cool(failure, scope.key_name)
        self._failures_in_a_row = 0
        if evidence.in_cooldown:
            await self._end_cooldown()
        return None

    async def recall(self, name: str) -> None:
        """Take up what earlier runs learned. Serving never waits long for it, or fails by it."""
        database = self._ledger.database
        try:
            stored = (await database.read(read_limits, database))[self._setup]
            records = await database.read(self._ledger.samples, name, self._setup, SAMPLES)
        except ConfigError as error:
            logger.warning("Nothing is recalled about %s. %s", name, error)
            return
        since = _forgotten_at(stored)
        self._stored = stored
        self._limits.add(limit for limit in stored if limit.at > since)
        self._snapshots.clear()
        for record in reversed(records):
            counted, bound, reported = (
                record.local_tokens,
                record.local_bound,
                record.reported_input,
            )
            if counted and bound and reported and record.at > since:
                sample = Sample(counted, bound, reported)
                self._add_sample(record.key_name or "", record.method, sample, record.id)

    async def follow(self, stored: set[LearnedLimit]) -> None:
        """Take up what other processes have learned, disproved or been told to forget."""
        before, self._stored = self._stored, stored
        if stored == before:
            return
        if (since := _forgotten_at(stored)) != _forgotten_at(before):
            self._reset()
            await self._end_cooldown()
        self._limits.remove(before - stored)
        self._limits.add(limit for limit in stored - before if limit.at > since)
        self._snapshots.clear()

    async def forget(self) -> None:
        """Forget here and, by a mark in the ledger, in every process that follows it."""
        mark = LearnedLimit(Scope(), FORGOTTEN, 0, now_ms())
        await self._ledger.database.run(delete_limits, self._ledger.database, self._setup)
        await self._ledger.database.run(save_limit, self._ledger.database, self._setup, mark)
        await self.follow({mark})

    def _add_sample(self, key_name: str, method: str | None, sample: Sample, request: str) -> None:
        drift = self.drifts[key_name, method == "engine"]
        before = drift.widening
        drift.add(sample, request)
        if drift.widening != before:
            self._snapshots.clear()

    def _store(self, write: Callable[..., None], limit: LearnedLimit) -> None:
        def write_quietly() -> None:
            with suppress(ConfigError):
                write(self._ledger.database, self._setup, limit)

        self._snapshots.clear()
        self._ledger.database.run(write_quietly)

    async def _cool(self, failure: Failure, key_name: str) -> Cooldown | None:
        cooldown = cooldown_after(failure, self._failures_in_a_row, key_name)
        if cooldown is None:
            return None
        (stored,) = await self.state.get_many([self.cooldown_name])
        if (
            cooldown.only_for
            and stored
            and (current := decode_cooldown(stored)).only_for != key_name
        ):
            if current.only_for is None:
                return current
            # A second key has met it, so it is no one request's doing.
            self._failures_in_a_row = 0
            cooldown = cooldown_after(failure, 0, "") or cooldown
        self._failures_in_a_row += 1
        seconds = min(max(cooldown.seconds_left, 0.001), MAX_UNTRIED)
        await self.state.set(self.cooldown_name, msgpack.encode(cooldown), seconds)
        return cooldown

    async def _end_cooldown(self) -> None:
        await self.state.set(self.cooldown_name, b"", 0.001)


def _forgotten_at(limits: set[LearnedLimit]) -> int:
    return max((limit.at for limit in limits if limit.kind == FORGOTTEN), default=0)
