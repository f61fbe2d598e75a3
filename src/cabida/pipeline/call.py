"""What goes into the pipeline, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from cabida.core.conversation import Api, Json
from cabida.core.errors import LimitExceeded
from cabida.core.reply import Reply, Usage
from cabida.core.verdict import Verdict
from cabida.fleet.routes import Key, Route
from cabida.wire import jsonio

if TYPE_CHECKING:
    from cabida.contracts import Contract, Outcome


class Call(Struct, frozen=True, kw_only=True):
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
    headers: Mapping[str, str] = {}
    purpose: str = "request"
    timeout: float | None = None
    stream: bool = False
    """Stream whatever the body says."""
    offline: bool = False
    embeds: bool = False
    counting: bool = False
    """Count the request as it stands, with none of its route's remedies."""
    probing: bool = False
    """Lift the known windows, try once, and learn nothing. No gateway caller can set this."""

    @property
    def owner(self) -> str:
        """Keeps what is remembered for one key from every other."""
        return self.key.name if self.key else ""

    def content(self, limit: int) -> bytes:
        raw = self.body if isinstance(self.body, bytes) else jsonio.request_bytes(self.body)
        check_size(len(raw), limit)
        return raw


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(
            f"The request body is larger than the limit of {limit} bytes (limits.body_bytes).",
            status=413,
        )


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

    keep_alive: float | None
    """After how many idle seconds it needs something to be written."""

    async def start(self, headers: dict[str, str]) -> None:
        """The first bytes follow. Only the first call counts."""

    async def write(self, data: bytes) -> None: ...
