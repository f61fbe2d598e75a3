"""Each deployment's windows, price and health, for `cabida models`, the console and `doctor`."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from cabida.clock import today
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.core.money import Price
from cabida.core.windows import KINDS, Figure
from cabida.fleet.deployment import Deployment
from cabida.fleet.learned_limits import Learned
from cabida.fleet.routes import Fleet

SILENCE_STANDS = 60
"""For how many seconds an engine that took no connection is said to be down."""
_LIVE = ("the engine", "the model's metadata")


async def glance(deployments: Sequence[Deployment], patience: float) -> None:
    """Have the operator's own servers say what they serve now. No model is loaded by it."""

    async def ask(deployment: Deployment) -> None:
        with suppress(CabidaError, TimeoutError):
            async with asyncio.timeout(patience):
                if not await deployment.is_unloaded():
                    await deployment.refreshed()

    own = (each for each in deployments if not (each.engine.hosted or each.engine.loads_when_asked))
    await asyncio.gather(*map(ask, own))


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
    real, silent_at = deployment.settings.real_context_window, deployment.silent_at
    if real and real.at_least:
        bound = Figure(real.tokens, real.source or "configuration", real.verified_date)
        sourced = figures | {"real": bound}
    else:
        sourced = figures
    share, price = snapshot.windows.usable_share, envelope.price
    return {
        "deployment": deployment.name,
        "engine": deployment.engine.name,
        "model": snapshot.model,
        "api": deployment.api,
        **{f"{kind}_context_window": getattr(figures.get(kind), "tokens", None) for kind in KINDS},
        "real_at_least": real.tokens if real and real.at_least else None,
        "window": envelope.window,
        "usable_share": share and round(share, 4),
        "input_limit": envelope.usable_input(),
        "max_input_tokens": envelope.max_input_tokens,
        "max_output_tokens": envelope.max_output_tokens,
        "price": price and _rates(price),
        "sources": {kind: _source(each, deployment.heard_at) for kind, each in sourced.items()},
        "cooling": cooling and str(cooling),
        "heard_at": deployment.heard_at and _moment(deployment.heard_at),
        "unreachable": bool(silent_at and time.time() - silent_at < SILENCE_STANDS),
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


def _source(figure: Figure, heard_at: float | None) -> Json:
    verified = figure.verified_date
    return {
        "source": figure.source,
        "verified_date": verified and verified.isoformat(),
        "age_days": verified and (today() - verified).days,
        "read_at": _moment(heard_at) if heard_at and figure.source in _LIVE else None,
    }


def _rates(price: Price) -> dict[str, object]:
    shown = ("input", "output", "cached_input", "cache_write")
    return {name: getattr(price.rates, name) for name in shown} | {"source": price.source}
