"""What is known of hosted models: genai-prices' windows and prices, under our overlay of caps.

genai-prices is slow to import, so that waits for the first look-up. It matches names by prefix,
which would price a typo as the nearest model, so a name must first be a spelling that it lists.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from functools import cache, lru_cache
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from cabida.core.money import Price, Rates
from cabida.engines import ENGINES, Engine

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_PROVIDERS = sorted(ENGINES.values(), key=lambda engine: engine.resells)
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "hour_write": "cache_write_1h_mtok",
    "audio_input": "input_audio_mtok",
    "audio_output": "output_audio_mtok",
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
}
_MONTH = "(?:0[1-9]|1[0-2])"
_DAY = "(?:0[1-9]|[12][0-9]|3[01])"
_RELEASE = re.compile(
    rf"([-@]20\d\d-?{_MONTH}-?{_DAY}|-latest|:(?:free|thinking|nitro|floor|online))$"
)
_GEMINI_RELEASE = re.compile(rf"gemini.*?(-(?:00\d|{_MONTH}-(?:{_DAY}|20\d\d)|preview|exp))$")
# Bedrock puts the maker first, and a version last: `us.anthropic.claude-haiku-4-5-20251001-v1:0`.
_MAKER_FIRST = re.compile(r"[a-z-]+\.[a-z]")
_VERSION = re.compile(_MAKER_FIRST.pattern + r".*?(-v?\d:\d|-v\d)$")
_MAX_NAME_CHARS = 200


@dataclass(frozen=True, kw_only=True)
class ModelFacts:
    name: str
    provider: str
    context_window: int | None
    max_input_tokens: int | None
    max_output_tokens: int | None
    output_shares_window: bool
    tools: bool | None
    images: bool | None
    price: Price | None
    window_source: str
    verified_date: date | None
    """When the overlay's figures were read; None where it has none for this model."""


class _Caps(Struct, frozen=True, forbid_unknown_fields=True):
    models: tuple[str, ...] = ()
    window: int | None = None
    input: int | None = None
    output: int | None = None
    tools: bool | None = None
    images: bool | None = None
    note: str | None = None


