"""Configuration in, pipeline out: the only wiring, and the library's async face."""

from __future__ import annotations

import asyncio
import ctypes
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, Unpack, overload
from weakref import WeakSet

from msgspec.structs import replace

from cabida.client.arguments import (
    Body,
    CountOptions,
    MapOptions,
    Options,
    build_call,
    check_number,
    check_options,
)
from cabida.client.batch import Batch, Item
from cabida.client.caller import call_back
from cabida.client.content import read_document
from cabida.client.embeddings import Embeddings, embed_texts
from cabida.client.partials import Partial
from cabida.client.room import Built, Chunk, Packed, Room, find_most, measure_room
from cabida.client.splitter import Splitter
from cabida.client.streams import AsyncStream, Reader, read_events, read_partials, read_text
from cabida.config.deployment_settings import DeploymentSettings, normalise_url
from cabida.config.loader import load_config, parse_config
from cabida.config.schema import Config
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.core.failure import UpstreamFailed
from cabida.core.output_type import Output
from cabida.core.refusal import final_error
from cabida.core.verdict import Plan, Verdict
from cabida.engines import identify
from cabida.fleet.loading import wait_while_loading
from cabida.pipeline.call import Call
from cabida.pipeline.result import Result
from cabida.pipeline.runner import Pipeline
from cabida.store.database import Database
from cabida.store.ledger import Ledger
from cabida.store.no_ledger import NoDatabase
from cabida.store.state import MemoryState, State
from cabida.upstream.endpoint import Connections, Endpoint

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from cabida.client.arguments import ContractSource

ConfigSource: TypeAlias = str | Path | Mapping[str, Any] | None
Items: TypeAlias = Iterable[Body] | AsyncIterable[Body]
T = TypeVar("T")
UPSTREAM_KEY_ENV = "CABIDA_UPSTREAM_KEY"


def open_ledger(config: Config) -> Ledger:
    return Ledger(Database(config.ledger))


def open_pipeline(
    config: Config,
    state: State | None = None,
    *,
    ledger: bool = True,
    connections: Connections | None = None,
) -> Pipeline:
    """Nothing is connected or created until it is needed. `state` stands in for a Redis."""
    if config.redis:
        from cabida.store.redis_state import RedisState

        state = RedisState(config.redis, state)
    records = open_ledger(config) if ledger else Ledger(NoDatabase())
    return Pipeline(config, records, state or MemoryState(), connections)


async def discover(upstream: str) -> dict[str, DeploymentSettings]:
    """A deployment for each model that a running server offers, named after it."""
    try:
        base_url = normalise_url(upstream)
    except ValueError as error:
        raise ConfigError(f"The upstream address is wrong: it {error}.") from None
    connections, key = Connections(), os.environ.get(UPSTREAM_KEY_ENV)
    endpoint = Endpoint(connections, base_url, key=key)
    try:
        engine, models = await wait_while_loading(
            partial(identify, endpoint), lambda: endpoint.address
        )
    except UpstreamFailed as error:
        failed = final_error([("upstream", error.failure)])
        if error.failure.kind == "authentication":
            failed.message += f" Put its key in {UPSTREAM_KEY_ENV}."
        raise failed from None
    finally:
        await connections.close()
    if not models:
        raise ConfigError(
            f"{endpoint.address}/models lists no model. Check the address, or load a model."
        )
    key_env = UPSTREAM_KEY_ENV if key else None
    return {
        model: DeploymentSettings(
            engine=engine.name, base_url=base_url, model=model, api_key_env=key_env
        )
        for model in models
    }


def with_deployments(config: Config, deployments: dict[str, DeploymentSettings]) -> Config:
    return config.model_copy(update={"deployments": deployments, "routes": {}, "aliases": {}})


