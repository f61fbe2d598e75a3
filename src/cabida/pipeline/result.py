"""A whole answer, as the library returns it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, cast

from msgspec.structs import replace

from cabida import jsonio
from cabida.core.conversation import Json, Request
from cabida.core.errors import InvalidRequest, OutputRejected
from cabida.core.output_type import Output
from cabida.core.reply import Reply, StopReason, Usage
from cabida.core.verdict import Verdict
from cabida.pipeline.call import Call
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.detection import detect_api
from cabida.wire.encoders import call_input
from cabida.wire.history_edits import append_results, append_turn

if TYPE_CHECKING:
    from cabida.contracts import Outcome


@dataclass(frozen=True)
class ToolCall:
    """One call for the caller to run."""

    id: str
    """The id that its result must carry."""
    name: str
    """The tool's name."""
    arguments: dict[str, Any]
    """Its arguments, as plain JSON values."""


@dataclass(frozen=True, kw_only=True)
class Result(Generic[Output]):
    """A whole answer. Where it was checked, use `parsed` or look at `outcome.status`."""

    request_id: str
    """The id to give to `cabida why`."""
    verdict: Verdict
    """The admission by the deployment that answered."""
    outcome: Outcome | None = None
    """The verdict of its contract or of `check_tools`, if it was checked."""
    changes: tuple[str, ...] = ()
    """Every change that cabida made to the request or the reply."""
    cost_usd: float | None = None
    """Over every attempt."""
    _reply: Reply = field(repr=False)
    _content: bytes = field(repr=False)
    _asked: Call | None = field(default=None, init=False, repr=False, compare=False)
    """`Pipeline.run` sets it, so that the gateway need not pay for it."""

    @property
    def deployment(self) -> str:
        """The deployment that answered."""
        return self.verdict.deployment

    @property
    def model(self) -> str:
        """The model that really answered, by the upstream's account."""
        return self._reply.model

    @property
    def text(self) -> str:
        """The answer's text."""
        return self._reply.text

    @property
    def usage(self) -> Usage | None:
        """The tokens that the upstream reported."""
        return self._reply.usage

    @property
    def body(self) -> Json:
        """The reply in the request's protocol, unknown fields included."""
        if not self._content:  # It came as a stream.
            return CODECS[self._request.api].encode_reply(self._reply, 0, self._request.body)
        return dict(jsonio.loads(self._content))

    @property
    def stop_reason(self) -> StopReason | None:
        """`stop`, `length`, `tool_calls`, `refusal` or `other`, whatever the protocol."""
        return self._reply.stop_reason

    def raise_if_invalid(self) -> None:
        """Raise `OutputRejected` if the answer failed its check, or the model stopped."""
        outcome = self.outcome
        if outcome and not outcome.usable:
            error = output_error(outcome)
            if not (outcome.of_calls or outcome.cause):
                error.message += "".join(
                    f"\n  {found.path}: {found.message}" for found in outcome.errors[:5]
                )
                error.message += "".join(
                    f"\n{found.message}" for found in outcome.warnings if found.rule == "repair"
                )
            raise self._with_id(error)

    @property
    def parsed(self) -> Output:
        """The output, in the contract's type if it has one. Raises `OutputRejected` if invalid."""
        self.raise_if_invalid()
        outcome = self.outcome
        if outcome is None or outcome.output is None:
            why = "the model called a tool" if self._reply.calls else "no contract has fields"
            raise self._with_id(OutputRejected(f"There is no output to parse, because {why}."))
        return cast(Output, outcome.typed_output)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Empty where they failed their check. Raises `OutputRejected` on unreadable arguments."""
        if not self._reply.calls:
            return []
        # The body has the ids and names that the caller must answer with.
        given = CODECS[self._request.api].parse_reply(self.body)
        calls = []
        for call in given.calls:
            arguments = call_input(call)
            if arguments is None:
                problem = f"The model's arguments for {call.name[:60]!r} are not a JSON object."
                advice = "" if self.outcome else " check_tools=True asks for a repair."
                raise self._with_id(OutputRejected(problem + advice))
            calls.append(ToolCall(call.id, call.name, arguments))
        return calls

    def follow_up(self, results: Iterable[object] | Path) -> Json:
        """The next request: this one, its answer, and a result for each of `tool_calls`.

        After an answer that calls nothing, it takes the user's next message.
        """
        from pydantic_core import to_json

        ids = [call.id for call in self.tool_calls]
        given = [results] if isinstance(results, str | Path | Mapping) else list(results)
        if given and not ids and all(isinstance(piece, str | Path) for piece in given):
            return append_turn(self._request, self.text, results if given == [results] else given)
        if not ids or len(given) != len(ids):
            raise InvalidRequest(
                f"follow_up takes one result for each tool call: there are {len(ids)} calls, "
                f"and {len(given)} results."
            )
        texts = (x if isinstance(x, str) else to_json(x, fallback=str).decode() for x in given)
        return append_results(self._request, self.body, list(zip(ids, texts, strict=True)))

    @cached_property
    def _request(self) -> Request:
        call = self._asked
        assert call is not None
        body = jsonio.loads(call.body) if isinstance(call.body, bytes) else call.body
        request = parse_request(call.api or detect_api(body), body)
        return (
            replace(request, body=request.body | {"model": call.model}) if call.model else request
        )

    def _with_id(self, error: OutputRejected) -> OutputRejected:
        error.request_id = self.request_id
        error.cost_usd = self.cost_usd
        return error


def output_error(outcome: Outcome) -> OutputRejected:
    code = "contract_stopped" if outcome.status == "stopped" else None
    return OutputRejected(outcome.message, code=code, details=outcome.to_json())