class _Vocabulary(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    models: str
    assumed: bool = False


class _Overlay(Struct, frozen=True, forbid_unknown_fields=True):
    verified_date: date
    source: str
    providers: dict[str, tuple[_Caps, ...]]
    vocabularies: tuple[_Vocabulary, ...]


@lru_cache(maxsize=1024)
def lookup(model: str, provider: str | None, today: date) -> ModelFacts | None:
    """Find a model at one provider or, given none, at the first that offers it."""
    found = _locate(model, provider)
    return _build_facts(*found, today) if found else None


def find_provider(model: str) -> tuple[str, str] | None:
    """The provider that `gpt-4o` or `groq/NAME` means, and its own name for the model."""
    prefix, slash, name = model.partition("/")
    if slash and prefix in ENGINES and _locate(name, prefix):
        return prefix, name
    found = _locate(model, None)
    return (found[1].name, model) if found else None


def _locate(model: str, provider: str | None) -> tuple[str, Engine, ModelInfo] | None:
    name = model.strip().lower().removeprefix("models/")
    if len(name) > _MAX_NAME_CHARS:
        return None
    likely = (
        engine
        for engine in _PROVIDERS
        if engine.bare_names and re.fullmatch(engine.bare_names, name)
    )
    for engine in [ENGINES[provider]] if provider else likely:
        for price_list in engine.price_lists:
            if info := _find(engine.listed_name(name), price_list):
                return engine.listed_name(name), engine.serving(name), info
    return None


def find_vocabulary(model: str) -> tuple[str, bool] | None:
    """The published vocabulary of a hosted model, and whether that is only assumed."""
    name = model[-_MAX_NAME_CHARS:].lower()
    if "embed" in name:  # These add tokens of their own, which we do not know.
        return None
    matching = (entry for entry in _load_overlay().vocabularies if re.search(entry.models, name))
    return next(((entry.name, entry.assumed) for entry in matching), None)


def model_names(engines: Collection[str] = ENGINES) -> list[str]:
    """List the names to suggest: those that resolve to a model with a known window."""
    names: set[str] = set()
    for engine in (
        engine for engine in _PROVIDERS if engine.price_lists and engine.name in engines
    ):
        capped = _load_overlay().providers.get(engine.name, ())
        names.update(name for caps in capped for name in caps.models)
        for info in _price_list(engine.price_lists[0]).models:
            if info.context_window and find_provider(info.id) == (engine.name, info.id):
                names.add(info.id)
            elif info.context_window and engine.resells:
                names.add(f"{engine.name}/{info.id}")
    return sorted(names)


def _stems(name: str) -> Iterator[str]:
    """The name, then the name without each release suffix, or the model it was tuned from."""
    yield name
    if name.startswith("ft:"):
        yield from _stems(name.split(":")[1])
    elif release := _RELEASE.search(name) or _GEMINI_RELEASE.search(name) or _VERSION.match(name):
        yield from _stems(name[: release.start(1)])


def _find(name: str, price_list: str) -> ModelInfo | None:
    spellings = _spellings(price_list)
    for stem in _stems(name):
        if stem in spellings:
            if info := _price_list(price_list).find_model(name):
                return info
            # A tuned model costs more than its base, so it never borrows that price.
            return (
                replace(spellings[stem], prices=[]) if name.startswith("ft:") else spellings[stem]
            )
    return None


def _find_caps(model: str, engine: Engine) -> _Caps | None:
    """Find a model's entry in the overlay. A reseller's model has its maker's caps."""
    for maker, name in engine.makers(model):
        groups = _load_overlay().providers.get(maker, ())
        by_name = {model: group for group in groups for model in group.models}
        for stem in _stems(name):
            if stem in by_name:
                return by_name[stem]
        for stem in _stems(name):
            if (info := _find(stem, ENGINES[maker].price_lists[0])) and info.id in by_name:
                return by_name[info.id]
    return None


def _build_facts(name: str, engine: Engine, info: ModelInfo, today: date) -> ModelFacts:
    found = _find_caps(name, engine)
    caps = found or _Caps()
    tuned_from = lookup(name.split(":")[1], engine.name, today) if name.startswith("ft:") else None
    inherited = tuned_from.context_window if tuned_from else None
    return ModelFacts(
        name=info.id,
        provider=engine.name,
        context_window=caps.window or info.context_window or inherited,
        max_input_tokens=caps.input,
        max_output_tokens=caps.output,
        output_shares_window=engine.output_shares_window,
        tools=caps.tools,
        images=caps.images,
        price=_build_price(info, today),
        window_source=_load_overlay().source if caps.window else _price_source(),
        verified_date=_load_overlay().verified_date if found else None,
    )


def _build_price(info: ModelInfo, today: date) -> Price | None:
    """The day's price. Where it varies by the hour, the dearest, so that budgets hold."""
    if info.prices == []:
        return None
    hours = (datetime.combine(today, time(hour), UTC) for hour in range(24))
    dearest = max(hours, key=lambda hour: _rate(info.get_prices(hour), "input_mtok", 0) or 0)
    listed = info.get_prices(dearest)
    if listed.input_mtok is None and listed != type(listed)():
        return None  # Sold by the minute or the page. A price with no rates at all means free.
    terms = {term for variant in info.price_variants or () for term in variant.when.items()}
    variants = tuple(
        ((key, str(value)), _build_tiers(info.get_prices(dearest, {key: value})))
        for key, value in sorted(terms)
    )
    return msgspec.structs.replace(_build_tiers(listed), variants=variants)


def _build_tiers(listed: ModelPrice) -> Price:
    def rates(size: int) -> Rates:
        known = {name: _rate(listed, unit, size) for name, unit in _RATES.items()}
        return Rates(input=known.pop("input") or 0.0, output=known.pop("output") or 0.0, **known)

    tiered = (getattr(getattr(listed, unit), "tiers", ()) for unit in _RATES.values())
    starts = sorted({tier.start for tiers in tiered for tier in tiers})
    tiers = tuple((start, rates(start + 1)) for start in starts)
    return Price(rates=rates(0), tiers=tiers, source=_price_source())


def _rate(prices: ModelPrice, unit: str, prompt_size: int) -> float | None:
    from genai_prices.types import TieredPrices

    rate = getattr(prices, unit)
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if prompt_size > tier.start)][-1]
    return None if rate is None else float(rate)


@cache
def _spellings(price_list: str) -> dict[str, ModelInfo]:
    """Index a price list's models by every name that it mentions. The first claim wins."""
    spellings: dict[str, ModelInfo] = {}
    for info in _price_list(price_list).models:
        for spelling in (*_literals(info.match), info.id):
            spellings.setdefault(spelling.lower().rstrip("-@"), info)
    # Bedrock's newer endpoints name the same models without their dates and versions.
    for spelling, info in list(spellings.items()):
        for stem in _stems(spelling) if _MAKER_FIRST.match(spelling) else ():
            spellings.setdefault(stem, info)
    return spellings


def _literals(clause: object) -> Iterator[str]:
    for inner in getattr(clause, "or_", None) or getattr(clause, "and_", ()):
        yield from _literals(inner)
    kinds = ("equals", "starts_with", "ends_with", "contains")
    yield from (getattr(clause, kind) for kind in kinds if hasattr(clause, kind))


def _price_list(name: str) -> Provider:
    from genai_prices.data import providers

    return next(provider for provider in providers if provider.id == name)


def _price_source() -> str:
    from genai_prices import __version__

    return f"genai-prices {__version__}"


@cache
def _load_overlay() -> _Overlay:
    from ruamel.yaml import YAML

    text = files("cabida").joinpath("data/catalogue.yaml").read_text("utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), _Overlay)
