"""Who may call the gateway. It holds provider keys, so a web page must not be able to."""

import base64
import ipaddress
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import Struct
from pydantic import ValidationError

from cabida.config.access import KeyLimits
from cabida.config.schema import Config
from cabida.core.errors import AccessDenied, CabidaError, ConfigError
from cabida.fleet.routes import Key, collect_budgets
from cabida.store.api_keys import KeyStore, StoredKey, hash_key, is_past
from cabida.store.database import Database, DatabaseError

logger = logging.getLogger("cabida.server")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


@lru_cache(maxsize=256)
def _host_name(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class _Grant(Struct, frozen=True):
    """What a secret opens, and until when."""

    key: Key
    expires: int | None = None
    grace_ends: int | None = None
    problem: str | None = None


class Access:
    def __init__(
        self,
        config: Config,
        host: str,
        stored: Sequence[StoredKey] | None,
        *,
        running: bool = False,
        closed: bool = False,
    ) -> None:
        """`stored` is None while the ledger has not been read, and so may hold any key.

        A key with no value of its own stops a start. Once `running`, it alone is disabled.
        """
        self.stored, self._config, self._host = stored, config, host
        self._closed = closed or bool(config.keys or stored)
        self.needs_key = self._closed or stored is None
        if exposure := _find_exposure(config, host):
            if not self.needs_key:
                raise ConfigError(exposure)
            self._closed = True
        self._allowed_hosts = {_host_name(allowed) for allowed in config.allowed_hosts}
        # Beyond loopback the gateway goes by names that it cannot know, and keys guard it.
        self._any_host = not is_loopback(host) and not config.allowed_hosts
        self.problems: list[str] = []
        """Why each disabled key of the file is so."""
        # Looked up by hash, so that the time taken says nothing about a key's first characters.
        self._grants = dict(self._grant_stored()) | self._grant_configured()
        if self.problems and not running:
            raise ConfigError(self.problems[0])
        live = (grant.key for grant in self._grants.values() if not is_past(grant.expires))
        self.budgets = collect_budgets(config, live)

    def updated(self, config: Config, stored: Sequence[StoredKey] | None) -> "Access":
        """A gateway that has had a key never opens, even if its ledger is replaced."""
        return Access(config, self._host, stored, running=True, closed=self._closed)

    def _make_key(self, name: str, settings: KeyLimits) -> Key:
        alone = self.stored is not None and len(self._config.keys) + len(self.stored) == 1
        return Key.of(name, settings, self._config, is_alone=alone)

    def _grant_configured(self) -> dict[str, _Grant]:
        holders: dict[str, list[Key]] = {}
        for name, settings in self._config.keys.items():
            if secret := os.environ.get(settings.key_env, "").strip():
                holders.setdefault(hash_key(secret), []).append(self._make_key(name, settings))
            else:
                self.problems.append(f"Key {name!r} has no value: set {settings.key_env}.")
        self.problems += [
            f"Keys {keys[0].name!r} and {keys[1].name!r} have the same value."
            for keys in holders.values()
            if len(keys) > 1
        ]
        return {digest: _Grant(keys[0]) for digest, keys in holders.items() if len(keys) == 1}

    def _grant_stored(self) -> Iterator[tuple[str, _Grant]]:
        for stored in self.stored or ():
            if stored.revoked:
                continue
            try:
                key = self._make_key(stored.name, KeyLimits.model_validate(stored.settings))
            except ValidationError:
                # It may have a limit that only a later release knows.
                logger.error("Key %r has settings that cannot be read, so it is off.", stored.name)
                continue
            team, problem = key.settings.team, None
            if team and team not in self._config.teams:
                # It must not shed its team's limits.
                problem = f"Key {key.name!r} is of the team {team!r}, which this gateway lacks."
            for digest, grace_ends in stored.hashes.items():
                yield digest, _Grant(key, stored.expires, grace_ends, problem)

    def listed_origin(self, headers: Mapping[str, str]) -> str | None:
        """The request's Origin, if pages of that origin may call the model routes."""
        origin = headers.get("origin", "")
        listed = (o == origin or fnmatchcase(origin, o) for o in self._config.allowed_origins)
        return origin if origin.isascii() and origin and any(listed) else None

    def check_origin(self, method: str, headers: Mapping[str, str], is_api: bool = False) -> None:
        """Refuse DNS rebinding, and cross-site requests but a listed origin's to the API."""
        host = headers.get("host", "")
        name = _host_name(host)
        listed = (fnmatchcase(name, pattern) for pattern in self._allowed_hosts)
        if not (is_loopback(name) or self._any_host or any(listed)):
            raise _forbidden_error(
                f"The Host {name[:100]!r} is not allowed. Add it to allowed_hosts."
            )
        origin = headers.get("origin")
        if origin and is_api and self.listed_origin(headers):
            return
        authority = origin.partition("://")[2] if origin else host
        foreign = authority.lower() != host.lower() and authority not in self._allowed_hosts
        site = headers.get("sec-fetch-site", "none") if method != "GET" else "none"
        if foreign or site not in ("none", "same-origin"):
            raise _forbidden_error(
                "A request from another site's page (its Origin) is not allowed."
                + " Add it to allowed_origins." * is_api
            )

    def caller(self, headers: Mapping[str, str]) -> Key | None:
        """The caller's key, or None where there have never been keys."""
        if not self.needs_key:
            return None
        for secret in (_from_authorization(headers), *map(headers.get, ("x-api-key", "api-key"))):
            grant = self._grants.get(hash_key(secret)) if secret else None
            if grant is None or is_past(grant.grace_ends):
                continue
            if is_past(grant.expires):
                raise AccessDenied(f"Key {grant.key.name!r} has expired.")
            if grant.problem:
                raise _forbidden_error(grant.problem)
            return grant.key
        if self.stored is None:
            unread = "Keys cannot be checked until the ledger has been read. Try again shortly."
            raise CabidaError(unread, status=503, code=DatabaseError.code, retry_after=2)
        raise AccessDenied("A valid key is needed, as `Authorization: Bearer KEY` or `x-api-key`.")

    def admin(self, headers: Mapping[str, str]) -> None:
        key = self.caller(headers)
        if key and not key.settings.admin:
            raise _forbidden_error(f"Key {key.name!r} is not an admin key (`admin: true`).")


def check_access(config: Config, host: str) -> None:
    """Raise what would stop a gateway from starting, before anything listens."""
    stored = None
    if not config.keys and _find_exposure(config, host):
        with closing(Database(config.ledger)) as database:
            stored = KeyStore(database).read_at_start()
    Access(config, host, stored)


def _find_exposure(config: Config, host: str) -> str | None:
    """Say why this gateway must not run without keys, if it must not."""
    fix = "Add `keys:` to the configuration or run `cabida keys add NAME`, or else"
    spend = f"spend your providers' keys. {fix}"
    if not is_loopback(host):
        return f"Listening on {host} would let anyone on the network {spend} listen on 127.0.0.1."
    if config.allowed_hosts:
        return f"`allowed_hosts` would let anyone who reaches those hosts {spend} remove it."
    if any("*" in origin.removesuffix(":*") for origin in config.allowed_origins):
        return f"A * in `allowed_origins` would let others' pages {spend} name each origin."
    return None


def _from_authorization(headers: Mapping[str, str]) -> str | None:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return value or scheme
    # A browser sends the key as the password, with any user name.
    try:
        user, _, password = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return None
    return password or user


def _forbidden_error(message: str) -> AccessDenied:
    return AccessDenied(message, status=403, code="forbidden")
