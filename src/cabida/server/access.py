"""Who may call the gateway. It holds provider keys, so a web page must not be able to."""

import base64
import hashlib
import ipaddress
import os
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from cabida.config.schema import Config
from cabida.core.errors import AccessDenied, ConfigError
from cabida.fleet.routes import Key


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


def _digest(secret: str) -> bytes:
    # Looked up by digest, so that the time taken says nothing about a key's first characters.
    return hashlib.sha256(secret.strip().encode(errors="replace")).digest()


class Access:
    def __init__(self, config: Config, host: str, *, running: bool = False) -> None:
        """A key with no value of its own stops a start. Once `running`, it alone is disabled."""
        if not config.keys and not is_loopback(host):
            raise ConfigError(
                f"Listening on {host} would let anyone on the network spend your providers' keys. "
                "Add `keys:` to the configuration, or listen on 127.0.0.1."
            )
        if not config.keys and config.allowed_hosts:
            raise ConfigError(
                "`allowed_hosts` would let anyone who reaches those hosts spend your providers' "
                "keys. Add `keys:` to the configuration, or remove `allowed_hosts`."
            )
        self._allowed_hosts = {_host_name(allowed) for allowed in config.allowed_hosts}
        # Beyond loopback the gateway goes by names that it cannot know, and keys guard it.
        self._any_host = not is_loopback(host) and not config.allowed_hosts
        self._needs_key = bool(config.keys)
        self.problems: list[str] = []
        """Why each disabled key is so."""
        holders: dict[bytes, list[Key]] = {}
        for name, settings in config.keys.items():
            if secret := os.environ.get(settings.key_env, "").strip():
                holders.setdefault(_digest(secret), []).append(Key(name, settings))
            else:
                self.problems.append(f"Key {name!r} has no value: set {settings.key_env}.")
        self._keys = {digest: keys[0] for digest, keys in holders.items() if len(keys) == 1}
        self.problems += [
            f"Keys {keys[0].name!r} and {keys[1].name!r} have the same value."
            for keys in holders.values()
            if len(keys) > 1
        ]
        if self.problems and not running:
            raise ConfigError(self.problems[0])

    def check_origin(self, method: str, headers: Mapping[str, str]) -> None:
        """Refuse DNS rebinding and cross-site requests."""
        host = headers.get("host", "")
        name = _host_name(host)
        listed = (fnmatchcase(name, pattern) for pattern in self._allowed_hosts)
        if not (is_loopback(name) or self._any_host or any(listed)):
            raise _forbidden_error(
                f"The Host {name[:100]!r} is not allowed. Add it to allowed_hosts."
            )
        origin = headers.get("origin")
        authority = origin.partition("://")[2] if origin else host
        foreign = authority.lower() != host.lower() and authority not in self._allowed_hosts
        site = headers.get("sec-fetch-site", "none") if method != "GET" else "none"
        if foreign or site not in ("none", "same-origin"):
            raise _forbidden_error(
                "A request from another site's page (its Origin) is not allowed."
            )

    def caller(self, headers: Mapping[str, str]) -> Key | None:
        """The caller's key, or None where no keys are configured."""
        if not self._needs_key:
            return None
        for secret in (_from_authorization(headers), headers.get("x-api-key")):
            if secret and (key := self._keys.get(_digest(secret))):
                return key
        raise AccessDenied("A valid key is needed, as `Authorization: Bearer KEY` or `x-api-key`.")

    def admin(self, headers: Mapping[str, str]) -> None:
        key = self.caller(headers)
        if key and not key.settings.admin:
            raise _forbidden_error(f"Key {key.name!r} is not an admin key (`admin: true`).")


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
