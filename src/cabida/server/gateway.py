"""What every handler can reach."""

from __future__ import annotations

from dataclasses import dataclass

from aiohttp import web

from cabida.pipeline.runner import Pipeline
from cabida.server.access import Access


@dataclass
class Gateway:
    pipeline: Pipeline
    access: Access
    host: str
    config_problem: str | None = None
    """Why the file on disk is not the configuration in force."""
    conversation: str | None = None
    """Set where the gateway serves one run of an agent: all its requests belong together."""


GATEWAY = web.AppKey("gateway", Gateway)
