"""Attach cabida to the official `openai` and `anthropic` clients, with no server."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from cabida.client.async_client import Cabida, ConfigSource
from cabida.core.errors import ConfigError
from cabida.core.offer import CheckTools

if TYPE_CHECKING:
    import httpx2


def http_client(
    config: ConfigSource = None,
    *,
    upstream: str | None = None,
    check_tools: CheckTools | None = None,
) -> httpx2.Client:
    """The `http_client` for `OpenAI` or `Anthropic`. The arguments are those of `Cabida`.

    A `model` that names a configured route or deployment goes there, with the configuration's
    keys. Any other goes to the client's own address, with the client's own credentials.
    `check_tools` checks the tool calls of either, as on a route that has it.
    """
    _require_httpx2()
    from cabida.sdk.transports import Transport

    return Transport(Cabida(config, upstream=upstream), check_tools).client()


def async_http_client(
    config: ConfigSource = None,
    *,
    upstream: str | None = None,
    check_tools: CheckTools | None = None,
) -> httpx2.AsyncClient:
    """As `http_client`, for `AsyncOpenAI` or `AsyncAnthropic`."""
    _require_httpx2()
    from cabida.sdk.transports import AsyncTransport

    return AsyncTransport(Cabida(config, upstream=upstream), check_tools).client()


def _require_httpx2() -> None:
    if find_spec("httpx2") is None:
        raise ConfigError("Attaching to an SDK needs httpx2: pip install 'cabida[sdk]'.")