def leave_to_parent(inherited: object) -> None:
    """Never finalise what a fork copied: that would take sockets out of the parent's event loop."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class Cabida:
    """Count, plan and run requests. Use it as an async context manager, or call `aclose`.

    `config` is a file, or a mapping with the keys of `cabida.yaml`; by default the file is found
    as the CLI finds it. `upstream` is a running server's address, in place of any deployments.
    `model` is for requests that name none. With `ledger=False` nothing is recorded.
    It can be used again after it is closed, and in a forked child.

    A request is a text, a path, a list of those, a list of messages, or a whole body in any of the
    three protocols. Every method but `embed` takes these options, which win over the body:

    - `model`: A route, a deployment or a provider's model.
    - `api`: `chat`, `messages` or `responses`, where the body does not show it.
    - `system`, `tools`: Added to the body's own.
    - `max_tokens`, `temperature`, `top_p`, `stop`, `seed`, `reasoning_effort`: Written in the
      request's protocol.
    - `extra_body`: Any other fields, as they are.
    - `check_tools`, `conversation`: How calls are checked; a name for the ledger.
    """

    _model: str | None = None
    _connections: Connections | None = None
    _concurrency: int | None = None

    def __init__(
        self,
        config: ConfigSource = None,
        *,
        upstream: str | None = None,
        model: str | None = None,
        ledger: bool = True,
    ) -> None:
        if not isinstance(ledger, bool):
            raise ConfigError("ledger is True or False. Name its file in the configuration.")
        loaded = parse_config(config, None) if isinstance(config, Mapping) else load_config(config)
        self._open = partial(
            open_pipeline, state=MemoryState(), ledger=ledger, connections=self._connections
        )
        self._pipeline = self._open(loaded)
        self._upstream = upstream
        self._model = model
        self._tasks: set[asyncio.Task[Any]] = set()
        """Of streams and batches, which their readers may have left unfinished."""
        self._batches: WeakSet[Batch] = WeakSet()
        self._entered = 0
        self._open_in: int | None = os.getpid()
        """The process whose pipeline it is. None once that is closed."""

    async def __aenter__(self) -> Self:
        self._entered += 1
        return self

    async def __aexit__(self, *error: object) -> None:
        self._entered -= 1
        if not self._entered:
            await self.aclose()

    async def aclose(self) -> None:
        """Close its connections and its ledger."""
        if self._open_in == os.getpid():
            self._open_in = None
            running = [t for t in self._tasks if t.get_loop() is asyncio.get_running_loop()]
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
            for batch in list(self._batches):
                await batch.stop()
            await self._pipeline.close()

    async def count(
        self, request: Body, *, contract: object = None, **options: Unpack[CountOptions]
    ) -> Verdict:
        """The verdict of the deployment that would be chosen, or else of the nearest to fitting.

        The request is counted whole. `plan` shows what its route would do to make it fit.
        """
        call = self._build_count(request, contract, options)
        return (await (await self._ready()).count(call)).candidates[0]

    async def plan(
        self, request: Body, *, contract: object = None, **options: Unpack[CountOptions]
    ) -> Plan:
        """Every candidate's verdict. Nothing is sent or recorded; `offline` asks no engine."""
        return await (await self._ready()).plan(self._build_count(request, contract, options))

    async def split(
        self,
        text: str | Path,
        *,
        prompt: str = "",
        contract: object = None,
        overlap: int = 0,
        **options: Unpack[CountOptions],
    ) -> list[str]:
        """Cut a text into parts that each fit after `prompt`, with room for a contract's repair.

        Each part repeats about `overlap` tokens of the one before. With none they join to the text.

        `text` may be the `Path` of a text file or a PDF, but not of one with scanned pages. A part
        ends at the best section, paragraph, sentence, line or word near its end. On a route, the
        parts fit the deployment with most room. A repair gets up to three quarters of what is free,
        and `overlap` at most half a part.
        """
        text = await read_document(text) if isinstance(text, Path) else text
        if not isinstance(text, str):
            raise InvalidRequest(f"split takes a text or a path, not {text!r:.60}.")
        check_number("overlap", overlap, 0)
        pipeline = await self._ready()
        build = partial(self._build_count, contract=contract, options=options, prompt=prompt)
        checked = pipeline.find_contract(build("."))
        repairs = checked is not None and checked.constrains_text
        splitter = Splitter(text, lambda part: measure_room(pipeline, build(part)), repairs)
        return await splitter.split(overlap)

    async def pack(
        self,
        build: Callable[[list[Chunk]], Built],
        chunks: Iterable[Chunk],
        *,
        contract: object = None,
        keep_free: int = 0,
        **options: Unpack[CountOptions],
    ) -> Packed[Built, Chunk]:
        """Keep the most chunks, from the first on, of which `build` makes a request that fits.

        The whole of `max_tokens` is left for the answer, and `keep_free` tokens more.
        """
        check_number("keep_free", keep_free, 0)
        if not callable(build) or isinstance(chunks, str) or not isinstance(chunks, Iterable):
            raise InvalidRequest("pack takes a function that makes a request, and then a list.")
        pipeline, ranked = await self._ready(), await call_back(lambda: list(chunks))

        async def measure(number: int) -> Room:
            request = await call_back(lambda: build(ranked[:number]))
            return await measure_room(pipeline, self._build_count(request, contract, options))

        kept = ranked[: await find_most(measure, len(ranked), keep_free)]
        return Packed(await call_back(lambda: build(kept.copy())), kept)

    @overload
    async def run(
        self,
        request: Body,
        *,
        contract: ContractSource[Output] | None = None,
        **options: Unpack[Options],
    ) -> Result[Output]: ...
    @overload
    async def run(
        self, request: Body, *, contract: TypeForm[Output], **options: Unpack[Options]
    ) -> Result[Output]: ...
    async def run(
        self, request: Body, *, contract: object = None, **options: Unpack[Options]
    ) -> Result:
        """Admit, send, check and record a request. Raises `RequestRejected` if nothing fits it."""
        return await (await self._ready()).run(self._build(request, contract, options))

    @overload
    def map(
        self,
        items: Items,
        *,
        contract: ContractSource[Output] | None = None,
        **options: Unpack[MapOptions],
    ) -> AsyncGenerator[Item[Output]]: ...
    @overload
    def map(
        self, items: Items, *, contract: TypeForm[Output], **options: Unpack[MapOptions]
    ) -> AsyncGenerator[Item[Output]]: ...
    async def map(
        self, items: Items, *, contract: object = None, **options: Unpack[MapOptions]
    ) -> AsyncGenerator[Item]:
        """Run each item after `prompt`, several at once, and give what became of them in order.

        `budget_usd` limits the whole job. `resume` names a file that keeps what is finished.

        `prompt` goes before a text or a file, or into a conversation's system prompt. A generator
        is read only a little ahead.

        - `concurrency`: How many are in flight. By default it is the deployment's
          `max_concurrent`, or 8. Its rates and `Retry-After` are kept to in any case.
        - `budget_usd`: The most that the job may cost, repairs and retries included. Each call
          first holds its greatest cost, so a stated `max_tokens` lets more run at once. An item
          that cannot be paid for gets the error `insufficient_quota`.
        - `resume`: A file that keeps each finished answer, in clear text. Run the job again, and
          only items that failed or changed are sent. A new prompt, option, model name or contract
          changes them all.
        - `progress`: A bar with the cost so far, on standard error. By default it is shown on a
          terminal and in a notebook.

        With `resume`, the budget covers every run of the job. A call that was interrupted counts at
        its greatest cost, since its provider may have charged that.
        """
        check_options(options, MapOptions)
        options["concurrency"] = options.get("concurrency") or self._concurrency
        prompt = options.get("prompt", "")
        build = partial(
            build_call, contract=contract, options=options, default_model=self._model, prompt=prompt
        )
        batch = Batch(await self._ready(), build, self._start, options)
        for earlier in list(filter(batch.supersedes, self._batches)):
            await earlier.stop()
        self._batches.add(batch)
        async with aclosing(batch.run(items)) as results:
            async for item in results:
                yield item

    def stream(
        self, request: Body, *, contract: object = None, **options: Unpack[Options]
    ) -> AsyncStream[Json]:
        """As `run`, giving the protocol's own events. A fault at any point is raised."""
        return self._stream(read_events, request, contract, options)

    def stream_text(self, request: Body, **options: Unpack[Options]) -> AsyncStream[str]:
        """As `stream`, giving only the answer's text, whatever the protocol."""
        return self._stream(read_text, request, None, options)

    @overload
    def stream_partial(
        self, request: Body, *, contract: ContractSource[Output], **options: Unpack[Options]
    ) -> AsyncStream[Partial, Output]: ...
    @overload
    def stream_partial(
        self, request: Body, *, contract: TypeForm[Output], **options: Unpack[Options]
    ) -> AsyncStream[Partial, Output]: ...
    def stream_partial(
        self, request: Body, *, contract: object, **options: Unpack[Options]
    ) -> AsyncStream[Partial]:
        """As `run`, giving the output unchecked as it grows. An invalid one raises at the end."""
        return self._stream(read_partials, request, contract, options)

    async def embed(
        self, texts: str | Iterable[str], *, model: str | None = None, dimensions: int | None = None
    ) -> Embeddings:
        """Get a vector for each text. One that is too long is rejected, and never cut."""
        listed = [texts] if isinstance(texts, str) else await call_back(lambda: list(texts))
        return await embed_texts(await self._ready(), listed, model or self._model, dimensions)

    def _build(self, request: Body, contract: object, options: Options) -> Call:
        check_options(options)
        return build_call(request, contract, options, self._model)

    def _build_count(
        self, request: Body, contract: object, options: CountOptions, prompt: str = ""
    ) -> Call:
        check_options(options, CountOptions)
        call = build_call(request, contract, options, self._model, prompt)
        return replace(call, offline=options.get("offline", False))

    def _stream(
        self, read: Reader[T], request: Body, contract: object, options: Options
    ) -> AsyncStream[T]:
        async def produce() -> AsyncGenerator[T | Result]:
            call = self._build(request, contract, options)
            async with aclosing(read(await self._ready(), call, self._start)) as pieces:
                async for piece in pieces:
                    yield piece

        return AsyncStream(produce())

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _ready(self) -> Pipeline:
        if self._open_in != os.getpid():
            if self._open_in:
                leave_to_parent((self._pipeline, *self._batches))
                self._batches.clear()
            self._pipeline = self._open(self._pipeline.config)
            self._open_in = os.getpid()
        if upstream := self._upstream:
            deployments = await discover(upstream)
            if self._upstream:
                self._upstream = None
                config = with_deployments(self._pipeline.config, deployments)
                self._pipeline.adopt(self._pipeline.fleet_for(config))
        return self._pipeline
