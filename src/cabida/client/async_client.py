"""Configuration in, pipeline out: the only wiring, and the library's async face."""

from __future__ import annotations

import ctypes
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from msgspec.structs import replace

from cabida import jsonio
from cabida.client.arguments import Body, Tools, build_body, resolve_contract
from cabida.client.stream_iterator import StreamIterator
from cabida.config.loader import load_config, parse_config
from cabida.config.schema import Config, DeploymentSettings, normalise_url
from cabida.core.conversation import Api, Json, Text
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.core.events import PartDelta, PartStarted
from cabida.core.failure import UpstreamFailed
from cabida.core.offer import CheckTools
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
from cabida.store.state import MemoryState, State
from cabida.upstream.endpoint import Connections, Endpoint
from cabida.wire.codecs import CODECS
from cabida.wire.detection import detect_api
from cabida.wire.sse import Frame, FrameSplitter

if TYPE_CHECKING:
    from cabida.contracts import Contract

ConfigSource: TypeAlias = str | Path | Mapping[str, Any] | None
UPSTREAM_KEY_ENV = "CABIDA_UPSTREAM_KEY"


def open_ledger(config: Config) -> Ledger:
    return Ledger(Database(config.ledger))


def open_pipeline(config: Config, state: State | None = None) -> Pipeline:
    """Nothing is connected or created until it is needed. `state` stands in for a Redis."""
    if config.redis:
        from cabida.store.redis_state import RedisState

        state = RedisState(config.redis, state)
    return Pipeline(config, open_ledger(config), state or MemoryState())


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
    It can be used again after it is closed, and in a forked child.
    """

    def __init__(self, config: ConfigSource = None, *, upstream: str | None = None) -> None:
        loaded = parse_config(config, None) if isinstance(config, Mapping) else load_config(config)
        self._state = MemoryState()
        self._pipeline = open_pipeline(loaded, self._state)
        self._upstream = upstream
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
        if self._open_in == os.getpid():
            self._open_in = None
            await self._pipeline.close()

    async def count(
        self,
        request: Body,
        *,
        model: str | None = None,
        api: Api | None = None,
        tools: Tools | None = None,
        offline: bool = False,
    ) -> Verdict:
        """The verdict of the deployment that would be chosen, or else of the nearest to fitting.

        The request is counted whole. `plan` shows what its route would do to make it fit.
        """
        call = _build_call(request, model, api, tools, offline=offline)
        return (await (await self._ready()).count(call)).candidates[0]

    async def plan(
        self,
        request: Body,
        *,
        model: str | None = None,
        api: Api | None = None,
        tools: Tools | None = None,
        offline: bool = False,
    ) -> Plan:
        """Every candidate's verdict. Nothing is sent or recorded; `offline` asks no engine."""
        return await (await self._ready()).plan(
            _build_call(request, model, api, tools, offline=offline)
        )

    async def run(
        self,
        request: Body,
        *,
        model: str | None = None,
        api: Api | None = None,
        tools: Tools | None = None,
        contract: type[Output] | Contract[Output] | Mapping[str, Any] | Path | str | None = None,
        check_tools: CheckTools | None = None,
        conversation: str | None = None,
    ) -> Result[Output]:
        """Admit, send, check and record a request. Raises `RequestRejected` if nothing fits it."""
        pipeline = await self._ready()
        call = _build_call(
            request, model, api, tools, contract, check_tools=check_tools, conversation=conversation
        )
        with suppress(InvalidRequest):
            # As bytes, it stays what was asked if the caller's own lists change.
            call = replace(call, body=call.content(pipeline.config.limits.body_bytes))
        result = await pipeline.run(call)
        object.__setattr__(result, "_asked", call)
        return result

    async def stream(
        self,
        request: Body,
        *,
        model: str | None = None,
        api: Api | None = None,
        tools: Tools | None = None,
        contract: type | Contract | Mapping[str, Any] | Path | str | None = None,
        check_tools: CheckTools | None = None,
        conversation: str | None = None,
    ) -> AsyncGenerator[Json]:
        """As `run`, yielding the protocol's own events. A fault at any point is raised."""
        call = _build_call(
            request, model, api, tools, contract, check_tools=check_tools, conversation=conversation
        )
        async with aclosing(self._stream_frames(call)) as frames:
            async for frame in frames:
                if frame.data and frame.data != b"[DONE]":
                    yield jsonio.loads(frame.data)

    async def stream_text(
        self,
        request: Body,
        *,
        model: str | None = None,
        api: Api | None = None,
        conversation: str | None = None,
    ) -> AsyncGenerator[str]:
        """As `stream`, yielding only the answer's text, whatever the protocol."""
        call = _build_call(request, model, api, None, conversation=conversation)
        reader, texts = None, set()
        async with aclosing(self._stream_frames(call)) as frames:
            async for frame in frames:
                if reader is None:
                    body = jsonio.loads(call.content(self._pipeline.config.limits.body_bytes))
                    reader = CODECS[call.api or detect_api(body)].reader(False, None)
                for event in reader.read(frame):
                    if isinstance(event, PartStarted) and isinstance(event.part, Text):
                        texts.add(event.index)
                    elif isinstance(event, PartDelta) and event.index in texts and event.text:
                        yield event.text

    async def _stream_frames(self, call: Call) -> AsyncGenerator[Frame]:
        pipeline = await self._ready()
        splitter = FrameSplitter(pipeline.config.limits.reply_bytes)
        async with aclosing(
            StreamIterator(partial(pipeline.answer, replace(call, stream=True)))
        ) as stream:
            while piece := await stream.read():
                for frame in splitter.feed(piece):
                    yield frame
            if error := stream.serving.result().error:
                raise error

    async def _ready(self) -> Pipeline:
        if self._open_in != os.getpid():
            if self._open_in:
                leave_to_parent(self._pipeline)
            self._pipeline = open_pipeline(self._pipeline.config, self._state)
            self._open_in = os.getpid()
        if upstream := self._upstream:
            deployments = await discover(upstream)
            if self._upstream:
                self._upstream = None
                config = with_deployments(self._pipeline.config, deployments)
                self._pipeline.adopt(self._pipeline.fleet_for(config))
        return self._pipeline


def _build_call(
    request: Body,
    model: str | None,
    api: Api | None,
    tools: Tools | None,
    contract: object = None,
    **options: Any,
) -> Call:
    body, api = build_body(request, api, tools)
    return Call(body=body, model=model, api=api, contract=resolve_contract(contract), **options)
