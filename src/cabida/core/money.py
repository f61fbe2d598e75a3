"""Prices, and costs as whole billionths of a US dollar so that sums stay exact."""

from __future__ import annotations

from msgspec import Struct

from cabida.core.reply import Usage

NANOS_PER_USD = 1_000_000_000


class Rates(Struct, frozen=True, kw_only=True):
    """USD per million tokens."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class Price(Struct, frozen=True, kw_only=True):
    rates: Rates
    tiers: tuple[tuple[int, Rates], ...] = ()
    """Rates that replace the first for a prompt above each size, in rising order."""
    source: str = "configuration"

    def cost(self, usage: Usage) -> int:
        prompt = usage.input_tokens or 0
        rates = self.rates
        for threshold, tier in self.tiers:
            if prompt > threshold:
                rates = tier
        read = rates.input if rates.cached_input is None else rates.cached_input
        write = rates.input if rates.cache_write is None else rates.cache_write
        fresh = max(0, prompt - usage.cached_tokens - usage.cache_write_tokens)
        micros = (
            fresh * rates.input
            + usage.cached_tokens * read
            + usage.cache_write_tokens * write
            + (usage.output_tokens or 0) * rates.output
        )
        return round(micros * 1000)


def usd(nanos: int | None) -> float | None:
    return None if nanos is None else nanos / NANOS_PER_USD
