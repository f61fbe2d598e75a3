"""Call a webhook once at each threshold of each budget, however many gateways there are."""

import asyncio
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import aiohttp

from cabida.core.budget import Balance
from cabida.core.errors import ConfigError
from cabida.server.gateway import Gateway
from cabida.store.alerts import Outbox
from cabida.store.records import Record
from cabida.tls import find_system_context
from cabida.upstream.addresses import find_proxy

CHECK_SECONDS = 0.5
SWEEP_TURNS = 120
"""Every budget is checked this often, for what was recorded late and for a lowered limit."""
WATCH_TURNS = 3
"""A budget that was used is checked for this long, since its record may not be committed yet."""
SEND_SECONDS = 10
MAX_TRIES = 150

logger = logging.getLogger("cabida.server")


class Alerts:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ledger = gateway.pipeline.ledger
        self._outbox = Outbox(self._ledger.database)
        self._used: dict[tuple[str, str | None], int] = {}
        """The turn in which each key and team last had a request."""
        self._turn = 0
        gateway.pipeline.observers.append(self._observe)

    async def watch(self) -> None:
        for self._turn in itertools.count():
            if settings := self._gateway.pipeline.config.alerts:
                with suppress(ConfigError):
                    await self._raise_due(settings.budget_at)
                    await self._send_due(settings.webhook)
            await asyncio.sleep(CHECK_SECONDS)

    def _observe(self, record: Record) -> None:
        self._used["key", record.key_name] = self._used["team", record.team] = self._turn

    async def _raise_due(self, thresholds: Sequence[int]) -> None:
        since = self._turn - WATCH_TURNS
        self._used = {holder: turn for holder, turn in self._used.items() if turn > since}
        budgets = self._gateway.access.budgets
        if self._turn % SWEEP_TURNS:
            budgets = [budget for budget in budgets if (budget.kind, budget.name) in self._used]
        if not budgets:
            return
        used_up = self._gateway.pipeline.budgets.used_up
        run = self._ledger.database.run
        bodies = {
            id: body
            for balance in await run(self._ledger.balances, budgets)
            for id, body in _word_alerts(
                balance, thresholds, (balance.budget, balance.period) in used_up
            )
        }
        if bodies:
            await run(self._outbox.add, bodies)

    async def _send_due(self, webhook: str) -> None:
        run = self._ledger.database.run
        while claimed := await run(self._outbox.claim):
            # A gateway that stops between the call and its note would have it sent again.
            sending = asyncio.create_task(self._send(webhook, *claimed))
            try:
                await asyncio.shield(sending)
            finally:
                await sending

    async def _send(self, webhook: str, id: str, body: str, earlier_tries: int) -> None:
        problem = await _post(webhook, body)
        is_done = not problem or earlier_tries >= MAX_TRIES
        if problem:
            fate = "It is given up" if is_done else "It will be tried again"
            logger.warning("The webhook did not take the alert %s: %s. %s.", id, problem, fate)
        await self._ledger.database.run(self._outbox.settle, id, earlier_tries, is_done)


def _word_alerts(
    balance: Balance, thresholds: Sequence[int], is_used_up: bool
) -> Iterator[tuple[str, str]]:
    """Give the id and the body of each alert that this balance calls for."""
    budget = balance.budget
    for percent in thresholds:
        if balance.spent and (is_used_up or balance.spent * 100 >= percent * budget.nanos):
            period = f"{budget.period}:{balance.period[0]}"
            id = f"{budget.kind}:{budget.name}:{period}:{budget.nanos}:{percent:03}"
            news = "is used up" if percent == 100 else f"has reached {percent}%"
            text = f"A budget {news}. {balance}"
            yield (
                id,
                json.dumps({"id": id, "threshold": percent, **balance.to_json(), "text": text}),
            )


async def _post(webhook: str, body: str) -> str | None:
    """Say what went wrong, and never with the address, which is the webhook's password."""
    timeout = aiohttp.ClientTimeout(total=SEND_SECONDS)
    headers = {"content-type": "application/json"}
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.post(
                webhook,
                data=body,
                proxy=find_proxy(webhook),
                headers=headers,
                allow_redirects=False,
                ssl=find_system_context() or True,
            ) as reply,
        ):
            return None if reply.status < 300 else f"it answered {reply.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return type(error).__name__
