"""Each deployment's windows, price and health, for `cabida models`, the console and `doctor`."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime

from cabida.clock import today
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.core.money import Price
from cabida.core.windows import KINDS, Figure
from cabida.fleet.deployment import Deployment
from cabida.fleet.lessons import Learned
from cabida.fleet.routes import Fleet


async def describe(
    fleet: Fleet, deployments: Sequence[Deployment], *, offline: bool = False
) -> list[Json]:
    return list(await asyncio.gather(*(_describe(fleet, each, offline) for each in deployments)))


async def _describe(fleet: Fleet, deployment: Deployment, offline: bool) -> Json:
    problems = []
    if not offline and await fleet.left_unloaded(deployment):
        offline = True
        problems.append(f"{deployment.name} is not loaded, and is left so until it is needed.")
    try:
        await deployment.refreshed(offline=offline)
    except CabidaError as error:
        problems.append(f"{deployment.name} gave no window: {error.message}")
    (cooling,) = await fleet.coolings([deployment])
    snapshot = deployment.snapshot
    envelope, figures = snapshot.envelope, snapshot.windows.known
    share, price = snapshot.windows.usable_share, envelope.price
    return {
        "deployment": deployment.name,
        "engine": deployment.engine.name,
        "model": snapshot.model,
        "api": deployment.api,
        **{f"{kind}_context_window": getattr(figures.get(kind), "tokens", None) for kind in KINDS},
        "window": envelope.window,
        "usable_share": share and round(share, 4),
        "input_limit": envelope.usable_input(),
        "max_input_tokens": envelope.max_input_tokens,
        "max_output_tokens": envelope.max_output_tokens,
        "price": price and _rates(price),
        "sources": {kind: _source(each) for kind, each in figures.items()},
        "cooling": cooling and str(cooling),
        "learned": [_learned(each) for each in deployment.learned()],
        "stale": snapshot.stale,
        "warnings": problems or list(envelope.warnings),
    }


def _learned(each: Learned) -> Json:
    what = {
        "window": f"a window of {each.tokens:,} tokens",
        "input": f"an input cap of {each.tokens:,} tokens",
        "rate": f"a rate of {each.tokens:,} tokens a minute",
        "drift": f"bounds wider by {each.share:.0%} and {each.tokens:,} tokens",
    }[each.kind]
    return {
        "kind": each.kind,
        "tokens": each.tokens,
        "share": each.share,
        "key": each.key,
        "summary": what + (f" for key {each.key}" if each.key else ""),
        "source": "reported usage" if each.kind == "drift" else "a refusal",
        "request_id": each.request_id,
        "time": _moment(each.at),
        "until": each.until and _moment(each.until),
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _source(figure: Figure) -> Json:
    verified = figure.verified_date
    return {
        "source": figure.source,
        "verified_date": verified and verified.isoformat(),
        "age_days": verified and (today() - verified).days,
    }


def _rates(price: Price) -> dict[str, object]:
    shown = ("input", "output", "cached_input", "cache_write")
    return {name: getattr(price.rates, name) for name in shown} | {"source": price.source}
