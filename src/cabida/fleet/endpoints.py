"""From a deployment's settings and the environment to its endpoint: where, and as whom."""

import os
from functools import partial
from importlib.util import find_spec

from cabida.config import variables
from cabida.config.deployment_settings import DeploymentSettings, is_header_value, normalise_url
from cabida.config.schema import Config
from cabida.core.errors import ConfigError
from cabida.engines import Engine
from cabida.engines.generic import Place
from cabida.upstream.addresses import is_at, is_exposed
from cabida.upstream.credentials import Credential
from cabida.upstream.endpoint import Connections, Endpoint
from cabida.upstream.key_command import run_key_command

LOOP_ADVICE = (
    "State the provider's address as `base_url`, or start the gateway without the variable "
    "that points its clients here, such as OPENAI_BASE_URL."
)


def connect(
    name: str,
    settings: DeploymentSettings,
    engine: Engine,
    config: Config,
    connections: Connections,
) -> list[Endpoint]:
    """One endpoint for each address at which it may be. Nothing is sent or run yet."""
    try:
        place = _find_place(settings, engine)
        if not (address := engine.address(place)):
            raise ConfigError("needs a base_url.")
        if connections.listening and is_at(address, connections.listening):
            raise ConfigError(f"leads back to this gateway. {LOOP_ADVICE}")
        headers = {
            header: _expand_header(header, value) for header, value in settings.headers.items()
        }
        key_header, key = _find_key(name, settings, engine, config, place)
        if (headers or isinstance(key, Credential)) and is_exposed(address):
            raise ConfigError(
                "would send its token or headers over plain http to another machine. "
                "Use an https address."
            )
    except ConfigError as error:
        raise ConfigError(f"Deployment {name!r} {error.message}") from None
    return [
        Endpoint(
            connections,
            url,
            key=key,
            key_header=key_header,
            own_headers=headers,
            via=None if place.base_url in (None, engine.base_url) else connections.via,
            conceal=config.source.conceal,
            api=settings.api or engine.api,
            reply_bytes=config.limits.reply_bytes,
        )
        for url in (address, *(() if settings.base_url else engine.other_base_urls))
    ]


def _find_key(
    name: str, settings: DeploymentSettings, engine: Engine, config: Config, place: Place
) -> tuple[str, str | Credential | None]:
    """The header that carries the key, and the key or where it comes from."""
    header, key_env = engine.key_header, settings.api_key_env or engine.key_env
    if command := settings.api_key_command:
        run = partial(run_key_command, command, config.path.parent if config.path else None)
        return header, Credential(run, "api_key_command", "Run it by hand to see why.")
    if key := os.environ.get(key_env or "", "").strip():
        return header, key
    if not settings.api_key_env:
        if settings.headers.keys() & {header, "authorization"}:
            return header, None
        # A caller who names a catalogue's model is never lent the machine's own identity.
        if name in config.deployments and (token := _sign_in(engine, place, key_env)):
            return "authorization", token
        # A provider's preset at another address may be a proxy that needs no key.
        if settings.base_url or not engine.hosted:
            return header, None
    if key_env:
        raise ConfigError(f"needs a key: set {key_env} in the environment.")
    raise ConfigError("can sign in only if it is listed under `deployments`.")


def _find_place(settings: DeploymentSettings, engine: Engine) -> Place:
    base_url = settings.base_url
    if not base_url and (usual := engine.usual_address()):
        try:
            base_url = normalise_url(usual, engine.domains, engine.bare_path)
        except ValueError as error:
            raise ConfigError(f"has an address in the environment, which {error}.") from None
    return Place(base_url, settings.region, settings.project)


def _expand_header(header: str, template: str) -> str:
    try:
        value = variables.fill(template).strip()
    except ValueError as error:
        raise ConfigError(f"has a header, {header}, that {error}.") from None
    if not is_header_value(value):
        raise ConfigError(f"has a header, {header}, that is empty or not one line of ASCII.")
    return value


def _sign_in(engine: Engine, place: Place, key_env: str | None) -> Credential | None:
    sign_in = engine.sign_in(place)
    if sign_in is None or (sign_in.optional and is_exposed(place.base_url or "")):
        return None
    or_key = f", or set {key_env}" if key_env else ""
    if all(map(_is_installed, sign_in.modules)):
        return Credential(
            sign_in.fetch, sign_in.library, f"{sign_in.advice}{or_key}.", optional=sign_in.optional
        )
    if sign_in.optional:
        return None
    raise ConfigError(
        f"needs {sign_in.library} to sign in: run `pip install 'cabida[{sign_in.extra}]'`{or_key}."
    )


def _is_installed(module: str) -> bool:
    """Importing it is slow, and is left to the thread that fetches."""
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
