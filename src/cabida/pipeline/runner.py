"""The only path to a model.

A request passes through layers that nest, each named for what it adds: `Pipeline.answer`,
`with_follow_ups`, `with_failover`, `send_once`.
"""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from cabida.config.schema import Config
from cabida.core.budget import DAY_MS, Budget
from cabida.core.errors import OWN_FAULT, CabidaError
from cabida.core.money import usd
from cabida.core.verdict import Plan
from cabida.fleet.deployment import Services
from cabida.fleet.leases import Quotas
from cabida.fleet.queue import Queue
from cabida.fleet.routes import Fleet
from cabida.pipeline.advice import add_advice
from cabida.pipeline.call import Call, Sink
from cabida.pipeline.delivery import Delivery
from cabida.pipeline.embeddings import VectorDelivery, embed, plan_inputs
from cabida.pipeline.failover import wait_for_models
from cabida.pipeline.follow_ups import with_follow_ups
from cabida.pipeline.headers import build_headers
from cabida.pipeline.intake import choose_contract, read_request, take_in
from cabida.pipeline.job import FAULTS, Job, Refusal
from cabida.pipeline.plan import Planner, count_round, plan_round
from cabida.pipeline.record import build_record, build_refusal_record
from cabida.pipeline.result import Result
from cabida.pipeline.streams import choose_delivery
from cabida.store.budgets import Budgets
from cabida.store.decisions import log_decision
from cabida.store.hash_secret import HashSecret
from cabida.store.ledger import Capture, Ledger
from cabida.store.no_ledger import UnsavedSecret
from cabida.store.recorder import Recorder
from cabida.store.records import Record
from cabida.store.state import State
from cabida.store.turns import Turns
from cabida.upstream.endpoint import Connections
from cabida.wire.codecs import CODECS

if TYPE_CHECKING:
    from cabida.contracts import Contract

_STOPPING = "The gateway is shutting down, and this request outlasted limits.drain_timeout."

logger = logging.getLogger("cabida.pipeline")


class Ending(Struct, frozen=True):
    """How a request ended, for the surface that brought it."""

    headers: dict[str, str]
    result: Result | None = None
    """None after an error. It has no content where the answer went out as a stream."""
    error: CabidaError | None = None
    error_event: bytes | None = None
    """For a stream: the event that ends it with `error`."""
    opened: bool = False
    """The stream is open, so no status can be sent."""


