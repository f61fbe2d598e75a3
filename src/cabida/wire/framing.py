"""What counting, the probe and the agents need to know of a protocol."""

from collections.abc import Container

from cabida.core.conversation import Api, Request
from cabida.counting.hosted.framing import ProtocolFraming

_FRAMINGS: dict[Api, ProtocolFraming] = {
    "chat": ProtocolFraming(),
    "messages": ProtocolFraming(native_schema=True, effort_starts_thinking=False),
    "responses": ProtocolFraming(itemised=True),
}


def get_framing(request: Request) -> ProtocolFraming:
    return _FRAMINGS[request.api]


def takes_one_token_cap(api: Api) -> bool:
    """Whether a server of this protocol can be relied on to accept an output cap of one token."""
    return api == "chat"


def passes_untranslated(api: Api, spoken: Container[Api], stated: Api | None) -> bool:
    """Whether a deployment takes this protocol as it is, by its engine and its `api` setting."""
    return api in spoken and stated in (None, api)
