"""What goes into the pipeline, and what comes out."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from cabida.core.conversation import Api, Json
from cabida.core.reply import Reply, Usage
from cabida.core.verdict import Verdict
from cabida.wire import jsonio

if TYPE_CHECKING:
    from cabida.contracts import Contract, Outcome
    from cabida.pipeline.fleet import Route
    from cabida.pipeline.quotas import Key

T = TypeVar("T")
LARGE_BYTES = 512 * 1024


async def offload(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Keep work on a large body off the event loop. A small one is quicker done in place."""
    return await asyncio.to_thread(work, *arguments) if size > LARGE_BYTES else work(*arguments)


@dataclass(slots=True, kw_only=True)
class Call:
    body: object
    """JSON bytes, or the value itself."""
    api: Api | None = None
    """None to recognise it from the body."""
    model: str | None = None
    route: Route | None = None
    """Candidates chosen by the caller, in place of a name."""
    contract: Contract | str | None = None
    """A name is a configured or shipped contract, never a path."""
    key: Key | None = None
    conversation: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    purpose: str = "request"
    timeout: float | None = None
    stream: bool = False
    """Stream whatever the body says."""
    offline: bool = False
    counting: bool = False
    """Count the request as it stands, with none of its route's remedies."""
    probing: bool = False
    """Lift the known windows, try once, and learn nothing. No gateway caller can set this."""


@dataclass(frozen=True, kw_only=True)
class Result:
    """A whole answer. Under a contract, look at `outcome.status` before using it."""

    request_id: str
    verdict: Verdict
    """The admission by the deployment that answered."""
    outcome: Outcome | None = None
    changes: tuple[str, ...] = ()
    cost_usd: float | None = None
    """Over every attempt."""
    _reply: Reply = field(repr=False)
    _content: bytes = field(repr=False)

    @property
    def deployment(self) -> str:
        return self.verdict.deployment

    @property
    def model(self) -> str:
        """The model that really answered, by the upstream's account."""
        return self._reply.model

    @property
    def text(self) -> str:
        return self._reply.text

    @property
    def usage(self) -> Usage | None:
        return self._reply.usage

    @property
    def body(self) -> Json:
        """The reply in the request's protocol, unknown fields included."""
        return dict(jsonio.loads(self._content))


class Sink(Protocol):
    """Where a streamed reply goes."""

    async def start(self, headers: dict[str, str]) -> None:
        """The reply is settled on one deployment, and its first bytes follow."""

    async def write(self, data: bytes) -> None: ...
