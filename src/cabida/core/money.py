"""Prices, and costs as whole billionths of a US dollar so that sums stay exact."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from cabida.core.reply import NO_CHARGES, ModelRun, Usage

NANOS_PER_USD = 1_000_000_000
US_ONLY = ("inference_geo", "us"), 1.1
"""Anthropic's surcharge on every token, which genai-prices does not hold."""
HOUR_WRITE = 2
"""Times the input rate, where a price does not say."""


class Rates(Struct, frozen=True, kw_only=True):
    """USD per million tokens, and per thousand searches."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None
    hour_write: float | None = None
    audio_input: float | None = None
    audio_output: float | None = None
    web_searches: float | None = None
    file_searches: float | None = None


class Price(Struct, frozen=True, kw_only=True):
    rates: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()
    """Rates that replace the first for a prompt above each size, in rising order."""
    variants: tuple[tuple[tuple[str, str], Price], ...] = ()
    """The price that replaces this one under each of a call's `terms`."""
    source: str = "configuration"

    @property
    def is_listed(self) -> bool:
        """It is the provider's list price, and not one that the operator stated."""
        return self.source.startswith("genai-prices")

    def cost(self, usage: Usage, price_of: Callable[[str], Price | None] | None = None) -> int:
        """`price_of` knows the other models that a provider may run for a request."""
        charges, rates = usage.charges, self.rates
        if charges.stated_usd is not None and self.is_listed:
            return round(charges.stated_usd * NANOS_PER_USD)
        if charges == NO_CHARGES:
            return round(self._price_tokens(usage) * 1000)
        micros = 0.0
        for step in (ModelRun(None, usage),) if charges.steps is None else charges.steps:
            price = (price_of(step.model) if price_of and step.model else None) or self
            micros += price._variant_for(charges.terms)._price_tokens(step.usage)
        micros *= US_ONLY[1] if US_ONLY[0] in charges.terms else 1
        micros += 1000 * charges.web_searches * (rates.web_searches or 0)
        micros += 1000 * charges.file_searches * (rates.file_searches or 0)
        micros += 1_000_000 * charges.tool_usd * self.is_listed
        return round(micros * 1000)

    def _variant_for(self, terms: tuple[tuple[str, str], ...]) -> Price:
        return next((price for term, price in self.variants if term in terms), self)

    def _price_tokens(self, usage: Usage) -> float:
        prompt, output, charges = usage.input_tokens or 0, usage.output_tokens or 0, usage.charges
        rates = self.rates
        for threshold, tier in self.tiers:
            if prompt > threshold:
                rates = tier
        read = rates.input if rates.cached_input is None else rates.cached_input
        write = rates.input if rates.cache_write is None else rates.cache_write
        fresh = max(0, prompt - usage.cached_tokens - usage.cache_write_tokens)
        hourly = min(charges.hour_write_tokens, usage.cache_write_tokens)
        heard = min(charges.audio_input_tokens, fresh)
        spoken = min(charges.audio_output_tokens, output)
        return (
            (fresh - heard) * rates.input
            + heard * (rates.audio_input or rates.input)
            + usage.cached_tokens * read
            + (usage.cache_write_tokens - hourly) * write
            + hourly * (rates.hour_write or HOUR_WRITE * rates.input)
            + (output - spoken) * rates.output
            + spoken * (rates.audio_output or rates.output)
        )


def usd(nanos: int | None) -> float | None:
    return None if nanos is None else nanos / NANOS_PER_USD
