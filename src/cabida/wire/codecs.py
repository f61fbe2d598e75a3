"""The three codecs, and translation between them."""

from __future__ import annotations

from cabida.core.conversation import Api, Request
from cabida.core.errors import InvalidRequest
from cabida.wire.chat import request as chat
from cabida.wire.jsonio import check_depth
from cabida.wire.messages import request as messages
from cabida.wire.responses import request as responses

_PARSERS = {"chat": chat.parse, "messages": messages.parse, "responses": responses.parse}


def parse_request(api: Api, body: object) -> Request:
    """Read any JSON value as a request. A bare list is taken as the messages."""
    if isinstance(body, list):
        body = {"input" if api == "responses" else "messages": body}
    if not isinstance(body, dict):
        raise InvalidRequest("The request must be a JSON object, or a list of messages.")
    try:
        return Request(api, body, _PARSERS[api](body))
    except RecursionError:
        check_depth(body)
        raise
