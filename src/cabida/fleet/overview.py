"""Each deployment's windows, price and health, for `cabida models`, the console and `doctor`."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from cabida.clock import today
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.core.money import Price
from cabida.core.windows import KINDS, Figure
from cabida.fleet.deployment import NO_KEY, Deployment, read_cooldowns
from cabida.fleet.learned_limits import lapses_at
from cabida.fleet.routes import Fleet
from cabida.store.limits import Scope
from cabida.store.records import time_of

KNOCK_SECONDS = 1
SILENCE_STANDS = 60
"""For how many seconds an engine that took no connection is said to be down."""
_LIMITS = {
    "window": "a window of {:,} tokens",
    "input": "an input cap of {:,} tokens",
    "rate": "a rate of {:,} tokens a minute",
}
_LIVE = ("the engine", "the model's metadata")


async def refresh_facts(deployments: Sequence[Deployment], patience: float) -> None:
    """Have the operator's own servers say what they serve now. No model is loaded by it."""

    async def ask(deployment: Deployment) -> None:
        with suppress(CabidaError, TimeoutError):
            async with asyncio.timeout(patience):
                if not await deployment.is_unloaded():
                    await deployment.refresh()

    own = (
        deployment
        for deployment in deployments
        if not (deployment.engine.hosted or deployment.engine.loads_when_asked)
    )
    await asyncio.gather(*map(ask, own), *(_knock(each, patience) for each in deployments))


async def _knock(deployment: Deployment, patience: float) -> None:
    """See whether one of the operator's own servers takes a connection."""
    if deployment.engine.hosted:
        return
    with suppress(CabidaError, TimeoutError):
        async with asyncio.timeout(patience):
            await deployment.locate()
            if (is_up := await deployment.endpoint.takes_connections()) is not None:
                deployment.silent_at = None if is_up else time.time()


def is_silent(deployment: Deployment) -> bool:
    return bool(deployment.silent_at and time.time() - deployment.silent_at < SILENCE_STANDS)


async def describe(
    fleet: Fleet, deployments: Sequence[Deployment], scope: Scope = NO_KEY, *, offline: bool = False
) -> list[Json]:
    described = (_describe(fleet, deployment, scope, offline) for deployment in deployments)
    return list(await asyncio.gather(*described))


async def _describe(fleet: Fleet, deployment: Deployment, scope: Scope, offline: bool) -> Json:
    problems = []
    if not offline and await fleet.left_unloaded(deployment):
        offline = True
        problems.append(f"{deployment.name} is not loaded, and is left so until it is needed.")
    try:
        await deployment.refresh(offline=offline)
    except CabidaError as error:
        problems.append(f"{deployment.name} gave no window: {error.message}")
    if not offline:
        await _knock(deployment, KNOCK_SECONDS)
    (cooldown,) = await read_cooldowns([deployment])
    snapshot = deployment.observations.snapshot(scope)
    envelope, figures = snapshot.envelope, snapshot.windows.known
    real = deployment.settings.real_context_window
    if real and real.at_least:
        bound = Figure(real.tokens, real.source or "configuration", real.verified_date)
        sourced = figures | {"real": bound}
    else:
        sourced = figures
    share, price = snapshot.windows.usable_share, envelope.price
    embedding_limit = find_embedding_limit(deployment, scope)
    return {
        "deployment": deployment.name,
        "engine": deployment.engine.name,
        "model": snapshot.model,
        "api": deployment.api,
        **{f"{kind}_context_window": getattr(figures.get(kind), "tokens", None) for kind in KINDS},
        "real_at_least": real.tokens if real and real.at_least else None,
        "window": envelope.window,
        "usable_share": share and round(share, 4),
        "embeds": snapshot.embeds,
        "input_limit": embedding_limit if snapshot.embeds else envelope.usable_input(),
        "embedding_limit": embedding_limit,
        "max_input_tokens": envelope.max_input_tokens,
        "max_output_tokens": envelope.max_output_tokens,
        "price": price and _describe_rates(price),
        "sources": {
            kind: _describe_source(figure, deployment.heard_at) for kind, figure in sourced.items()
        },
        "cooling": cooldown and str(cooldown),
        "heard_at": deployment.heard_at and _format_time(deployment.heard_at),
        "unreachable": is_silent(deployment),
        "learned": [*_describe_limits(deployment), *_describe_drift(deployment)],
        "stale": snapshot.stale,
        "warnings": problems or list(envelope.warnings),
    }


def find_embedding_limit(deployment: Deployment, scope: Scope = NO_KEY) -> int | None:
    """The longest text that it embeds, by what refusals of embeddings have shown too."""
    snapshot = deployment.observations.snapshot(Scope(scope.key_name, "embeddings"))
    return snapshot.envelope.embedding_limit()[0]


def _describe_limits(deployment: Deployment) -> Iterator[Json]:
    for limit in deployment.observations.limits:
        scope = limit.scope
        summary = _LIMITS[limit.kind].format(limit.tokens)
        summary += " for embeddings" * (scope.kind == "embeddings")
        summary += " with the same beta headers" * bool(scope.betas)
        yield _describe_learned(limit.kind, limit.tokens, summary, scope.key_name) | {
            "source": "a refusal",
            "request_id": limit.request_id,
            "time": _format_time(limit.at / 1000),
            "until": _format_time(lapses_at(limit)),
        }


def _describe_drift(deployment: Deployment) -> Iterator[Json]:
    for (key_name, _), drift in deployment.observations.drifts.items():
        if (wider := drift.widening) and (wider.offset or wider.share):
            summary = f"bounds wider by {wider.share:.0%} and {wider.offset:,} tokens"
            yield _describe_learned("drift", wider.offset, summary, key_name) | {
                "share": wider.share,
                "source": "reported usage",
                "request_id": drift.latest_miss,
                "time": _format_time(time_of(drift.latest_miss)),
                "until": None,
            }


def _describe_learned(kind: str, tokens: int, summary: str, key_name: str) -> Json:
    summary += f" for key {key_name}" if key_name else ""
    return {"kind": kind, "tokens": tokens, "share": 0, "key": key_name or None, "summary": summary}


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _describe_source(figure: Figure, heard_at: float | None) -> Json:
    verified = figure.verified_date
    return {
        "source": figure.source,
        "verified_date": verified and verified.isoformat(),
        "age_days": verified and (today() - verified).days,
        "read_at": _format_time(heard_at) if heard_at and figure.source in _LIVE else None,
    }


def _describe_rates(price: Price) -> dict[str, object]:
    shown = ("input", "output", "cached_input", "cache_write")
    return {name: getattr(price.rates, name) for name in shown} | {"source": price.source}
