"""The running gateway's state, which every handler reaches as `app[GATEWAY]`."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web

from cabida.pipeline.runner import Pipeline
from cabida.server.access import Access
from cabida.server.bodies import Allowance


@dataclass
class Gateway:
    pipeline: Pipeline
    access: Access
    config_problem: str | None = None
    """Why the file on disk is not the configuration in force."""
    conversation: str | None = None
    """Set where the gateway serves one run of an agent: all its requests belong together."""
    console_key: str | None = None
    """Opens such a run's console, from the address that is printed."""
    handling: set[asyncio.Task[None]] = field(default_factory=set)
    """The requests under way."""
    allowance: Allowance = field(default_factory=Allowance)


GATEWAY = web.AppKey("gateway", Gateway)
