"""One deployment: how to reach it, a snapshot of what is known, and the way to add to that."""

import asyncio
import os
import time
from collections.abc import Mapping
from functools import cached_property, partial
from hashlib import sha256

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from cabida.config.schema import Config, DeploymentSettings, normalise_url
from cabida.core.conversation import Api, Request
from cabida.core.count import Counter
from cabida.core.errors import NO_TEMPLATE, CabidaError, ConfigError
from cabida.core.failure import Failure, UpstreamFailed, unreachable
from cabida.engines import ENGINES
from cabida.fleet import counters
from cabida.fleet.evidence import Evidence
from cabida.fleet.health import Cooling
from cabida.fleet.knowledge import FRESH_SECONDS, Knowledge
from cabida.fleet.snapshot import Snapshot, survey
from cabida.store.ledger import Ledger
from cabida.store.state import State
from cabida.upstream.endpoint import Connections, Endpoint, key_in

PATIENCE_SECONDS = 0.25
"""How long a request waits for an engine to confirm what it said before."""


class Services(Struct, frozen=True):
    """What outlives any one version of the configuration."""

    connections: Connections
    state: State
    ledger: Ledger


class Deployment:
    def __init__(
        self,
        name: str,
        settings: DeploymentSettings,
        config: Config,
        services: Services,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`headers` replace the key from the environment, for an SDK that holds its own."""
        self.name, self.settings = name, settings
        self.engine = engine = ENGINES[settings.engine]
        self.api = settings.api or engine.api
        self.key_env = settings.api_key_env or engine.key_env
        self.cap_field = settings.output_cap_field or engine.cap_field
        self.has_template = settings.tokenizer not in (None, *counters.TIKTOKEN_VOCABULARIES)
        self.image_tokens = settings.image_tokens or counters.DEFAULT_IMAGE_TOKENS
        identity = (name, settings.engine, settings.base_url, settings.model, settings.tokenizer)
        self.setup = xxh3_64_hexdigest(repr((*identity, settings.chat_template)).encode())
        """A hash of what it is, so that nothing learned outlives a change to it."""
        if headers is not None:
            # One account's rate limit must not hold up another's.
            self.setup = sha256(f"{self.setup}{key_in(headers)}".encode()).hexdigest()[:16]
        self.queue = asyncio.Lock()
        """Held by the first request in line for a shared window."""
        self._config, self._connections, self._headers = config, services.connections, headers
        surveyed = partial(survey, name, settings, config)
        self._known = Knowledge(self.setup, surveyed, services.state, services.ledger)
        self.cooling_note = self._known.cooling_note
        self._recalled = False
        self._asking: asyncio.Task[Failure | None] | None = None
        self._ask_after = 0.0
        self._counter: tuple[object, Counter] | None = None

    @cached_property
    def endpoint(self) -> Endpoint:
        """Raises `ConfigError` where the address or key is missing: counting needs neither."""
        settings, usual = self.settings, self.engine.address()
        if not (base_url := settings.base_url or (usual and normalise_url(usual))):
            raise ConfigError(f"Deployment {self.name!r} needs a base_url.")
        key = os.environ.get(self.key_env or "", "").strip() if self._headers is None else None
        # A provider's preset at another address may be a proxy that needs no key.
        if key == "" and (settings.api_key_env or (self.key_env and not settings.base_url)):
            raise ConfigError(
                f"Deployment {self.name!r} needs a key: set {self.key_env} in the environment."
            )
        return Endpoint(
            self._connections,
            base_url,
            key=key,
            key_header=self.engine.key_header,
            api=self.api,
            reply_bytes=self._config.limits.reply_bytes,
            headers=self._headers,
        )

    def api_for(self, request: Request) -> Api:
        """A provider that speaks the caller's protocol is sent it untranslated.

        At another address it may be a proxy that speaks less, so only what must is sent that way.
        """
        if self.settings.api:
            return self.settings.api
        if needed := self.engine.api_needed(request, self.snapshot.profile):
            return needed
        if request.api in self.engine.speaks and not (
            self.settings.base_url and request.conversation.is_plain
        ):
            return request.api
        return self.api

    def has_hosted_tools(self, request: Request) -> bool:
        """An unknown server may stand in front of a provider, so it is taken to have them."""
        return self.api_for(request) == request.api and not self.engine.self_hosted

    @property
    def snapshot(self) -> Snapshot:
        """What is known now. Nobody is asked."""
        return self._known.snapshot

    async def refreshed(self, *, offline: bool = False) -> Snapshot:
        """Ask the engine and the ledger where that is due. Raises if no window is to be had."""
        if not offline and self._ask_after <= time.monotonic():
            await self._ask_engine()
        if not self._recalled:
            self._recalled = True
            await self._known.recall(self.name)
        snapshot = self._known.snapshot
        if offline or self._asking is None or snapshot.envelope.window:
            return snapshot
        failure, snapshot = await asyncio.shield(self._asking), self._known.snapshot
        down = failure and (self.engine.self_hosted or failure.kind in ("unreachable", "timeout"))
        if failure and down and not snapshot.envelope.window:
            self._ask_after = 0
            raise UpstreamFailed(failure)
        return snapshot

    async def observe(self, evidence: Evidence) -> Cooling | None:
        """Learn from an attempt, and say whether the deployment is now to cool down."""
        if evidence.failure and evidence.failure.kind in ("overflow", "unreachable"):
            self._ask_after = 0  # It may have been restarted.
        return await self._known.observe(evidence)

    async def counter(self, snapshot: Snapshot, *, offline: bool = False) -> Counter:
        if self._counter is None or self._counter[0] != snapshot.facts:
            recipe = (self.settings, self.engine, snapshot)
            try:
                if self.has_template:
                    counter = await counters.template_counter(*recipe)
                else:
                    counter = await counters.estimating_counter(*recipe, download=not offline)
            except CabidaError as error:
                # Every caller gets an error of its own, since each is stamped with a request's id.
                code = NO_TEMPLATE if error.code == NO_TEMPLATE else None
                raise ConfigError(f"Deployment {self.name!r}: {error.message}", code=code) from None
            self._counter = snapshot.facts, counter
        return self._counter[1]

    def close(self) -> None:
        if self._asking is not None:
            self._asking.cancel()

    async def _ask_engine(self) -> None:
        first, self._ask_after = self._asking is None, time.monotonic() + FRESH_SECONDS
        if first and not self._has_something_to_tell():
            return
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._learn())
        # Where a stale window would mean silent truncation, the answer is worth waiting for.
        patience = None if first or self.engine.truncates else PATIENCE_SECONDS
        await asyncio.wait([self._asking], timeout=patience)

    def _has_something_to_tell(self) -> bool:
        wanted = self.engine.self_hosted or self.snapshot.envelope.window is None
        try:
            return self.engine.tells_facts and wanted and bool(self.endpoint)
        except ConfigError:
            return False

    async def _learn(self) -> Failure | None:
        try:
            facts = await self.engine.learn(self.endpoint, self.settings.model)
        except UpstreamFailed as error:
            return self.engine.classify(error.failure)
        except (AttributeError, KeyError, TypeError):
            strange = f"{self.endpoint.address} does not answer as {self.engine.name} does"
            return unreachable(strange).failure
        await self._known.observe(facts)
        return None
