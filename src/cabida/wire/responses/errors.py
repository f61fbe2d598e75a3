"""Our errors inside a Responses stream. Outside one they have Chat's shape."""

from __future__ import annotations

from cabida.core.conversation import Json
from cabida.core.errors import CabidaError
from cabida.wire.chat.errors import error_body


def failed_event(response: Json, error: CabidaError) -> Json:
    """The fields of `response.failed`.

    Codex reads `response.error`. The SDK raises on a top-level `error` before it checks the
    order of events or the response's id, so this is valid first, and after another's frames.
    """
    body = error_body(error)
    return {"response": {**response, "status": "failed", **body}, **body}
