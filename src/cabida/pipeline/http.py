"""The HTTP side of a reply, for the gateway and the SDK transport alike."""

from __future__ import annotations

import math
from collections.abc import Mapping

from cabida.core.conversation import Api, Json
from cabida.core.errors import CabidaError
from cabida.core.routing import rejection
from cabida.pipeline.call import Call
from cabida.pipeline.quotas import Key
from cabida.pipeline.runner import Pipeline

COUNTING_PATHS: dict[Api, str] = {
    "messages": "/messages/count_tokens",
    "responses": "/responses/input_tokens",
}
STREAM_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}


def call_from(api: Api, body: bytes, headers: Mapping[str, str], key: Key | None = None) -> Call:
    return Call(
        body=body,
        api=api,
        key=key,
        contract=headers.get("x-cabida-contract") or None,
        conversation=headers.get("x-cabida-conversation"),
        headers=headers,
    )


async def counted(pipeline: Pipeline, call: Call) -> Json:
    """A request that is too long has a size like any other, and clients ask in order to compact."""
    call.counting = True
    plan = await pipeline.plan(call)
    verdict = plan.candidates[0]
    if verdict.input_tokens is None:
        raise rejection(plan)
    kind = {"object": "response.input_tokens"} if call.api == "responses" else {}
    return kind | {"input_tokens": verdict.input_tokens, "cabida": verdict.to_json()}


def error_headers(error: CabidaError) -> dict[str, str]:
    """The official SDKs repeat a failed request by themselves unless told that it is no use."""
    if error.retry_after is None:
        return {"x-should-retry": "false"}
    return {"retry-after": str(math.ceil(error.retry_after))}


def goes_in_band(api: str, streamed: bool, error: CabidaError) -> bool:
    """Codex takes a 400 for a malformed request, and compacts only on `response.failed`."""
    return api == "responses" and streamed and error.code == "context_length_exceeded"
