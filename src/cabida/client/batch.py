"""Run many requests at once, and give their results in order."""

from __future__ import annotations

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Sized
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from msgspec import structs

from cabida.client.arguments import Body, MapOptions
from cabida.client.caller import call_back
from cabida.client.journal import Journal
from cabida.clock import today
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError, InvalidRequest, UnknownModel
from cabida.core.money import NANOS_PER_USD
from cabida.core.output_type import Output
from cabida.core.reply import StopReason
from cabida.fleet.job_budget import JobBudget
from cabida.pipeline.call import Call
from cabida.pipeline.result import Result, ToolCall
from cabida.pipeline.runner import Pipeline

if TYPE_CHECKING:
    from cabida.contracts import Contract

USUAL_CONCURRENCY = 8
"""For each deployment that states no `max_concurrent`."""
LOOKAHEAD = 4
"""How many items are read ahead for each in flight, so that a slow one holds up few others."""
_END: Any = object()


@dataclass(frozen=True, kw_only=True)
class Item(Generic[Output]):
    """What became of one input of `map`."""

    index: int
    """Its place among the inputs."""
    input: Any = field(repr=False)
    """The input as it was given."""
    parsed: Output | None = None
    """None after an error, and where no contract shapes the answer."""
    error: CabidaError | None = None
    """Why it failed, if it did."""
    text: str = ""
    """The answer."""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """As on a `Result`."""
    stop_reason: StopReason | None = None
    """As on a `Result`."""
    cost_usd: float = 0
    """Of all its attempts, in whichever run they were made. 0 where no price is known."""
    resumed: bool = False
    """It was read from the `resume` file, and not sent again."""
    result: Result[Output] | None = field(default=None, repr=False)
    """None if it was resumed, or no answer came."""


