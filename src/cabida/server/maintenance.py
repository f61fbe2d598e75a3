"""A gateway's background tasks: reloading its configuration, and tending its ledger."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from cabida.clock import now_ms
from cabida.config.loader import read_key_variables, read_text
from cabida.config.losses import refuse_losses, remember_retired
from cabida.config.schema import Config
from cabida.core.budget import DAY_MS
from cabida.core.errors import NO_TEMPLATE, CabidaError, ConfigError
from cabida.core.failure import UpstreamFailed
from cabida.fleet.routes import Fleet
from cabida.pipeline.runner import Pipeline
from cabida.server.gateway import Gateway
from cabida.store.api_keys import KeyStore
from cabida.store.database import READ_SECONDS
from cabida.store.limits import read_limits

WATCH_SECONDS = 0.5
FOLLOW_SECONDS = 1
KEYS_SECONDS = 0.25
SPOOL_TURNS = 5
PRUNE_SECONDS = 3600
_NEED_A_RESTART = ("ledger", "redis", "tracing", "log_format")

logger = logging.getLogger("cabida.server")


async def warm(fleet: Fleet) -> None:
    """Load what the first request would wait for. A server that is down is only a warning."""
    for deployment in fleet.deployments.values():
        try:
            lazy = fleet.left_until_needed(deployment) or await fleet.left_unloaded(deployment)
            await deployment.refresh(offline=lazy)
            deployment.endpoint  # noqa: B018 - a missing key or address shows here
        except (UpstreamFailed, ConfigError) as error:
            if isinstance(error, UpstreamFailed) and error.failure.loading:
                logger.warning("%s is loading its model. Requests will wait.", deployment.name)
            else:
                logger.warning("%s is not ready: %s", deployment.name, error.message)
        else:
            for warning in () if lazy else deployment.snapshot.envelope.warnings:
                logger.warning("%s", warning)
        try:
            await deployment.counter(deployment.snapshot)
        except ConfigError as error:
            if error.code != NO_TEMPLATE:
                raise
            logger.warning("%s Until then it can serve only embeddings.", error.message)


async def reload(gateway: Gateway, load: Callable[[], Config]) -> None:
    """Load the edited configuration. If any of it is wrong, the previous one stays in force."""
    pipeline = gateway.pipeline
    try:
        config = await asyncio.to_thread(load)
        refuse_losses(pipeline.config, config)
        config = remember_retired(pipeline.config, config)
        fleet = pipeline.fleet_for(config)
        await warm(fleet)
        # After the last wait, in which a key may have been revoked.
        access = gateway.access.updated(config, gateway.access.stored)
    except CabidaError as error:
        gateway.config_problem = f"The previous configuration stays in force. {error.message}"
        logger.error("%s", gateway.config_problem)
        await _revoke_removed_keys(gateway)
        return
    for name in _NEED_A_RESTART:
        if getattr(config, name) != getattr(pipeline.config, name):
            logger.warning("The change to `%s` takes effect at the next start.", name)
    gateway.access = access
    gateway.config_problem = " ".join(access.problems) or None
    pipeline.adopt(fleet)
    logger.info("The configuration was reloaded.")
    for problem in access.problems:
        logger.error("%s Until then it is disabled.", problem)


async def _revoke_removed_keys(gateway: Gateway) -> None:
    """A mistake elsewhere in an edit must not keep alive a key that the edit removes."""
    config = gateway.pipeline.config
    listed = await asyncio.to_thread(read_key_variables, config.path) if config.path else {}
    # They stay, with no value, so that the gateway never comes to have no keys.
    revoked = {
        name: key.model_copy(update={"key_env": ""})
        for name, key in config.keys.items()
        if listed and key.key_env and listed.get(name) != key.key_env
    }
    if revoked:
        config = config.model_copy(update={"keys": config.keys | revoked})
        gateway.access = gateway.access.updated(config, gateway.access.stored)
        gateway.pipeline.adopt(gateway.pipeline.fleet_for(config))
        logger.warning("The edit removes these keys, so they are disabled: %s.", ", ".join(revoked))


async def watch(
    gateway: Gateway,
    load: Callable[[], Config],
    asked: asyncio.Event,
    adopted: Callable[[Config], object],
) -> None:
    """Reload when the file has changed and then stood still, or when `asked` is set."""
    path = gateway.pipeline.config.path
    applied = seen = _stat_file(path)
    with suppress(ConfigError):
        if path and read_text(path) != gateway.pipeline.config.source.text:
            applied = None  # It was edited while the gateway started.
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(WATCH_SECONDS):
                await asked.wait()
        previous = seen
        seen = _stat_file(path)
        if asked.is_set() or (seen != applied and seen == previous):
            asked.clear()
            applied = seen
            await reload(gateway, load)
            adopted(gateway.pipeline.config)


def _stat_file(path: Path | None) -> tuple[int, ...] | None:
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return status and (status.st_mtime_ns, status.st_size, status.st_ino)


async def follow_keys(gateway: Gateway) -> None:
    """Take up what `cabida keys` changes. While the ledger is down, the keys stay as they were."""
    database = gateway.pipeline.ledger.database
    store, known = KeyStore(database), None
    while True:
        # A connection that has gone silent must not hold up a revocation.
        with suppress(ConfigError, TimeoutError):
            async with asyncio.timeout(READ_SECONDS):
                revision = await database.run(store.read_revision)
            if revision != known:
                async with asyncio.timeout(10 * READ_SECONDS):
                    stored = await database.run(store.read)
                gateway.access = gateway.access.updated(gateway.pipeline.config, stored)
                for key in stored:
                    if key.revoked and key.name not in gateway.pipeline.config.keys:
                        gateway.pipeline.queue.turn_away(key.name)
                known = revision
        await asyncio.sleep(KEYS_SECONDS)


async def follow_ledger(pipeline: Pipeline) -> None:
    """Share what is learned and forgotten, and write the records that a dead process left."""
    ledger, database = pipeline.ledger, pipeline.ledger.database
    healthy_turns = 0
    while True:
        await asyncio.sleep(FOLLOW_SECONDS)
        try:
            limits = await database.run(read_limits, database)
            for deployment in pipeline.fleet.every_deployment():
                await deployment.observations.follow(limits[deployment.setup])
            # After an outage, the living have these turns to write what they could not.
            healthy_turns = 0 if database.outage else healthy_turns + 1
            if healthy_turns and healthy_turns % SPOOL_TURNS == 0:
                await database.run(ledger.take_up_spool)
                await database.run(ledger.record_interrupted)
        except ConfigError:
            healthy_turns = 0


async def prune(pipeline: Pipeline) -> None:
    while True:
        config, ledger = pipeline.config, pipeline.ledger
        before = now_ms() - config.ledger_days * DAY_MS if config.ledger_days else 0
        capture_ms = (config.capture_days or 0) * DAY_MS
        try:
            await ledger.database.run(
                partial(ledger.prune, requests_before_ms=before, capture_ms=capture_ms)
            )
        except ConfigError as error:
            logger.warning("Old records were not pruned. %s", error.message)
        await asyncio.sleep(PRUNE_SECONDS)
