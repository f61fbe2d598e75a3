"""Why an upstream did not answer, in the terms that decide what to do next."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from cabida.core.errors import UpstreamError

FailureKind: TypeAlias = Literal[
    "overflow",  # the prompt does not fit this deployment
    "too_large_for_rate",  # this one request exceeds a tokens-per-minute limit; waiting is no use
    "rate_limit",
    "quota",  # out of credit or past a daily or spending limit
    "overload",  # busy, loading, a full shared cache, or any other 5xx
    "authentication",
    "not_found",  # the deployment has no such model or path
    "caller",  # it refused the request, which another deployment may yet take
    "bad_call",  # its model wrote a tool call that the engine could not parse
    "timeout",
    "unreachable",  # no connection, a dropped one, or a reply that makes no sense
]
RefusedPart: TypeAlias = Literal["system", "order", "signatures", "cap"]
NO_CONNECTION = "no_connection"
TOO_LARGE = "reply_too_large"


class Failure(Struct, frozen=True, kw_only=True):
    kind: FailureKind
    message: str
    status: int | None = None
    code: str | None = None
    retry_after: float | None = None
    """Seconds."""
    limit: int | None = None
    """The window, output cap or tokens per minute that the upstream named."""
    limit_is_input: bool = False
    """The limit caps the input alone, not input and output together."""
    input_tokens: int | None = None
    """The prompt's size, only where the upstream gave the size itself and not a bound."""
    refused_part: RefusedPart | None = None
    """What it refused, where it may take the request with that changed."""
    loading: bool = False
    """An overload that will pass, since the model is on its way into memory."""
    own_limit: bool = False
    """Nothing was sent: the deployment's limits here left no room."""
    generation: str = ""
    """For a bad call: what the model wrote, where the engine says."""
    callers_fault: bool = False
    """We know that the request is wrong, and that no other deployment need be asked."""
    grounds: tuple[str, ...] = ()
    """The phrases of its message from which its kind, figures or wait were read."""
    by_code: bool = False
    advised: bool = False
    """Its kind came from its code, and its wait from its message."""
    quoted: bool = False
    """Some of its grounds stand in the request too, so it teaches nothing."""
    code_is_quoted: bool = False


class UpstreamFailed(UpstreamError):
    def __init__(self, failure: Failure, **options: Any) -> None:
        super().__init__(failure.message, **options)
        self.failure = failure

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.failure,), vars(self) | {"args": self.args}


def too_large(what: str, limit: int) -> UpstreamFailed:
    """The same request would only buy the same reply again, so it is nobody's to retry."""
    message = f"{what} is larger than the limit of {limit} bytes"
    failure = Failure(kind="unreachable", message=message, code=TOO_LARGE, callers_fault=True)
    return UpstreamFailed(failure)


def unreachable(message: str, code: str | None = None) -> UpstreamFailed:
    return UpstreamFailed(Failure(kind="unreachable", message=message, code=code))