class Batch:
    def __init__(
        self,
        pipeline: Pipeline,
        build: Callable[[Body], Call],
        start: Callable[[Coroutine[Any, Any, Item]], asyncio.Task[Item]],
        options: MapOptions,
    ) -> None:
        self._pipeline = pipeline
        self._build = build
        self._start = start
        self._options = options
        self._concurrency = options.get("concurrency") or self._find_concurrency()
        self._places = asyncio.Semaphore(self._concurrency)
        self._journal: Journal | None = None
        self._budget: JobBudget | None = None
        self._spent_nanos = self._failed = 0
        self._cost_usd = 0.0
        self._pending: deque[asyncio.Task[Item]] = deque()
        self._resources = ExitStack()
        self._is_paused = self._is_stopped = False
        resume = options.get("resume")
        self._path = Path(resume).expanduser().absolute() if resume else None

    def supersedes(self, other: Batch) -> bool:
        """Whether the other has this one's file, and its reader has left off, as by `break`."""
        return self._path is not None and other._path == self._path and other._is_paused

    async def stop(self) -> None:
        """Cancel what is in flight, and let go of the file."""
        if not self._is_stopped:  # A second cancellation would cut short a call's billing.
            self._is_stopped = True
            for task in self._pending:
                task.cancel()
        with self._resources:
            await asyncio.gather(*self._pending, return_exceptions=True)

    async def run(self, items: Iterable[Body] | AsyncIterable[Body]) -> AsyncGenerator[Item]:
        """Items are read only while the caller waits, so a caller that stops reads no more."""
        pending, index, fault, has_more = self._pending, 0, None, True
        try:
            self._open(len(items) if isinstance(items, Sized) else None)
            take = await _open_source(items)
            while has_more or pending:
                if has_more:
                    try:
                        given = await take()
                    except Exception as error:
                        given, fault = _END, error  # What has been paid for is given first.
                    self._raise_if_stopped()
                    if has_more := given is not _END:
                        pending.append(self._start(self._begin(index, given)))
                        index += 1
                is_full = len(pending) >= self._concurrency * LOOKAHEAD
                if pending and (pending[0].done() or is_full or not has_more):
                    item = await pending.popleft()
                    self._is_paused = True
                    yield item
                    self._is_paused = False
                    self._raise_if_stopped()
        finally:
            await self.stop()
        if fault:
            raise fault

    def _raise_if_stopped(self) -> None:
        if self._is_stopped:
            raise InvalidRequest(
                "This map was stopped: its client was closed, or a later map took its resume file."
            )

    def _open(self, total: int | None) -> None:
        from tqdm import tqdm

        options, stack = self._options, self._resources
        if self._path:
            self._journal = stack.enter_context(closing(Journal(self._path)))
            self._spent_nanos = self._journal.spent_nanos
        if (usd := options.get("budget_usd")) is not None:
            self._budget = JobBudget(usd, self._spent_nanos, self._save_spending)
        if (shown := options.get("progress")) is None:
            shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._bar = stack.enter_context(tqdm(total=total, unit="item")) if shown else None

    def _find_concurrency(self) -> int:
        try:
            route = self._pipeline.fleet.resolve(self._build(".").model)
        except UnknownModel:
            raise
        except InvalidRequest:  # Each item may name its own model.
            return USUAL_CONCURRENCY
        limits = (deployment.settings.max_concurrent for deployment in route.deployments)
        return sum(limit or USUAL_CONCURRENCY for limit in limits)

    def _begin(self, index: int, given: Body) -> Coroutine[Any, Any, Item]:
        """The request is made at once, since a generator may change what it has given."""
        item: Item = Item(index=index, input=given)
        try:
            return self._finish(item, self._build(given))
        except CabidaError as error:
            return self._finish(replace(item, error=error), None)

    async def _finish(self, item: Item, call: Call | None) -> Item:
        if call:
            item = await self._resume_or_send(item, call)
        self._cost_usd += item.cost_usd
        self._failed += item.error is not None
        if self._bar is not None:
            failed = f", {self._failed} failed" if self._failed else ""
            self._bar.set_postfix_str(f"${self._cost_usd:.4f}{failed}", refresh=False)
            self._bar.update()
        return item

    async def _resume_or_send(self, item: Item, call: Call) -> Item:
        if self._journal is None:
            return await self._send(item, call)
        try:
            contract = self._pipeline.find_contract(call)
            body = call.content(self._pipeline.config.limits.body_bytes)
        except CabidaError as error:
            return replace(item, error=error)
        terms = repr((call.model, call.check_tools, contract and contract.version))
        key = sha256(terms.encode() + body).hexdigest()[:32]
        # An answer that a changed validator refuses may be followed by the one that replaced it.
        while entry := self._journal.take(key):
            if restored := _restore(item, entry, contract):
                return restored
        item = await self._send(item, call)
        self._spent_nanos += round(item.cost_usd * NANOS_PER_USD)
        spending = {} if self._budget else {"spent_nanos": self._spent_nanos}
        if item.result and not item.error:
            self._journal.write({"key": key} | _describe(item, item.result) | spending)
        elif item.cost_usd and spending:
            self._journal.write(spending)
        return item

    async def _send(self, item: Item, call: Call) -> Item:
        try:
            async with self._places:
                result = await self._pipeline.run(structs.replace(call, budget=self._budget))
        except CabidaError as error:
            return replace(item, error=error, cost_usd=error.cost_usd or 0)
        item = replace(
            item,
            result=result,
            text=result.text,
            stop_reason=result.stop_reason,
            cost_usd=result.cost_usd or 0,
        )
        try:
            result.raise_if_invalid()
            parsed = result.outcome.typed_output if result.outcome else None
            return replace(item, parsed=parsed, tool_calls=result.tool_calls)
        except CabidaError as error:
            return replace(item, error=error)

    def _save_spending(self, nanos: int) -> None:
        if self._journal:
            self._journal.write({"spent_nanos": nanos})


async def _open_source(
    items: Iterable[Body] | AsyncIterable[Body],
) -> Callable[[], Coroutine[Any, Any, Body]]:
    if isinstance(items, AsyncIterable):
        return partial(anext, aiter(items), _END)
    if isinstance(items, str | bytes | dict) or not isinstance(items, Iterable):
        raise InvalidRequest(f"map takes a list or a generator of requests, not {items!r:.60}.")
    return partial(call_back, partial(next, await call_back(partial(iter, items)), _END))


def _describe(item: Item, result: Result) -> Json:
    return {
        "index": item.index,
        "output": result.outcome.output if result.outcome else None,
        "text": item.text,
        "tool_calls": list(map(asdict, item.tool_calls)),
        "stop_reason": item.stop_reason,
        "cost_usd": item.cost_usd,
    }


def _restore(item: Item, entry: Json, contract: Contract | None) -> Item | None:
    """None where the entry is damaged, or a validator that has changed now refuses it."""
    from cabida.contracts.terms import Terms

    try:
        parsed = entry["output"]
        if contract and parsed is not None:
            # The contract's version vouches for its written rules, but not for its code.
            outcome = replace(contract, terms=Terms()).check(parsed, today())
            if not outcome.usable:
                return None
            parsed = outcome.typed_output
        return replace(
            item,
            parsed=parsed,
            text=entry["text"],
            tool_calls=[ToolCall(**call) for call in entry["tool_calls"]],
            stop_reason=entry["stop_reason"],
            cost_usd=float(entry["cost_usd"]),
            resumed=True,
        )
    except (KeyError, TypeError, ValueError):
        return None
