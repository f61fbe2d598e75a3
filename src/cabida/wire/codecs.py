"""The three codecs, and reading a request with them."""

from cabida.core.conversation import Api, Json, Request
from cabida.core.errors import InvalidRequest
from cabida.jsonio import too_deep
from cabida.wire.chat.codec import CHAT
from cabida.wire.codec import Codec
from cabida.wire.embeddings import EMBEDDINGS
from cabida.wire.messages.codec import MESSAGES
from cabida.wire.responses.codec import RESPONSES

CODECS: dict[Api, Codec] = {codec.api: codec for codec in (CHAT, MESSAGES, RESPONSES)}


def codec_for(request: Request) -> Codec:
    return EMBEDDINGS if request.inputs else CODECS[request.api]


def codec_at(path: str) -> Codec:
    """The codec whose clients call a path below `/v1`, or else Chat's."""
    return next((codec for codec in CODECS.values() if path.startswith(codec.path)), CHAT)


def list_key(api: str) -> str:
    """Name the field that lists a recorded request's messages."""
    return next((codec for codec in CODECS.values() if codec.api == api), CHAT).list_key


def parse_request(api: Api, body: object) -> Request:
    """Read any JSON value as a request. A bare list is taken as the messages."""
    if isinstance(body, list):
        body = {CODECS[api].list_key: body}
    if not isinstance(body, dict):
        raise InvalidRequest("The request must be a JSON object, or a list of messages.")
    try:
        return Request(api, body, CODECS[api].parse(body))
    except RecursionError:
        raise too_deep() from None


def list_entries(request: Request) -> list[Json]:
    """A request's messages or input items, as JSON."""
    given = request.body.get(request.conversation.list_key)
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []
