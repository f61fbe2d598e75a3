"""Which addresses a secret may be sent to."""

from ipaddress import ip_address
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

_PRIVATE_DOMAINS = (".localhost", ".local", ".lan", ".internal", ".home.arpa", ".svc", ".ts.net")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private(url: str) -> bool:
    """Is it on this machine or its own network, as far as its address shows?"""
    host = urlsplit(url).hostname or ""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def is_at(url: str, listening: tuple[str, int]) -> bool:
    """Is this the address of a server of ours, which listens on that host and port?"""
    parts = urlsplit(url)
    name = parts.hostname or ""
    host, port = listening
    everywhere = host in ("0.0.0.0", "::")
    here = name in (host, "0.0.0.0") or (name == "localhost" and is_loopback(host))
    same_port = (parts.port or (443 if parts.scheme == "https" else 80)) == port
    return same_port and (here or (everywhere and is_loopback(name)))


def is_exposed(url: str) -> bool:
    """Would a request to it leave this machine unencrypted?"""
    parts = urlsplit(url)
    return parts.scheme != "https" and not is_loopback(parts.hostname or "")


def find_proxy(url: str) -> str | None:
    """The proxy that the environment names for an address. Loopback never has one."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(parts.scheme)
