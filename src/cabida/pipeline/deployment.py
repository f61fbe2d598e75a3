"""One deployment: its settings, joined with what the catalogue, its engine and experience say."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from fractions import Fraction
from functools import cached_property

from xxhash import xxh3_64_hexdigest

from cabida.config import catalogue
from cabida.config.presets import PRESETS
from cabida.config.schema import Config, DeploymentSettings, WindowSetting, normalise_url
from cabida.core.admission import Envelope
from cabida.core.conversation import Api, Request
from cabida.core.drift import Drift
from cabida.core.errors import ConfigError
from cabida.core.money import Price, Rates
from cabida.core.windows import Figure, Windows
from cabida.upstream import discovery
from cabida.upstream.discovery import EngineFacts
from cabida.upstream.endpoint import Connections, Endpoint, UpstreamFailed

RELEARN_SECONDS = 5
RELEARN_PATIENCE_SECONDS = 0.25
FREE = Price(rates=Rates(input=0, output=0), source="self-hosted")


def today() -> date:
    return datetime.now(UTC).astimezone().date()


@dataclass(frozen=True)
class Lesson:
    """A limit learned from a refusal. It lapses, in case the provider raises it."""

    tokens: int
    until: float


class Deployment:
    def __init__(
        self,
        name: str,
        settings: DeploymentSettings,
        config: Config,
        connections: Connections,
        *,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        """`headers` replace the key from the environment, for an SDK that holds its own."""
        self.name = name
        self.settings = settings
        self.preset = PRESETS[settings.engine]
        self.api = settings.api or self.preset.api
        self.cap_field = settings.output_cap_field or self.preset.cap_field
        self.engine_facts = EngineFacts()
        self.lessons: dict[str, Lesson] = {}
        self.local_drift, self.engine_drift = Drift(), Drift()
        self.recalled = False
        self.failures_in_a_row = 0
        self.queue = asyncio.Lock()
        """Held by the first request in line for a shared window."""
        self._config = config
        self._connections = connections
        self._headers = headers
        self._learning: asyncio.Task[UpstreamFailed | None] | None = None
        self._learned_at = 0.0
        self._envelope: tuple[Envelope, float] | None = None
        identity = (name, settings.engine, settings.base_url, settings.model, settings.tokenizer)
        self.setup = xxh3_64_hexdigest(repr((*identity, settings.chat_template)).encode())

    @property
    def model(self) -> str:
        return self.settings.model or self.engine_facts.model or self.name

    @property
    def serving(self) -> str | None:
        """What the engine says that it serves, which a measurement is tied to."""
        facts = self.engine_facts
        # Other servers are asked only while their window is unknown, so their word comes and goes.
        if not self.preset.self_hosted:
            return self.settings.model
        return f"{facts.model}@{facts.revision[:12]}" if facts.revision else facts.model

    @property
    def key_env(self) -> str | None:
        return self.settings.api_key_env or self.preset.key_env

    @cached_property
    def endpoint(self) -> Endpoint:
        """Raises `ConfigError` where the address or key is missing: counting needs neither."""
        base_url = self.settings.base_url or self.preset.base_url
        if self.settings.engine == "azure" and not base_url:
            resource = os.environ.get("AZURE_OPENAI_ENDPOINT", "").rstrip("/")
            base_url = resource and normalise_url(f"{resource}/openai/v1")
        if not base_url:
            raise ConfigError(f"Deployment {self.name!r} needs a base_url.")
        key = os.environ.get(self.key_env or "", "").strip() if self._headers is None else None
        # A provider's preset at another address may be a proxy that needs no key.
        required = self.settings.api_key_env or (self.key_env and not self.settings.base_url)
        if required and not key and self._headers is None:
            raise ConfigError(
                f"Deployment {self.name!r} needs a key: set {self.key_env} in the environment."
            )
        return Endpoint(
            self._connections,
            base_url,
            key=key,
            key_header=self.preset.key_header,
            api=self.api,
            reply_bytes=self._config.limits.reply_bytes,
            headers=self._headers,
        )

    @property
    def listed(self) -> catalogue.ModelFacts | None:
        """The catalogue's entry. A self-hosted model has no list price, whatever it is called."""
        if self.preset.self_hosted:
            return None
        provider = self.settings.engine if self.preset.key_env else None
        return catalogue.lookup(self.model, provider, today())

    def api_for(self, request: Request) -> Api:
        """A provider that speaks the caller's protocol is sent it untranslated.

        At another address it may be a proxy that speaks less, so only what must is sent that way.
        """
        native = self.settings.api is None and request.api in self.preset.speaks
        if native and (request.conversation.pins or not self.settings.base_url):
            return request.api
        return self.api

    def supports(self, feature: str) -> bool | None:
        """Whether it takes `tools` or `images`, where anyone has said."""
        stated = getattr(self.settings, feature)
        if stated is None:
            stated = getattr(self.engine_facts, feature)
        return getattr(self.listed, feature, None) if stated is None else bool(stated)

    @property
    def structured_output(self) -> bool:
        stated = self.settings.structured_output
        return self.preset.structured_output if stated is None else stated

    @property
    def shared_window(self) -> int | None:
        """The tokens that all its requests in flight must share, if they do."""
        shares = self.settings.shared_window
        if shares is False or (shares is None and self.engine_facts.slots == 1):
            return None
        served = self.windows.served
        return self.engine_facts.served_window or (served and served.tokens) or None

    @property
    def price(self) -> Price | None:
        if stated := self.settings.price:
            return Price(rates=Rates(**stated.model_dump()))
        if self.preset.self_hosted:
            return FREE
        return self.listed.price if self.listed else None

    @property
    def windows(self) -> Windows:
        listed, facts, settings = self.listed, self.engine_facts, self.settings
        marketed = _stated(settings.marketed_context_window)
        if not marketed and listed and listed.context_window:
            marketed = Figure(listed.context_window, listed.window_source, listed.verified_date)
        # An engine may stretch a model past its trained length, and then that is no limit.
        trained = facts.trained_window
        if not marketed and trained and trained >= (facts.served_window or 0):
            marketed = Figure(trained, "the model's metadata")
        served = [_stated(settings.served_context_window)]
        served.append(Figure(facts.served_window, "the engine") if facts.served_window else None)
        if learned := self._lesson("window"):
            served.append(Figure(learned, "an overflow error"))
        smallest = min(filter(None, served), key=lambda figure: figure.tokens, default=None)
        return Windows(marketed, smallest, _stated(settings.real_context_window))

    def stale_figures(self) -> list[str]:
        windows, days = self.windows, self._config.stale_after_days
        figures = {"marketed": windows.marketed, "served": windows.served, "real": windows.real}
        return [
            f"The {kind} window of {self.name} is stale: it {why}."
            for kind, figure in figures.items()
            if figure and (why := figure.staleness(today(), days, self.serving))
        ]

    @property
    def envelope(self) -> Envelope:
        now = time.monotonic()
        if self._envelope is None or self._envelope[1] < now:
            self._envelope = self._build_envelope(), now + RELEARN_SECONDS
        return self._envelope[0]

    def _build_envelope(self) -> Envelope:
        settings, listed, windows = self.settings, self.listed, self.windows
        window, reserve = windows.in_force, settings.reserved_output
        # A stated window outranks the catalogue, and so does it the cap that goes with it.
        listed_input = listed.max_input_tokens if listed else None
        if listed and window and window > (listed.context_window or window):
            listed_input = None
        marketed, served, real = (
            each.tokens if each else None
            for each in (windows.marketed, windows.served, windows.real)
        )
        listed_window = listed.context_window if listed else None
        listed_output = listed.max_output_tokens if listed else None
        own_limit = self.engine_facts.served_window or served or listed_window or marketed
        warnings = self.stale_figures()
        if window is None:
            warnings.append(
                f"No window is known for {self.name}, so nothing is too long for it. "
                "State served_context_window, or run `cabida probe`."
            )
        separate_output = listed and not listed.output_shares_window
        return Envelope(
            deployment=self.name,
            window=window,
            marketed=marketed,
            real=real,
            max_input_tokens=_least(
                settings.max_input_tokens or listed_input, self._lesson("input")
            ),
            max_output_tokens=settings.max_output_tokens or listed_output,
            tokens_per_minute=_least(settings.tokens_per_minute, self._lesson("rate")),
            rate_counts_output=self.preset.rate_counts_output,
            output_shares_window=not (separate_output and window == listed_window),
            stops_at_window=window is None or (window == own_limit and not self.preset.truncates),
            reserve=Fraction(reserve[:-1]) / 100 if isinstance(reserve, str) else reserve,
            margin=settings.margin,
            price=self.price,
            warnings=tuple(warnings),
        )

    def _lesson(self, kind: str) -> int | None:
        lesson = self.lessons.get(kind)
        return lesson.tokens if lesson and lesson.until > time.time() else None

    def teach(self, kind: str, lesson: Lesson) -> None:
        self.lessons[kind] = lesson
        self._envelope = None

    def doubt(self) -> None:
        """Ask the engine again before the next request: it may have been restarted."""
        self._learned_at = 0.0

    async def learn(self) -> None:
        """Keep the engine's facts fresh. Raises only where nothing else gives a window."""
        if self._learning is None or time.monotonic() - self._learned_at > RELEARN_SECONDS:
            first = self._learning is None
            if first and not self._has_something_to_tell():
                return
            if self._learning is None or self._learning.done():
                self._learning = asyncio.create_task(self._ask_engine())
            self._learned_at = time.monotonic()
            # Where a stale window would mean silent truncation, the answer is worth waiting for.
            wait = None if first or self.preset.truncates else RELEARN_PATIENCE_SECONDS
            await asyncio.wait([self._learning], timeout=wait)
        if self.envelope.window is None:
            error = await asyncio.shield(self._learning)
            if error and self.envelope.window is None and self._learning_is_essential(error):
                self.doubt()
                raise UpstreamFailed(error.failure)

    def _has_something_to_tell(self) -> bool:
        if self.settings.engine in ("transformers", "openai", "azure", "anthropic", "gemini"):
            return False
        try:
            return (self.preset.self_hosted or self.envelope.window is None) and bool(self.endpoint)
        except ConfigError:
            return False

    def _learning_is_essential(self, error: UpstreamFailed) -> bool:
        return self.preset.self_hosted or error.failure.kind in ("unreachable", "timeout")

    async def _ask_engine(self) -> UpstreamFailed | None:
        try:
            facts = await discovery.learn(self.settings.engine, self.endpoint, self.settings.model)
        except UpstreamFailed as error:
            return error
        if facts.served_window != self.engine_facts.served_window and self.engine_facts.model:
            self.lessons.pop("window", None)
        self.engine_facts, self._envelope = facts, None
        return None

    def close(self) -> None:
        if self._learning is not None:
            self._learning.cancel()


def _stated(setting: WindowSetting | None) -> Figure | None:
    if setting is None:
        return None
    source = setting.source or "configuration"
    return Figure(setting.tokens, source, setting.verified_date, setting.model)


def _least(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)
