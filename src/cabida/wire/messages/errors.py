"""Our errors in Anthropic's shape."""

from __future__ import annotations

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.wire.fields import present
from cabida.wire.replies import error_fields

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(error: CabidaError) -> Json:
    usual = "invalid_request_error" if error.status < 500 else "api_error"
    fields = error_fields(error, _TYPES.get(error.status, usual))
    return present(type="error", error=fields, request_id=error.request_id)
