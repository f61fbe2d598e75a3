"""One deployment: how to reach it, a snapshot of what is known, and the way to add to that."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from cabida.config.deployment_settings import MEASURED, DeploymentSettings
from cabida.config.schema import Config
from cabida.core.conversation import Api, Request
from cabida.core.count import Counter
from cabida.core.errors import NO_TEMPLATE, CabidaError, ConfigError
from cabida.core.failure import NO_CONNECTION, Failure, UpstreamFailed, unreachable
from cabida.engines import ENGINES
from cabida.fleet import counters
from cabida.fleet.cooldown import Cooldown, decode_cooldown
from cabida.fleet.endpoints import connect
from cabida.fleet.evidence import Evidence
from cabida.fleet.idle import IdleTimer
from cabida.fleet.observations import FRESH_SECONDS, Observations
from cabida.fleet.snapshot import Snapshot, build_snapshot
from cabida.fleet.traffic import Traffic
from cabida.store.ledger import Ledger
from cabida.store.limits import Scope
from cabida.store.state import State
from cabida.upstream.addresses import is_private
from cabida.upstream.endpoint import MAX_LOAD_SECONDS, Connections, Endpoint, read_key
from cabida.wire.codecs import CODECS

if TYPE_CHECKING:
    from cabida.tokenizers.ctok_counter import CtokCounter

PATIENCE_SECONDS = 0.25
"""How long a request waits for an engine to confirm what it said before."""
DESCRIBED_SECONDS = 3600
UNDESCRIBED_SECONDS = 60
"""How long a provider's description of a model stands, and how long its failure to give one."""
IDLE_TIMEOUTS_TO_LOAD = 5
NO_KEY = Scope()
STRANGE_REPLY = (AttributeError, KeyError, TypeError)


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
        self.engine = engine = ENGINES[settings.engine].serving(
            settings.model or name, settings.api
        )
        self.api = settings.api or engine.api
        self.key_env = settings.api_key_env or engine.key_env
        self.takes_key = bool(self.key_env or engine.hosted or settings.api_key_command)
        self.cap_field = settings.output_cap_field or engine.cap_field
        self.has_template = settings.tokenizer not in (None, *counters.TIKTOKEN_VOCABULARIES)
        self.image_tokens = settings.image_tokens or counters.DEFAULT_IMAGE_TOKENS
        identity = (name, settings.engine, settings.base_url, settings.model, settings.tokenizer)
        place = filter(None, (settings.region, settings.project))
        self.setup = xxh3_64_hexdigest(repr((*identity, settings.chat_template, *place)).encode())
        """A hash of what it is, so that nothing learned outlives a change to it."""
        if headers is not None:
            # One account's rate limit must not hold up another's.
            self.setup = sha256(f"{self.setup}{read_key(headers)}".encode()).hexdigest()[:16]
        self.is_local = engine.self_hosted or (
            not engine.hosted and bool(settings.base_url) and is_private(settings.base_url or "")
        )
        """It may be a slow machine's, and so is waited for as a self-hosted engine is."""
        idle = settings.idle_timeout
        self.load_seconds = min(
            idle * IDLE_TIMEOUTS_TO_LOAD if idle else settings.stated_timeout or MAX_LOAD_SECONDS,
            settings.stated_timeout or math.inf,
        )
        self.attempts: dict[IdleTimer, None] = {}
        """Those that this process has under way on a local engine, oldest first."""
        self.traffic = Traffic(self.setup, services.state, self.attempts)
        self._config, self._connections, self._headers = config, services.connections, headers
        surveyed = partial(build_snapshot, name, settings, config)
        self.observations = Observations(self.setup, surveyed, services.state, services.ledger)
        self._recalled = False
        self._asking: asyncio.Task[Failure | None] | None = None
        self._ask_after = 0.0
        self.heard_at: float | None = None
        self.silent_at: float | None = None
        """When its engine last said what it serves, and when since then it took no connection."""
        self._located = False
        self._counter: tuple[object, Counter] | None = None
        self.ctok_counter: CtokCounter | None = None
        """A slower and closer count than its counter's, where there is one."""
        self.lacks: str | None = None
        """The vocabulary that its counter is doing without."""

    @cached_property
    def endpoint(self) -> Endpoint:
        """Raises `ConfigError` where the address or key is missing: counting needs neither."""
        return self._endpoints[0]

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        settings, limit = self.settings, self._config.limits.reply_bytes
        if self._headers is None or not settings.base_url:
            endpoints = connect(self.name, settings, self.engine, self._config, self._connections)
            for endpoint in endpoints:
                endpoint.idle_seconds = settings.idle_timeout or math.inf
                endpoint.load_seconds = self.load_seconds
            return endpoints
        own = partial(Endpoint, api=self.api, reply_bytes=limit, headers=self._headers)
        return [own(self._connections, settings.base_url)]

    @property
    def is_loading(self) -> bool:
        """Is a question to its engine being held until the model is in memory?"""
        return "endpoint" in vars(self) and self.endpoint.loading > 0

    async def locate(self) -> None:
        """Where the engine has several usual addresses, settle on the one at which it is."""
        if self._located or len(self._endpoints) == 1 or not self.engine.fingerprint:
            return
        path, sign = self.engine.fingerprint
        for endpoint in self._endpoints:
            try:
                if sign in await endpoint.ask(path):
                    self.endpoint, self._located = endpoint, True
                    return
            except UpstreamFailed as error:
                # It may be loading or want another key, which is the failure worth reporting.
                if error.failure.kind in ("overload", "authentication"):
                    self.endpoint = endpoint

    async def is_unloaded(self) -> bool:
        """Would asking for its window make its server load the model?"""
        with suppress(ConfigError, UpstreamFailed, *STRANGE_REPLY):
            await self.locate()
            return await self.engine.is_unloaded(self.endpoint, self.settings.model)
        return False

    def headers_in_force(self, callers: Mapping[str, str]) -> Mapping[str, str]:
        """Edits depend on the protocol's version, which the deployment may have fixed."""
        return {**callers, **self.settings.headers} if self.settings.headers else callers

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

    def reads_billing_header(self, request: Request) -> bool:
        return self.engine.may_be_anthropic(self.api_for(request))

    def scope_for(self, scope: Scope, request: Request, headers: Mapping[str, str]) -> Scope:
        """Add to a scope the beta features of these headers that would reach this deployment."""
        asked = self.headers_in_force(headers).get(CODECS[self.api_for(request)].beta_header)
        if not asked:
            return scope
        betas = sorted({beta.strip() for beta in asked.split(",")})
        return replace(scope, betas=xxh3_64_hexdigest(repr(betas).encode()))

    def upstream_headers(self, request: Request, callers: Mapping[str, str]) -> dict[str, str]:
        headers = self.endpoint.passed_on(callers)
        return headers | self.engine.added_headers(request, headers)

    def has_hosted_tools(self, request: Request) -> bool:
        """An unknown server may stand in front of a provider, so it is taken to have them."""
        return self.api_for(request) == request.api and not self.engine.self_hosted

    @property
    def snapshot(self) -> Snapshot:
        """What is known now. Nobody is asked."""
        return self.observations.snapshot(NO_KEY)

    async def refresh(self, scope: Scope = NO_KEY, *, offline: bool = False) -> Snapshot:
        """Ask the engine and the ledger where that is due.

        Raises if no window is to be had, or if the model is loading.
        """
        if not offline and self._ask_after <= time.monotonic():
            await self._ask_engine()
        if not self._recalled:
            self._recalled = True
            await self.observations.recall(self.name)
        snapshot = self.observations.snapshot(scope)
        asking = self._asking
        # What such an engine first says decides what it is sent, so no request goes ahead of that.
        unheard = self.engine.loads_when_asked and self.heard_at is None
        known = snapshot.envelope.window and not unheard
        if offline or asking is None or (known and not asking.done()):
            return snapshot
        # Some servers answer nothing else while they work.
        if self.attempts and self.heard_at and not (asking.done() or self.engine.truncates):
            return snapshot
        failure = None if asking.cancelled() else await asyncio.shield(asking)
        snapshot = self.observations.snapshot(scope)
        if failure and failure.loading and not self.engine.hosted:
            self._ask_after = 0
            raise UpstreamFailed(failure)
        if failure and failure.kind == "timeout" and self.attempts and self.heard_at:
            return snapshot
        down = failure and (self.engine.self_hosted or failure.kind in ("unreachable", "timeout"))
        if failure and down and not self.engine.describes_models and not snapshot.envelope.window:
            self._ask_after = 0
            raise UpstreamFailed(failure)
        return snapshot

    async def observe(self, evidence: Evidence) -> Cooldown | None:
        """Learn from an attempt, and say whether the deployment is now to cool down."""
        if evidence.scope.kind == "probe":
            return None
        failure = evidence.failure
        if failure and (failure.loading or failure.kind in ("overflow", "unreachable")):
            self._ask_after = 0  # It may have been restarted.
        return await self.observations.learn(evidence)

    async def counter(self, snapshot: Snapshot, *, offline: bool = False) -> Counter:
        if self.lacks and counters.has_come(self.lacks, download=not offline):
            self._counter = None
        if self._counter is None or self._counter[0] != snapshot.facts:
            recipe = (self.settings, self.engine, snapshot)
            try:
                if self.has_template:
                    counter = await counters.template_counter(*recipe)
                else:
                    counter = await counters.estimating_counter(*recipe, download=not offline)
                    self.ctok_counter = counters.ctok_counter_for(counter, self.engine)
                    self.lacks = counter.lacks
            except CabidaError as error:
                # Every caller gets an error of its own, since each is stamped with a request's id.
                code = NO_TEMPLATE if error.code == NO_TEMPLATE else None
                raise ConfigError(f"Deployment {self.name!r}: {error.message}", code=code) from None
            self._counter = snapshot.facts, counter
        return self._counter[1]

    def close(self) -> None:
        self.traffic.close()
        if self._asking is not None:
            self._asking.cancel()

    async def _ask_engine(self) -> None:
        first, self._ask_after = self._asking is None, time.monotonic() + FRESH_SECONDS
        if first and not self._is_worth_asking():
            return
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._refresh_facts())
        # Where a stale window would mean silent truncation, the answer is worth waiting for.
        patience = None if first or self.engine.truncates else PATIENCE_SECONDS
        await asyncio.wait([self._asking], timeout=patience)

    def _is_worth_asking(self) -> bool:
        # A marketed window says nothing of what this server was started with.
        served = self.settings.served_context_window
        unstated = not (self.engine.hosted or (served and not served.is_measured))
        # A server tells more than its window, so a saved measurement does not stop the asking.
        figures = self.snapshot.windows.known.values()
        unknown = all(figure.source == MEASURED for figure in figures)
        wanted = self.engine.self_hosted or unstated or unknown
        if self.engine.describes_models:
            wanted = not self.snapshot.catalogued
        try:
            return self.engine.tells_facts and wanted and bool(self.endpoint)
        except ConfigError:
            return False

    async def _refresh_facts(self) -> Failure | None:
        was_located, failure = self._located, await self._fetch_facts()
        if failure and was_located:
            self._located = False  # It may have been restarted at its other address.
            failure = await self._fetch_facts()
        self.silent_at = time.time() if failure and failure.code == NO_CONNECTION else None
        self.heard_at = self.heard_at if failure else time.time()
        if self.engine.describes_models:
            stands = UNDESCRIBED_SECONDS if failure else DESCRIBED_SECONDS
            self._ask_after = time.monotonic() + stands
        return failure

    async def _fetch_facts(self) -> Failure | None:
        model = self.snapshot.model if self.engine.describes_models else self.settings.model
        try:
            await self.locate()
            facts = await self.engine.learn(self.endpoint, model)
        except UpstreamFailed as error:
            return self.engine.classify(error.failure)
        except STRANGE_REPLY:
            strange = f"{self.endpoint.address} does not answer as {self.engine.name} does"
            return unreachable(strange).failure
        self.observations.set_facts(facts)
        return None


async def read_cooldowns(
    deployments: Sequence[Deployment], key_name: str | None = None
) -> list[Cooldown | None]:
    """Read each deployment's cooldown: one that holds for this key or, given none, for any."""
    names = [deployment.observations.cooldown_name for deployment in deployments]
    stored = await deployments[0].observations.state.get_many(names) if names else []
    found = [decode_cooldown(value) if value else None for value in stored]
    if key_name is None or not any(found):
        return found
    return [c if c and c.only_for in (None, key_name) else None for c in found]
