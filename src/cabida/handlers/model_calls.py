"""The one place where an HTTP reply to a model call is worded.

- `x-cabida-contract`: a configured or shipped contract for this request. It is never a path.
- `x-cabida-tags`: up to 10 names of 64 characters, with commas, by which spend is summed.
- `x-cabida-conversation`: the name of the conversation.
- `x-claude-code-session-id`, `session-id`, `x-parent-session-id`, `x-session-id`: an agent's
  session. Without the header above, the first that is present names the conversation.
"""

import math
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from cabida import jsonio
from cabida.core.conversation import Api
from cabida.core.errors import CabidaError
from cabida.core.failure import UpstreamFailed
from cabida.core.offer import CheckTools
from cabida.core.refusal import HOPELESS, rejection
from cabida.fleet.routes import Key, Route
from cabida.pipeline.call import Call, Sink
from cabida.pipeline.runner import Pipeline
from cabida.wire import embeddings
from cabida.wire.codecs import CODECS
from cabida.wire.sse import STREAM_HEADERS

_JSON = {"content-type": "application/json"}


class Operation(Struct, frozen=True):
    api: Api
    path: str
    counts: bool = False
    embeddings: bool = False


OPERATIONS = (
    *(Operation(api, codec.path) for api, codec in CODECS.items()),
    *(Operation(api, c.count_path, counts=True) for api, c in CODECS.items() if c.count_path),
)
EMBEDDINGS = Operation("chat", embeddings.EMBEDDINGS.path, embeddings=True)
"""The gateway's alone: an SDK transport leaves a client's embeddings to its own upstream."""


class HttpRequest(Struct, frozen=True):
    operation: Operation
    body: bytes
    headers: Mapping[str, str]
    key: Key | None = None
    conversation: str | None = None
    """For a request that names none itself."""
    own_route: Route | None = None
    """The upstream that the client was going to call anyway, with its own credentials."""
    check_tools: CheckTools | None = None
    model: str | None = None
    """In place of the body's."""


class HttpReply(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    content: bytes


async def respond(
    pipeline: Pipeline, request: HttpRequest, sink: Sink, *, overflow_as_event: bool = True
) -> HttpReply | None:
    """None where the reply went to `sink` as a stream.

    Codex takes a 400 for a malformed request, and compacts only on `response.failed`. So that is
    how a streamed Responses request hears of an overflow, unless `overflow_as_event` is false.
    """
    operation, headers = request.operation, request.headers
    call = Call(
        body=request.body,
        api=operation.api,
        model=request.model,
        route=request.own_route,
        key=request.key,
        contract=headers.get("x-cabida-contract") or None,
        conversation=headers.get("x-cabida-conversation") or request.conversation,
        headers=headers,
        check_tools=request.check_tools,
        embeddings=operation.embeddings,
    )
    if operation.counts:
        return await _count_tokens(pipeline, call, operation.api)
    ending = await pipeline.answer(call, sink)
    if not (error := ending.error):
        whole = ending.result and ending.result._content
        return HttpReply(200, ending.headers | _JSON, whole) if whole else None
    overflow = error.code in ("context_length_exceeded", HOPELESS)
    overflow = overflow and overflow_as_event and CODECS[operation.api].overflow_is_event
    if ending.error_event and (ending.opened or overflow):
        with suppress(ConnectionError):
            await sink.start(ending.headers | STREAM_HEADERS)
            await sink.write(ending.error_event)
        return None
    if request.own_route:
        _restore_status(error)
    return error_reply(operation.api, error, ending.headers)


def json_reply(value: object) -> HttpReply:
    return HttpReply(200, _JSON, jsonio.dumps(value))


def error_reply(api: Api, error: CabidaError, headers: Mapping[str, str] = {}) -> HttpReply:
    # The official SDKs repeat a failed request by themselves unless told that it is no use.
    advice = {"x-should-retry": "false"}
    if error.retry_after is not None:
        advice = {"retry-after": str(math.ceil(error.retry_after))}
    content = jsonio.dumps(CODECS[api].error_body(error))
    return HttpReply(error.status, {**headers, **advice, **_JSON}, content)


async def _count_tokens(pipeline: Pipeline, call: Call, api: Api) -> HttpReply:
    """A request that is too long has a size like any other, and clients ask in order to compact."""
    try:
        plan = await pipeline.count(call)
    except CabidaError as error:
        return error_reply(api, error)
    if (verdict := plan.candidates[0]).input_tokens is None:
        return error_reply(api, rejection(plan))
    counted = {"input_tokens": verdict.input_tokens, "cabida": verdict.to_json()}
    return json_reply(CODECS[api].count_fields | counted)


def _restore_status(error: CabidaError) -> None:
    """A refused key or a missing model is a gateway's 502, but here it is the client's to hear."""
    if isinstance(error, UpstreamFailed) and error.failure.kind in ("authentication", "not_found"):
        failure = error.failure
        usual = 401 if failure.kind == "authentication" else 404
        error.status = failure.status if failure.status and failure.status >= 400 else usual
        error.code = failure.code or error.code
