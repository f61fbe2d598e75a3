"""One module for each engine or provider. No other package knows any of them by name.

Every module here gives an `ENGINE`, and is found by being here.
"""

import os
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cabida.core.failure import UpstreamFailed
from cabida.engines.generic import ENGINE as GENERIC
from cabida.engines.generic import Engine

if TYPE_CHECKING:
    from cabida.upstream.endpoint import Endpoint

_modules = (each.name for each in iter_modules(__path__) if not each.ispkg)
_found = (import_module(f"{__name__}.{name}").ENGINE for name in _modules)
ENGINES: dict[str, Engine] = {engine.name: engine for engine in _found}

__all__ = ["ENGINES", "GENERIC", "Engine", "identify", "provider_at", "providers_with_keys"]


def providers_with_keys() -> list[str]:
    return [name for name, each in ENGINES.items() if each.key_env and os.environ.get(each.key_env)]


def provider_at(base_url: str) -> Engine | None:
    """The hosted provider whose address this is."""
    host = urlsplit(base_url).hostname or ""
    for engine in ENGINES.values():
        usual = urlsplit(engine.base_url or "").hostname
        if engine.key_env and (host == usual or host.endswith(engine.domains)):
            return engine
    return None


async def identify(endpoint: "Endpoint") -> tuple[Engine, list[str]]:
    """Ask a server what it is, and which chat models it serves."""
    try:
        listing = await GENERIC.listing(endpoint)
    except UpstreamFailed as error:
        if error.failure.kind != "not_found":
            raise
        listing = []
    models = [entry["id"] for entry in listing if "embed" not in entry["id"].lower()]
    owners = [entry.get("owned_by") for entry in listing]
    for engine in ENGINES.values():
        if engine.lists_models_as and engine.lists_models_as in owners:
            return engine, models
    for engine in ENGINES.values():
        with suppress(UpstreamFailed):
            if engine.telltale and engine.telltale[1] in await endpoint.ask(engine.telltale[0]):
                return engine, models
    return GENERIC, models
