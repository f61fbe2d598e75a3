"""Every failure that cabida reports. A message names the cause and, where it can, the fix.

CabidaError
├── InvalidRequest        the request or input file is malformed
│   ├── UnknownModel
│   ├── LimitExceeded     past a stated limit, such as body size
│   ├── TemplateRefused   the model's template will not render this conversation
│   └── Untranslatable    the request would lose meaning in another protocol
├── ConfigError           configuration, a contract or the set-up is wrong
├── FileNotRead           an attached file's reader gave no answer, so its size is unknown
├── AccessDenied          a key is missing, out of budget or over its rate
├── RequestRejected       no candidate can take the request
├── OutputRejected        the answer broke its contract, or the model stopped
└── UpstreamError         the engine or provider failed
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

NO_TEMPLATE = "no_chat_template"
OWN_FAULT = "cabida itself failed. Its log has the details."


class CabidaError(Exception):
    """The root error. It has a `message`, a `code` and an HTTP `status`. Where they apply, it also
    has `details`, `retry_after` in seconds, `request_id` and `cost_usd`.
    """

    status = 500
    code = "internal_error"
    exit_status = 2

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        details: Mapping[str, Any] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status or self.status
        self.code = code or self.code
        self.details = details
        """What a gateway caller finds under `error.cabida`."""
        self.retry_after = retry_after
        self.request_id: str | None = None
        """The ledger's id for the request, once it has one."""
        self.cost_usd: float | None = None
        """What its attempts were charged, if anything."""

    def __str__(self) -> str:
        return self.message


class InvalidRequest(CabidaError):
    """The request is malformed, is past a limit, or names an unknown model."""

    status = 400
    code = "invalid_request"


class UnknownModel(InvalidRequest):
    status = 404
    code = "model_not_found"


class LimitExceeded(InvalidRequest):
    code = "limit_exceeded"


class TemplateRefused(InvalidRequest):
    code = "template_refused"


class Untranslatable(InvalidRequest):
    code = "untranslatable"


class ConfigError(CabidaError):
    """The configuration, a contract or the set-up is wrong."""

    code = "configuration_error"


class FileNotRead(CabidaError):
    status = 503
    code = "file_not_read"


class AccessDenied(CabidaError):
    status = 401
    code = "invalid_api_key"


class RequestRejected(CabidaError):
    """No deployment can take the request. `details` is the verdict."""

    status = 400
    code = "context_length_exceeded"
    exit_status = 1


class OutputRejected(CabidaError):
    """The output or a tool call failed its check. `details` is the outcome."""

    status = 422
    code = "contract_failed"
    exit_status = 1


class UpstreamError(CabidaError):
    """Every upstream that was tried failed."""

    status = 502
    code = "upstream_error"
    exit_status = 3


def suggest(name: str, known: Iterable[str], likeness: float = 0.5) -> str:
    """Offer the nearest known name as a sentence with a leading space, or nothing."""
    nearest = get_close_matches(name[:200], list(known), n=1, cutoff=likeness)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""
