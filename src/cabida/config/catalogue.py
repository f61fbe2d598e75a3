"""What is known of hosted models: genai-prices' windows and prices, under our overlay of caps.

genai-prices is slow to import, so that waits for the first look-up. It matches names by prefix,
which would price a typo as the nearest model, so a name must first be a spelling that it lists.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from functools import cache, lru_cache
from importlib.resources import files
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from cabida.core.money import Price, Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

# Our engine names, in the order that a bare model name is tried, and the price lists for each.
_PRICE_LISTS = {
    "openai": ("openai",),
    "anthropic": ("anthropic",),
    "deepseek": ("deepseek",),
    "mistral": ("mistral",),
    "gemini": ("google",),
    "groq": ("groq",),
    "openrouter": ("openrouter",),
    "azure": ("azure", "openai", "anthropic", "deepseek"),
}
_OPENROUTER_VENDORS = {"openai": "openai", "anthropic": "anthropic", "google": "gemini"}
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", "(?:0[1-9]|[12][0-9]|3[01])"
_RELEASE = re.compile(
    rf"(?:[-@]20\d\d-?{_MONTH}-?{_DAY}|-latest|:(?:free|thinking|nitro|floor|online))$"
)
_GEMINI_RELEASE = re.compile(rf"-(?:00\d|{_MONTH}-(?:{_DAY}|20\d\d)|preview|exp)$")
_LONGEST_NAME = 200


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


class _Overlay(Struct, frozen=True, forbid_unknown_fields=True):
    verified_date: date
    source: str
    providers: dict[str, tuple[_Caps, ...]]


@lru_cache(maxsize=1024)
def lookup(model: str, provider: str | None, today: date) -> ModelFacts | None:
    """Find a model at one provider or, given none, at the first that offers it."""
    name = model.strip().lower().removeprefix("models/")
    if len(name) > _LONGEST_NAME:
        return None
    for engine in [provider] if provider else _likely_providers(name):
        for price_list in _PRICE_LISTS.get(engine, ()):
            if info := _find(name, price_list):
                return _facts(name, engine, info, today)
    return None


def model_names() -> list[str]:
    """The names worth suggesting: those that resolve, unaided, to a model with a known window."""
    names = {name for groups in _overlay().providers.values() for g in groups for name in g.models}
    for engine, price_lists in _PRICE_LISTS.items():
        names.update(
            info.id
            for info in _price_list(price_lists[0]).models
            if info.context_window and engine in _likely_providers(info.id)
        )
    return sorted(names)


def _likely_providers(name: str) -> list[str]:
    if "/" in name:
        return ["groq", "openrouter"]
    # Google's price list also holds the other vendors' models that Vertex resells.
    google = ["gemini"] if name.startswith("gem") else []
    return ["openai", "anthropic", "deepseek", "mistral", *google, "groq"]


def _stems(name: str) -> Iterator[str]:
    """The name, then the name without each release suffix, or the model it was tuned from."""
    yield name
    if name.startswith("ft:"):
        yield from _stems(name.split(":")[1])
    elif release := _RELEASE.search(name) or ("gemini" in name and _GEMINI_RELEASE.search(name)):
        yield from _stems(name[: release.start()])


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


def _caps(name: str, engine: str) -> _Caps | None:
    """The overlay's entry. A reseller's models have the caps that their makers give them."""
    makers = _PRICE_LISTS[engine][1:] or (engine,)
    vendor, _, bare = name.partition("/")
    if engine == "openrouter" and vendor in _OPENROUTER_VENDORS:
        name, makers = bare, (_OPENROUTER_VENDORS[vendor],)
    for maker in makers:
        groups = _overlay().providers.get(maker, ())
        by_name = {model: group for group in groups for model in group.models}
        for stem in _stems(name):
            if stem in by_name:
                return by_name[stem]
        for stem in _stems(name):
            if (info := _find(stem, _PRICE_LISTS[maker][0])) and info.id in by_name:
                return by_name[info.id]
    return None


def _facts(name: str, engine: str, info: ModelInfo, today: date) -> ModelFacts:
    found = _caps(name, engine)
    caps = found or _Caps()
    tuned_from = lookup(name.split(":")[1], engine, today) if name.startswith("ft:") else None
    inherited = tuned_from.context_window if tuned_from else None
    return ModelFacts(
        name=info.id,
        provider=engine,
        context_window=caps.window or info.context_window or inherited,
        max_input_tokens=caps.input,
        max_output_tokens=caps.output,
        output_shares_window=engine != "gemini",
        tools=caps.tools,
        images=caps.images,
        price=_price(info, today),
        window_source=_overlay().source if caps.window else _price_source(),
        verified_date=_overlay().verified_date if found else None,
    )


def _price(info: ModelInfo, today: date) -> Price | None:
    """The day's price. Where it varies by the hour, the dearest, so that budgets hold."""
    if info.prices == []:
        return None
    hourly = (info.get_prices(datetime.combine(today, time(hour), UTC)) for hour in range(24))
    listed = max(hourly, key=lambda prices: _rate(prices, "input_mtok", 0) or 0)
    if _rate(listed, "input_mtok", 0) is None and any(vars(listed).values()):
        return None  # Sold by the minute or the page. A price with no rates at all means free.

    def rates(size: int) -> Rates:
        return Rates(
            input=_rate(listed, "input_mtok", size) or 0.0,
            output=_rate(listed, "output_mtok", size) or 0.0,
            cached_input=_rate(listed, "cache_read_mtok", size),
            cache_write=_rate(listed, "cache_write_mtok", size),
        )

    starts = {tier.start for rate in vars(listed).values() for tier in getattr(rate, "tiers", ())}
    tiers = tuple((start, rates(start + 1)) for start in sorted(starts))
    return Price(rates=rates(0), tiers=tiers, source=_price_source())


def _rate(prices: ModelPrice, unit: str, prompt_size: int) -> float | None:
    from genai_prices.types import TieredPrices

    rate = vars(prices).get(unit)
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if prompt_size > tier.start)][-1]
    return None if rate is None else float(rate)


@cache
def _spellings(price_list: str) -> dict[str, ModelInfo]:
    """Every whole name that a price list mentions. The first model to claim one keeps it."""
    spellings: dict[str, ModelInfo] = {}
    for info in _price_list(price_list).models:
        for spelling in (*_literals(info.match), info.id):
            spellings.setdefault(spelling.lower().rstrip("-@"), info)
    return spellings


def _literals(clause: object) -> Iterator[str]:
    for kind, value in vars(clause).items():
        if kind in ("or_", "and_"):
            for inner in value:
                yield from _literals(inner)
        elif kind in ("equals", "starts_with", "ends_with", "contains"):
            yield value


def _price_list(name: str) -> Provider:
    from genai_prices.data import providers

    return next(provider for provider in providers if provider.id == name)


def _price_source() -> str:
    from genai_prices import __version__

    return f"genai-prices {__version__}"


@cache
def _overlay() -> _Overlay:
    from ruamel.yaml import YAML

    text = files("cabida").joinpath("data/catalogue.yaml").read_text("utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), _Overlay)
