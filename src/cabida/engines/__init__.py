"""One module for each engine or provider. No other package knows any of them by name.

Each module of `cabida.engines` gives an `ENGINE`, and is found by being there. Another package adds
one under the entry point `cabida.engines`, which is loaded only when a configuration names it.

With no `base_url`, a provider is reached where its own SDK would reach it. An address that leads
back to the same gateway is refused. llama.cpp is also looked for on port 9931. These variables are
read:

- For any engine whose key is `X_API_KEY`: `X_BASE_URL`, then `X_API_BASE`, as in `OPENAI_BASE_URL`
  and `ANTHROPIC_BASE_URL`.
- `gemini`: `GOOGLE_GEMINI_BASE_URL`.
- `ollama`: `OLLAMA_HOST`.
- `azure`: `AZURE_OPENAI_ENDPOINT`.
- `foundry`: `ANTHROPIC_FOUNDRY_BASE_URL` or `ANTHROPIC_FOUNDRY_RESOURCE`.
- `bedrock`: `ANTHROPIC_BEDROCK_MANTLE_BASE_URL` for Claude, or else `AWS_BEDROCK_BASE_URL`. Its
  region is `AWS_REGION` or `AWS_DEFAULT_REGION`.
- `vertex`: `ANTHROPIC_VERTEX_BASE_URL` for Claude, or else `GOOGLE_VERTEX_BASE_URL`. Its region is
  `GOOGLE_CLOUD_LOCATION` or `CLOUD_ML_REGION`, and its project is `GOOGLE_CLOUD_PROJECT` or
  `ANTHROPIC_VERTEX_PROJECT_ID`.

The four clouds have some rules of their own:

- On Bedrock and Vertex, a model with `claude` in its name is sent Messages, and any other Chat.
  State `api: messages` for a name that does not say.
- A cloud's bare host gets `https` and its path. On Bedrock that is `/openai/v1` for GPT-5 and
  later, xAI's models and Gemma 4, and `/v1` for other Chat models; a path that you state for those
  is kept. A proxy's `base_url` is used as it is; on Vertex it stands for
  `https://HOST/v1/projects/P/locations/L`, or for `https://HOST/v1` if `project` is stated.
- `azure` at a host that is not Azure's, with no key, signs in if it can and may, and otherwise
  sends no key, since a proxy may need none.
- Claude on Bedrock and Foundry takes no JSON Schema. A contract is put into words and checked as
  usual, and a request with its own schema goes to another deployment. `structured_output: true`
  lifts that.
- Prices are genai-prices' for that cloud, and Anthropic's own for Foundry. State `price` where
  yours differs, and the window too where a deployment's name is not its model's.
- `cabida doctor` gets a token and tries it on a free route. For Chat on Vertex it only gets the
  token.
"""

import os
import re
from copy import copy
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cabida.core.errors import ConfigError, suggest
from cabida.core.failure import UpstreamFailed
from cabida.engines.generic import ENGINE as GENERIC
from cabida.engines.generic import Engine

if TYPE_CHECKING:
    from cabida.upstream.endpoint import Endpoint

_modules = (module.name for module in iter_modules(__path__) if not module.ispkg)
_found = (import_module(f"{__name__}.{name}").ENGINE for name in _modules)
ENGINES: dict[str, Engine] = {engine.name: engine for engine in _found}

__all__ = [
    "ENGINES",
    "GENERIC",
    "Engine",
    "find_engine",
    "identify",
    "provider_at",
    "providers_with_keys",
]


def find_engine(name: str) -> Engine:
    """Find an engine however its name is punctuated. A `ConfigError` completes "engine ..."."""
    if known := ENGINES.get(name) or {_strip_name(key): e for key, e in ENGINES.items()}.get(
        _strip_name(name)
    ):
        return known
    from importlib.metadata import entry_points

    offered = {_strip_name(point.name): point for point in entry_points(group="cabida.engines")}
    if (point := offered.get(_strip_name(name))) is None:
        names = list(dict.fromkeys([*ENGINES, *(point.name for point in offered.values())]))
        raise ConfigError(f"is not one of {', '.join(names)}.{suggest(name, names)}")
    try:
        loaded = point.load()
        engine = loaded() if isinstance(loaded, type) else getattr(loaded, "ENGINE", loaded)
    except Exception as error:
        raise ConfigError(f"could not be loaded from {point.value}: {error!r}") from error
    if not isinstance(engine, Engine):
        raise ConfigError(f"comes from {point.value}, which is not a cabida.engines.Engine")
    # Named by its entry point, so that it can never take a built-in engine's place.
    engine = ENGINES[point.name] = copy(engine)
    engine.name = point.name
    return engine


def _strip_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def providers_with_keys() -> list[str]:
    return [
        name
        for name, engine in ENGINES.items()
        if engine.key_env and os.environ.get(engine.key_env)
    ]


def provider_at(base_url: str) -> Engine | None:
    """The hosted provider whose address this is."""
    host = urlsplit(base_url).hostname or ""
    for engine in ENGINES.values():
        usual = urlsplit(engine.base_url or "").hostname
        if engine.hosted and (host == usual or host.endswith(engine.domains)):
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
        try:
            if engine.fingerprint and engine.fingerprint[1] in await endpoint.ask(
                engine.fingerprint[0]
            ):
                return engine, models
        except UpstreamFailed as error:
            if error.failure.loading:
                raise
    return GENERIC, models
