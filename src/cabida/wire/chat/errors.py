"""Our errors in OpenAI's shape, which Chat and Responses share."""

from __future__ import annotations

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.wire.replies import error_fields

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


def error_body(error: CabidaError) -> Json:
    usual = "invalid_request_error" if error.status < 500 else "server_error"
    return {"error": {**error_fields(error, _TYPES.get(error.status, usual)), "param": None}}
