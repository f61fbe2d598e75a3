"""What goes into the pipeline, and what comes out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Protocol, cast

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Api, Json, Request
from cabida.core.errors import InvalidRequest, LimitExceeded, OutputRejected
from cabida.core.output_type import Output
from cabida.core.reply import Reply, StopReason, Usage
from cabida.core.verdict import Verdict
from cabida.fleet.routes import Key, Route
from cabida.wire import jsonio
from cabida.wire.calling import calls_in
from cabida.wire.codecs import CODECS, detect_api, parse_request
from cabida.wire.continuing import with_results
from cabida.wire.messages.encoder import call_input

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
    check_tools: bool = False
    """Check its tool calls, whatever its route says."""
    stream: bool = False
    """Stream whatever the body says."""
    offline: bool = False
    embeds: bool = False
    counting: bool = False
    """Count the request as it stands, without its route's `fit`."""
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


@dataclass(frozen=True)
class ToolCall:
    """One call for the caller to run."""

    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Result(Generic[Output]):
    """A whole answer. Where it was checked, use `parsed` or look at `outcome.status`."""

    request_id: str
    verdict: Verdict
    """The admission by the deployment that answered."""
    outcome: Outcome | None = None
    changes: tuple[str, ...] = ()
    cost_usd: float | None = None
    """Over every attempt."""
    _reply: Reply = field(repr=False)
    _content: bytes = field(repr=False)
    _asked: Call | None = field(default=None, init=False, repr=False, compare=False)
    """The library sets it, so that the gateway need not pay for it."""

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

    @property
    def stop_reason(self) -> StopReason | None:
        """`stop`, `length`, `tool_calls`, `refusal` or `other`, whatever the protocol."""
        return self._reply.stop_reason

    @property
    def parsed(self) -> Output:
        """The output, as the contract's model if it has one. Raises `OutputRejected` if invalid."""
        outcome = self.outcome
        if outcome and outcome.status != "valid":
            error = rejection(outcome)
            if not (outcome.of_calls or outcome.cause):
                error.message += "".join(
                    f"\n  {each.path}: {each.message}" for each in outcome.errors[:5]
                )
            raise self._rejected(error)
        if outcome is None or outcome.output is None:
            why = "the model called a tool" if calls_in(self._reply) else "no contract has fields"
            raise self._rejected(OutputRejected(f"There is no output to parse, because {why}."))
        return cast(Output, outcome.typed_output)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Empty where they failed their check. Raises `OutputRejected` on unreadable arguments."""
        # The body has the ids and names that the caller must answer with.
        given = CODECS[self._request.api].parse_reply(self.body)
        calls = []
        for call in calls_in(given):
            arguments = call_input(call)
            if arguments is None:
                problem = f"The model's arguments for {call.name[:60]!r} are not a JSON object."
                raise self._rejected(OutputRejected(f"{problem} check_tools=True repairs that."))
            calls.append(ToolCall(call.id, call.name, arguments))
        return calls

    def follow_up(self, results: Iterable[object]) -> Json:
        """The next request: this one, its answer, and a result for each of `tool_calls`."""
        from pydantic_core import to_json

        ids = [call.id for call in self.tool_calls]
        given = [results] if isinstance(results, str | Mapping) else list(results)
        if not ids or len(given) != len(ids):
            raise InvalidRequest(
                f"follow_up takes one result for each tool call: there are {len(ids)} calls, "
                f"and {len(given)} results."
            )
        texts = (x if isinstance(x, str) else to_json(x, fallback=str).decode() for x in given)
        return with_results(self._request, self.body, list(zip(ids, texts, strict=True)))

    @cached_property
    def _request(self) -> Request:
        call = self._asked
        assert call is not None and isinstance(call.body, bytes)
        body = jsonio.loads(call.body)
        request = parse_request(call.api or detect_api(body), body)
        return (
            replace(request, body=request.body | {"model": call.model}) if call.model else request
        )

    def _rejected(self, error: OutputRejected) -> OutputRejected:
        error.request_id = self.request_id
        return error


def rejection(outcome: Outcome) -> OutputRejected:
    code = "contract_stopped" if outcome.status == "stopped" else None
    return OutputRejected(outcome.message, code=code, details=outcome.to_json())


class Sink(Protocol):
    """Where a streamed reply goes."""

    keep_alive: float | None
    """After how many idle seconds it needs something to be written."""

    async def start(self, headers: dict[str, str]) -> None:
        """The first bytes follow. Only the first call counts."""

    async def write(self, data: bytes) -> None: ...
