"""What every surface hands to the pipeline, and where it takes a stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from cabida import jsonio
from cabida.core.conversation import Api
from cabida.core.errors import LimitExceeded
from cabida.core.offer import CheckTools
from cabida.fleet.job_budget import JobBudget
from cabida.fleet.routes import Key, Route

if TYPE_CHECKING:
    from cabida.contracts import Contract


class Call(Struct, frozen=True, kw_only=True):
    """A request as it was handed in, not yet read."""

    body: object
    """JSON bytes, or the value itself."""
    api: Api | None = None
    """None to recognise it from the body."""
    embeddings: bool = False
    model: str | None = None
    route: Route | None = None
    """Candidates chosen by the caller, in place of a name."""
    contract: Contract | str | None = None
    """A name is a configured or shipped contract, never a path."""
    key: Key | None = None
    conversation: str | None = None
    headers: Mapping[str, str] = {}
    purpose: str = "request"
    """For the ledger. A `probe` is tried once, past any known window, and teaches nothing."""
    timeout: float | None = None
    check_tools: CheckTools | None = None
    """In place of its route's setting, unless that is `true`."""
    stream: bool = False
    """Stream whatever the body says."""
    on_text: Callable[[str | None], None] | None = None
    """Is shown a whole answer's text as it comes, unchecked, and None as each attempt begins."""
    budget: JobBudget | None = None
    offline: bool = False
    """Plan it without asking any upstream, or anything about its conversation."""
    id: str = ""
    began: float = 0
    """The pipeline sets these two. This one is on the monotonic clock."""

    @property
    def key_name(self) -> str:
        """What keeps all that is remembered for one key from every other."""
        return self.key.name if self.key else ""

    @property
    def has_other_keys(self) -> bool:
        return self.key is not None and not self.key.is_alone

    @property
    def tags(self) -> tuple[str, ...]:
        given = self.headers.get("x-cabida-tags")
        return tuple(dict.fromkeys(filter(None, map(str.strip, given.split(","))))) if given else ()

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


class Sink(Protocol):
    """Where a streamed reply goes."""

    keep_alive: float | None
    """After how many idle seconds it needs something to be written."""

    async def start(self, headers: dict[str, str]) -> None:
        """The first bytes follow. Only the first call counts."""

    async def write(self, data: bytes) -> None: ...