class Pipeline:
    def __init__(
        self, config: Config, ledger: Ledger, state: State, connections: Connections | None = None
    ) -> None:
        self.ledger, self.state = ledger, state
        self.fleet = Fleet(config, Services(connections or Connections(), state, ledger))
        self.recorder = Recorder(ledger, config.limits.ledger_buffer)
        secret = UnsavedSecret if ledger.database.is_off else HashSecret
        self.turns = Turns(state, ledger, secret(state, config.redis, _find_passphrase(config)))
        self.observers: list[Callable[[Record], None]] = [log_decision]
        """Each is given every finished record, on the event loop."""
        self.in_flight: dict[str, Job] = {}
        self.busy = asyncio.Event()
        """Set while any request is in flight."""
        self.stopping = False
        """Requests that are cancelled from now on are told why."""
        self.budgets = Budgets(state, ledger, self.recorder)
        self._quotas = Quotas(state, self.budgets, config.limits.lease)
        self.queue = Queue(config.limits.queue)

    async def answer(self, call: Call, sink: Sink | None = None) -> Ending:
        """Answer a call, and record how it went. With a `sink`, a stream goes there."""
        job = await take_in(call, self.fleet, self.turns, self._quotas, self.queue)
        if isinstance(job, Refusal):
            return await self._refuse(job)
        delivery = VectorDelivery(job) if call.embeddings else choose_delivery(job, sink)
        with self._track(job), closing(delivery):
            try:
                answer = await (embed if call.embeddings else with_follow_ups)(job, delivery)
                await delivery.prepare(answer)
            except FAULTS as fault:
                job.progress.fault = self._explain_cancellation(fault)
            # However a request ends, its record is committed before the caller hears of it.
            record = build_record(job, delivery)
            await self._commit(record, job.raw, bool(call.conversation or job.caller.session))
            await job.provider_ids.save()
            return await _finish(job, record, delivery)

    async def run(self, call: Call, sink: Sink | None = None) -> Result:
        """Get a whole answer. With no `sink`, one that breaks its contract is returned as such."""
        ending = await self.answer(call, sink)
        if ending.error:
            raise ending.error
        assert ending.result is not None
        object.__setattr__(ending.result, "_asked", call)
        return ending.result

    def find_contract(self, call: Call) -> Contract | None:
        """The contract that a call would be held to: its own, or its route's."""
        if call.contract is not None and not isinstance(call.contract, str):
            return call.contract
        request = read_request(
            call, call.content(self.config.limits.body_bytes), self.config.limits
        )
        route = self.fleet.resolve(call.model or request.conversation.model)
        has_contract = call.contract or route.settings.contract
        return choose_contract(call, self.config, route) if has_contract else None

    async def plan(self, call: Call, *, advises: bool = True) -> Plan:
        """Decide without sending. Nothing is recorded."""
        return await self._decide(call, plan_round, advises)

    async def count(self, call: Call, *, advises: bool = True) -> Plan:
        """As `plan`, but count the request closely and as it stands, without its route's `fit`."""
        return await self._decide(call, count_round, advises)

    async def _decide(self, call: Call, planner: Planner, advises: bool) -> Plan:
        job = await take_in(call, self.fleet, self.turns, self._quotas, self.queue)
        if isinstance(job, Refusal):
            raise job.fault
        planner = plan_inputs if call.embeddings else planner
        round = job.first_round()
        ranking = await wait_for_models(job, round, lambda: planner(job, round))
        if advises and not ranking.admitted:
            await add_advice(job, round, ranking, planner)
        return ranking.to_plan()

    @contextmanager
    def _track(self, job: Job) -> Iterator[None]:
        self.in_flight[job.call.id] = job
        self.busy.set()
        try:
            yield
        finally:
            del self.in_flight[job.call.id]
            if not self.in_flight:
                self.busy.clear()

    async def _refuse(self, refusal: Refusal) -> Ending:
        refusal.fault = self._explain_cancellation(refusal.fault)
        record, raw = build_refusal_record(refusal), None
        if refusal.config.capture_days:
            with suppress(CabidaError):
                raw = refusal.call.content(refusal.config.limits.body_bytes)
        await self._commit(record, raw, named=False)
        return Ending(build_headers(record.id), error=_stamp(refusal.fault, record))

    def _explain_cancellation(self, fault: BaseException) -> BaseException:
        if self.stopping and isinstance(fault, asyncio.CancelledError):
            return CabidaError(_STOPPING, status=503, code="shutting_down", retry_after=1)
        return fault

    async def _commit(self, record: Record, raw: bytes | None, named: bool) -> None:
        for observe in self.observers:
            observe(record)
        days = self.config.capture_days
        capture = Capture(raw, record.at + days * DAY_MS) if raw and days else None
        committed = None if self.ledger.database.is_off else self.recorder.submit(record, capture)
        if record.tip:
            await self.turns.remember(record, named=named)
        if committed and record.status != "cancelled":
            await committed

    async def recall(self, budgets: Sequence[Budget]) -> None:
        """Take up the conversations of earlier runs, and what they spent of these budgets."""
        await self.budgets.recall(budgets)
        await self.turns.secret.get()
        await self.turns.recall()

    @property
    def config(self) -> Config:
        return self.fleet.config

    def fleet_for(self, config: Config) -> Fleet:
        return Fleet(config, self.fleet.services, self.fleet)

    def adopt(self, fleet: Fleet) -> None:
        """Serve new requests from another configuration. Those under way keep the old one."""
        self.fleet = fleet
        self.recorder.capacity = fleet.config.limits.ledger_buffer
        self._quotas.lease_seconds = fleet.config.limits.lease
        self.queue.length = fleet.config.limits.queue

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._quotas.close()
        for deployment in self.fleet.every_deployment():
            deployment.close()
        await self.recorder.close()
        await self.fleet.services.connections.close()
        await self.state.close()
        self.ledger.database.close()


def _find_passphrase(config: Config) -> str:
    """Replicas that have only PostgreSQL in common still have the same keys."""
    if config.redis or config.ledger.startswith("sqlite"):
        return ""
    return "".join(sorted(os.environ.get(key.key_env, "").strip() for key in config.keys.values()))


async def _finish(job: Job, record: Record, delivery: Delivery) -> Ending:
    """Give the caller its answer or its error."""
    main, answer, fault = job.progress.main, job.progress.answer, job.progress.fault
    verdict = outcome = None
    if answer:
        verdict, outcome = answer.attempt.candidate.verdict, answer.outcome
        if not CODECS[job.request.api].ids_carry_signatures:
            await job.memory.keep_signatures(answer.reply.calls)
    elif main:
        verdict = main.subject(fault)[0].verdict
    headers = build_headers(record.id, verdict, record.details.changes, outcome)
    if fault:
        if record.cause == "internal_error" and delivery.opened:
            # No status can be sent now, so the stream itself must say it.
            logger.error("Request %s failed in mid-stream.", record.id, exc_info=fault)
            fault = CabidaError(OWN_FAULT)
        error = _stamp(fault, record)
        return Ending(headers, None, error, delivery.error_event(error), delivery.opened)
    await delivery.finish(headers)
    if answer is None or verdict is None:
        return Ending(headers)
    result: Result = Result(
        request_id=record.id,
        verdict=verdict,
        outcome=outcome,
        changes=record.details.changes,
        cost_usd=usd(record.cost_nanos),
        _reply=answer.reply,
        _content=b"" if delivery.streams else delivery.content,
    )
    return Ending(headers, result)


def _stamp(fault: BaseException, record: Record) -> CabidaError:
    """Give one of our errors its request's id, and raise any other fault."""
    if not isinstance(fault, CabidaError):
        raise fault
    fault.request_id = record.id
    fault.cost_usd = usd(record.cost_nanos)
    # Its frames hold the whole request, in a circle that only the collector frees.
    fault.__traceback__ = None
    return fault
