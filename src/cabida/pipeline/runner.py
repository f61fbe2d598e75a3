"""The only path to a model: the stages, in their order."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from msgspec.structs import replace

from cabida.config.schema import Config
from cabida.core.errors import OWN_FAULT, CabidaError, OutputRejected
from cabida.core.failure import Failure
from cabida.core.refusal import final_error
from cabida.core.verdict import Plan
from cabida.fleet.deployment import Services
from cabida.fleet.routes import Fleet
from cabida.pipeline.call import Call, Result, Sink, rejection
from cabida.pipeline.check import check
from cabida.pipeline.failover import Stages, fail_over
from cabida.pipeline.holding import HoldingRelay
from cabida.pipeline.intake import arrive, read, take_in
from cabida.pipeline.measure import measure
from cabida.pipeline.measure_inputs import measure_inputs
from cabida.pipeline.plan import make_plan
from cabida.pipeline.relay import Relay
from cabida.pipeline.report import headers_of, record_of, result_of
from cabida.pipeline.reserve import Quotas
from cabida.pipeline.send import Whole, send
from cabida.pipeline.values import (
    FAULTS,
    Answer,
    Arrival,
    Attempt,
    Candidate,
    Checked,
    Intake,
    Parsed,
    Planned,
    Question,
    Report,
)
from cabida.store import signatures
from cabida.store.budgets import Budgets
from cabida.store.decisions import log_decision
from cabida.store.ledger import Ledger
from cabida.store.recorder import Recorder
from cabida.store.records import Record
from cabida.store.state import State
from cabida.store.turns import Turns
from cabida.upstream.endpoint import Connections

_STOPPING = "The gateway is shutting down, and this request outlasted limits.drain_timeout."

logger = logging.getLogger("cabida.pipeline")


class Pipeline:
    def __init__(self, config: Config, ledger: Ledger, state: State) -> None:
        self.ledger, self.state = ledger, state
        self.fleet = Fleet(config, Services(Connections(), state, ledger))
        self.recorder = Recorder(ledger, config.limits.ledger_buffer)
        self.turns = Turns(state, ledger)
        self.observers: list[Callable[[Record], None]] = [log_decision]
        """Each is given every finished record, on the event loop."""
        self.stopping = False
        """Requests that are cancelled from now on are told why."""
        self._quotas = Quotas(state, Budgets(state, ledger, self.recorder), config.limits.lease)

    async def answer(self, call: Call, sink: Sink | None = None) -> Report:
        """Answer a call, and record how it went. With a `sink`, a stream goes there."""
        arrival = arrive(call, self.fleet)
        parsed = intake = relay = answer = checked = result = fault = None
        try:
            await self._quotas.count_request(arrival)
            parsed = await read(arrival)
            if sink and (call.stream or parsed.request.conversation.stream):
                relay = Relay(arrival, parsed.request, sink)
            intake = await take_in(arrival, parsed, self.turns)
            if relay and intake.checks_calls and not intake.whole:
                relay = HoldingRelay(arrival, relay)
            stages = Stages(_plan, self._quotas.reserve, partial(_send, intake, relay))
            answer = await _ask(intake, stages, _first_question(intake))
            if not (fault := answer.fault):
                checked = await check(
                    intake, answer.attempts[-1], partial(_ask_again, intake, stages)
                )
                fault = checked.fault or (_unusable(intake, checked, relay) if sink else None)
            if (
                checked
                and not fault
                and (not relay or intake.whole or checked.repair or checked.reworded)
            ):
                result = result_of(intake, answer, checked)
        except FAULTS as error:
            fault = error
        if self.stopping and isinstance(fault, asyncio.CancelledError):
            fault = CabidaError(_STOPPING, status=503, code="shutting_down", retry_after=1)
        first_ms = relay.first_content_ms if relay else None
        record = record_of(arrival, parsed, intake, answer, checked, fault, bool(relay), first_ms)
        candidate = checked.attempt.candidate if checked else answer.candidate if answer else None
        outcome = checked.outcome if checked else None
        headers = headers_of(arrival.id, candidate, record.details.changes, outcome)
        try:
            # However a request ends, its record is committed before the caller hears of it.
            named = call.conversation or (intake and intake.caller.session)
            await self._commit(record, arrival, parsed, bool(named))
            if (
                checked
                and record.api == "chat"
                and checked.attempt.candidate.snapshot.profile.signs_calls
            ):
                await signatures.keep(self.state, call.owner, checked.reply.parts)
            if record.cause == "internal_error" and relay and relay.opened:
                # No status can be sent now, so the stream itself must say it.
                logger.error("Request %s failed in mid-stream.", arrival.id, exc_info=fault)
                fault = CabidaError(OWN_FAULT)
            if isinstance(fault, CabidaError):
                # Its frames hold the whole request, in a circle that only the collector frees.
                fault.request_id, fault.__traceback__ = arrival.id, None
                ending = relay.ending(fault) if relay else None
                return Report(record, headers, None, fault, ending, bool(relay and relay.opened))
            if fault:
                raise fault
            if relay:
                await relay.finish(headers, result)
            return Report(record, headers, None if relay else result)
        finally:
            if relay:
                relay.close()

    async def run(self, call: Call) -> Result:
        """Get a whole answer. One that breaks its contract is returned, marked as such."""
        report = await self.answer(call)
        if report.error:
            raise report.error
        assert report.result is not None
        return report.result

    async def plan(self, call: Call) -> Plan:
        """Decide without sending. Nothing is recorded."""
        arrival = arrive(call, self.fleet)
        await self._quotas.count_request(arrival)
        intake = await take_in(arrival, await read(arrival), self.turns)
        return (await _planned(intake, _first_question(intake))).plan

    async def _commit(
        self, record: Record, arrival: Arrival, parsed: Parsed | None, named: bool
    ) -> None:
        call, config, captured = arrival.call, arrival.fleet.config, None
        if config.capture_days:
            with suppress(CabidaError):
                captured = parsed.raw if parsed else call.content(config.limits.body_bytes)
        for observe in self.observers:
            observe(record)
        committed = self.recorder.submit(record, captured)
        if record.tip:
            await self.turns.remember(record, named=named)
        if committed and record.status != "cancelled":
            await committed

    async def recall(self) -> None:
        """Take up the conversations and the spending of earlier runs."""
        keys = self.config.keys.items()
        budgeted = {name: each.budget_period for name, each in keys if each.budget_usd is not None}
        await self._quotas.budgets.recall(budgeted)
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


def _first_question(intake: Intake) -> Question:
    thread = intake.thread if intake.route.settings.sticky else None
    return Question(intake.request, thread.stay_on if thread else None)


async def _ask(intake: Intake, stages: Stages, question: Question) -> Answer:
    return await fail_over(intake, await _plan(intake, question), stages)


async def _ask_again(intake: Intake, stages: Stages, question: Question) -> Answer:
    """A repair is fetched whole, whatever has become of the caller's stream."""
    return await _ask(intake, replace(stages, send=partial(_send, intake, None)), question)


async def _planned(intake: Intake, question: Question) -> Planned:
    return await make_plan(intake, question, measure_inputs if intake.call.embeds else measure)


async def _plan(intake: Intake, question: Question) -> Planned:
    try:
        async with asyncio.timeout_at(intake.deadline):
            return await _planned(intake, question)
    except TimeoutError:
        late = Failure(kind="timeout", message="the deadline passed while counting")
        raise final_error([(intake.route.name, late)]) from None


async def _send(intake: Intake, relay: Relay | None, candidate: Candidate) -> Attempt:
    """Under a contract even a stream's answer is fetched whole, so that it can be checked."""
    if relay:
        relay.expect(candidate, partial(headers_of, intake.id, candidate))
    receiver = relay.passage if relay and not intake.whole else Whole()
    return await send(intake, candidate, receiver)


def _unusable(intake: Intake, checked: Checked, relay: Relay | None) -> OutputRejected | None:
    outcome = checked.outcome
    if outcome is None or outcome.status == "valid":
        return None
    # A stream's headers may have gone, and then only an error can say that calls were withheld.
    returned = intake.route.settings.on_invalid == "return" and not (relay and outcome.of_calls)
    return None if returned else rejection(outcome)
