"""The HTTP side of a reply, for the gateway and the SDK transport alike."""

from __future__ import annotations

import math

from cabida.core.errors import CabidaError

STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def error_headers(error: CabidaError) -> dict[str, str]:
    """The official SDKs repeat a failed request by themselves unless told that it is no use."""
    if error.retry_after is None:
        return {"x-should-retry": "false"}
    return {"retry-after": str(math.ceil(error.retry_after))}


def goes_in_band(api: str, streamed: bool, error: CabidaError) -> bool:
    """Codex takes a 400 for a malformed request, and compacts only on `response.failed`."""
    return api == "responses" and streamed and error.code == "context_length_exceeded"
