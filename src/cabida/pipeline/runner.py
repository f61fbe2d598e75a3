"""`plan` and `run`: the only path to a model."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from cabida.config.schema import Config
from cabida.core.conversation import Request
from cabida.core.errors import (
    CabidaError,
    ConfigError,
    OutputRejected,
)
from cabida.core.lineage import Lineage
from cabida.core.money import usd
from cabida.core.verdict import Plan
from cabida.pipeline import health, learning, turns
from cabida.pipeline.call import Call, Result, Sink
from cabida.pipeline.decisions import log_decision
from cabida.pipeline.deployment import Deployment
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.failover import Failover
from cabida.pipeline.fleet import Fleet, Route
from cabida.pipeline.measuring import Measurer
from cabida.pipeline.planning import Planner
from cabida.pipeline.quotas import Quotas
from cabida.pipeline.receivers import Receiver, Relay, Whole
from cabida.store.ledger import Ledger
from cabida.store.recorder import Recorder
from cabida.store.records import Record, label
from cabida.store.state import MemoryState, State
from cabida.upstream.endpoint import Connections
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS

if TYPE_CHECKING:
    from cabida.contracts import Contract, Outcome

RECALLED_TURNS = 2000


class Pipeline:
    def __init__(self, config: Config, ledger: Ledger, state: State) -> None:
        self.ledger, self.state = ledger, state
        self.connections = Connections()
        self.recorder = Recorder(ledger, config.limits.ledger_buffer)
        self.fleet = Fleet(config, self.connections, None)
        self.observers: list[Callable[[Record], None]] = [log_decision]
        """Each is given every finished record, on the event loop."""
        self._quotas = Quotas(state, ledger, config.limits.lease)
        self._turns_recalled: asyncio.Task[None] | None = None

    @property
    def config(self) -> Config:
        return self.fleet.config

    def fleet_for(self, config: Config) -> Fleet:
        return Fleet(config, self.connections, self.fleet)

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
        self._quotas.close()
        for deployment in self.fleet.every_deployment():
            deployment.close()
        await self.recorder.close()
        await self.connections.close()
        await self.state.close()
        self.ledger.database.close()

    async def prepare(self, deployment: Deployment, *, offline: bool = False) -> None:
        """Bring a deployment's figures up to date, from its engine and from the ledger."""
        if not offline:
            await deployment.learn()
        if not deployment.recalled:
            deployment.recalled = True
            await learning.recall(self.ledger, deployment)

    async def plan(self, call: Call) -> Plan:
        """Decide without sending. Nothing is recorded."""
        exchange = Exchange.begin(call, self.fleet)
        await self._open(exchange)
        return (await exchange.planner.plan(exchange.request)).plan

    async def run(self, call: Call) -> Result:
        """Get a whole answer. One that breaks its contract is returned, marked as such."""
        exchange = Exchange.begin(call, self.fleet)
        async with self._recorded(exchange):
            contract = await self._open(exchange)
            exchange.record.streamed = False
            return await self._whole(exchange, contract)

    async def serve(self, exchange: Exchange, sink: Sink) -> Result | None:
        """Answer as the request asks: a stream goes to `sink`, and a whole answer is returned.

        A fault is raised even after the stream has begun; `exchange.in_band` then encodes it.
        """
        async with self._recorded(exchange):
            contract = await self._open(exchange)
            request, limits = exchange.request, exchange.fleet.config.limits
            if exchange.record.streamed:
                sizes = (limits.event_bytes, limits.reply_bytes)
                exchange.relay = Relay(request, sink, exchange.headers, sizes)
            relay = exchange.relay
            if relay and not contract:
                await self._ask(exchange, relay, request)
                first = relay.first_content_at or time.monotonic()
                exchange.record.first_content_ms = int((first - exchange.began) * 1000)
            else:
                result = await self._whole(exchange, contract)
                _refuse_unusable(result.outcome, exchange.planner.route)
                if relay is None:
                    return result
                relay.hold(result._reply)
        await relay.finish()
        return None

    async def _whole(self, exchange: Exchange, contract: Contract | None) -> Result:
        api, outcome = exchange.request.api, None
        codec = CODECS[api]

        async def ask(request: Request) -> Whole:
            answer = Whole()
            await self._ask(exchange, answer, request)
            return answer

        if contract is None:
            answer = await ask(exchange.request)
            reply, content = answer.reply, answer.content
        else:
            from cabida.pipeline import checking

            answer, outcome = await checking.checked(exchange, contract, ask)
            exchange.outcome = outcome
            reply = checking.checked_reply(answer.reply, outcome)
            content = b""
        assert exchange.candidate is not None
        if exchange.candidate.request.api != api or (outcome and outcome.status == "stopped"):
            content = jsonio.dumps(codec.encode_reply(reply, int(time.time())))
        elif contract:
            content = jsonio.dumps(codec.replace_text(answer.body, reply.text))
        return Result(
            request_id=exchange.record.id,
            verdict=exchange.candidate.verdict,
            outcome=outcome,
            changes=exchange.record.details.changes,
            cost_usd=usd(exchange.record.cost_nanos),
            _reply=reply,
            _content=content,
        )

    async def _ask(self, exchange: Exchange, receiver: Receiver, request: Request) -> None:
        await Failover(exchange, receiver, self.state, self._quotas, self.ledger).answer(request)
        exchange.record.status = "answered"

    async def _open(self, exchange: Exchange) -> Contract | None:
        """Read the request, and find its route, its conversation and its contract."""
        call, record, config = exchange.call, exchange.record, exchange.fleet.config
        if call.key:
            await self._quotas.count_request(call.key, record.id)
        lineage = await exchange.read()
        request = exchange.request
        record.route = label(call.model or request.conversation.model or "") or None
        route = call.route or exchange.fleet.resolve(call.model or request.conversation.model)
        record.route = label(route.name)
        if call.key:
            call.key.check_route(route.name)
        exchange.deadline = asyncio.get_running_loop().time() + (call.timeout or route.timeout)
        measurer = Measurer(size=exchange.size, offline=call.offline, headers=call.headers)
        exchange.planner = Planner(
            route=route,
            measurer=measurer,
            prepare=partial(self.prepare, offline=call.offline),
            cooling=partial(health.cooling, MemoryState() if call.offline else self.state),
            probing=call.probing,
            remedies=not call.counting,
        )
        if not (call.probing or call.offline):
            await self._place_in_conversation(exchange, lineage)
        # A route's contract is the operator's rule, which a caller's header cannot replace.
        named = route.settings.contract or call.contract
        if call.contract is not None and not isinstance(call.contract, str):
            named = call.contract
        if named is None:
            return None
        from cabida.pipeline import checking

        contract = checking.contract_for(named, config, trusted=named == route.settings.contract)
        checking.impose(exchange, contract)
        return contract

    async def _place_in_conversation(self, exchange: Exchange, lineage: Lineage) -> None:
        record, planner, said = exchange.record, exchange.planner, exchange.request.conversation
        record.tip, record.frame = lineage.tip, lineage.frame
        if lineage.ancestors or record.conversation:
            await self.recall_turns()
        previous = await turns.extended(self.state, lineage)
        if previous:
            exchange.known_messages = previous.messages
            planner.measurer.previous = previous if previous.frame == lineage.frame else None
        elif said.previous_response_id:
            previous = await turns.by_response(self.state, self.ledger, said.previous_response_id)
            planner.measurer.held = previous
        if previous is None and record.conversation:
            previous = await turns.last_named(self.state, record.key_name, record.conversation)
        if previous and record.conversation in (None, previous.conversation):
            record.conversation, record.parent_id = previous.conversation, previous.request_id
            warm = record.at - previous.at < turns.CACHE_LIFETIME_MS
            if warm and planner.route.settings.sticky:
                planner.stay_on = previous.deployment
        record.conversation = record.conversation or record.id

    async def recall_turns(self) -> None:
        """Pick up the conversations that were under way before a restart."""
        if self._turns_recalled is None:
            self._turns_recalled = asyncio.create_task(self._recall_turns())
        if not self._turns_recalled.done():
            await asyncio.shield(self._turns_recalled)

    async def _recall_turns(self) -> None:
        with suppress(ConfigError, TimeoutError):
            async with asyncio.timeout(learning.RECALL_SECONDS):
                recent = await asyncio.to_thread(self.ledger.newest, limit=RECALLED_TURNS)
            oldest = (time.time() - turns.REMEMBER_SECONDS) * 1000
            for record in reversed(recent):
                if record.tip and record.at > oldest:
                    await turns.remember(self.state, record, named=True)

    @asynccontextmanager
    async def _recorded(self, exchange: Exchange) -> AsyncIterator[None]:
        """However a request ends, its record is committed before the caller hears of it."""
        record = exchange.record
        try:
            yield
        except OutputRejected as error:
            error.request_id = record.id
            raise
        except CabidaError as error:
            exchange.note_error(error)
            raise
        except (asyncio.CancelledError, ConnectionError):
            record.status = "cancelled"
            raise
        except Exception:
            record.status, record.cause = "failed", "internal_error"
            raise
        finally:
            record.duration_ms = int((time.monotonic() - exchange.began) * 1000)
            for observe in self.observers:
                observe(record)
            committed = self.recorder.submit(record, exchange.captured)
            if record.tip:
                await turns.remember(self.state, record, named=bool(exchange.call.conversation))
            if committed and record.status != "cancelled":
                await committed


def _refuse_unusable(outcome: Outcome | None, route: Route) -> None:
    if outcome and outcome.status != "valid" and route.settings.on_invalid == "error":
        code = "contract_stopped" if outcome.status == "stopped" else None
        raise OutputRejected(outcome.message, code=code, details=outcome.to_json())
