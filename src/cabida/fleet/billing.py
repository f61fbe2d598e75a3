"""What a call costs on a deployment, where a provider may have run other models for it."""

from functools import partial

from msgspec.structs import replace

from cabida.clock import today
from cabida.config import catalogue
from cabida.core.conversation import Json
from cabida.core.money import Price
from cabida.core.reply import Usage
from cabida.fleet.snapshot import Snapshot
from cabida.wire import charges

STATED_TIMES, STATED_EXTRA_NANOS = 20, 100_000_000
"""How far above our own figure an upstream's may be: its provider and its add-ons vary."""


def cost(snapshot: Snapshot, engine: str, usage: Usage) -> int | None:
    """In billionths of a dollar, or None where the deployment has no price."""
    price, charged = snapshot.envelope.price, usage.charges
    if price is None:
        return None
    price_of = partial(_price_of, snapshot, engine) if charged.steps else None
    nanos = price.cost(usage, price_of)
    if charged.stated_usd is None:
        return nanos
    ours = price.cost(replace(usage, charges=replace(charged, stated_usd=None)), price_of)
    return nanos if 0 <= nanos <= STATED_TIMES * ours + STATED_EXTRA_NANOS else ours


def _price_of(snapshot: Snapshot, engine: str, model: str) -> Price | None:
    other, own = (catalogue.lookup(each, engine, today()) for each in (model, snapshot.model))
    return other.price if other and not (own and own.name == other.name) else None


def most(snapshot: Snapshot, engine: str, body: Json, prompt: int, output: int) -> int:
    """The dearest that this request allows."""
    usages = charges.allowed(body, prompt, output)
    return max([cost(snapshot, engine, usage) or 0 for usage in usages])
